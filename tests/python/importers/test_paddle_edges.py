"""Where Paddle's kernels do what ONNX's do not. tests/models checks the same rules against Paddle itself."""

import numpy as np
import pytest
from one_node import floats, normal
from paddle_files import save

import ferrule

LOWEST = np.finfo(np.float32).min


@pytest.fixture
def run(tmp_path):
    def run_operation(name, inputs, **attributes):
        shapes = {slot: [-1] * x.ndim for slot, x in inputs.items()}
        path = save(tmp_path / "model.json", shapes, {}, [(name, {slot: slot for slot in inputs}, "y", attributes)])
        return ferrule.load(path).run(inputs)["y"]

    return run_operation


@pytest.mark.parametrize(("trainable", "use_global"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_trainable_statistics_are_those_of_the_batch(run, trainable, use_global):
    x = normal(3, 2, 5) * 3 + 4
    inputs = {"X": x, "Mean": floats([1, -1]), "Variance": floats([4, 4])}
    y = run("batch_norm", inputs, trainable_statistics=trainable, use_global_stats=use_global, is_test=1)
    if trainable and not use_global:
        expected = (x - x.mean((0, 2), keepdims=True)) / x.std((0, 2), keepdims=True)
    else:
        expected = (x - [[1], [-1]]) / 2
    np.testing.assert_allclose(y, expected, atol=1e-4)


def test_floats_are_floor_divided_as_in_python(run):
    numbers = floats([0, -0.0, 0.1, -0.1, 0.3, 1, -1, 6, -7.5, 1e30, 1e-30, np.inf, -np.inf, np.nan])
    a, b = numbers[:, None], numbers[None]
    y = run("floor_divide", {"X": a, "Y": b})
    with np.errstate(all="ignore"):
        expected = a // b
    np.testing.assert_array_equal(y, expected)
    np.testing.assert_array_equal(np.signbit(y[y == 0]), np.signbit(expected[y == 0]))


def test_a_lone_bicubic_sample_lies_on_the_edge(run):
    x = floats([[[[0], [25], [100], [225]]]])
    y = run("bicubic_interp", {"X": x}, interp_method="bicubic", align_corners=0, out_h=1, out_w=1)
    np.testing.assert_allclose(y.item(), -2.34375, 1e-6)


@pytest.mark.parametrize(
    ("window", "stride", "padding", "largest", "average", "padded_average"),
    [
        (1, 2, 0, [1, 3, LOWEST], [1, 3, np.nan], [1, 3, np.nan]),
        (1, 5, 0, [1, LOWEST], [1, 0], [1, 0]),
        (2, 3, 1, [1, 4, LOWEST], [1, 3.5, 0], [0.25, 1.75, np.nan]),
        (2, 5, 1, [1, LOWEST], [1, np.nan], [0.25, 0]),
        (6, 2, 0, [4], [2.5], [2.5]),
    ],
)
def test_ceil_mode_windows_outside_the_image(run, window, stride, padding, largest, average, padded_average):
    x = np.tile(floats([1, 2, 3, 4]), (1, 1, 4, 1))
    settings = {"kernel_size": window, "strides": stride, "paddings": padding, "ceil_mode": 1}
    for kind, exclusive, expected in ("max", 1, largest), ("avg", 1, average), ("avg", 0, padded_average):
        y = run("pool2d", {"X": x}, pooling_type=kind, exclusive=exclusive, **settings)
        np.testing.assert_allclose(y[0, 0, 0], expected, 1e-6)


@pytest.mark.parametrize(("round_type", "lowest"), [(0, -128), (1, -127)])
def test_the_scale_of_a_quantizer_is_what_the_highest_code_stands_for(run, round_type, lowest):
    inputs = {"X": floats([-9, -1.1, 0, 0.3, 2.54, 9]), "Scale": floats([2.54])}
    codes = run("quantize_linear", inputs, quant_axis=-1, round_type=round_type)
    np.testing.assert_array_equal(codes, floats([lowest, -55, 0, 15, 127, 127]), strict=True)
    np.testing.assert_allclose(run("dequantize_linear", inputs | {"X": codes}, quant_axis=-1), codes * 0.02, 1e-6)


@pytest.mark.parametrize(("settings", "cause"), [({"qmax": 448}, "float8"), ({"bit_length": 40}, "40 bits")])
def test_other_codes_are_refused(run, settings, cause):
    with pytest.raises(ferrule.UnsupportedError, match=cause):
        run("quantize_linear", {"X": normal(3), "Scale": floats([1])}, quant_axis=-1, **settings)


def test_regions_need_their_counts(run):
    with pytest.raises(ferrule.UnsupportedError, match=r"(?s)sequence offsets.*boxes_num"):
        run("roi_align", {"X": normal(1, 2, 4, 4), "ROIs": floats([[0, 0, 2, 2]])})


def test_assigning_outside_an_axis_is_an_error(tmp_path):
    settings = {"axes": 0, "decrease_axes": 0, "starts": 3, "ends": 4, "values": 7.0, "shape": 1}
    path = save(tmp_path / "model.pdmodel", {"x": [-1]}, {}, [("set_value", {"Input": "x"}, "y", settings)])
    model = ferrule.load(path)
    np.testing.assert_array_equal(model.run({"x": floats([0, 1, 2, 3, 4])})["y"], [0, 1, 2, 7, 4])
    with pytest.raises(ferrule.InputError, match="the index 3 is outside axis 0, of size 2"):
        model.run({"x": floats([0, 1])})
