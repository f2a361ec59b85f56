"""PaddleSlim's operators, alone and in the layers that should get integer kernels."""

import numpy as np

from .writing import IMAGE, ROWS, STAND_INS, F, case, is_json, known, legacy_op, operator, paddle, weight


def linear(name, x, scale, axis=-1, bits=8, round_type=0, only_observer=False):
    """`quantize_linear` or `dequantize_linear`."""
    scale = known(np.atleast_1d(scale))
    inputs = {"X": x, "Scale": scale, "ZeroPoint": known(np.zeros(scale.shape))}
    if is_json():
        highest = 2 ** (bits - 1) - 1
        settings = axis, bits, -highest - 1, highest, round_type, True, only_observer
        y = getattr(paddle._C_ops, name)(*inputs.values(), known([0]), known([0]), *settings)[0]
        if name == "dequantize_linear" and not only_observer:
            # Paddle 3.3's executor runs the kernel of `quantize_linear` for it.
            step = scale.reshape([-1] + [1] * (x.ndim - 1 - axis if axis >= 0 else 0)) / highest
            STAND_INS.append((y, x * step))
        return y
    settings = {"quant_axis": axis, "bit_length": bits, "round_type": round_type, "only_observer": only_observer}
    return legacy_op(name, inputs, ("Y",), is_test=True, **settings)


def rounded(x, scale, **settings):
    return linear("dequantize_linear", linear("quantize_linear", x, scale, **settings), scale, **settings)


def fake(name, x, scale=None, **settings):
    """The result of one of the older operators, and the scale that goes with it."""
    if scale is None:
        return operator(name, {"X": x}, ("Out", "OutScale"), bit_length=8, round_type=1, **settings)
    scale = known([scale])
    if name == "fake_quantize_range_abs_max":
        inputs, settings = {"Iter": None}, {"window_size": 10}
    else:
        inputs, settings = {"InAccum": None, "InState": None}, {"moving_rate": 0.9}
    settings |= {"bit_length": 8, "is_test": True, "round_type": 1}
    return operator(name, {"X": x, "InScale": scale} | inputs, ("Out", "OutScale"), **settings)[0], scale


def dequantize_channels(x, scales, axis, features_axis=1):
    settings = {"quant_bits": [8] * len(scales), "quant_axis": axis, "x_num_col_dims": features_axis}
    return operator("fake_channel_wise_dequantize_max_abs", {"X": x, "Scales": scales}, **settings)


def codes(*shape):
    return known(np.random.default_rng(0).integers(-127, 128, shape))


def ranges(count):
    return np.linspace(0.1, 0.3, count)


@case(ROWS)
def linear_quantization(x):
    return (
        linear("quantize_linear", x, 2.0),
        rounded(x, 2.0),
        rounded(x, 2.0, round_type=1),
        rounded(x, 2.5, bits=4),
        rounded(x, 2.5, bits=12),
        rounded(x, 0.0),
        rounded(x, 2.0, only_observer=True),
        rounded(x[0], ranges(6) * 10, axis=1),
        rounded(weight(4, 6), ranges(4) * 3, axis=0),
        linear("dequantize_linear", x[0], ranges(6), axis=1),
    )


@case(ROWS)
def fake_quantization(x):
    channels, scales = fake("fake_channel_wise_quantize_abs_max", x[0], quant_axis=1, is_test=False)
    observing = {"X": x, "InAccum": known([0]), "InState": known([0])}
    return (
        *fake("fake_quantize_abs_max", x),
        *fake("fake_quantize_dequantize_abs_max", x),
        *fake("fake_channel_wise_quantize_dequantize_abs_max", x[0], quant_axis=0),
        fake("fake_quantize_range_abs_max", x, 2.0)[0],
        dequantize_channels(channels, [scales], 1),
        operator("moving_average_abs_max_scale", observing, ("Out", "OutScale"), moving_rate=0.9, is_test=True)[0],
    )


@case(IMAGE, ROWS)
def integer_layers_in_onnx_format(x, rows):
    filters = linear("dequantize_linear", codes(16, 4, 3, 3), ranges(16), axis=0)
    matrix = rounded(weight(6, 16, low=-0.3, high=0.3), ranges(16), axis=1)
    return F.relu(F.conv2d(rounded(x, 2.5), filters, weight(16), padding=1)), paddle.matmul(rounded(rows, 2.5), matrix)


@case(IMAGE, ROWS)
def integer_layers_as_trained(x, rows):
    x, rows = (fake("fake_quantize_dequantize_moving_average_abs_max", each, 2.5)[0] for each in (x, rows))
    filters, _ = fake("fake_channel_wise_quantize_dequantize_abs_max", weight(16, 4, 3, 3), quant_axis=0)
    matrix, _ = fake("fake_quantize_dequantize_abs_max", weight(6, 16))
    return F.conv2d(x, filters, weight(16), padding=1), paddle.matmul(rows, matrix)


@case(IMAGE, ROWS)
def integer_layers_frozen(x, rows):
    x, x_scale = fake("fake_quantize_moving_average_abs_max", x, 2.5)
    rows, rows_scale = fake("fake_quantize_range_abs_max", rows, 2.5)
    sums = {"X": paddle.matmul(rows, codes(6, 16)), "Scale": rows_scale}
    return (
        dequantize_channels(F.conv2d(x, codes(16, 4, 3, 3), padding=1), [known(ranges(16)), x_scale], 0),
        operator("fake_dequantize_max_abs", sums, max_range=127 * 127 / 0.3),
    )
