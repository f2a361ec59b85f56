"""ONNX Runtime's own quantised operators, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from one_node import Fed, floats, normal, one_node, onnx_runtime

import ferrule

random = np.random.default_rng(0)
BYTES = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def codes(*shape, dtype=np.uint8):
    return Fed(*shape, dtype=dtype, make=lambda shape, sizes: random.integers(0, 256, shape).astype(dtype))


def weights(*shape):
    """Small enough that ONNX Runtime's sums do not saturate on any CPU."""
    return random.integers(-63, 64, shape).astype(np.int8)


def parameters(scale, dtype=np.uint8):
    return [floats(scale), np.array(random.integers(90, 160) + np.iinfo(dtype).min, dtype)]


def check(op, inputs, tolerance=1e-4, **options):
    """A byte may fall on the other side of a tie, but only a few may."""
    source = one_node(f"com.microsoft:{op}", inputs, **options)
    feed = {f"x{i}": item.sample({"n": 3}) for i, item in enumerate(inputs) if isinstance(item, Fed)}
    for actual, expected in zip(ferrule.load(source).run(feed).values(), onnx_runtime(source)(feed), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert len(np.unique(expected)) > 3
        if expected.itemsize == 1:
            assert np.abs(actual.astype(int) - expected).max() <= 1
            assert np.mean(actual != expected) < 0.03
        else:
            np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max())


@BYTES
@pytest.mark.parametrize(("op", "scale"), [("QLinearAdd", 0.0437), ("QLinearMul", 0.0611)])
def test_binary(op, scale, dtype):
    a, b = codes("n", 5, 37, dtype=dtype), codes(5, 1, dtype=dtype)
    check(op, [a, *parameters(0.0213, dtype), b, *parameters(0.0331, dtype), *parameters(scale, dtype)])


@BYTES
@pytest.mark.parametrize(
    ("op", "scale", "attributes"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.0271, {"alpha": 0.13}),
        ("QLinearGlobalAveragePool", 0.0191, {}),
        ("QLinearGlobalAveragePool", 0.0191, {"channels_last": 1}),
        ("QLinearAveragePool", 0.0171, {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 1]}),
        ("QLinearAveragePool", 0.0171, {"kernel_shape": [2, 3], "channels_last": 1}),
    ],
)
def test_unary(op, scale, attributes, dtype):
    check(op, [codes("n", 10, 7, 9, dtype=dtype), *parameters(0.0323, dtype), *parameters(scale, dtype)], **attributes)


@pytest.mark.parametrize("version", [11, 13])
def test_softmax(version):
    inputs = [codes("n", 4, 9), *parameters(0.0323), floats(1 / 256), np.array(0, np.uint8)]
    source = one_node("com.microsoft:QLinearSoftmax", inputs, axis=1)
    model = onnx.load_from_string(source)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", version))
    feed = {"x0": inputs[0].sample({"n": 3})}
    expected = onnx_runtime(model.SerializeToString())(feed)[0]
    np.testing.assert_allclose(ferrule.load(model).run(feed)["y"].astype(int), expected, 0, 1)


def test_concat():
    result = parameters(0.0323)
    check("QLinearConcat", [*result, codes("n", 4, 9), *result, codes("n", 5, 9), *parameters(0.0217)], axis=1)


def test_where():
    condition = Fed("n", 1, dtype=bool, make=lambda shape, sizes: [True, False, True])
    sides = [codes("n", 40), *parameters(0.0323), codes(40), *parameters(0.0217)]
    check("QLinearWhere", [condition, *sides, *parameters(0.0291)])


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("result", [[], parameters(0.31)], ids=["float", "bytes"])
def test_gemm(transposed, result):
    b = [weights(*(24, 40)[:: 1 if transposed else -1]), floats(random.uniform(0.01, 0.02, 24)), weights(24) // 16]
    bias = random.integers(-9000, 9000, 24, np.int32)
    check("QGemm", [codes("n", 40), *parameters(0.0323), *b, bias, *result], transB=transposed, alpha=0.7)


def test_convolution_with_channels_last():
    w = [weights(12, 8, 3, 3), floats(0.0113), np.array(0, np.int8)]
    check("QLinearConv", [codes("n", 6, 7, 8), *parameters(0.0323), *w, *parameters(0.31)], channels_last=1)


def test_matmuls_that_give_floats():
    scale, zero_point = parameters(0.0323)
    b, b_scale, b_zero_point = weights(40, 24), floats(random.uniform(0.01, 0.02, 24)), weights(24) // 16
    check("MatMulIntegerToFloat", [codes("n", 5, 40), b, scale, b_scale, zero_point, b_zero_point, normal(24)])
    check("DynamicQuantizeMatMul", [Fed("n", 5, 40), b, b_scale, b_zero_point, normal(24)])
    check("MatMulInteger16", [codes("n", 40, dtype=np.int16), weights(40, 24).astype(np.int16) * 300], tolerance=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_quantize_and_dequantize(dtype):
    scale, zero_point = floats([0.02, 0.03]), np.array([100, 120], dtype)
    check("QuantizeLinear", [Fed("n", 2, 30), scale, zero_point], tolerance=0, axis=1)
    check("DequantizeLinear", [codes("n", 2, 30, dtype=dtype), scale, zero_point], axis=1)


def test_attention():
    scale, zero_point = parameters(0.0123)
    lengths = Fed("n", dtype=np.int32, make=lambda shape, sizes: [7, 4, 6])
    inputs = [codes("n", 7, 16), weights(16, 48), normal(48), scale, floats(0.0113), lengths, zero_point]
    check("QAttention", [*inputs, np.array(2, np.int8)], num_heads=2)


@pytest.mark.parametrize("columns", [(), (32,)])
def test_lstm(columns):
    def parameters_of_weights():
        return [floats(random.uniform(0.004, 0.008, (2, *columns))), np.zeros((2, *columns), np.int8)]

    inputs = [Fed(5, "n", 12), weights(2, 12, 32), weights(2, 8, 32), normal(2, 64), None, None, None, None]
    options = {"outputs": ("y", "h", "c"), "hidden_size": 8, "direction": "bidirectional"}
    # The state is quantised at each step, where a last bit can move it by one part in 255.
    check("DynamicQuantizeLSTM", [*inputs, *parameters_of_weights(), *parameters_of_weights()], 5e-3, **options)
