"""The option `precision` with a GPU target, where no backend takes it."""

import numpy as np
import pytest
from kernel_check import constant, program, sample

import ferrule

PRODUCT = program("x: f32[4, 32]", f'matmul(x, {constant(32, 16)}, "ab,bc->ac")')


@pytest.mark.parametrize("precision", ["tf32", "float16", "bf16"])
def test_generated_kernels_stay_in_float32(precision):
    with pytest.warns(match="no backend uses it, and generated GPU kernels stay in float32"):
        model = ferrule.load(PRODUCT, target="cuda", precision=precision)
    feed = {"x": sample((4, 32), np.dtype(np.float32))}
    np.testing.assert_array_equal(model.run(feed)["y"], ferrule.load(PRODUCT, target="cuda").run(feed)["y"])


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_cpu_refuses_the_precisions_of_a_gpu(precision):
    with pytest.raises(ferrule.InputError, match=f'"{precision}" is for a GPU, and the target "host" has none'):
        ferrule.load(PRODUCT, precision=precision)


def test_auto_is_for_a_cpu():
    samples = [{"x": sample((4, 32), np.dtype(np.float32))} for _ in range(2)]
    with pytest.raises(ferrule.UnsupportedError, match="chooses among CPU kernels"):
        ferrule.load(PRODUCT, target="cuda", precision="auto", samples=samples)
