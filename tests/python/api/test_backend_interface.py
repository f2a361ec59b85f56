"""Ferrule behind the interface of ONNX's backends."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper
from session_models import FEED, MODEL

import ferrule
from ferrule import onnx_backend


def test_the_backend_takes_and_gives_values_by_place_or_name():
    prepared = onnx_backend.prepare(MODEL, threads=1)
    assert_array_equal(prepared.run(list(FEED.values()))[0], [[[1.5, 6]]])
    assert_array_equal(prepared.run(FEED)["is_large"], [[[False, True]]])
    with pytest.raises(ferrule.InputError, match="got 4 inputs"):
        prepared.run([0, 0, 0, 0])
    with pytest.raises(ferrule.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(MODEL, "CUDA")


def test_the_backend_runs_one_node():
    [y] = onnx_backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [np.array([5, 7]), np.array(2)])
    assert_array_equal(y, np.array([3, 5]), strict=True)
