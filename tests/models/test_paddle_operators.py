"""Every Paddle converter against Paddle, in both formats and at several sizes."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import paddle_cases
import pytest

import ferrule
from bench.sources import PADDLE_FORMATS, from_paddle

SCRIPT = Path(paddle_cases.__file__).parent
CASES = [(name, file_format) for name, (*_, formats) in paddle_cases.CASES.items() for file_format in formats]


@pytest.mark.parametrize(("name", "file_format"), CASES)
def test_the_outputs_are_paddles(name, file_format):
    folder = from_paddle(SCRIPT, file_format) / name
    model = ferrule.load(folder / f"model.{file_format}")
    for feed, expected in pickle.loads((folder / "runs.pickle").read_bytes()):
        for position, (output, reference) in enumerate(zip(model.run(feed).values(), expected, strict=True)):
            np.testing.assert_allclose(output, reference, 1e-4, 1e-4, err_msg=f"output {position}", strict=True)
    assert model.report()["compiles"] == 1
    if name.startswith("integer_layers"):
        assert {"integer_convolution", "integer_matmul"} <= {kernel["kind"] for kernel in model.report()["kernels"]}


@pytest.mark.parametrize("file_format", PADDLE_FORMATS)
def test_the_cases_reach_every_converter(file_format):
    listing = subprocess.check_output([sys.executable, "-m", "ferrule", "list", "ops"], text=True)
    supported = re.findall(rf"^paddle\.{file_format} +(?:builtin\.)?(\w+)", listing, re.MULTILINE)
    folder = from_paddle(SCRIPT, file_format)
    programs = b"".join(path.read_bytes() for path in folder.glob(f"*/model.{file_format}"))

    def is_reached(name):
        if file_format == "json":
            return re.search(rf'"#":"\d\.{name}_?"'.encode(), programs)
        return bytes([0x1A, len(name)]) + name.encode() in programs  # field 3 of an operator is its name

    assert len(supported) > 100
    assert [name for name in supported if not is_reached(name)] == []
