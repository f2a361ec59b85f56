"""The inputs that each fuzzer starts from."""

import io
import re
import tempfile
from pathlib import Path

import numpy as np
from onnx.backend.test.case.node import collect_testcases
from paddle_files import pdiparams, pdmodel, pir_json
from plugins.test_script import STATEMENTS, kernel_text
from pt2_files import EXAMPLES, Program, tensor
from random_steps import random_model

import ferrule

REPOSITORY = Path(__file__).parents[2]


def functions_in(text):
    return [part.encode() for part in re.split(r"\n\n+(?=def |@)", text)]


def onnx():
    yield (REPOSITORY / "examples/digits/digits.onnx").read_bytes()
    yield from (random_model(seed)[0].SerializeToString() for seed in range(100))
    yield from (case.model.SerializeToString() for case in collect_testcases(None) if "expanded" not in case.name)


def paddle():
    weights = {"w": np.ones((3, 3, 1, 1))}
    converters = "".join(path.read_text() for path in (REPOSITORY / "src/importers/paddle/operators").iterdir())
    for name in set(re.findall(r'"([a-z][a-z0-9_]+)"', converters)):
        for operands in ({"X": "x"}, {"X": "x", "Y": "w"}):
            operations = [(name, operands, "y", {"axis": 1, "scale": 0.5})]
            for write in (pdmodel, pir_json):
                yield write({"x": [-1, 3, 4, 4]}, weights, operations) + b"PDIPARAMS" + pdiparams(weights)


def pt2():
    for example in EXAMPLES:
        yield from (example().archive(), example().json())
    for name in ferrule._core.aten_operators():
        program = Program(x=[2, 3, 4, 4])
        arguments = {"self": tensor("x"), "other": tensor("x"), "dim": 1, "size": [2, 48], "kernel_size": [2]}
        program.call("y", name, [2, 3, 4, 4], **arguments)
        yield program.returning("y").json()


def script():
    yield from functions_in((REPOSITORY / "examples/kernels/ops.py").read_text())
    yield (REPOSITORY / "bench/script_matmul.py").read_bytes()
    yield from (kernel_text(body).encode() for body, _ in STATEMENTS)


def text():
    for path in (REPOSITORY / "tests/passes").glob("*.txt"):
        yield from functions_in(path.read_text())


def npy():
    numbers = np.arange(12).reshape(2, 3, 2)
    for dtype in ("?", "i1", ">i4", "u8", "f2", ">f8", "U3", "S2"):
        for order in "CF":
            np.save(file := io.BytesIO(), numbers.astype(dtype, order))
            yield file.getvalue()


def artifact():
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(40):
            ferrule.load(random_model(seed)[0], cache=False).save(path := Path(folder, "model.frl"))
            yield path.read_bytes()
