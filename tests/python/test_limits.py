"""Past a limit of docs/limits.md, a model is refused before it takes much memory. bench/limits.py times that."""

import pytest
from onnx import TensorProto, helper

import ferrule
from bench.limits import PAST_THE_LIMITS


@pytest.mark.parametrize("case", PAST_THE_LIMITS)
def test_a_model_past_a_limit_is_refused(case, tmp_path):
    name, make, words = PAST_THE_LIMITS[case]
    (tmp_path / name).write_bytes(make())
    with pytest.raises((ferrule.UnsupportedError, ferrule.ResourceError), match=words):
        ferrule.load(tmp_path / name)


def test_a_tensor_may_have_32_axes():
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1] * 31 + [2]) for name in "xy")
    model = ferrule.load(helper.make_model(helper.make_graph([helper.make_node("Transpose", "x", "y")], "g", [x], [y])))
    assert model.outputs[0].shape == (2,) + (1,) * 31
