"""Scans, the positions of extremes, checks of indices and scatters."""

import numpy as np
import pytest
from kernel_check import check, fenced, kinds_of, program, sample, with_specials
from one_node import Fed, normal, one_node, onnx_runtime
from onnx import helper

import ferrule

BOX = {"a": [1, 0, 2, 3, 2, 5, 40, 3], "b": [1, 3, 0, 2, 9, 1, 33, 4], "c": [1, 5, 5, 0, 37, 200, 71, 1030]}


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize(
    ("dtype", "combine"),
    [("f32", "add"), ("f32", "mul"), ("f64", "add"), ("f16", "max"), ("i64", "add"), ("i8", "mul"), ("bool", "max")],
)
def test_scan(dtype, combine, axis):
    kinds = "scan elementwise" if dtype == "f16" else "scan"
    check(f"x: {dtype}[a, b, c]", f"scan(x, {combine}, {axis})", kinds, **BOX)


@pytest.mark.parametrize("shape", ["1, 1, 1", "3, 1, 5", "2, 7, 1", "5, 3, 2", "1, 600, 3", "4, 2, 512"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_scan_of_fixed_sizes(shape, axis):
    check(f"x: f32[{shape}]", f"scan(x, add, {axis})", "scan", make=with_specials)


@pytest.mark.parametrize("view", ["transpose(x, [1, 0, 2])", "slice(x, [0, 0, c - 1], [a, b, c], [1, 1, -1])"])
@pytest.mark.parametrize("axis", [0, 2])
def test_scan_of_a_view(view, axis):
    check("x: f32[a, b, c]", f"scan({view}, add, {axis})", "scan", **BOX)


def test_a_running_sum_down_columns_neither_drifts_nor_falls():
    random = np.random.default_rng(0)
    x = (random.random((50_001, 19)) ** 8 * random.integers(0, 2, (50_001, 19))).astype(np.float32)
    x[:, 0], x[:, 1], x[0, 1] = 0.1, 1, 2**24
    y = ferrule.load(program("x: f32[n, 19]", "scan(x, add, 0)")).run({"x": x})["y"]
    np.testing.assert_allclose(y, np.cumsum(x, 0, np.float64), rtol=3e-7)
    rises = np.diff(y, axis=0)
    assert (rises >= 0).all()
    assert not rises[x[1:] == 0].any()


def test_a_running_sum_down_columns_keeps_nan_and_infinity():
    check("x: f32[n, c]", "scan(x, add, 0)", "scan", make=with_specials, n=[3, 30, 9], c=[1, 5, 4200])


def test_a_running_sum_never_falls_and_repeats_at_a_zero():
    x = np.maximum(sample([5000], np.dtype("f8")), 0) ** 20
    steps = np.diff(ferrule.load(program("x: f64[n]", "scan(x, add, 0)")).run({"x": x})["y"])
    assert (steps >= 0).all() and (steps[x[1:] == 0] == 0).all()


def search(op, dtype, axis, last=0):
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["m", "n"])
    node = helper.make_node(op, ["x"], ["y"], axis=axis, keepdims=0, select_last_index=last)
    graph = helper.make_graph([node], "search", [x], [helper.make_empty_tensor_value_info("y")])
    return ferrule.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "i4", "u4", "i1", "u2", "i8"])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("axis", "last"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_the_position_of_an_extreme_among_ties_and_edge_values(op, dtype, axis, last):
    if dtype[0] == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        values = np.array([0.0, -0.0, -tiny, tiny, -1, 2, -np.inf, np.inf, np.nan, -np.nan], dtype)
    else:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1, 2], dtype)
    model, random = search(op, dtype, axis, last), np.random.default_rng(0)
    find = getattr(np, op.lower())
    for count in range(1, len(values) + 1):
        for shape in [(1, 1), (3, 70), (70, 3), (37, 131)]:
            x = random.choice(values[:count], shape)
            expected = shape[axis] - 1 - find(np.flip(x, axis), axis) if last else find(x, axis)
            np.testing.assert_array_equal(model.run({"x": fenced(x, "end")})["y"], expected)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize(("dtype", "passes"), [("f4", 1), ("i1", 1), ("f8", 2), ("i8", 2)])
def test_a_search_stores_nothing_for_each_element(op, dtype, passes, axis):
    assert kinds_of(search(op, dtype, axis)) == ["reduction"] * passes


@pytest.mark.parametrize("view", ["i", "slice(i, [0, 0, 0], [a, b, c // 2], [1, 1, 2])"])
def test_check_indices(view):
    check("i: i64[a, b, c]", f"check_indices({view}, 6)", "check_indices", **BOX)


@pytest.mark.parametrize("bad", [6, -7, 2**63 - 1, -(2**63), 2**32])
@pytest.mark.parametrize("position", [0, 70_000, 100_001])
def test_the_first_bad_index_is_reported(bad, position):
    model = ferrule.load(program("i: i64[n]", "check_indices(i, 6)"), threads=3)
    indices = np.zeros(100_003, np.int64)
    indices[[position, -1]] = bad, 99
    with pytest.raises(ferrule.InputError, match=f"the index {bad} is out of range"):
        model.run({"i": indices})
    assert not model.run({"i": np.zeros_like(indices)})["y"].any()


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("indices", ["a, b, c", "a, b, 1"])
@pytest.mark.parametrize(("dtype", "combine"), [("f32", "replace"), ("f32", "add"), ("i8", "max")])
def test_scatter_keeps_the_order_of_repeated_updates(dtype, combine, indices, axis):
    parameters = f"x: {dtype}[41, 34, d], i: i64[{indices}], u: {dtype}[a, b, c]"
    body = f'scatter(x, broadcast(i, [a, b, c]), u, {axis}, "{combine}")'
    check(parameters, body, "scatter", d=[size + 1 for size in BOX["c"]], **BOX)


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize(("exclusive", "reverse"), [(True, False), (False, True), (True, True)])
def test_exclusive_and_reversed_scans(exclusive, reverse, axis):
    check("x: f32[a, b, c]", f"scan(x, add, {axis}, {exclusive}, {reverse})", "scan", **BOX)


@pytest.mark.parametrize("op", ["GatherElements", "ScatterElements"])
def test_the_index_of_an_element_is_checked_without_a_copy(op):
    updates = [Fed("m", 200)] if op == "ScatterElements" else []
    source = one_node(op, [Fed("m", 200), Fed("m", 200, dtype=np.int64), *updates], axis=1)
    model, random = ferrule.load(source), np.random.default_rng(0)
    indices = np.argsort(random.random((9, 200))) - 200 * random.integers(0, 2, (9, 200))
    feed = {"x0": normal(9, 200), "x1": indices, **({"x2": normal(9, 200)} if updates else {})}
    np.testing.assert_array_equal(model.run(feed)["y"], onnx_runtime(source)(feed)[0])
    for bad in 200, -201:
        indices[5, 77] = bad
        with pytest.raises(ferrule.InputError, match=f"the index {bad} is out of range"):
            model.run(feed)


def test_a_running_sum_may_swing_from_the_least_float_to_the_largest():
    x = np.repeat(np.float32([[-3e38], [0], [0], [0], [3e38], [3e38], [0], [-1e38]]), 40, axis=1)
    y = ferrule.load(program("x: f32[8, 40]", "scan(x, add, 0)")).run({"x": x})["y"]
    np.testing.assert_allclose(y, x.cumsum(0, np.float64), 1e-6)
