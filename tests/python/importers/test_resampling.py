"""Resize, GridSample and the pooling of regions, with sizes, scales and boxes known only at run time."""

import numpy as np
import pytest
from one_node import Fed, check, floats, one_node, random

import ferrule

IMAGE = Fed("n", 3, "h", "w")
SIZES = [
    {"n": 1, "h": 7, "w": 8, "scales": (1.7, 0.6), "to": (12, 3)},
    {"n": 2, "h": 16, "w": 5, "scales": (0.25, 2), "to": (1, 11)},
    {"n": 1, "h": 4, "w": 9, "scales": (3, 1.25), "to": (9, 16)},
]
SCALES = Fed(2, make=lambda _, sizes: sizes["scales"])
TARGET = Fed(2, dtype=np.int64, make=lambda _, sizes: sizes["to"])
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_resize_by_run_time_scales(mode, coordinates):
    check("Resize", [IMAGE, None, SCALES], SIZES, axes=[2, 3], mode=mode, coordinate_transformation_mode=coordinates)


@pytest.mark.parametrize(
    "settings",
    [
        {"nearest_mode": "ceil"},
        {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
        {"mode": "linear", "antialias": 1},
        {"mode": "cubic", "antialias": 1, "exclude_outside": 1},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ],
    ids=str,
)
def test_resize_to_run_time_sizes(settings):
    check("Resize", [IMAGE, None, None, TARGET], SIZES, axes=[2, 3], **settings)


@pytest.mark.parametrize(("op", "opset"), [("Upsample", 9), ("Resize", 10)])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_resize_before_opset_11(op, opset, mode):
    check(op, [IMAGE, floats([1, 1, 2 if op == "Upsample" else 0.6, 1.5])], SIZES, opset=opset, mode=mode)


def test_upsample_with_scales_as_an_attribute():
    check("Upsample", [IMAGE], SIZES, opset=7, scales=[1.0, 1.0, 2.0, 3.0])


@pytest.mark.parametrize("coordinates", ["half_pixel", "asymmetric", "tf_half_pixel_for_nn"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "floor"])
def test_resize_by_whole_factors(coordinates, rounding):
    inputs = [IMAGE, floats([]), floats([1, 1, 2, 3])]
    check("Resize", inputs, SIZES, opset=11, coordinate_transformation_mode=coordinates, nearest_mode=rounding)


def test_resize_keeps_an_infinity_in_its_channel():
    model = ferrule.load(one_node("Resize", [Fed(1, 2, 1, 2), None, Fed(4)], mode="linear"))
    y = model.run({"x0": floats([[[[1, 1]], [[np.inf, np.inf]]]]), "x2": floats([1, 1, 1, 2])})["y"]
    assert y.tolist() == [[[[1] * 4], [[np.inf] * 4]]]


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [0, 1])
def test_grid_sample(mode, padding, corners):
    check("GridSample", [IMAGE, Fed("n", "w", 6, 2)], SIZES, mode=mode, padding_mode=padding, align_corners=corners)


def boxes(count):
    """Some of these reach outside the image."""
    corner = random.uniform(-4, 14, (count, 2))
    return np.hstack([corner, corner + random.uniform(0, 16, (count, 2))])


@pytest.mark.parametrize(
    "settings",
    [{"opset": 10}, {"opset": 16}, {"opset": 16, "sampling_ratio": 2}, {"opset": 16, "mode": "max"}],
    ids=str,
)
def test_roi_align(settings):
    images = Fed("w", dtype=np.int64, make=lambda shape, sizes: random.integers(0, sizes["n"], shape))
    inputs = [IMAGE, Fed("w", 4, make=lambda shape, _: boxes(shape[0])), images]
    check("RoiAlign", inputs, SIZES, output_height=2, output_width=3, spatial_scale=0.5, **settings)


def test_max_roi_pool():
    def regions(shape, sizes):
        return np.hstack([random.integers(0, sizes["n"], (shape[0], 1)), boxes(shape[0])])

    check("MaxRoiPool", [IMAGE, Fed("w", 5, make=regions)], SIZES, opset=18, pooled_shape=[2, 3], spatial_scale=0.5)


def test_a_region_in_an_image_that_is_not_there():
    model = ferrule.load(
        one_node("RoiAlign", [Fed(1, 1, 4, 4), floats([[0, 0, 2, 2]]), Fed(1, dtype=np.int64)], opset=16)
    )
    with pytest.raises(ferrule.InputError, match="out of range"):
        model.run({"x0": np.zeros((1, 1, 4, 4), np.float32), "x2": np.array([1])})
