"""What ONNX Runtime's optimiser and its model builder write, and the operators that only it still runs."""

import numpy as np
import pytest
from one_node import Fed, check, floats, normal, one_node, onnx_runtime, onnxruntime, random
from onnx_text import parse

import ferrule

IMAGE = Fed("n", 4, "h", "w")
IMAGES = [{"n": 1, "h": 5, "w": 6}, {"n": 2, "h": 9, "w": 7}]
STEPS = [{"b": 2, "s": 5}, {"b": 1, "s": 1}]


@pytest.mark.parametrize(
    "options",
    [
        {},
        *({"activation": name} for name in ("Relu", "Tanh", "Sigmoid", "HardSwish")),
        {"activation": "LeakyRelu", "activation_params": [0.1]},
        {"activation": "Clip", "activation_params": [0.0, 1.5]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
    ids=str,
)
def test_fused_conv(options):
    inputs = [IMAGE, normal(6, 2, 3, 3) / 3, normal(6)]
    check("com.microsoft:FusedConv", inputs, IMAGES, group=2, pads=[1, 0, 1, 1], strides=[1, 2], **options)


@pytest.mark.parametrize("bias", [None, normal(4)], ids=["no bias", "bias"])
def test_fused_conv_adds_its_residual_before_the_activation(bias):
    check("com.microsoft:FusedConv", [IMAGE, normal(4, 4, 1, 1), bias, IMAGE], IMAGES, activation="Relu")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"activation": "Clip"}, "has 0 entries, and Clip takes 2"), ({"activation": "Loop"}, "must be one of")],
)
def test_a_bad_activation(options, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.load(one_node("com.microsoft:FusedConv", [IMAGE, normal(4, 4, 1, 1)], **options))


GEMM_ACTIVATIONS = {
    **dict.fromkeys(["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], ()),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "ThresholdedRelu"], ("alpha",)),
    **dict.fromkeys(["HardSigmoid", "ParametricSoftplus", "ScaledTanh"], ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
}


@pytest.mark.parametrize("activation", GEMM_ACTIVATIONS)
def test_fused_gemm(activation):
    settings = {f"activation_{name}": 0.3 + i for i, name in enumerate(GEMM_ACTIVATIONS[activation])}
    inputs = [Fed("n", 8), normal(5, 8), normal(5)]
    check("com.microsoft:FusedGemm", inputs, IMAGES, transB=1, alpha=0.5, activation=activation, **settings)


def saved_by_onnx_runtime(folder, level):
    graph = """g (float[n, 16, 8, 8] x) => (float[] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)  b = Clip(a, low, high)  c = Conv(b, w)  d = LeakyRelu<alpha = 0.1>(c)
        e = Flatten(d)  f = Gemm(e, v)  y = Tanh(f) }"""
    model = parse(graph, w=normal(16, 16, 3, 3) / 9, v=normal(576, 3) / 24, low=floats(0), high=floats(1.5))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(folder / "saved.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return model.SerializeToString(), folder / "saved.onnx"


def test_a_model_saved_after_fusion(tmp_path):
    original, saved = saved_by_onnx_runtime(tmp_path, "ORT_ENABLE_EXTENDED")
    assert b"FusedConv" in saved.read_bytes() and b"FusedGemm" in saved.read_bytes()
    feed = {"x": normal(2, 16, 8, 8)}
    np.testing.assert_allclose(ferrule.load(saved).run(feed)["y"], onnx_runtime(original)(feed)[0], atol=1e-5)


def test_the_nchwc_layout_is_refused_with_its_remedy():
    source = one_node("com.microsoft.nchwc:ReorderInput", [IMAGE])
    with pytest.raises(ferrule.UnsupportedError, match=r"(?s)NCHWc layout.*ORT_ENABLE_EXTENDED"):
        ferrule.load(source)


@pytest.mark.parametrize(("mode", "padding"), [("bilinear", "zeros"), ("nearest", "border"), ("bicubic", "reflection")])
def test_grid_sample(mode, padding):
    check("com.microsoft:GridSample", [IMAGE, Fed("n", 3, 5, 2)], IMAGES, mode=mode, padding_mode=padding)


def test_older_names_of_standard_operators():
    check("com.microsoft:Trilu", [IMAGE, np.array(1)], IMAGES, upper=0)
    check("com.microsoft:GatherND", [IMAGE, np.array([[0, 3], [0, 1]], np.int32)], IMAGES)
    check("com.microsoft:TransposeMatMul", [IMAGE, IMAGE], IMAGES, transB=1, alpha=0.5)


@pytest.mark.parametrize(
    ("op", "constants", "options"),
    [
        ("Affine", [], {"alpha": 2.0, "beta": 0.5}),
        ("Crop", [], {"border": [1, 2, 3, 0]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 4]}),
        ("DynamicSlice", [np.array([1, -4]), np.array([3, 100]), np.array([1, 3])], {}),
        ("DynamicSlice", [np.array([0, 1], np.int32), np.array([1, -1], np.int32)], {}),
        ("ImageScaler", [], {"scale": 0.5, "bias": [1.0, 2.0, 3.0, 4.0]}),
        ("ParametricSoftplus", [], {"alpha": 2.0, "beta": 0.5}),
        ("Scale", [], {"scale": 3.0}),
        ("ScaledTanh", [], {"alpha": 2.0, "beta": 0.5}),
    ],
    ids=str,
)
def test_experimental_operators(op, constants, options):
    check(op, [IMAGE, *constants], IMAGES, opset=9, **options)


def test_a_crop_that_does_not_fit():
    model = ferrule.load(one_node("Crop", [IMAGE], opset=9, border=[1, 2, 0, 0], scale=[4, 4]))
    with pytest.raises(ferrule.InputError, match="cannot take 4 positions from position 2 of 5"):
        model.run({"x0": normal(1, 4, 5, 6)})


def codes(*shape):
    return random.integers(0, 256, shape, np.uint8)


def test_max_pool_of_bytes_with_channels_last():
    image = Fed("n", "h", "w", 4, dtype=np.uint8, make=lambda shape, _: codes(*shape))
    check("com.microsoft:NhwcMaxPool", [image], IMAGES, kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1])


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(quant_type):
    inputs = [Fed("b", "s", 21), codes(95), abs(normal(12))]
    check("com.microsoft:MatMulBnb4", inputs, STEPS, K=21, N=9, block_size=16, quant_type=quant_type)


def test_quantised_embeddings():
    ids = Fed("b", "s", dtype=np.int32, make=lambda shape, _: random.integers(0, 2, shape))
    tables = [codes(9, 8), codes(6, 8), codes(2, 8), codes(8), codes(8)]
    scales = [floats(0.01 * i) for i in range(1, 6)]
    inputs = [ids, ids, *tables, None, *scales, *(np.array(100 + i, np.uint8) for i in range(5))]
    check("com.microsoft:QEmbedLayerNormalization", inputs, STEPS, outputs=["y", "lengths"])


@pytest.mark.parametrize("features", [0, 32])
def test_attention_with_rotary_angles(features):
    """ONNX Runtime has this only on a GPU, so it is compared with the same layer in NumPy."""
    weights, bias, x, past = normal(16, 384) / 8, normal(384), normal(2, 3, 16), normal(2, 2, 2, 4, 64)
    options = {"num_heads": 2, "do_rotary": 1, "rotary_embedding_dim": features, "outputs": ["y", "present"]}
    inputs = [Fed("b", "s", 16), weights, bias, None, Fed(2, "b", 2, "p", 64)]
    y, present = (
        ferrule.load(one_node("com.microsoft:Attention", inputs, **options)).run({"x0": x, "x4": past}).values()
    )

    def rotated(heads):
        pairs = (features or 64) // 2
        turns = np.exp(1j * np.arange(4, 7)[:, None] / 10000 ** (np.arange(pairs) / pairs))
        turned = (heads[..., :pairs] + 1j * heads[..., pairs : 2 * pairs]) * turns
        return np.concatenate([turned.real, turned.imag, heads[..., 2 * pairs :]], -1)

    queries, keys, values = (x @ weights + bias).reshape(2, 3, 3, 2, 64).transpose(2, 0, 3, 1, 4)
    cache = np.concatenate([past, [rotated(keys), values]], 3)
    shares = np.exp(rotated(queries) @ cache[0].swapaxes(2, 3) / 8)
    expected = (shares / shares.sum(-1, keepdims=True) @ cache[1]).swapaxes(1, 2).reshape(2, 3, 128)
    np.testing.assert_allclose(present, cache, atol=1e-5)
    np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"mrope_layout": 1, "interleaved": 1}, {"scale": 0.5}], ids=str)
def test_multimodal_rotary_embedding(options):
    positions = Fed(3, "b", "s", dtype=np.int64, make=lambda shape, _: random.integers(0, 20, shape))
    inputs = [Fed("b", "s", 64), positions, normal(20, 8), normal(20, 8)]
    sizes = {"num_heads": 2, "rotary_embedding_dim": 16, "mrope_section": [4, 3, 1]}
    check("com.microsoft:MRotaryEmbedding", inputs, STEPS, **sizes, **options)


def test_causal_convolution():
    inputs = [Fed("b", 6, "s"), normal(6, 1, 4), normal(6), Fed("b", 6, 3)]
    options = {"ndim": 1, "activation": "silu", "state_window": 0, "outputs": ["y", "state"]}
    check("com.microsoft:CausalConvWithState", inputs, STEPS, **options)


@pytest.mark.parametrize(("query_heads", "key_heads", "value_heads"), [(2, 2, 2), (4, 2, 2), (2, 2, 4), (2, 4, 4)])
def test_linear_attention(query_heads, key_heads, value_heads):
    def tokens(width, low=-0.5, high=0.5):
        return Fed("b", "s", width, make=lambda shape, _: random.uniform(low, high, shape))

    heads = [tokens(query_heads * 8), tokens(key_heads * 8), tokens(value_heads * 6)]
    inputs = [*heads, Fed("b", value_heads, 8, 6), tokens(value_heads, -1, 0), tokens(value_heads, 0, 1)]
    options = {"q_num_heads": query_heads, "kv_num_heads": value_heads, "outputs": ["y", "state"]}
    check("com.microsoft:LinearAttention", inputs, STEPS, **options)


def test_gates():
    x = Fed("b", "s", 12)
    check("com.microsoft:LinearAttentionGate", [x, normal(12), normal(12), x], STEPS, outputs=["decay", "rate"])
    check("com.microsoft:GatedAdd", [x, x, Fed("b", "s", 1)], STEPS)
    for activation in ("silu", "sigmoid"):
        check("com.microsoft:GatedRMSNorm", [x, normal(4), x], STEPS, activation=activation)
