"""Each result of a float32 product is within 1e-4 of the sum of |x * w| over its own window, whatever the data."""

import itertools

import numpy as np
import pytest
from kernel_check import OTHER_TARGETS, kinds_of
from one_node import Fed, one_node
from onnx_text import parse
from product_bound import (
    AWKWARD_WEIGHTS,
    BOUND,
    Convolution,
    assert_within_bound,
    awkward_inputs,
    load,
    mostly_positive,
    over_channels,
    pruned,
    scattered,
    tiled_with_signs,
    with_one_picky_feature,
)

import ferrule

TARGETS = ["host", *OTHER_TARGETS]


@pytest.mark.parametrize("make", AWKWARD_WEIGHTS)
@pytest.mark.parametrize(
    ("weights", "space"), [((32, 40, 3, 3), (22, 27)), ((64, 64, 5), (401,)), ((32, 256, 7), (301,))], ids=str
)
def test_a_convolution_keeps_the_bound_with_any_weights(weights, space, make):
    random = np.random.default_rng(0)
    layer = Convolution(make(random, weights), space)
    assert "winograd" in kinds_of(layer.model) or make not in (scattered, mostly_positive)
    matching_signs = np.sign(layer.w[0]).reshape(weights[1], -1)[:, 0].reshape(1, -1, *[1] * len(space))
    layer.check(0.9 * matching_signs * (random.random(space) < 0.3), "a mask whose products have one sign")
    for name, x in awkward_inputs(random, layer.shape):
        layer.check(x, name)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("weights", "space", "dilation"),
    [
        ((35, 33, 3, 3), (23, 25), 2),
        ((32, 32, 5, 5), (21, 20), 1),
        ((64, 160, 2, 2), (19, 24), 1),
        ((64, 67, 3, 1), (30, 14), 1),
        ((64, 96, 3), (385,), 3),
        ((64, 64, 7), (300,), 1),
        pytest.param((256, 40, 2), (2000,), 1, id="too few inputs for the fastest patch"),
    ],
    ids=str,
)
def test_winograd_keeps_the_bound_with_any_patch(weights, space, dilation, target):
    random = np.random.default_rng(1)
    layer = Convolution(scattered(random, weights), space, dilation, target=target)
    assert "winograd" in kinds_of(layer.model)
    for name, x in awkward_inputs(random, layer.shape):
        layer.check(x, name)


@pytest.mark.parametrize("make", AWKWARD_WEIGHTS)
@pytest.mark.parametrize("taps", [3, 4])
def test_winograd_keeps_the_bound_with_a_stride(taps, make):
    random = np.random.default_rng(1)
    layer = Convolution(make(random, (128, 128, taps, taps)), (47, 36), stride=2)
    assert "winograd" in kinds_of(layer.model) or make is not scattered
    for name, x in awkward_inputs(random, layer.shape):
        layer.check(x, name)


def test_layers_of_two_strides_that_share_weights_keep_their_own_checks():
    random = np.random.default_rng(1)
    w = np.float32(random.standard_normal((256, 256, 3, 3)))
    strided, plain = "a = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(z, w)", "y = Conv<pads=[1, 1, 1, 1]>(x, w)"
    shapes = {"z": (1, 256, 48, 48), "x": (1, 256, 12, 12)}
    inputs = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    both = ferrule.load(parse(f"g ({inputs}) => (a, y) {{ {strided} {plain} }}", w=w))
    alone = ferrule.load(parse(f"g ({inputs}) => (y) {{ {plain} }}", w=w))
    assert kinds_of(both).count("winograd") == 2
    for name, x in awkward_inputs(random, shapes["x"]):
        feed = {"z": np.zeros(shapes["z"], np.float32), "x": np.float32(x)}
        np.testing.assert_array_equal(both.run(feed)["y"], alone.run(feed)["y"], name)


@pytest.mark.parametrize("space", [(20, 24), (130, 150)], ids=["shared stages", "a block for each thread"])
def test_direct_sums_depend_on_neither_threads_nor_batch(space):
    random = np.random.default_rng(2)
    w = scattered(random, (32, 32, 3, 3))
    alone, shared = (Convolution(w, space, threads=threads) for threads in (1, 3))
    x = random.standard_normal((3, 32, *space)) * (random.random((3, 1, *space)) < 0.3)
    alone.check(x[:1])
    assert np.concatenate([alone.run(image[None]) for image in x]).tobytes() == shared.run(x).tobytes()


def test_ordinary_activations_are_not_summed_directly():
    random = np.random.default_rng(3)
    w = random.laplace(size=(64, 64, 3, 3)) * np.exp(random.standard_normal((64, 1, 1, 1)))
    w[:, :5] *= 1e-9  # Training leaves some channels dead.
    fast, direct = Convolution(w, (28, 28)), Convolution(w, (28, 28), disable_passes=["winograd"])
    x = np.maximum(random.standard_normal(fast.shape) - 0.5, 0)
    has_direct_bits = (fast.run(x) == direct.run(x)).all(axis=1)
    assert has_direct_bits.mean() < 0.01


@pytest.mark.parametrize("make", [with_one_picky_feature, tiled_with_signs, pruned])
def test_weights_with_which_most_windows_would_fail_the_check_are_summed_directly_at_once(make):
    assert (
        kinds_of(Convolution(make(np.random.default_rng(3), (64, 64, 3, 3)), (28, 28)).model).count("convolution") == 1
    )


def test_a_large_sample_leaves_the_past_of_a_causal_convolution():
    random = np.random.default_rng(4)
    w = np.float32(scattered(random, (64, 64, 3)))
    model = load("y = Conv<pads=[2, 0]>(x, w)", {"x": (1, 64, 600)}, w=w)
    assert "winograd" in kinds_of(model)
    x = random.standard_normal((1, 64, 600), np.float32)
    before = model.run({"x": x})["y"]
    x[0, 7, 304] = 1e12
    np.testing.assert_allclose(model.run({"x": x})["y"][..., :304], before[..., :304], 0, 1e-4)


@pytest.mark.parametrize("weight", [np.inf, 3e38])
def test_a_huge_weight_is_summed_directly(weight):
    random = np.random.default_rng(5)
    w = scattered(random, (32, 32, 3, 3))
    w[4, 9, 1, 1] = weight
    layer = Convolution(w, (24, 24))
    layer.check(random.uniform(0.1, 1, layer.shape))


def test_the_mask_of_a_partial_convolution_is_counted_exactly():
    layer = Convolution(np.ones((64, 64, 3, 3)), (32, 32))
    rows, columns = np.ogrid[:32, :32]
    mask = np.ones(layer.shape) * (np.hypot(rows - 14, columns - 17) > 9)
    counts = layer.directly(mask, layer.w) + over_channels(layer.bias, 2)
    np.testing.assert_array_equal(layer.run(mask), np.float32(counts))


@pytest.mark.parametrize(
    "make",
    [
        lambda random, shape: random.random(shape),
        lambda random, shape: random.integers(-3, 4, shape),
        lambda random, shape: np.ones(shape) * scattered(random, shape[2:]),
        lambda random, shape: scattered(random, shape) * (random.random(shape) < 0.5),
    ],
    ids=["one sign", "small integers", "one filter for all channels", "half zeros"],
)
def test_winograd_passes_over_weights(make):
    layer = Convolution(make(np.random.default_rng(6), (32, 32, 3, 3)), (28, 28))
    assert "winograd" not in kinds_of(layer.model)


@pytest.mark.parametrize("weights_are", ["constant", "fed", "fed with any taps"])
@pytest.mark.parametrize(
    ("taps", "strides", "dilations", "pads", "groups"),
    [
        ([3, 3], [2, 2], [1, 1], [1, 1, 0, 0], 1),
        ([5, 4], [3, 2], [1, 1], [4, 0, 3, 1], 2),
        ([1, 2], [2, 5], [1, 1], [0, 0, 0, 0], 1),
        ([3, 2], [2, 3], [2, 2], [1, 0, 0, 2], 1),
        ([3, 3], [1, 2], [2, 1], [0, 2, 1, 2], 6),
        ([7], [4], [1], [5, 0], 3),
    ],
    ids=str,
)
def test_transposed_convolution_spreads_an_infinity_over_its_taps_only(
    taps, strides, dilations, pads, groups, weights_are
):
    random = np.random.default_rng(7)
    axes = len(taps)

    def directly(x, w):
        space = x.shape[2:]
        sizes = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(space, strides, taps, dilations, strict=True)]
        y = np.zeros((len(x), groups * w.shape[1], *sizes))
        for channel, tap in itertools.product(range(len(w)), np.ndindex(*taps)):
            first = channel // (len(w) // groups) * w.shape[1]
            under = [slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, space, strides, strict=True)]
            term = x[:, channel, None] * over_channels(w[(channel, ..., *tap)], axes)
            y[(slice(None), slice(first, first + w.shape[1]), *under)] += term
        return y[(..., *[slice(pads[i], sizes[i] - pads[axes + i]) for i in range(axes)])]

    x = random.standard_normal((2, 6, *[7] * axes), np.float32)
    x[(0, 1, *[3] * axes)], x[(1, 4, *[2] * axes)] = np.inf, np.nan
    w, bias = random.standard_normal((6, 6 // groups, *taps), np.float32), random.standard_normal(6, np.float32)
    node = f"y = ConvTranspose<strides={strides}, dilations={dilations}, pads={pads}, group={groups}>(x, w, b)"
    inputs = {"x": ("n", 6, *"pq"[:axes])}
    if weights_are != "constant":
        inputs["w"] = w.shape if weights_are == "fed" else (*w.shape[:2], *"st"[:axes])
    unbounded = w.copy()
    unbounded[(0,) * w.ndim], unbounded[(-1,) * w.ndim] = np.inf, np.nan
    for weights in w, unbounded:
        if weights_are == "constant":
            y = load(node, inputs, w=weights, b=bias).run({"x": x})["y"]
        else:
            y = load(node, inputs, b=bias).run({"x": x, "w": weights})["y"]
        assert_within_bound(y, directly, x, weights, over_channels(bias, axes))


@pytest.mark.parametrize("divisor", [0, 4])
def test_transposed_convolution_checks_computed_weights_when_it_is_compiled(divisor):
    d = np.ones((1, 1, 3000), np.float32)
    d[..., 0] = divisor
    model = load("w = Reciprocal(d) y = ConvTranspose(x, w)", {"x": (1, 1, 4)}, d=d)
    with np.errstate(divide="ignore"):
        expected = np.convolve(np.ones(4), 1 / d.ravel())
    np.testing.assert_array_equal(model.run({"x": np.ones((1, 1, 4), np.float32)})["y"].ravel(), expected)
    assert ("scatter" in kinds_of(model)) == (divisor == 0)


@pytest.mark.parametrize(
    ("step", "factor", "input_size", "weight_size"),
    [("Mul", 1e-30, 1e28, 1e-12), ("Div", 3e30, 1e28, 1e-12), ("Mul", 1e30, 1e-28, 1e12), ("Mul", 0.01, 1e30, 1e-40)],
)
def test_a_factor_does_not_push_weights_out_of_range(step, factor, input_size, weight_size):
    random = np.random.default_rng(8)
    x, w = np.float32(random.standard_normal((3, 2)) * input_size), np.float32(scattered(random, (2, 40)) * weight_size)
    y = load(f"p = MatMul(x, w) y = {step}(p, c)", {"x": x.shape}, w=w, c=np.float32(factor)).run({"x": x})["y"]
    assert_within_bound(y, lambda x, w: x @ w * (factor if step == "Mul" else 1 / factor), x, w)


def test_a_factor_does_not_overflow_products_that_cancel():
    model = load("p = MatMul(x, w) y = Mul(p, c)", {"x": (1, 2)}, w=np.float32([[1, 2], [-1, -2]]), c=np.float32(1e20))
    assert model.run({"x": np.full((1, 2), 1e20, np.float32)})["y"].tolist() == [[0, 0]]


def drifting(*shape):
    """Along the last axis: flat, so that all roundings lean one way, and then the same behind a term that swamps it."""
    x = np.full(shape, 0.7, np.float32)
    yield x.copy()
    x[..., 0] = 2e7
    yield x


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("depth", [3001, 100_000, 1_100_000])
def test_deep_matmul_of_any_depth(depth, target):
    model = load("y = MatMul(x, w)", {"x": ("m", "k"), "w": ("k", 3)}, {"target": target})
    w = np.full((depth, 3), 0.9, np.float32)
    for x in drifting(2, depth):
        assert_within_bound(model.run({"x": x, "w": w})["y"], np.matmul, x, w)


def test_deep_matmul_keeps_an_infinity():
    x, w = np.ones((2, 5000), np.float32), np.ones((5000, 3), np.float32)
    x[0, 9] = np.inf
    y = load("y = MatMul(x, w)", {"x": ("m", "k"), "w": ("k", 3)}).run({"x": x, "w": w})["y"]
    assert y.tolist() == [[np.inf] * 3, [5000] * 3]


@pytest.mark.parametrize("depth", [4096, 40_001])
def test_deep_layer_gives_the_same_bits_for_any_rows(depth):
    w = np.full((depth, 70), 0.9, np.float32)
    model = load("y = MatMul(x, w)", {"x": ("m", depth)}, w=w)
    for x in drifting(7, depth):
        y = model.run({"x": x})["y"]
        assert_within_bound(y, np.matmul, x, w)
        assert model.run({"x": x[:1]})["y"].tobytes() == y[:1].tobytes()


@pytest.mark.parametrize(("channels", "taps"), [(1, 150_000), (20, 9000), (70_000, 2)])
def test_deep_convolution(channels, taps):
    w = np.full((2, channels, taps), 0.9, np.float32)
    model = load("y = Conv<dilations=[2]>(x, w)", {"x": (1, channels, 2 * taps - 1)}, w=w)
    for x in drifting(1, channels * (2 * taps - 1)):
        x = x.reshape(1, channels, -1)
        assert_within_bound(model.run({"x": x})["y"], lambda x, w: (x[..., ::2] * w).sum((1, 2)).reshape(1, 2, 1), x, w)


def test_attention_over_many_keys():
    keys = 1 << 19
    inputs = {"q": (1, 2, 2), "k": (1, 2, "n"), "v": (1, "n", 3)}
    model = load("s = MatMul(q, k) p = Softmax(s) y = MatMul(p, v)", inputs)
    assert kinds_of(model) == ["attention"]
    q, k = np.ones((1, 2, 2), np.float32), np.ones((1, 2, keys), np.float32)
    y = model.run({"q": q, "k": k, "v": np.full((1, keys, 3), 0.7, np.float32)})["y"]
    np.testing.assert_allclose(y, 0.7, BOUND)


def four_bit_layer(codes, zero_point, **attributes):
    """The model, and its weights as [depth, columns]."""
    columns, depth = codes.shape
    scales = np.full((columns, depth // 32), 0.3, np.float32)
    packed = np.uint8(codes[:, ::2] | codes[:, 1::2] << 4).reshape(columns, -1, 16)
    inputs = [Fed("rows", depth), packed, scales, None if zero_point == 8 else np.full_like(scales, zero_point)]
    source = one_node("com.microsoft:MatMulNBits", inputs, K=depth, N=columns, bits=4, block_size=32, **attributes)
    return ferrule.load(source), (codes.T - zero_point) * float(scales[0, 0])


@pytest.mark.parametrize("rows", [1, 6])
@pytest.mark.parametrize("zero_point", [8, 7])
def test_packed_matmul_ignores_a_large_input_whose_weight_is_zero(zero_point, rows):
    random = np.random.default_rng(9)
    model, w = four_bit_layer(random.integers(5, 11, (40, 64)), zero_point)
    x = random.standard_normal((rows, 64), np.float32)
    x[:, 5] = 1.234e7
    assert_within_bound(model.run({"x0": x})["y"], np.matmul, x, w)


@pytest.mark.parametrize(("rows", "accuracy_level"), [(1, 0), (6, 0), (1, 4)])
def test_deep_packed_matmul(rows, accuracy_level):
    depth = 1 << 20
    model, w = four_bit_layer(np.full((2, depth), 11), 8, accuracy_level=accuracy_level)
    x = np.full((rows, depth), 0.7, np.float32)
    assert_within_bound(model.run({"x0": x})["y"], np.matmul, x, w)
