"""Mixtures of experts, against ONNX Runtime."""

import numpy as np
import pytest
from kernel_check import OTHER_TARGETS, assert_close, kinds_of
from one_node import Fed, check, normal, one_node, onnx_runtime, random

import ferrule

EXPERTS, FEATURES, HIDDEN = 5, 64, 96
TOKENS, SCORES = Fed("n", FEATURES), Fed("n", EXPERTS)
RUNS = [{"n": n} for n in (1, 3, 70)]
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
CLAMPED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.7}


def layer_shapes(options):
    return [((2 if options.get("activation_type") == "swiglu" else 1) * HIDDEN, FEATURES), (FEATURES, HIDDEN)]


def float_layers(options):
    return [x for shape in layer_shapes(options) for x in (normal(EXPERTS, *shape) / 8, normal(EXPERTS, shape[0]))]


def packed(codes, bits):
    digits = np.unpackbits(codes[..., None].astype(np.uint8), axis=-1, count=bits, bitorder="little")
    return np.packbits(digits.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def quantised_layers(options, zero_points=False, dtype=np.float32):
    bits, block_size = options.get("expert_weight_bits", 4), options.get("block_size")
    layers, zeros = [], []
    for outputs, inputs in layer_shapes(options):
        blocks = (EXPERTS, outputs, inputs // block_size) if block_size else (EXPERTS, outputs)
        scales = random.uniform(0.2, 0.4, blocks) / 2**bits
        codes = packed(random.integers(0, 2**bits, (EXPERTS, outputs, inputs)), bits)
        layers += [codes, scales.astype(dtype), normal(EXPERTS, outputs).astype(dtype)]
        zeros.append(packed(random.integers(0, 2**bits, blocks), bits) if zero_points else None)
    return [*layers, None, None, None, *zeros, None]


def dequantised(codes, scales, bits):
    digits = np.unpackbits(codes, axis=-1, bitorder="little").reshape(*codes.shape[:-1], -1, bits)
    numbers = (digits @ 2.0 ** np.arange(bits) - 2 ** (bits - 1)).astype(np.float32)
    return numbers * scales.repeat(numbers.shape[-1] // scales.shape[-1], -1)


def error_between(inputs, source, reference):
    """The length of the difference as a share of that of ONNX Runtime's result, for where one of the two rounds."""
    feed = {"x0": inputs[0].sample({"n": 20}), "x1": inputs[1].sample({"n": 20})}
    [actual], [expected] = ferrule.load(source).run(feed).values(), onnx_runtime(reference)(feed)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return np.linalg.norm(actual.astype(float) - expected) / np.linalg.norm(expected.astype(float))


ACTIVATIONS = [{}, *({"activation_type": name} for name in ("gelu", "silu", "identity")), SWIGLU, CLAMPED]


@pytest.mark.parametrize("options", ACTIVATIONS, ids=str)
def test_activations(options):
    check("com.microsoft:MoE", [TOKENS, SCORES, *float_layers(options)], RUNS, k=2, **options)


@pytest.mark.parametrize(("k", "normalises"), [(1, 0), (2, 0), (3, 1), (EXPERTS, 1)])
def test_routing(k, normalises):
    first, _, second, _ = float_layers({})
    inputs = [Fed("b", "s", FEATURES), SCORES, first, None, second]
    runs = [{"b": 2, "s": 9, "n": 18}, {"b": 1, "s": 1, "n": 1}]
    check("com.microsoft:MoE", inputs, runs, k=k, normalize_routing_weights=normalises, use_sparse_mixer=int(k == 2))


def test_tied_scores_send_every_token_to_the_same_experts():
    scores = Fed("n", EXPERTS, make=lambda shape, _: np.zeros(shape))
    check("com.microsoft:MoE", [TOKENS, scores, *float_layers({})], RUNS, k=2)


def test_no_tokens():
    model = ferrule.load(one_node("com.microsoft:MoE", [TOKENS, SCORES, *float_layers({})], k=2))
    assert model.run({"x0": normal(0, FEATURES), "x1": normal(0, EXPERTS)})["y"].shape == (0, FEATURES)


def test_weights_that_are_inputs():
    first, second = (Fed(EXPERTS, *shape, make=lambda shape, _: normal(*shape) / 8) for shape in layer_shapes({}))
    check("com.microsoft:MoE", [TOKENS, SCORES, first, None, second], RUNS, k=2)


def test_weights_in_the_older_shape():
    first, _, second, _ = float_layers({})
    inputs = [TOKENS, SCORES, first.reshape(second.shape), None, second.reshape(first.shape)]
    check("com.microsoft:MoE", inputs, RUNS, k=2)


@pytest.mark.parametrize("zero_points", [False, True])
@pytest.mark.parametrize(("bits", "block_size"), [(2, None), (4, None), (8, None), (4, 32)])
def test_quantised_experts(bits, block_size, zero_points):
    options = CLAMPED | {"expert_weight_bits": bits} | ({"block_size": block_size} if block_size else {})
    check("com.microsoft:QMoE", [TOKENS, SCORES, *quantised_layers(options, zero_points)], RUNS, k=2, **options)


@pytest.mark.parametrize(("bits", "level", "error"), [(2, 0, 1e-5), (8, 0, 1e-5), (4, 4, 2e-2)])
def test_blocks_whose_input_onnx_runtime_rounds(bits, level, error):
    """So they are compared with its float experts."""
    options = SWIGLU | {"expert_weight_bits": bits, "block_size": 32, "accuracy_level": level}
    layers = quantised_layers(options)
    exact = [x for i in (0, 3) for x in (dequantised(layers[i], layers[i + 1], bits), layers[i + 2])]
    source = one_node("com.microsoft:QMoE", [TOKENS, SCORES, *layers], k=2, **options)
    reference = one_node("com.microsoft:MoE", [TOKENS, SCORES, *exact], k=2, normalize_routing_weights=1, **SWIGLU)
    assert error_between([TOKENS, SCORES], source, reference) < error


HALF = [Fed("n", FEATURES, dtype=np.float16), Fed("n", EXPERTS, dtype=np.float16)]


@pytest.mark.parametrize("normalises", [0, 1])
@pytest.mark.parametrize("bits", [3, 4])
def test_quantised_experts_in_float16(bits, normalises):
    options = SWIGLU | {"expert_weight_bits": bits, "block_size": 32, "weights_prepacked": 0}
    inputs = [*HALF, *quantised_layers(options, dtype=np.float16)]
    source = one_node("com.microsoft:QMoE", inputs, k=2, normalize_routing_weights=normalises, **options)
    assert error_between(inputs, source, source) < 2e-3


@pytest.mark.parametrize("normalises", [0, 1])
def test_shares_that_are_given(normalises):
    shares = Fed("n", EXPERTS, make=lambda shape, _: random.uniform(0.3 * normalises - 0.2, 1, shape))
    inputs = [TOKENS, SCORES, *quantised_layers({}), shares]
    check("com.microsoft:QMoE", inputs, RUNS, k=2, normalize_routing_weights=normalises)


@pytest.mark.parametrize("op", ["MoE", "QMoE"])
def test_every_way_to_compile_agrees_with_the_plain_pipeline(op, tmp_path):
    layers = float_layers(CLAMPED) if op == "MoE" else quantised_layers(CLAMPED, zero_points=True)
    source = one_node(f"com.microsoft:{op}", [TOKENS, SCORES, *layers], k=2, **CLAMPED)
    feed = {"x0": normal(41, FEATURES), "x1": normal(41, EXPERTS)}
    expected = ferrule.load(source, passes=[]).run(feed)["y"]
    ferrule.load(source).save(tmp_path / "model.frl")
    models = [ferrule.load(source, threads=3, target=target) for target in ("host", *OTHER_TARGETS)]
    for model in (*models, ferrule.load(tmp_path / "model.frl")):
        assert_close(model.run(feed)["y"], expected, op)


def test_the_weights_of_the_experts_are_kept_once(tmp_path):
    layers = float_layers(SWIGLU)
    ferrule.load(one_node("com.microsoft:MoE", [TOKENS, SCORES, *layers], k=2, **SWIGLU)).save(tmp_path / "model.frl")
    assert (tmp_path / "model.frl").stat().st_size < 1.5 * sum(x.nbytes for x in layers)


def test_an_expert_that_no_token_chose_is_not_read():
    layers = float_layers({})
    for tensor in layers:
        tensor[2] = np.nan
    scores = Fed("n", EXPERTS, make=lambda shape, _: normal(*shape) - 100 * (np.arange(EXPERTS) == 2))
    model = ferrule.load(one_node("com.microsoft:MoE", [TOKENS, SCORES, *layers], k=2))
    assert np.isfinite(model.run({"x0": normal(30, FEATURES), "x1": scores.sample({"n": 30})})["y"]).all()


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("level", "kind"), [(0, "packed_matmul"), (4, "packed_integer_matmul")])
def test_quantised_experts_are_multiplied_as_they_are_packed(level, kind, dtype):
    options = {"block_size": 32, "accuracy_level": level}
    inputs = [Fed("n", FEATURES, dtype=dtype), Fed("n", EXPERTS, dtype=dtype), *quantised_layers(options, dtype=dtype)]
    assert kinds_of(ferrule.load(one_node("com.microsoft:QMoE", inputs, k=2, **options))).count(kind) == 2


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"k": EXPERTS + 1}, ferrule.ModelError, "k is 6, and there are 5 experts"),
        ({"expert_weight_bits": 5}, ferrule.ModelError, "5 bits"),
        ({"expert_weight_bits": 8}, ferrule.ModelError, "the weights"),
        ({"block_size": 32}, ferrule.ModelError, "the scales"),
        ({"quant_type": "fp4"}, ferrule.UnsupportedError, "quant_type"),
        ({"weights_prepacked": 1}, ferrule.UnsupportedError, "weights_prepacked"),
        ({"activation_type": "relu2"}, ferrule.UnsupportedError, "relu2"),
    ],
    ids=str,
)
def test_what_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        ferrule.load(one_node("com.microsoft:QMoE", [TOKENS, SCORES, *quantised_layers({})], **options))
