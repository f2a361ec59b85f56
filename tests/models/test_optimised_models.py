"""Each of the benchmark's models loads and agrees after ONNX Runtime has optimised and saved it."""

import pytest
from checked_model import CheckedModel

from bench.catalog import MODELS
from bench.optimised import check_outputs, saved_by_onnxruntime


@pytest.mark.parametrize("name", MODELS)
def test_a_model_saved_at_the_extended_level(name):
    feed = MODELS[name].feed()
    with saved_by_onnxruntime(name) as path:
        check_outputs(name, *CheckedModel(path).run_both(feed, feed))
