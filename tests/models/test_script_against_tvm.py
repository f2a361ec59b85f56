"""The same kernels give the same results in Ferrule and in Apache TVM."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import ferrule
from bench.sources import environment

KERNELS = Path(__file__).with_name("tvm_kernels.py")
# The element type and shape of each buffer.
BUFFERS = {
    "add": [("f4", 37)] * 3,
    "matmul": [("f4", (9, 7)), ("f4", (7, 5)), ("f4", (9, 5))],
    "transpose": [("f4", (5, 11)), ("f4", (11, 5))],
    "softmax": [("f4", (6, 20))] * 2,
    "padded_convolution": [("f4", 30), ("f4", 3), ("f4", 30)],
    "vectorized": [("f4", 64)] * 2,
    "vectors": [("f4", 32)] * 2,
    "integers": [("i4", 50)] * 2,
    "maths": [("f4", 40)] * 2,
    "quantize": [("f4", 40), ("i1", 40)],
    "collatz": [("i4", 30)] * 2,
    "histogram": [("i4", 200), ("i4", 16)],
    "split_sum": [("f8", (4, 21)), ("f8", 4)],
}
RUN_IN_TVM = """
import pathlib, runpy, sys
import numpy, tvm
kernels = runpy.run_path(sys.argv[1])
for file in pathlib.Path(sys.argv[2]).glob("*.npz"):
    buffers = [tvm.runtime.tensor(array) for array in numpy.load(file).values()]
    tvm.compile(kernels[file.stem], target="llvm")(*buffers)
    numpy.save(file.with_suffix(".npy"), buffers[-1].numpy())
"""


def buffers_for(name):
    random = np.random.default_rng(0)
    return [
        (random.standard_normal(shape) * (1 if "f" in dtype else 30)).astype(dtype) for dtype, shape in BUFFERS[name]
    ]


@pytest.fixture(scope="module")
def tvm_results(tmp_path_factory):
    """TVM has a process of its own, since it brings its own LLVM."""
    folder = tmp_path_factory.mktemp("tvm")
    for name in BUFFERS:
        np.savez(folder / name, *buffers_for(name))
    subprocess.run([environment("apache-tvm==0.27.0.post1"), "-I", "-c", RUN_IN_TVM, KERNELS, folder], check=True)
    return folder


@pytest.mark.parametrize("name", BUFFERS)
def test_same_results(name, tvm_results):
    buffers = buffers_for(name)
    ferrule.compile_kernel(KERNELS, name=name)(*buffers)
    np.testing.assert_allclose(buffers[-1], np.load(tvm_results / f"{name}.npy"), rtol=1e-5, atol=1e-6)
