"""Sums of any length stay within 1e-5 of float64, relative to the sum of their magnitudes, and norms are right on data
with a large mean. Flat data is the hard case, because all its roundings go the same way."""

import numpy as np
import pytest
from kernel_check import OTHER_TARGETS, kinds_of, program
from onnx_text import parse

import ferrule

BUILDS = pytest.mark.parametrize(
    "options", [{}, {"passes": []}, *({"target": target} for target in OTHER_TARGETS)], ids=str
)


def load(body, shape, options=None, **constants):
    source = parse(f"g (float[{','.join(map(str, shape))}] x) => (y) {{ {body} }}", **constants)
    return ferrule.load(source.SerializeToString(), **options or {})


def run(body, x, options=None, **constants):
    return load(body, x.shape, options, **constants).run({"x": x})["y"]


def flat(*shape, level=0.7):
    return np.full(shape, level, np.float32)


def standardised(x, axes):
    x = x.astype(np.float64)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@BUILDS
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 1_000_003), (1,)),
        ((30_001, 70), (0,)),
        ((200_000, 3), (0,)),
        ((20_000, 2, 21), (0, 2)),
        ((100_000, 2, 3), (0, 2)),
        ((9_000, 2, 150), (0, 2)),
        ((300, 300, 16), (0, 1)),
    ],
    ids=str,
)
def test_a_sum_in_any_layout(shape, axes, is_dynamic, options):
    declared = [f"n{axis}" for axis in range(len(shape))] if is_dynamic else shape
    x = flat(*shape)
    y = load("y = ReduceSum(x, axes)", declared, options, axes=axes).run({"x": x})["y"]
    np.testing.assert_allclose(y, x.sum(axes, np.float64, keepdims=True), 1e-5)


def test_a_sum_counts_past_the_integers_that_float32_holds():
    y = run("e = Expand(x, sizes) y = ReduceSum(e, axes)", flat(1, 2, level=1), sizes=[40_000_000, 2], axes=[0])
    np.testing.assert_array_equal(y, 40_000_000)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_keeps_infinity_and_nan(axis):
    x = flat(5, 50_000)
    x[:4, 3] = np.inf, -np.inf, np.nan, np.inf
    x[3, -1], x[4] = -np.inf, 1e35
    y = run("y = ReduceSum(x, axes)", x if axis == 1 else x.T.copy(), axes=[axis])
    np.testing.assert_array_equal(y.ravel(), [np.inf, -np.inf, np.nan, np.nan, np.inf])


def test_the_bits_of_a_long_sum_depend_on_neither_threads_nor_batch():
    x = np.random.default_rng(0).random((5, 3_000, 40), np.float32)
    one, many = (load("y = ReduceMean(x, axes)", ["n", "t", 40], {"threads": n}, axes=[1]) for n in (1, 5))
    np.testing.assert_array_equal(one.run({"x": x[3:4]})["y"], many.run({"x": x})["y"][3:4])


def test_the_global_pool_of_a_blank_page():
    y = run("c = Conv(x, w) y = GlobalAveragePool(c)", flat(1, 1, 600, 500), w=flat(16, 1, 1, 1, level=1))
    np.testing.assert_allclose(y, np.float32(0.7), 1e-5)


@pytest.mark.parametrize(("taps", "kind"), [((16, 16), "windows"), ((128, 2), "windows"), ((91, 91), "reduction")])
@pytest.mark.parametrize("op", ["AveragePool", "Conv"])
def test_a_window_keeps_small_terms_that_follow_a_large_one(op, taps, kind):
    x = flat(1, 16, *taps, level=0.99 * 2.0**-24)
    x[..., 0, 0] = 1
    if op == "Conv":
        model = load("y = Conv<group = 16>(x, w)", x.shape, w=flat(16, 1, *taps, level=1))
    else:
        model = load(f"y = AveragePool<kernel_shape = {list(taps)}>(x)", x.shape)
    expected = (np.sum if op == "Conv" else np.mean)(x, (2, 3), np.float64, keepdims=True)
    assert kind in kinds_of(model)
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, 1e-5)


def test_the_softmax_of_a_long_row():
    x = flat(1, 2_000_000, level=-0.3)
    x[0, 0] = 0
    weights = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(run("y = Softmax(x)", x), weights / weights.sum(), 1e-5)


def test_a_cumulative_sum():
    x = flat(500_000)
    np.testing.assert_allclose(run("y = CumSum(x, axis)", x, axis=0), x.cumsum(dtype=np.float64), 1e-6)


def test_a_long_product():
    x = flat(2, 500_000, level=1 + 3 * 2.0**-23)
    y = run("y = ReduceProd(x, axes)", x, axes=[1])
    np.testing.assert_allclose(y, x.prod(1, np.float64, keepdims=True), 1e-6)


def test_many_updates_scattered_onto_one_element():
    x = flat(200_000)
    y = run('y = ScatterElements<reduction = "add">(z, at, x)', x, z=flat(2, level=0), at=np.ones(x.shape, np.int64))
    np.testing.assert_allclose(y, [0, x.sum(dtype=np.float64)], 1e-6)


def test_many_factors_scattered_onto_one_element():
    x = flat(200_000, level=1 + 3 * 2.0**-23)
    y = run('y = ScatterElements<reduction = "mul">(z, at, x)', x, z=flat(1, level=1), at=np.zeros(x.shape, np.int64))
    np.testing.assert_allclose(y, x.prod(dtype=np.float64), 1e-6)


def test_many_patches_that_overlap():
    y = run("y = Col2Im(x, image, block)", flat(1, 2_000, 2_000), image=[3_999], block=[2_000])
    np.testing.assert_allclose(y.max(), 2_000 * np.float64(np.float32(0.7)), 1e-6)


@pytest.mark.parametrize("length", [4_000, 1_000_000], ids=["interpreted", "compiled"])
def test_a_sum_of_constants(length):
    terms = flat(length, level=0.99 * 2.0**-24)
    terms[0] = 1
    y = run("s = ReduceSum(terms) y = Mul(x, s)", flat(1, level=1), terms=terms)
    np.testing.assert_allclose(y, terms.sum(dtype=np.float64), 1e-5)


def test_the_plain_pipeline_sums_products_in_float64():
    x = flat(1, 1_000_000)
    y = run("y = MatMul(x, w)", x, {"passes": []}, w=flat(x.size, 2, level=1))
    np.testing.assert_allclose(y, x.sum(dtype=np.float64), 1e-7)


@BUILDS
@pytest.mark.parametrize(("mean", "spread"), [(0.7, 0), (1000.1, 0), (1000.1, 0.01), (3e6, 1), (1e9, 0)])
@pytest.mark.parametrize(
    ("body", "shape", "axes"),
    [
        ("y = LayerNormalization(x, one)", (3, 777), (1,)),
        ("y = GroupNormalization<num_groups = 1>(x, ones, zeros)", (2, 4, 90, 90), (1, 2, 3)),
        ("y = InstanceNormalization(x, ones, zeros)", (1, 4, 40, 50, 60), (2, 3, 4)),
        ("c = Conv(x, w) y = InstanceNormalization(c, ones, zeros)", (1, 4, 300, 400), (2, 3)),
    ],
    ids=["layer", "group", "instance", "channels last"],
)
def test_a_norm_of_data_with_a_large_mean(body, shape, axes, mean, spread, options):
    x = np.random.default_rng(0).normal(mean, spread, shape).astype(np.float32)
    constants = {"one": flat(shape[-1], level=1), "ones": flat(4, level=1), "zeros": flat(4, level=0)}
    y = run(body, x, options, w=np.eye(4, dtype=np.float32).reshape(4, 4, 1, 1), **constants)
    np.testing.assert_allclose(y, standardised(x, axes), 1e-5, 1e-5 if mean < 1e9 else 0.01)


def test_a_norm_whose_variance_overflows_gives_zeros():
    x = flat(1, 1, 500)
    x[..., 7] = 1e30
    np.testing.assert_array_equal(
        run("y = InstanceNormalization(x, one, zero)", x, one=flat(1), zero=flat(1, level=0)), 0
    )


def test_two_reductions_of_different_kinds_share_a_walk_of_the_row():
    body = "e = exp(x)\n div(sub(e, reduce(e, max, [1])), reduce(mul(e, e), add, [1]))"
    model = ferrule.load(program("x: f32[n, m]", body))
    assert kinds_of(model) == ["rows"]
    for length in 1, 17, 200_003:
        e = np.exp((x := np.random.default_rng(0).random((2, length), np.float32)).astype(np.float64))
        total = (e * e).sum(1, keepdims=True)
        np.testing.assert_allclose(model.run({"x": x})["y"] * total, e - e.max(1, keepdims=True), 1e-5, 1e-6)


@BUILDS
@pytest.mark.parametrize("length", [6, 14, 414])
def test_the_lanes_past_the_end_of_a_sum_of_quotients_add_no_nan(length, options):
    y = run("q = Div(x, d) y = ReduceSum(q, axes)", flat(3, length), options, d=flat(length), axes=[1])
    np.testing.assert_array_equal(y, length)
