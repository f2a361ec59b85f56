"""Races kernels in the script against built-in ones: `python -m bench.script [THREADS]`."""

import statistics
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from onnx import numpy_helper, parser

import ferrule

KERNELS = [Path(__file__).with_name("script_matmul.py"), Path(__file__).parents[1] / "examples/kernels/ops.py"]
ROUNDS = 200

random = np.random.default_rng(0)


def load(shape: tuple[int, ...], nodes: str, weights: Any, threads: int) -> ferrule.Model:
    opsets = '<ir_version: 10, opset_import: ["": 21, "com.example": 1]>'
    proto = parser.parse_model(f"{opsets} g (float{list(shape)} x) => (float[] y) {{ {nodes} }}")
    proto.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    return ferrule.load(proto, kernels=KERNELS, threads=threads)


def race(models: list[ferrule.Model], x: Any) -> list[float]:
    """Median milliseconds. The models take turns, so that a busy spell slows them alike."""
    times: list[list[float]] = [[] for _ in models]
    for _ in range(ROUNDS):
        for model, samples in zip(models, times, strict=True):
            start = time.perf_counter()
            model.run({"x": x})
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples) * 1e3 for samples in times]


def race_matmul(threads: int) -> None:
    x, w = random.standard_normal((384, 384), "f"), random.standard_normal((384, 768), "f")
    # AVX-512 has the registers for four of its vectors to a row.
    lanes = 32 if "avx512f" in Path("/proc/cpuinfo").read_text() else 8
    nodes = ["y = MatMul (x, w)", f"y = com.example.MatMul <lanes = {lanes}> (x, w)"]
    models = [load(x.shape, node, w, threads) for node in nodes]
    for model in models:
        np.testing.assert_allclose(model.run({"x": x})["y"], x @ w, atol=1e-3)
    built_in, script = race(models, x)
    print(
        f"384x384x768 matmul: built-in {built_in:.3f} ms, script {script:.3f} ms: {built_in / script:.0%} of its speed"
    )


def race_mish(threads: int) -> None:
    x, w = random.standard_normal((1, 128, 28, 28), "f"), random.standard_normal((128, 128, 3, 3), "f") / 34
    conv = "c = Conv <pads = [1, 1, 1, 1]> (x, w)"
    models = [load(x.shape, f"{conv} y = {op} (c)", w, threads) for op in ("Relu", "com.example.Mish")]
    expected = load(x.shape, f"{conv} y = Mish (c)", w, threads).run({"x": x})["y"]
    np.testing.assert_allclose(models[1].run({"x": x})["y"], expected, atol=1e-4)
    relu, mish = race(models, x)
    print(f"3x3 convolution of 128x28x28: ReLU {relu:.3f} ms, script Mish {mish:.3f} ms: {mish / relu - 1:+.1%}")


if __name__ == "__main__":
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1
    race_matmul(count)
    race_mish(count)
