"""Windows on channels first, convolution in narrow groups, and epilogues whose vectors are interleaved."""

import numpy as np
import pytest
from kernel_check import check, constant, program, with_specials
from one_node import Fed, check as check_node, normal

import ferrule

PLANES = {"n": [1, 0, 2, 1, 1], "h": [9, 8, 17, 70, 9], "w": [9, 12, 31, 131, 300]}
WINDOWS = [
    # taps, strides, dilations, before, after
    ([3, 3], [1, 1], [1, 1], [1, 1], [1, 1]),
    ([3, 3], [2, 2], [1, 1], [1, 1], [1, 1]),
    ([2, 2], [3, 4], [1, 1], [0, 0], [0, 1]),
    ([3, 4], [2, 3], [4, 2], [2, 0], [1, 5]),
    ([21, 1], [1, 1], [1, 1], [10, 0], [10, 0]),
    ([2, 70], [1, 1], [1, 1], [0, 69], [0, 3]),
]


def lists(values):
    return str(list(values))[1:-1]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_depthwise_convolution_on_channels_first(window):
    taps, *settings = window
    body = f"""y = convolve(transpose(x, [0, 2, 3, 1]), {constant(5, 1, *taps)}, {constant(5)}, {lists(settings)}, 5)
        transpose(mul(y, sigmoid(y)), [0, 3, 1, 2])"""
    check("x: f32[n, 5, h, w]", body, "planes", **PLANES)


@pytest.mark.parametrize(("window", "combine"), list(zip(WINDOWS[:4], ["min", "max", "add", "max"], strict=True)))
def test_pool_on_channels_first(window, combine):
    settings = [[plain, *values, plain] for values, plain in zip(window, (1, 1, 1, 0, 0), strict=True)]
    body = f"transpose(reduce_window(transpose(x, [0, 2, 3, 1]), {combine}, {lists(settings)}), [0, 3, 1, 2])"
    check("x: f32[n, 5, h, w]", body, "planes", make=with_specials, **PLANES)


@pytest.mark.parametrize(("height", "width"), [(1, 8), (2, 37), (3, 1100), (13, 129)])
def test_planes_of_fixed_sizes_with_weights_that_are_inputs(height, width):
    parameters = f"x: f32[2, 3, {height}, {width}], k: f32[3, 1, 3, 5]"
    check(parameters, "convolve_planes(x, k, [1, 1], [1, 1], [1, 2], [1, 2])", "planes", make=with_specials)


@pytest.mark.parametrize(("taps", "stride"), [(3, 2), (200, 1)])
def test_a_plane_of_one_row(taps, stride):
    body = f"convolve_planes(x, {constant(3, 1, taps)}, [{stride}], [1], [{taps - 1}], [0])"
    check("x: f32[n, 3, t]", body, "planes", n=[1, 2, 1, 1], t=[1, 7, 64, 2500])


def test_planes_that_suit_no_vectors():
    check(
        "x: f32[1, 3, h, 4]",
        f"convolve_planes(x, {constant(3, 1, 2, 2)}, [5, 1], [1, 1], [0, 1], [0, 0])",
        "reduction",
        h=[2, 30],
    )


def test_planes_need_a_window_for_each_channel():
    with pytest.raises(ferrule.ModelError, match="one window for each"):
        ferrule.load(program("x: f32[1, 4, 9], k: f32[4, 2, 3]", "convolve_planes(x, k, [1], [1], [0], [0])"))


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool", "Conv"])
@pytest.mark.parametrize("padding", [{"pads": [1, 2, 0, 1]}, {"auto_pad": "SAME_LOWER"}], ids=str)
def test_a_lone_window_agrees_with_onnx_runtime(op, padding):
    weights, groups = ([normal(6, 1, 3, 4), normal(6)], {"group": 6}) if op == "Conv" else ([], {})
    sizes = [{"h": 5, "w": 4}, {"h": 20, "w": 61}]
    check_node(op, [Fed(2, 6, "h", "w"), *weights], sizes, kernel_shape=[3, 4], strides=[2, 2], **padding, **groups)


@pytest.mark.parametrize(
    ("groups", "channels", "features"), [(11, 2, 2), (5, 4, 4), (3, 8, 8), (2, 16, 16), (3, 5, 32)]
)
@pytest.mark.parametrize("window", [WINDOWS[0], WINDOWS[3]], ids=str)
def test_convolution_in_narrow_groups(groups, channels, features, window):
    taps, *settings = window
    weights, bias = constant(groups * features, channels, *taps), constant(groups * features)
    body = f"max(convolve(x, {weights}, {bias}, {lists(settings)}, {groups}), f32(0))"
    sizes = {"n": [1, 0, 2], "h": [9, 8, 17], "w": [3, 12, 31]}
    check(f"x: f32[n, h, w, {groups * channels}]", body, "windows", make=with_specials, **sizes)


def test_an_infinite_weight_of_a_group_makes_nan_of_its_padding():
    weights = np.ones((8, 4, 3), np.float32)
    weights[5, 1, 0] = np.inf
    body = f'convolve(x, f32[8, 4, 3](hex="{weights.tobytes().hex()}"), [1], [1], [1], [1], 2)'
    check("x: f32[1, t, 8]", body, "windows", t=[1, 20])


@pytest.mark.parametrize(
    ("channels", "weights", "groups", "kind"),
    [
        *[(5, (features, 5, 1, 1), 1, "convolution") for features in (8, 24, 37, 64)],
        (19, (19, 1, 3, 3), 19, "windows"),
        (32, (32, 32, 3, 3), 1, "winograd"),
        (32, (43, 32, 3, 3), 1, "winograd"),
    ],
)
def test_an_interleaved_epilogue(channels, weights, groups, kind):
    padding = [weights[-1] // 2] * 2
    body = f"""y = convolve(x, {constant(*weights)}, [1, 1], [1, 1], {padding}, {padding}, {groups})
        add(mul(y, sigmoid(y)), select(c, r, sin(r)))"""
    parameters = f"x: f32[1, h, w, {channels}], r: f32[1, h, w, {weights[0]}], c: bool[1, h, 1, 1]"
    check(parameters, body, kind, h=[1, 2, 13], w=[1, 11, 22])


@pytest.mark.parametrize("activation", ["mul(y, sigmoid(y))", "gelu(y)"])
@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        *[
            (f"convolve(x, {constant(features, 19, 1, 1)}, [1, 1], [1, 1], [0, 0], [0, 0])", "convolution")
            for features in (5, 24)
        ],
        (f"convolve(x, {constant(19, 1, 5, 5)}, [1, 1], [1, 1], [2, 2], [2, 2], 19)", "windows"),
        (f"convolve(x, {constant(19, 1, 3, 1)}, [1, 1], [1, 1], [1, 0], [1, 0], 19)", "windows"),
        (f'matmul(x, {constant(19, 37)}, "abcd,de->abce")', "matmul"),
    ],
    ids=lambda value: value[:11],
)
def test_an_activation_in_a_pass_of_its_own(layer, kind, activation):
    check("x: f32[1, h, w, 19]", f"y = {layer}\n{activation}", kind, make=with_specials, h=[1, 2, 13], w=[1, 11, 22])


@pytest.mark.parametrize(("taps", "stride", "before", "after"), [(4, 1, 0, 0), (5, 2, 2, 1), (7, 1, 9, 8)])
@pytest.mark.parametrize("is_pool", [False, True])
def test_tall_windows_are_taken_in_stacks(taps, stride, before, after, is_pool):
    layer = f"convolve(x, {constant(12, 1, taps, 2)}, [{stride}, 1], [1, 1], [{before}, 1], [{after}, 0], groups=12)"
    padding = f"[0, {before}, 1, 0], [0, {after}, 0, 0]"
    pool = f'reduce_window(x, "max", [1, {taps}, 2, 1], [1, {stride}, 2, 1], [1, 1, 1, 1], {padding})'
    check("x: f32[n, h, w, 12]", pool if is_pool else layer, "windows", n=[1, 2, 1], h=[4, 13, 50], w=[1, 20, 9])


def test_planes_of_a_volume_whose_first_axis_has_one_tap():
    body = "convolve_planes(x, k, [1, 1, 1], [1, 1, 1], [0, 1, 1], [0, 1, 1])"
    check("x: f32[2, 3, 4, 5, 12], k: f32[3, 1, 1, 3, 3]", body, "planes")


def test_narrow_groups_of_widened_bytes():
    body = f"convolve(cast(x, f32), {constant(12, 4, 3, 2)}, [1, 2], [1, 1], [1, 1], [1, 0], 3)"
    check("x: u8[2, 5, 11, 12]", body, "windows")


@pytest.mark.parametrize("stride", [1, 2])
def test_an_input_that_is_large_enough_to_prefetch(stride):
    body = f"convolve(x, {constant(20, 1, 3, 3)}, [{stride}, {stride}], [1, 1], [1, 1], [1, 1], groups=20)"
    check("x: f32[1, h, w, 20]", body, "windows", h=[401], w=[299])
