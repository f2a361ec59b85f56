"""Real Paddle models against Paddle Inference."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from bench import catalog
from bench.agreement import check_agreement
from bench.engines import import_paddle
from bench.export_paddle import NETWORKS
from bench.samples import LINES, page, pixels
from bench.sources import PADDLE_FORMATS, from_paddle
from tests.python.paddle_files import pdiparams

REPOSITORY = Path(__file__).parents[2]
QUANTIZING_METHODS = "observed", "calibrated", "frozen", "frozen_per_tensor", "trained", "trained_in_onnx_format"
PAGES = [
    pixels([page(LINES[:lines], w, h)] * n) for n, lines, w, h in ((1, 4, 480, 320), (1, 1, 480, 32), (2, 2, 352, 96))
]
TEXT_LINES = [pixels([page([line], w, 48) for line in LINES[:n]]) for n, w in ((1, 320), (3, 777), (1, 100))]


def local_model(name, file):
    if "FERRULE_PADDLE_MODELS" not in os.environ:
        pytest.skip("FERRULE_PADDLE_MODELS is not set")
    return Path(os.environ["FERRULE_PADDLE_MODELS"], name, file)


def check_against_paddle(path, images, compiles=1):
    model, run_in_paddle = ferrule.load(path.parent), import_paddle().load(path, 1)
    for image in images:
        feed = {model.inputs[0].name: image}
        (expected,) = run_in_paddle(feed)
        assert expected.std() > 1e-3 * np.abs(expected).max()  # or agreement would say little
        check_agreement(list(model.run(feed).values()), [expected])
    assert model.report()["compiles"] == compiles


def test_the_direction_classifier_runs_at_sizes_that_it_does_not_declare():
    sizes = (1, 100, 32), (1, 192, 48), (3, 250, 48), (2, 90, 64)
    images = [pixels([page([line[:12]], w, h) for line in LINES[:n]]) for n, w, h in sizes]
    check_against_paddle(local_model("ch_ppocr_mobile_v2.0_cls", "inference.pdmodel"), images, compiles=2)


def test_v3_detection():
    check_against_paddle(local_model("en_PP-OCRv3_det", "inference.pdmodel"), PAGES, compiles=2)


def test_v4_detection():
    check_against_paddle(catalog.paddle_ocr("ch_PP-OCRv4_det"), PAGES)


def test_v4_recognition():
    check_against_paddle(catalog.paddle_ocr("ch_PP-OCRv4_rec"), TEXT_LINES)


def generated_weight(name, shape, random):
    """Of a size that keeps the signal alive through the layers."""
    if len(shape) > 1:
        fan_in = shape[0] if len(shape) == 2 else np.prod(shape[1:])
        return random.normal(0, (2 / fan_in) ** 0.5, shape)
    is_factor = ".w_0" in name or ".w_2" in name  # a scale, or a variance
    return random.uniform(0.9, 1.1, shape) if is_factor else random.normal(0, 0.1, shape)


@pytest.mark.parametrize(("task", "images"), [("det", PAGES), ("rec", TEXT_LINES)], ids=["det", "rec"])
def test_v5_with_generated_weights(task, images, tmp_path):
    path = Path(shutil.copy(local_model(f"PP-OCRv5_mobile_{task}_graph_only", "inference.json"), tmp_path))
    operations = json.loads(path.read_text())["program"]["regions"][0]["blocks"][0]["ops"]
    shapes = {op["A"][3]: op["O"]["TT"]["D"][1] for op in operations if op["#"] == "p"}
    random = np.random.default_rng(0)
    weights = {name: generated_weight(name, shape, random) for name, shape in shapes.items()}
    path.with_suffix(".pdiparams").write_bytes(pdiparams(weights))
    check_against_paddle(path, images)


@pytest.mark.parametrize("file_format", PADDLE_FORMATS)
@pytest.mark.parametrize("name", NETWORKS)
def test_paddle_vision(name, file_format):
    has_fixed_reshapes = name.startswith("shufflenet")
    sizes = [(1, 224, 224), (2, 224, 224)] if has_fixed_reshapes else [(1, 224, 224), (2, 97, 130), (1, 160, 96)]
    images = [np.random.default_rng(0).standard_normal((n, 3, h, w), np.float32) for n, h, w in sizes]
    check_against_paddle(catalog.paddle_vision(name, file_format), images, compiles=1 if has_fixed_reshapes else 2)


@pytest.mark.parametrize(
    ("method", "file_format"),
    [("observed", "json")] + [(method, "pdmodel") for method in QUANTIZING_METHODS],
)
def test_quantized_models_run_on_integer_kernels(method, file_format):
    script = Path(__file__).with_name("quantize_paddle.py")
    # Paddle 3.3 cannot run its own `dequantize_linear`, so Paddle 2 answers for the same weights.
    run = np.load(from_paddle(script, "pdmodel") / method / "run.npz")
    model = ferrule.load(from_paddle(script, file_format) / method)
    (output,) = model.run({"image": run["image"]}).values()
    # A code that lies at a tie may round either way, which moves the outputs for its image a little.
    errors = np.abs(output - run["output"]).max(1) / np.abs(run["output"]).max()
    assert np.median(errors) < 1e-5
    assert errors.max() < 1 / 127
    kinds = [kernel["kind"] for kernel in model.report()["kernels"]]
    assert (kinds.count("integer_convolution"), kinds.count("integer_matmul")) == (2, 1)


def test_the_example_reads_a_page(tmp_path):
    page(LINES, 900, 400).save(tmp_path / "page.png")
    detector, recogniser = (catalog.paddle_ocr(f"ch_PP-OCRv4_{task}").parent for task in ("det", "rec"))
    (alphabet,) = recogniser.parents[1].rglob("ppocr_keys_v1.txt")
    command = REPOSITORY / "examples" / "ocr" / "read_text.py", tmp_path / "page.png", detector, recogniser, alphabet
    read = subprocess.check_output([sys.executable, *command], text=True)
    # The model is unsure of spaces.
    assert read.replace(" ", "").splitlines() == [line.replace(" ", "") for line in LINES]
