"""The command line with the backends "onednn" and "openvino"."""

import subprocess
import sys
from pathlib import Path

import pytest
from vendor_cases import BOTH

DIGITS = Path(__file__).parents[2] / "examples/digits/digits.onnx"


@pytest.mark.parametrize("backend", BOTH)
def test_verify_agrees_with_a_model_that_is_wholly_offloaded(backend, tmp_path):
    command = [sys.executable, "-m", "ferrule", "verify", DIGITS, "--backends", backend, "--strict"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "probabilities: agrees" in done.stdout and "warning" not in done.stderr
