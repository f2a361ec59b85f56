"""Past a limit of docs/limits.md, a model is refused before it takes much memory. bench/limits.py times that."""

import numpy as np
import pytest
from one_node import Fed, one_node
from onnx import TensorProto, helper

import ferrule
from bench.limits import PAST_THE_LIMITS


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_model_past_a_limit_is_refused(case, tmp_path):
    name, make, words = PAST_THE_LIMITS[case]
    (tmp_path / name).write_bytes(make())
    with pytest.raises((ferrule.UnsupportedError, ferrule.ResourceError), match=words):
        ferrule.load(tmp_path / name)


def test_a_size_past_the_limit_is_refused_with_the_limit():
    model = ferrule.load(one_node("Neg", [Fed("rows", "columns")]))
    with pytest.raises(ferrule.InputError, match="axis 0 has size 2147483648, and the limit is 2147483647"):
        model.run({"x0": np.empty((2**31, 0), np.float32)})


@pytest.mark.parametrize(
    ("op", "settings", "limit"),
    [
        ("DepthToSpace", {"blocksize": 2**16}, 2**16 - 1),
        ("MaxPool", {"kernel_shape": [1, 1], "strides": [1, 2**41]}, 2**40),
        ("MaxPool", {"kernel_shape": [1, 2**41]}, 2**40),
    ],
)
def test_an_attribute_past_its_limit_is_refused_with_the_limit(op, settings, limit):
    with pytest.raises(ferrule.ModelError, match=f"to {limit}"):
        ferrule.load(one_node(op, [Fed(1, 1, 2, 2)], **settings))


def test_a_tensor_may_have_32_axes():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1] * 31 + [2]) for name in "xy")
    model = ferrule.load(helper.make_model(helper.make_graph([helper.make_node("Transpose", "x", "y")], "g", [x], [y])))
    assert model.outputs[0].shape == (2,) + (1,) * 31
