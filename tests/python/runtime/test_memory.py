"""What a loaded model keeps in memory."""

import ctypes
import subprocess
import sys

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ferrule

LAYERS = 16
SIDE = 1024
LAYER_BYTES = 4 * SIDE * SIDE
GROWTH = """
import re, sys, ferrule
figure, small, large = sys.argv[1:]
def measure(): return 1024 * int(re.search(figure + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
ferrule.load(small, threads=1)
before = measure()
model = ferrule.load(large, threads=1)
print(measure() - before)
"""


def save_chain(path, matrices, scale=1.0):
    """Products with each matrix in turn. A scale is folded into each, which makes a copy of it."""
    body = "".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Mul(p{i}, scale) " for i in range(len(matrices)))
    side = len(matrices[0])
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        chain (float[n, {side}] x0) => (float[n, {side}] x{len(matrices)}) <float scale = {{{scale}}}> {{ {body} }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, f"w{i}") for i, w in enumerate(matrices))
    onnx.save(model, path)
    return path


def growth(figure, folder, matrices, scale=1.0):
    """What loading adds to a figure of /proc/self/status, beyond what the compiler itself takes."""
    small = save_chain(folder / "small.onnx", [np.eye(64, dtype=np.float32)])
    large = save_chain(folder / "large.onnx", matrices, scale)
    return int(subprocess.check_output([sys.executable, "-c", GROWTH, figure, small, large], timeout=120))


@pytest.mark.parametrize("scale", [1.0, 2.0])
@pytest.mark.without_sanitizers("a sanitizer holds freed memory back")
def test_loading_never_holds_the_weights_twice(tmp_path, scale):
    matrices = [np.full((SIDE, SIDE), layer, np.float32) for layer in range(LAYERS)]
    assert growth("VmHWM", tmp_path, matrices, scale) < 1.4 * LAYERS * LAYER_BYTES


def test_weights_that_only_start_alike_stay_apart_and_outlive_their_file(tmp_path):
    matrices = [np.eye(40, dtype=np.float32) for _ in range(8)]
    for layer, matrix in enumerate(matrices):
        matrix[-1, -1] = 1 + layer % 7
    path = save_chain(tmp_path / "model.onnx", matrices)
    model = ferrule.load(path)
    path.write_bytes(b"")
    assert_array_equal(model.run({"x0": np.ones((1, 40), np.float32)})["x8"], [[1] * 39 + [5040]])


@pytest.mark.without_sanitizers("a sanitizer holds freed memory back")
def test_equal_weights_are_kept_once(tmp_path):
    assert growth("VmRSS", tmp_path, [np.ones((SIDE, SIDE), np.float32)] * LAYERS) < 0.4 * LAYERS * LAYER_BYTES


def test_a_large_output_lends_its_memory_only_once_it_is_dropped(tmp_path):
    model = ferrule.load(save_chain(tmp_path / "model.onnx", [np.eye(64, dtype=np.float32)]))

    def run(value, rows=1024):
        return model.run({"x0": np.full((rows, 64), value, np.float32)})["x1"]

    kept, dropped = run(1), run(2)
    address = dropped.ctypes.data
    del dropped
    again, longer = run(3), run(4, rows=5000)
    assert again.ctypes.data == address
    model = None
    for output, value in ((kept, 1), (again, 3), (longer, 4)):
        assert_array_equal(output, value)


VARIANT_GROWTH = """
import re, sys, numpy, ferrule
def measure(): return 1024 * int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1])
model = ferrule.load(sys.argv[1], threads=1)
def run(axis):
    y = model.run({"x0": numpy.ones((1, 1024), "float32"), "axes": [axis]})["y"]
    assert (y == y.flat[0]).all() and y.flat[0] == 40320
run(0)
before = measure()
run(1), run(2), run(0)
assert model.report()["compiles"] == 3
print(measure() - before)
"""


@pytest.mark.without_guard_pages("each variant has a guarded copy")
@pytest.mark.without_sanitizers("a sanitizer holds freed memory back")
def test_variants_share_their_weights(tmp_path):
    matrices = [np.eye(SIDE, dtype=np.float32) * factor for factor in range(1, 9)]
    path = save_chain(tmp_path / "model.onnx", matrices)
    model = onnx.load(path)
    model.graph.input.append(onnx.helper.make_tensor_value_info("axes", onnx.TensorProto.INT64, [1]))
    model.graph.node.append(onnx.helper.make_node("Unsqueeze", ["x8", "axes"], ["y"]))
    model.graph.output[0].name = "y"
    onnx.save(model, path)
    added = int(subprocess.check_output([sys.executable, "-c", VARIANT_GROWTH, path], timeout=120))
    assert added < 0.5 * len(matrices) * LAYER_BYTES


class HeapFigures(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = (("before", ctypes.c_size_t * 7), ("bytes_in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))


@pytest.mark.without_sanitizers("it reads the figures of glibc's allocator")
def test_a_compile_leaves_nothing_behind():
    figures = ctypes.CFUNCTYPE(HeapFigures)(("mallinfo2", ctypes.CDLL(None)))

    def heap_after(compiles):
        for _ in range(compiles):
            ferrule.load(b"def main(x: f32[n]):\n    return add(x, x)", cache=False, threads=1)
        return figures().bytes_in_use

    # The allocator's caches take a while to fill, and count as in use.
    sizes = [heap_after(40) for _ in range(4)]
    assert min(np.diff(sizes)) < 40 * 300
