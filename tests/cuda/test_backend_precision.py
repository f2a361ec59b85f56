"""The option `precision` with a GPU target, where no backend takes it."""

import warnings

import numpy as np
import pytest
from kernel_check import constant, program, sample

import ferrule

PRODUCT = program("x: f32[256, 256]", f'matmul(x, {constant(256, 256)}, "ab,bc->ac")')
FEED = {"x": sample((256, 256), np.dtype(np.float32))}


@pytest.mark.parametrize("precision", ["tf32", "float16", "bf16"])
def test_generated_kernels_stay_in_float32_without_tensor_cores(precision):
    with pytest.warns(match="no backend uses it, and generated GPU kernels stay in float32"):
        model = ferrule.load(PRODUCT, target="sm_75", precision=precision)
    np.testing.assert_array_equal(model.run(FEED)["y"], ferrule.load(PRODUCT, target="sm_75").run(FEED)["y"])


@pytest.mark.parametrize("precision", ["float16", "bf16"])
def test_generated_kernels_go_no_lower_than_tf32(precision):
    with pytest.warns(match="no backend uses it, and generated GPU kernels go no lower than TF32"):
        model = ferrule.load(PRODUCT, target="cuda", precision=precision)
    with warnings.catch_warnings(action="error"):
        in_tf32 = ferrule.load(PRODUCT, target="cuda", precision="tf32").run(FEED)["y"]
    np.testing.assert_array_equal(model.run(FEED)["y"], in_tf32)
    exact = ferrule.load(PRODUCT).run(FEED)["y"]
    assert 1e-5 < np.abs(in_tf32 - exact).max() / np.abs(exact).max() < 2e-3


@pytest.mark.parametrize("precision", ["tf32", "float16"])
def test_a_cpu_refuses_the_precisions_of_a_gpu(precision):
    with pytest.raises(ferrule.InputError, match=f'"{precision}" is for a GPU, and the target "host" has none'):
        ferrule.load(PRODUCT, precision=precision)


def test_auto_is_for_a_cpu():
    with pytest.raises(ferrule.UnsupportedError, match="chooses among CPU kernels"):
        ferrule.load(PRODUCT, target="cuda", precision="auto", samples=[FEED, FEED])
