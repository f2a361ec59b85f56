"""Real models with 4-bit weights, stored in half precision, or run with precision="bf16"."""

import pytest
from checked_model import CheckedModel
from test_text_models import generate

import ferrule
from bench import narrow
from bench.catalog import MODELS
from bench.engines import import_onnxruntime
from bench.precision_race import error_of
from bench.sources import converted

FLOAT_MODELS = ["resnet50", "mobilenet-v2", "minilm-128", "gpt2"]


def run(path, name, **options):
    """The outputs, and the kinds of the kernels. Those that only convert inputs and outputs are elementwise."""
    model = ferrule.load(path, cache=False, **options)
    kinds = [kernel["kind"] for kernel in model.report()["kernels"]]
    # A cache cannot be updated in place across the casts at a converted model's inputs and outputs.
    kinds = ["concat" if kind == "state" else kind for kind in kinds]
    return list(model.run(MODELS[name].feed()).values()), sorted(kind for kind in kinds if kind != "elementwise")


def without_winograd(kinds):
    return sorted(kind.replace("winograd", "convolution") for kind in kinds)


def run_onnx_runtime(path, name):
    return import_onnxruntime().load(path, 1)(MODELS[name].feed())


def test_4_bit_gpt2_generates_what_onnx_runtime_does():
    model = CheckedModel(MODELS["gpt2-4bit"].path())
    generate(model, [list(range(1000, 1020))], 16)
    generate(model, [[464, 1528], [286, 262], [1285, 389]], 3)
    assert [kernel["kind"] for kernel in model.model.report()["kernels"]].count("packed_matmul") == 49


def test_4_bit_gpt2_loses_no_more_than_onnx_runtime_by_8_bit_activations():
    path = converted(MODELS["gpt2"].path(), "gpt2-4bit-level-4", lambda *paths: narrow.write_4_bit(*paths, 4))
    exact = run_onnx_runtime(MODELS["gpt2-4bit"].path(), "gpt2-4bit-prompt")
    outputs, kinds = run(path, "gpt2-4bit-prompt")
    assert kinds.count("packed_integer_matmul") == 49
    assert error_of(outputs, exact) < 1.2 * error_of(run_onnx_runtime(path, "gpt2-4bit-prompt"), exact)


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_a_model_stored_in_half_precision_gets_the_kernels_of_float32(name, tmp_path):
    path = MODELS[name].path()
    exact, usual_kinds = run(path, name)
    float16 = converted(path, f"{name}-float16", narrow.write_float16)
    bfloat16 = converted(path, f"{name}-bfloat16", narrow.write_bfloat16)
    for half, bound in (float16, 1.2 * error_of(run_onnx_runtime(float16, name), exact)), (bfloat16, 0.1):
        outputs, kinds = run(half, name)
        assert error_of(outputs, exact) < bound
        # Winograd goes by the weights, and the converter gives all those of a dead feature one magnitude.
        narrow.write_widened(half, tmp_path / "widened.onnx")
        assert kinds == run(tmp_path / "widened.onnx", name)[1]
        assert without_winograd(kinds) == without_winograd(usual_kinds)


@pytest.mark.parametrize("name", FLOAT_MODELS)
def test_bf16_stays_close_to_float32(name, monkeypatch):
    exact = run_onnx_runtime(MODELS[name].path(), name)
    monkeypatch.setenv("FERRULE_SCHEDULE_FOR", "znver4")
    outputs, _ = run(MODELS[name].path(), name, precision="bf16")
    assert 1e-4 < error_of(outputs, exact) < 0.1
