"""`python -m bench.drop_in.one_node` times a call on a model of one node, which is all overhead."""

import subprocess
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from types import ModuleType

import numpy as np
import onnx
import onnxruntime

import ferrule.onnxruntime
from bench.drop_in.native import build_for_onnxruntime
from bench.drop_in.run import FERRULE

MODEL = '<ir_version: 10, opset_import: ["": 21]> main (float[n] x) => (float[n] y) { y = Relu(x) }'
ROUNDS = 7
CALLS = 10_000


def time_python(engine: ModuleType, path: Path) -> list[float]:
    session, x = engine.InferenceSession(path), np.ones(4, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", engine.OrtValue.ortvalue_from_numpy(x.copy()))
    calls = (partial(session.run, None, {"x": x}), partial(session.run_with_iobinding, binding))
    return [median(timeit.repeat(call, number=CALLS)) / CALLS * 1e9 for call in calls]


def time_program(*command: str | Path) -> list[float]:
    return [float(word) for word in subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()]


def race(interface: str, theirs: Callable[[], list[float]], ours: Callable[[], list[float]]) -> None:
    times = np.array([(theirs(), ours()) for _ in range(ROUNDS)])
    for way, (their, our) in zip(("by names", "through a binding"), times.T, strict=True):
        print(f"{interface + ', ' + way:<28}{median(their):>12.0f}{median(our):>9.0f}{median(their / our):>9.2f}x")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        onnx.save(onnx.parser.parse_model(MODEL), path)
        program = build_for_onnxruntime(Path(__file__).with_suffix(".cpp"), Path(folder), "-O2")
        print(f"{'ns a call':<28}{'ONNX Runtime':>12}{'Ferrule':>9}{'speed-up':>10}")
        race("Python", partial(time_python, onnxruntime, path), partial(time_python, ferrule.onnxruntime, path))
        race("C++", partial(time_program, program, path), partial(time_program, FERRULE, "exec", "--", program, path))


if __name__ == "__main__":
    main()
