"""RoiAlign, in which each box takes only its own samples."""

import numpy as np
import one_node
import pytest
from kernel_check import check, random, sample, with_specials
from one_node import Fed, floats

import ferrule

SETTINGS = ["", ", samples=2", ", samples=7, half_pixel=False", ', combine="max"', ', samples=2, combine="max"']


def boxes(count):
    """Some reach far outside the image, and some are inside out."""
    corner = random.uniform(-30, 14, (count, 2))
    return floats(np.hstack([corner, corner + random.uniform(-3, 16, (count, 2)) * random.choice([1, 12], (count, 1))]))


def inputs_from(make_image):
    return lambda shape, dtype: (
        boxes(shape[0]) if len(shape) == 2 else (sample, make_image)[len(shape) == 4](shape, dtype)
    )


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.parametrize(("channels", "make"), [(1, sample), (19, with_specials), (150, sample), ("c", sample)])
def test_against_the_plain_loops(settings, channels, make):
    sizes = {"r": [0, 1, 40, 9], "h": [4, 1, 12, 30], "c": [3, 1, 131, 16]}
    parameters = f"x: f32[2, h, 9, {channels}], boxes: f32[r, 4], image: i64[r]"
    body = f"align_regions(x, boxes, image, rows=2, columns=3{settings})"
    check(parameters, body, "align_regions", make=inputs_from(make), **sizes)


def test_float64():
    parameters = "x: f64[2, 12, 9, 21], boxes: f32[30, 4], image: i64[30]"
    check(parameters, "align_regions(x, boxes, image, rows=2, columns=3)", "align_regions", make=inputs_from(sample))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("samples", [0, 3])
def test_large_boxes_against_onnx_runtime(mode, samples):
    """On a negative image a maximum shows whether samples outside it were counted."""
    image = Fed(1, 20, 11, 7, make=lambda shape, _: -1 - random.random(shape))
    upright = Fed(200, 4, make=lambda shape, _: np.sort(boxes(200).reshape(-1, 2, 2), axis=1))
    settings = {"output_height": 2, "output_width": 3, "mode": mode, "sampling_ratio": samples}
    one_node.check("RoiAlign", [image, upright, np.zeros(200, np.int64)], opset=16, **settings)


def test_a_box_costs_only_its_samples_in_the_image():
    model = ferrule.load(one_node.one_node("RoiAlign", [Fed(1, 2, 8, 8), Fed(5, 4), np.zeros(5, np.int64)], opset=16))
    regions = [[1, 1, 3, 3], [-5e5, -5e5, 5e5, 5e5], [0, 0, 1e30, 1e30], [-np.inf, 0, np.inf, 4], [np.nan] * 4]
    y = model.run({"x0": np.ones((1, 2, 8, 8), np.float32), "x1": floats(regions)}, timeout=60)["y"]
    np.testing.assert_allclose(y[:, 0, 0, 0], [1, 100 / 1e12, 0, 0, 0], rtol=0.2)


def test_bins_past_the_image_cost_next_to_nothing():
    inputs = [Fed(1, 1, 300, 300), floats([[0, 0, 1e6, 1e6]]), np.array([0])]
    model = ferrule.load(one_node.one_node("RoiAlign", inputs, opset=16, output_height=300, output_width=300))
    y = model.run({"x0": np.ones((1, 1, 300, 300), np.float32)}, timeout=20)["y"]
    assert np.count_nonzero(y) == 1
    np.testing.assert_allclose(y[0, 0, 0, 0], (300 / 3333) ** 2, rtol=0.02)


def test_a_long_sum_does_not_drift():
    x = np.full((1, 1, 900, 900), 0.1, np.float32)
    source = one_node.one_node("RoiAlign", [Fed(*x.shape), floats([[0, 0, 900, 900]]), np.array([0])], opset=16)
    np.testing.assert_allclose(ferrule.load(source).run({"x0": x})["y"], 0.1, rtol=1e-5)


def test_a_timeout_stops_a_huge_fixed_grid():
    inputs = [Fed(1, 2, 8, 8), Fed("r", 4), Fed("r", dtype=np.int64)]
    model = ferrule.load(one_node.one_node("RoiAlign", inputs, opset=16, sampling_ratio=10**6), threads=2)
    feed = {"x0": np.ones((1, 2, 8, 8), np.float32), "x1": floats([[1, 1, 3, 3]] * 50), "x2": np.zeros(50, np.int64)}
    with pytest.raises(ferrule.Cancelled):
        model.run(feed, timeout=0.05)
