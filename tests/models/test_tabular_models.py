"""Exported tabular pipelines give ONNX Runtime's labels exactly, and its scores closely."""

import pytest
from ml_node import assert_agrees
from one_node import onnx_runtime
from tabular_pipelines import PIPELINES, Table

import ferrule


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_agrees(name, tmp_path):
    proto, feeds = PIPELINES[name](Table(400, seed=0), Table(1000, seed=1, unseen=True))
    expect = onnx_runtime(proto.SerializeToString())
    ferrule.load(proto).save(tmp_path / "model.frl")
    model = ferrule.load(tmp_path / "model.frl")
    for feed in feeds:
        assert_agrees(list(model.run(feed).values()), expect(feed))
