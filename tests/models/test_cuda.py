"""Real models and ONNX's conformance cases on the GPU target. The emulated driver stays in processes of its own."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from bench.agreement import check_agreement
from bench.catalog import MODELS
from tests.cuda.assembling import assemble
from tests.cuda.emulation import FOLDER

ROOT = Path(__file__).parents[2]
HELD_TO_NO_SPILLS = ["resnet50", "mobilenet-v2", "minilm-128"]
OPERATOR_TESTS = [
    *("control_flow", "library_operators", "normalisation", "onnx_backend", "onnx_guards", "onnx_operators"),
    *("onnx_regressions", "quantised_operators", "random_graphs", "recurrent", "resampling"),
    *("transformer_operators", "windows"),
]


def run_emulated(*arguments, **variables):
    environment = os.environ | {"LD_LIBRARY_PATH": str(FOLDER), **variables}
    done = subprocess.run([sys.executable, "-m", *arguments], env=environment, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr


@pytest.mark.parametrize("name", HELD_TO_NO_SPILLS)
def test_every_kernel_assembles_without_spills(name, tmp_path):
    assemble(MODELS[name].path(), "sm_90", tmp_path)


@pytest.mark.parametrize("name", [*HELD_TO_NO_SPILLS, "ocr-recognition", "silero-vad", "magika"])
def test_agrees_with_the_cpu(name, tmp_path):
    path, feed = MODELS[name].path(), MODELS[name].feed()
    np.savez(tmp_path / "in.npz", **feed)
    run_emulated("ferrule", "run", path, "--target", "sm_90", "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    expected = ferrule.load(path).run(feed)
    with np.load(tmp_path / "out.npz") as results:
        check_agreement([results[output] for output in expected], list(expected.values()), 1e-4)


def test_the_tests_of_operators_pass():
    files = [next(ROOT.glob(f"tests/python/*/test_{name}.py")) for name in OPERATOR_TESTS]
    run_emulated("pytest", "-q", "-p", "tests.cuda.by_default", *files, FERRULE_GRAPH_TARGET="cuda")
