"""Files that the specification does not allow and ONNX Runtime runs, so that they are in use."""

import numpy as np
import pytest
from one_node import Fed, check, floats, normal, one_node
from onnx import helper, numpy_helper
from onnx_text import parse

import ferrule


def test_a_domain_that_is_not_imported_is_at_its_newest_version():
    model = parse("""g (float[2, 3, 4] x, int64[n] ids) => (float[] y, float[] z) {
        y = Softmax(x)
        z = ai.onnx.ml.LabelEncoder<keys_int64s = [7], values_floats = [1.5], default_float = 0.0>(ids)
    }""")
    del model.opset_import[0]
    x = normal(2, 3, 4)
    y, z = ferrule.load(model).run({"x": x, "ids": np.array([1, 7])}).values()
    np.testing.assert_allclose(y, np.exp(x) / np.exp(x).sum(-1, keepdims=True), 1e-5)
    assert z.tolist() == [0, 1.5]


def defined_twice(kinds, values):
    model = parse("g (float[2] x) => (float[2] y) { y = Mul(x, c) }")
    for kind, value in zip(kinds, values, strict=True):
        if kind == "initializer":
            model.graph.initializer.append(numpy_helper.from_array(floats(value), "c"))
        else:
            model.graph.node.append(helper.make_node("Constant", [], ["c"], value_floats=value))
    return model


@pytest.mark.parametrize("kinds", [("initializer", "initializer"), ("initializer", "node"), ("node", "node")])
def test_a_constant_may_be_defined_twice_with_equal_values(kinds):
    model = ferrule.load(defined_twice(kinds, [[2.0, 3.0], [2.0, 3.0]]))
    assert model.run({"x": floats([1, 2])})["y"].tolist() == [2, 6]
    with pytest.raises(ferrule.ModelError, match=r'"c".* differ'):
        ferrule.load(defined_twice(kinds, [[2.0, 3.0], [2.0, 4.0]]))


def test_concat_passes_over_empty_parts_of_any_size():
    parts = [Fed("a", "i", "p"), Fed("b", "j", "q"), Fed("c", "k", "r")]
    shapes = [
        [(3, 2, 4), (3, 1, 4), (3, 5, 4)],
        [(1, 0, 4), (3, 2, 4), (3, 1, 4)],
        [(3, 2, 4), (0, 0, 0), (3, 1, 4)],
        [(1, 0, 1), (7, 0, 2), (3, 1, 4)],
        [(2, 0, 5), (7, 0, 2), (3, 0, 4)],
    ]
    runs = [dict(zip("aipbjqckr", sum(each, ()), strict=True)) for each in shapes]
    check("Concat", parts, runs, axis=1)


def test_concat_passes_over_an_empty_constant():
    x = normal(3, 2, 4)
    model = ferrule.load(one_node("Concat", [normal(1, 0, 1), Fed("b", "n", 4)], axis=-2))
    np.testing.assert_array_equal(model.run({"x1": x})["y"], x, strict=True)


@pytest.mark.parametrize("first", [(2, 1, 6), (0, 1, 4)])
def test_concat_still_compares_the_parts_that_take_up_room(first):
    model = ferrule.load(one_node("Concat", [Fed("a", "i", "p"), Fed("b", "j", "q")], axis=1))
    with pytest.raises(ferrule.InputError, match=f"differ in the size of axis 0: {first[0]} and 3"):
        model.run({"x0": normal(*first), "x1": normal(3, 1, 4)})


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("MaxPool", {}),
        ("MaxPool", {"outputs": ["y", "indices"], "dilations": [1, 2]}),
        ("MaxPool", {"ceil_mode": 1}),
        ("LpPool", {"auto_pad": "VALID"}),
        ("AveragePool", {}),
        ("AveragePool", {"count_include_pad": 1, "pads": [1, 0, 1, 0], "opset": 11}),
        ("AveragePool", {"count_include_pad": 1, "pads": [1, 0, 1, 0], "opset": 19}),
    ],
    ids=str,
)
def test_a_pooling_window_may_be_larger_than_the_image(op, settings):
    runs = [{"h": 9, "w": 7}, {"h": 4, "w": 1}, {"h": 2, "w": 5}, {"h": 1, "w": 2}]
    check(op, [Fed(2, 3, "h", "w")], runs, kernel_shape=[5, 2], strides=[3, 3], **settings)
    check(op, [Fed(2, 3, 2, 2)], kernel_shape=[5, 2], strides=[4, 3], **settings)


def test_a_pooling_window_that_is_two_strides_too_large_is_refused():
    model = ferrule.load(one_node("MaxPool", [Fed(1, 1, "n")], kernel_shape=[6], strides=[2]))
    with pytest.raises(ferrule.InputError, match="a window that spans 6 does not fit"):
        model.run({"x0": normal(1, 1, 2)})


def test_pads_may_be_a_matrix_of_one_row():
    pads = Fed("rows", "columns", dtype=np.int64, make=lambda *_: [1, 0, 2, 3])
    check("Pad", [Fed(2, 3), pads], [{"rows": 1, "columns": 4}])


@pytest.mark.parametrize("op", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"])
@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_reduction_may_list_an_axis_twice(op, keepdims):
    check(op, [Fed(2, 3, 4), np.array([2, 0, -1])], keepdims=keepdims)


def test_other_operators_may_list_an_axis_twice():
    check("Squeeze", [Fed(1, 3), np.array([0, 0])])
    check("MeanVarianceNormalization", [Fed(2, 5)], axes=[1, 1])


SQUEEZE = "{0}_then () => (float[] a) {{ a = Squeeze({1}, zero) }}"
KEEP = "{0}_else () => (float[] b) {{ b = Identity({1}) }}"
# Each says whether to squeeze `part`, and whether it says the opposite.
CONDITIONS = {
    "one value": ("c{0} = Identity(flag)", False),
    "negated": ("c{0} = Not(flag)", True),
    "from each shape": ("s{0} = Shape<end = 1>(part{0}) c{0} = Equal(s{0}, one)", False),
    "from data, each time": ("m{0} = ReduceMax<keepdims = 0>(signs) c{0} = Greater(m{0}, half)", False),
}


@pytest.mark.parametrize("reads_at_once", [False, True])
@pytest.mark.parametrize(
    "conditions", [["one value", "negated"], ["from each shape"], ["from data, each time"]], ids=str
)
def test_ifs_on_one_condition_are_two_cases(conditions, reads_at_once):
    count = 12
    branches, readers = [], []
    for i in range(count):
        condition, is_negated = CONDITIONS[conditions[i % len(conditions)]]
        sides = [side.format(f"if{i}", f"part{i}") for side in ((KEEP, SQUEEZE) if is_negated else (SQUEEZE, KEEP))]
        branches.append(f"""k{i} = Constant<value_float = {i}.0>() part{i} = Add(x, k{i}) {condition.format(i)}
            r{i} = If(c{i}) <then_branch = {sides[0]}, else_branch = {sides[1]}>""")
        (branches if reads_at_once else readers).append(f"y{i} = Neg(r{i})")
    outputs = ", ".join(f"float[] y{i}" for i in range(count))
    text = f"g (float[n, 3] x, bool flag, float[2] signs) => ({outputs}) {{ {' '.join(branches + readers)} }}"
    model = ferrule.load(parse(text, zero=[0], one=[1], half=floats(0.5)))
    for rows in 1, 4:
        x = normal(rows, 3)
        results = model.run({"x": x, "flag": np.array(rows == 1), "signs": floats([0, rows == 1])})
        for i, y in enumerate(results.values()):
            np.testing.assert_array_equal(y, -((x[0] if rows == 1 else x) + i), strict=True)


def test_ifs_on_different_conditions_go_their_own_ways():
    sides = f"<then_branch = {SQUEEZE.format('t', 'x')}, else_branch = {KEEP.format('e', 'x')}>"
    text = f"""g (float[1, 3] x, float p, float q) => (float[] y, float[] z) {{
        c = Greater(p, half) d = Greater(q, half) r = If(c) {sides} s = If(d) {sides} y = Neg(r) z = Neg(s)
    }}"""
    model = ferrule.load(parse(text, zero=[0], half=floats(0.5)))
    for p, q in np.ndindex(2, 2):
        y, z = model.run({"x": normal(1, 3), "p": floats(p), "q": floats(q)}).values()
        assert (y.ndim, z.ndim) == (2 - p, 2 - q)
