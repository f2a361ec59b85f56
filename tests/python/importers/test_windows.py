"""Convolutions and pools at dynamic sizes, with the settings that ONNX's own tests leave out."""

import numpy as np
import pytest
from one_node import Fed, check, floats, normal, one_node, random

import ferrule

IMAGE = Fed("n", 4, "h", "w")
SIZES = [{"n": 1, "h": 7, "w": 8}, {"n": 2, "h": 12, "w": 9}, {"n": 3, "h": 5, "w": 6}]


@pytest.mark.parametrize(
    "settings",
    [
        {"group": 2, "strides": [2, 3], "pads": [1, 0, 2, 1]},
        {"group": 4, "dilations": [2, 1], "pads": [2, 1, 2, 1]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"auto_pad": "VALID"},
    ],
    ids=str,
)
def test_conv(settings):
    check("Conv", [IMAGE, normal(8, 4 // settings.get("group", 1), 3, 2), normal(8)], SIZES, **settings)


@pytest.mark.parametrize(
    ("taps", "settings"),
    [
        ((2, 2), {"strides": [2, 2]}),
        ((4, 3), {"strides": [2, 2], "pads": [1, 1, 1, 1], "output_padding": [0, 1]}),
        ((3, 2), {"strides": [3, 2], "dilations": [2, 2], "group": 2}),
        ((3, 3), {"dilations": [2, 1], "pads": [5, 0, 1, 2], "group": 4}),
        ((1, 2), {"strides": [3, 4], "output_padding": [2, 1]}),
        ((5, 4), {"strides": [2, 3], "pads": [6, 0, 3, 7]}),
        ((3, 4), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((3, 4), {"strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ],
    ids=str,
)
def test_conv_transpose(taps, settings):
    check("ConvTranspose", [IMAGE, normal(4, 3, *taps), normal(3 * settings.get("group", 1))], SIZES, **settings)


@pytest.mark.parametrize("taps", [(16,), (2, 3, 2)])
def test_conv_transpose_of_other_ranks(taps):
    x = Fed("n", 4, "h", *[3] * (len(taps) - 1))
    check("ConvTranspose", [x, normal(4, 2, *taps)], SIZES, strides=[(size + 1) // 2 for size in taps])


def test_quantised_conv_with_a_scale_for_each_feature():
    x = Fed(*IMAGE.shape, dtype=np.uint8, make=lambda shape, _: random.integers(0, 256, shape))
    weights = random.integers(-60, 60, (3, 4, 3, 3)).astype(np.int8)
    inputs = [x, floats(0.5), np.array(120, np.uint8), weights, floats([2**-6, 2**-7, 2**-4]), np.zeros(3, np.int8)]
    inputs += [floats(1), np.array(101, np.uint8), np.array([500, -70, 3], np.int32)]
    check("QLinearConv", inputs, SIZES, pads=[1, 1, 1, 1])


def test_deformable_conv():
    inputs = [IMAGE, normal(6, 2, 3, 3), Fed("n", 36, "h", "w"), normal(6), Fed("n", 18, "h", "w")]
    check("DeformConv", inputs, SIZES, group=2, offset_group=2, pads=[1, 1, 1, 1])


def test_col2im_with_run_time_shapes():
    image = Fed(2, dtype=np.int64, make=lambda _, sizes: sizes["image"])
    block = Fed(2, dtype=np.int64, make=lambda _, sizes: sizes["block"])
    runs = [{"image": (5, 6), "block": (2, 3), "c": 12, "l": 12}, {"image": (4, 4), "block": (2, 2), "c": 4, "l": 9}]
    check("Col2Im", [Fed(2, "c", "l"), image, block], runs, strides=[2, 1], pads=[1, 0, 1, 0])


POOLS = [
    {"kernel_shape": [3, 2], "strides": [2, 2], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 3], "strides": [3, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "strides": [1, 2], "dilations": [2, 3], "pads": [2, 0, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 4], "strides": [2, 3], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("settings", POOLS, ids=str)
@pytest.mark.parametrize("order", [0, 1])
def test_max_pool_with_indices(settings, order):
    with_ties = Fed(*IMAGE.shape, make=lambda shape, _: random.integers(-4, 0, shape))
    check("MaxPool", [with_ties], SIZES, outputs=["y", "indices"], storage_order=order, **settings)


@pytest.mark.parametrize("settings", POOLS, ids=str)
@pytest.mark.parametrize("count_padding", [0, 1])
def test_average_pool(settings, count_padding):
    check("AveragePool", [IMAGE], SIZES, count_include_pad=count_padding, **settings)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_lp_pools(p):
    check("LpPool", [IMAGE], SIZES, p=p, **POOLS[0])
    check("GlobalLpPool", [IMAGE], SIZES, opset=18, p=p)


@pytest.mark.parametrize(
    ("op", "inputs", "settings"),
    [
        ("ConvTranspose", [Fed(4, 2, "h", 3)], {"strides": [2, 2]}),
        ("MaxPool", [], {"kernel_shape": [2, 2], "outputs": ["y", "indices"]}),
        ("AveragePool", [], {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1]}),
    ],
)
def test_an_empty_batch(op, inputs, settings):
    check(op, [IMAGE, *inputs], [{"n": 0, "h": 6, "w": 7}, {"n": 1, "h": 3, "w": 3}], **settings)


@pytest.mark.parametrize(
    ("op", "inputs", "settings", "message"),
    [
        ("Conv", [normal(2, 4, 3, 3)], {"strides": [0, 1]}, "strides"),
        ("Conv", [normal(2, 4, 3, 3)], {"pads": [1, 1]}, "pads"),
        ("Conv", [normal(2, 4, 3, 3)], {"kernel_shape": [2, 2]}, "weights"),
        ("Conv", [normal(2, 3, 3, 3)], {}, "channel"),
        ("ConvTranspose", [normal(4, 2, 3, 3)], {"group": 0}, "groups"),
        ("ConvTranspose", [normal(4, 2, 3)], {}, "spatial axes"),
        ("ConvTranspose", [normal(4, 2, 3, 3)], {"output_shape": [4, 2**62]}, "output_shape"),
        ("MaxPool", [], {}, "kernel_shape"),
        ("MaxPool", [], {"kernel_shape": [1, 2**32 + 1], "dilations": [1, 2**32]}, "window"),
        ("AveragePool", [], {"kernel_shape": [0, 2]}, "window"),
    ],
)
def test_bad_settings_are_named(op, inputs, settings, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.load(one_node(op, [IMAGE, *inputs], **settings))


@pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])
@pytest.mark.parametrize("groups", [1, 2])
def test_padding_meets_a_weight_that_is_not_finite(groups, passes):
    weights = np.full((2, 2 // groups, 2, 2), np.inf, np.float32)
    source = one_node("Conv", [Fed(1, 2, 2, 2), weights], pads=[1, 1, 0, 0], group=groups)
    y = ferrule.load(source, passes=passes).run({"x0": np.ones((1, 2, 2, 2), np.float32)})["y"]
    np.testing.assert_array_equal(y, [[[[np.nan, np.nan], [np.nan, np.inf]]] * 2])
