"""NonZero and Compress, which skip empty blocks of a mask and need no memory for each of its elements."""

import numpy as np
import one_node
import pytest
from kernel_check import check, program, random
from one_node import Fed

import ferrule

LENGTHS = [0, 1, 31, 32, 33, 100, 2051]
DENSITIES = [0, 0.004, 0.5, 1]


@pytest.mark.parametrize("density", DENSITIES)
@pytest.mark.parametrize("shape", ["n", "2, m, n"])
def test_any_count_of_any_mask(density, shape):
    """The counts are both fewer and more than the true elements."""
    sizes = {"n": LENGTHS * 3, "m": [3, 0, 1] * 7, "c": [0] * 7 + [70] * 7 + [13000] * 7}

    def make(shape, dtype):
        return random.random(shape) < density

    check(f"x: bool[{shape}], room: bool[c]", "non_zero(x, count=c)", "non_zero", make=make, **sizes)


def test_zeros_make_up_the_count():
    model = ferrule.load(program("x: bool[2, 2]", "non_zero(x, count=3)"))
    assert model.run({"x": np.array([[False, True], [False, True]])})["y"].tolist() == [[0, 1, 0], [1, 1, 0]]


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_against_onnx_runtime(dtype):
    runs = [{"n": n, "density": density} for n in LENGTHS[1:] for density in DENSITIES]

    def make(shape, sizes):
        return random.random(shape) < sizes["density"]

    for shape in ("n",), (3, "n"), (2, "n", 3), ("n", 64):
        one_node.check("NonZero", [Fed(*shape, dtype=dtype, make=make)], runs)
    one_node.check("Compress", [Fed("n", 5, dtype=dtype), Fed("n", dtype=bool, make=make)], runs, axis=0)


def test_memory_follows_the_true_elements():
    mask = np.zeros(1 << 22, bool)
    mask[::1000] = True
    fed = Fed("n", dtype=bool)
    model = ferrule.load(one_node.one_node("NonZero", [fed]), memory_limit=1 << 20)
    np.testing.assert_array_equal(model.run({"x0": mask})["y"], np.nonzero(mask))
    model = ferrule.load(one_node.one_node("Compress", [fed, fed]), memory_limit=1 << 20)
    np.testing.assert_array_equal(model.run({"x0": mask, "x1": mask})["y"], mask[mask])
