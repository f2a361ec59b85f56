"""A node refuses what it would refuse, also where nothing reads its elements."""

import numpy as np
import paddle_files
import pytest
from one_node import normal
from onnx_text import parse

import ferrule

CONSTANTS = {"w": normal(1, 1, 5), "m": normal(6, 2), "rows": [-1, 3], "sixth": [5], "three": normal(3)}

# Each takes a float[1, 1, n] where n is 6, and fails where n is 2.
NODES = {
    "Conv": "[picky] v = Conv(x, w)",
    "MatMul": "[picky] v = MatMul(x, m)",
    "Reshape": "[picky] v = Reshape(x, rows)",
    "Gather": "[picky] v = Gather<axis = 2>(x, sixth)",
    "Add": "t = Transpose(m) [picky] v = Add(x, t)",
    "MaxPool": "[picky] v = MaxPool<kernel_shape = [5]>(x)",
    "further back": "[picky] p = MatMul(x, m) r = Relu(p) v = Softmax(r)",
}
READERS = {
    "Shape": "y = Shape(v)",
    "Size": "y = Size(v)",
    "CastLike": "y = CastLike(x, v)",
    "RandomUniformLike": "y = RandomUniformLike(v)",
    "a branch": """c = Constant<value = bool {1}>()
        y = If(c) <then_branch = t () => (int64[] a) { a = Shape(v) },
                   else_branch = e () => (int64[] b) { b = Shape(x) }>""",
}


def assert_picky(model):
    model.run({"x": normal(1, 1, 6)})
    with pytest.raises(ferrule.InputError, match='"picky"'):
        model.run({"x": normal(1, 1, 2)})


def source(body):
    return parse(f"g (float[1, 1, n] x) => (float[] y) {{ {body} }}", **CONSTANTS)


@pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])
@pytest.mark.parametrize("node", NODES)
def test_a_node_whose_shape_is_read(node, passes):
    assert_picky(ferrule.load(source(f"{NODES[node]} y = Shape(v)"), passes=passes))


@pytest.mark.parametrize("reader", READERS)
def test_each_way_of_reading_no_elements(reader):
    assert_picky(ferrule.load(source(f"{NODES['MatMul']} {READERS[reader]}")))


def test_the_node_itself_still_does_not_run():
    model = ferrule.load(source(f"{NODES['Conv']} y = Shape(v)"))
    assert not any("picky" in kernel["nodes"] for kernel in model.report()["kernels"])


def test_a_check_on_a_constant_outlives_folding():
    body = "s = Shape<start = 2>(x) d = Div(s, two) [picky] e = Expand(three, d) y = Neg(e)"
    model = ferrule.load(parse(f"g (float[1, 1, n] x) => (float[] y) {{ {body} }}", two=[2], three=normal(3)))
    model.run({"x": normal(1, 1, 6)})
    with pytest.raises(ferrule.InputError, match='"picky"'):
        model.run({"x": normal(1, 1, 4)})


def test_a_node_in_a_branch_is_checked_only_when_the_branch_is_taken():
    text = """g (float[1, 1, n] x, bool c) => (int64[] y) {
        y = If(c) <then_branch = t () => (int64[] a) { [picky] v = MatMul(x, m) a = Shape(v) },
                   else_branch = e () => (int64[] b) { b = Shape(x) }>
    }"""
    model = ferrule.load(parse(text, **CONSTANTS))
    assert model.run({"x": normal(1, 1, 2), "c": np.array(False)})["y"].tolist() == [1, 1, 2]
    with pytest.raises(ferrule.InputError, match='"picky"'):
        model.run({"x": normal(1, 1, 2), "c": np.array(True)})


def test_only_what_is_fetched_is_checked():
    model = source(f"{NODES['MatMul']} s = Shape(v) negated = Neg(x) y = Reshape(v, s)")
    ferrule.load(model, fetch=["negated"]).run({"x": normal(1, 1, 2)})
    assert_picky(ferrule.load(model, fetch=["s"]))


@pytest.mark.parametrize("name", ["inference.json", "inference.pdmodel"])
def test_a_paddle_operation_whose_shape_is_read(tmp_path, name):
    operations = [("matmul", {"X": "x", "Y": "m"}, "v", {}), ("shape", {"Input": "v"}, "y", {})]
    model = ferrule.load(paddle_files.save(tmp_path / name, {"x": [1, -1]}, {"m": CONSTANTS["m"]}, operations))
    assert model.run({"x": normal(1, 6)})["y"].tolist() == [1, 2]
    with pytest.raises(ferrule.InputError, match="matmul"):
        model.run({"x": normal(1, 2)})
