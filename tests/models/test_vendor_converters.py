"""Each converter of the vendor backends gives what native code gives, or says why it cannot."""

import numpy as np
import pytest
from vendor_cases import BOTH, CASES

import ferrule

pytestmark = pytest.mark.filterwarnings("ignore:the backend:RuntimeWarning")


def assert_same(model, native, feed):
    results = model.run(feed)
    for name, expected in native.run(feed).items():
        np.testing.assert_allclose(results[name], expected, 1e-4, 2e-5, err_msg=name, strict=True)


def spoiled(feed, name, value):
    array = feed[name].copy()
    array.flat[array.size // 2] = value
    return feed | {name: array}


@pytest.mark.parametrize("backend", BOTH)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.body)
def test_it_agrees_with_native_code(case, backend):
    source = case.model()
    native = ferrule.load(source, passes=[], cache=False)
    options = {"backends": [backend], "min_subgraph_size": 1, "cache": False}
    is_refused = backend in case.refused_by

    # Under `strict` a run cannot pass by falling back.
    model = ferrule.load(source, strict=not is_refused, **options)
    assert_same(model, native, case.feed())
    if case.is_dynamic:
        assert_same(model, native, case.feed(n=1, m=12))
    reasons = [node["reason"] for node in model.report()["nodes"] if node["backend"] != backend]
    assert any(backend in reason for reason in reasons) == is_refused

    model = ferrule.load(source, **options)
    for name in case.inputs:
        for value in (0, 100, -100, np.nan, np.inf, -np.inf):
            assert_same(model, native, spoiled(case.feed(), name, value))
    if case.is_dynamic:
        assert_same(model, native, case.feed(n=0))
