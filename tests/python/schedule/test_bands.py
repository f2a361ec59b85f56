"""Chains of convolutions, which take bands of an image through line buffers."""

import numpy as np
import pytest
from kernel_check import check, constant, kinds_of, program, sample, with_specials

import ferrule

# At these typical sizes the values between the layers are too large for any second-level cache.
LARGE = "n = symbol(typical=1)\nh = symbol(typical=1024)\nw = symbol(typical=1024)\n"
SIZES = {"n": [1, 3, 2, 0, 1], "h": [37, 9, 11, 9, 10], "w": [29, 8, 1100, 9, 9]}


def convolve(x, channels, features, taps=(1, 1), strides=(1, 1), dilations=(1, 1), pads=(0, 0, 0, 0), groups=1):
    weights = constant(features, channels // groups, *taps)
    window = f"{list(strides)}, {list(dilations)}, {list(pads[:2])}, {list(pads[2:])}"
    return f"convolve({x}, {weights}, {constant(features)}, {window}, groups={groups})"


def depthwise(x, channels, taps=(3, 3), pads=(1, 1, 1, 1), **window):
    return convolve(x, channels, channels, taps, pads=pads, groups=channels, **window)


def inverted_residual(channels=8, hidden=24, activation="min(max(e, f32(0)), f32(6))", result="p", **window):
    return f"""e = {convolve("x", channels, hidden)}
               d = max({depthwise(activation, hidden, **window)}, f32(0))
               p = {convolve("d", hidden, channels)}
               {result}"""


def check_bands(channels, body, kinds="bands", **options):
    check(f"x: f32[n, h, w, {channels}]", body, kinds, symbols=LARGE, **(SIZES | options))


@pytest.mark.parametrize("activation", ["max(e, f32(0))", "mul(e, sigmoid(e))"])
def test_an_inverted_residual_block(activation):
    check_bands(8, inverted_residual(activation=activation, result="add(p, x)"))


@pytest.mark.parametrize("seed", range(10))
def test_any_window_between_layers_of_any_width(seed):
    random = np.random.default_rng(seed)
    taps, strides, dilations = (random.integers(1, most, 2).tolist() for most in (5, 4, 3))
    channels, hidden = int(random.integers(6, 12)), int(random.integers(9, 20))
    window = {"taps": taps, "strides": strides, "dilations": dilations, "pads": random.integers(0, 6, 4).tolist()}
    check_bands(channels, inverted_residual(channels, hidden, **window))


def test_six_layers_from_an_image_with_channels_first():
    body = f"""a = tanh({convolve("transpose(x, [0, 2, 3, 1])", 3, 12, (3, 3), (2, 2), pads=(1, 1, 1, 1))})
               b = {convolve(depthwise("a", 12), 12, 9)}
               c = {convolve("b", 9, 10, (2, 3), (1, 2), (2, 2), (2, 0, 1, 3))}
               {convolve(depthwise("c", 10, (5, 5), (2, 2, 2, 2)), 10, 5)}"""
    symbols = LARGE.replace("1024", "2048")
    check("x: f32[n, 3, h, w]", body, "bands", symbols=symbols, n=[1, 2, 1], h=[45, 1, 7], w=[37, 5, 2300])


@pytest.mark.parametrize("combine", ["max", "min", "add"])
def test_the_padding_of_a_pool_never_counts(combine):
    pool = f'reduce_window(e, "{combine}", [1, 3, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 0])'
    check_bands(5, f"e = {convolve('x', 5, 11)}\n{pool}")


def test_a_depthwise_layer_may_come_first():
    check_bands(13, convolve(depthwise("x", 13, strides=(2, 1)), 13, 7))


def test_a_first_depthwise_layer_of_one_tap_stays_inside_its_input():
    check_bands(16, convolve(f"max({depthwise('x', 16, (1, 1), (0, 0, 0, 0))}, f32(0))", 16, 7))


def test_the_scaling_of_squeeze_excite_needs_no_pass_of_its_own():
    body = convolve("mul(x, scales)", 20, 6)
    check("x: f32[n, h, w, 20], scales: f32[n, 1, 1, 20]", body, "bands", symbols=LARGE, **SIZES)


def test_a_chain_writes_its_part_of_a_concatenation():
    check_bands(8, inverted_residual(result="concat(x, p, axis=3)", pads=(1, 1, 1, 1)), "bands concat")


@pytest.mark.parametrize("window", [{}, {"strides": (2, 2)}, {"taps": (1, 3), "strides": (3, 1), "pads": (4, 0, 1, 2)}])
def test_narrow_images_have_their_rows_joined(window):
    body = f"""{inverted_residual(activation="mul(e, sigmoid(e))", result="", **window)}{convolve("p", 8, 11)}"""
    check_bands(8, body, n=[1, 150, 7, 3, 2, 2], h=[300, 1, 5, 31, 9, 9], w=[1, 1, 2, 7, 23, 24])


def test_rows_are_not_joined_for_an_epilogue_that_tells_them_apart():
    body = inverted_residual(activation="mul(e, by_row)", result="add(p, by_image)")
    parameters = "x: f32[n, h, w, 8], by_row: f32[1, h, 1, 24], by_image: f32[n, 1, 1, 8]"
    check(parameters, body, "bands", symbols=LARGE, n=[3, 2], h=[20, 7], w=[2, 30])


def test_rows_are_not_joined_across_the_gaps_in_a_slice():
    narrower = "x = slice(wide, [0, 0, 1, 0], [n, h, max(w - 1, 0), 8], [1, 1, 1, 1])"
    check("wide: f32[n, h, w, 8]", f"{narrower}\n{inverted_residual()}", "bands", symbols=LARGE, **SIZES)


def test_images_with_no_pixels():
    check_bands(8, inverted_residual(pads=(2, 2, 2, 2)), n=[1, 1, 2], h=[0, 4, 0], w=[5, 0, 0])


def test_a_fixed_size_that_suits_no_tile():
    check("x: f32[1, 173, 101, 8]", inverted_residual(hidden=44), "bands")


def test_nan_and_infinity_stay_under_their_windows():
    check_bands(8, inverted_residual(activation="e"), make=with_specials)


def test_an_infinite_weight_makes_nan_of_its_padding():
    weights = np.ones((8, 1, 3, 3), np.float32)
    weights[3, 0, 0, 0] = np.inf
    given = f'f32[8, 1, 3, 3](hex="{weights.tobytes().hex()}")'
    check_bands(8, f"convolve({convolve('x', 8, 8)}, {given}, [1, 1], [1, 1], [1, 1], [1, 1], groups=8)")


def test_a_chain_gives_the_bits_of_separate_layers():
    source = program("x: f32[n, h, w, 8]", inverted_residual(hidden=48), LARGE)
    chained, separate = ferrule.load(source), ferrule.load(source, disable_passes=["fuse"])
    feed = {"x": sample((2, 50, 700, 8), np.dtype(np.float32))}
    assert chained.run(feed)["y"].tobytes() == separate.run(feed)["y"].tobytes()


def test_small_images_are_no_chain():
    model = ferrule.load(program("x: f32[n, 14, 14, 8]", inverted_residual()))
    assert kinds_of(model) == ["convolution", "windows", "convolution"]


def test_a_value_that_is_read_again_goes_to_memory():
    check_bands(8, inverted_residual(result='return {"y": p, "d": d}'), "bands convolution")


def test_an_expansion_starts_the_next_chain():
    body = f"""a = {convolve(depthwise("x", 16), 16, 8)}
               {convolve("a", 8, 48)}"""
    check_bands(16, body, "bands convolution")


SQUEEZE = 'return {"y": y, "sums": reduce(y, add, [1, 2])}'


@pytest.mark.parametrize("hidden", [16, 44])
def test_a_chain_starts_the_pool_of_squeeze_excite(hidden):
    body = f"d = {depthwise(convolve('x', 8, hidden), hidden)}\ny = mul(d, sigmoid(d))\n{SQUEEZE}"
    check_bands(8, body, "bands reduction")


@pytest.mark.parametrize("taps", [3, 5])
def test_so_does_a_lone_depthwise_layer(taps):
    check_bands(20, f"y = {depthwise('x', 20, (taps, taps), (2, 2, 2, 2))}\n{SQUEEZE}", "windows reduction")


def test_the_sums_of_rows_may_be_a_result():
    body = (
        f'y = {depthwise("x", 8, (1, 2), (0, 0, 0, 1))}\nreturn {{"a": reduce(y, add, [2]), "b": reduce(y, max, [2])}}'
    )
    check_bands(8, body, "windows reduction", n=[2, 1], h=[3, 0], w=[5, 4])


def test_the_rows_of_other_types_are_summed_apart():
    body = f"""y = cast({depthwise("x", 8)}, f64)
               return {{"y": y, "sums": reduce(y, add, [2])}}"""
    check_bands(8, body, "windows reduction", tolerance=1e-5)


@pytest.mark.parametrize("first_layer", ["x", convolve("x", 16, 16)], ids=["alone", "in a chain"])
def test_the_sums_of_long_rows_do_not_drift(first_layer):
    model = ferrule.load(program("x: f32[n, h, w, 16]", f"y = {depthwise(first_layer, 16)}\n{SQUEEZE}", LARGE))
    results = model.run({"x": np.full((1, 2, 200_000, 16), 0.7, np.float32)})
    y = results["y"].astype(np.float64)
    assert (np.abs(results["sums"].ravel() - y.sum((0, 1, 2))) <= 1e-5 * np.abs(y).sum((0, 1, 2))).all()
