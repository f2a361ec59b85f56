"""Products on tensor cores: in TF32 where that is allowed, and split in float32."""

import numpy as np
import pytest
from assembling import assemble
from gpu_check import check, with_typical
from kernel_check import constant, program, sample, with_specials

import ferrule

PRODUCT = '"ab,bc->ac"'
# The tiles are chosen for the typical sizes, and the runs may be far smaller.
DENSE = with_typical(program("x: f32[m, k], w: f32[k, n]", f"matmul(x, w, {PRODUCT})"), m=2048, k=1024, n=1024)
FLOAT32 = np.dtype(np.float32)


def multiply(x, w, **options):
    return ferrule.load(DENSE, **{"target": "sm_90"} | options).run({"x": x, "w": w})["y"]


def error_of(x, w, **options):
    """As a share of the sum of the terms' magnitudes."""
    x, w = x.astype(np.float32), w.astype(np.float32)
    exact, magnitude = x.astype(np.float64) @ w, np.abs(x).astype(np.float64) @ np.abs(w)
    return (multiply(x, w, **options) - exact) / magnitude


@pytest.mark.parametrize(("target", "is_used"), [("sm_75", False), ("sm_86", False), ("sm_90", True)])
def test_float32_is_split_only_where_that_was_measured_to_win(target, is_used, tmp_path):
    (tmp_path / "model.py").write_bytes(DENSE)
    assert any("mma.sync" in kernel.ptx for kernel in assemble(tmp_path / "model.py", target, tmp_path)) == is_used


def test_splitting_can_be_turned_off():
    x, w = sample((40, 1), FLOAT32), sample((1, 40), FLOAT32)
    np.testing.assert_array_equal(multiply(x, w, disable_passes=["split-tf32"]), x * w)
    assert not np.array_equal(multiply(x, w), x * w)


@pytest.mark.parametrize("depth", [1, 100, 40_000])
def test_a_split_product_is_nearly_as_exact_as_float32(depth):
    flat = np.full((9, depth), 0.7), np.full((depth, 9), 2 - 2.0**-23)
    noise = sample((9, depth), FLOAT32), sample((depth, 9), FLOAT32)
    assert np.abs(error_of(*noise)).max() < 2e-6
    assert np.abs(error_of(*flat)).max() < 2e-5


def test_a_split_product_has_nan_and_infinity_only_where_the_direct_sum_does():
    x, w = with_specials((30, 50), FLOAT32), with_specials((50, 30), FLOAT32)
    w[:, 7], x[3] = 1, 0
    x[3, 0], x[4] = np.finfo(np.float32).min, np.inf
    w[0, :] = 0.5
    with np.errstate(invalid="ignore", over="ignore"):
        expected = (x[:, :, None].astype(np.float64) * w).sum(1)
    assert np.isfinite(expected[3]).any()
    assert np.isposinf(expected[4, 7])
    np.testing.assert_allclose(multiply(x, w), expected, 1e-5, 1e-4)


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_tf32_neither_shrinks_nor_grows_a_product(target):
    x, w = np.abs(sample((30, 2000), FLOAT32)), np.abs(sample((2000, 30), FLOAT32))
    assert 1e-6 < np.abs(error_of(x, w, precision="tf32", target=target)).max() < 2e-4


def test_tf32_is_exact_on_numbers_that_it_holds():
    x, w = np.arange(-1024, 1024, dtype=np.float32).reshape(-1, 8), np.eye(8, dtype=np.float32)
    np.testing.assert_array_equal(multiply(x, w, precision="tf32"), x)


@pytest.mark.parametrize(("compute", "tolerance"), [("", None), ("tf32", 2e-3)])
@pytest.mark.parametrize("equation", ["ab,bc->ac", "ab,cb->ac", "ba,bc->ac", "ab,bc->ca"])
@pytest.mark.parametrize("typical", [(4096, 1024, 1024), (256, 1024, 1024), (64, 4096, 256)], ids=str)
def test_tiles_of_each_size_and_layout(typical, equation, compute, tolerance):
    x, w = (", ".join(letters) for letters in equation[:5].split(","))
    body = f'matmul(x, w, "{equation}", compute="{compute}")'
    sizes = {"a": [0, 1, 131, 40], "b": [5, 300, 37, 0], "c": [3, 70, 130, 9]}
    typical = dict(zip("abc", typical, strict=True))
    check(f"x: f32[{x}], w: f32[{w}]", body, "matmul", tolerance=tolerance, typical=typical, **sizes)


@pytest.mark.parametrize(("compute", "tolerance"), [("", None), ("tf32", 2e-3)])
def test_a_convolution_with_padding_and_an_epilogue(compute, tolerance):
    weights = f"{constant(72, 32, 3, 3)}, {constant(72)}"
    body = f'max(convolve(x, {weights}, [2, 1], [1, 1], [1, 1], [1, 1], 1, compute="{compute}"), f32(0))'
    check("x: f32[n, 19, 17, 32]", body, "convolution", tolerance=tolerance, typical={"n": 200}, n=[1, 2])


def test_a_file_for_any_gpu_also_has_code_for_this_one(emulator, tmp_path):
    x, w = sample((40, 1), FLOAT32), sample((1, 40), FLOAT32)
    ferrule.load(DENSE, target="cuda").save(tmp_path / "model.frl")
    np.testing.assert_array_equal(ferrule.load(tmp_path / "model.frl").run({"x": x, "w": w})["y"], multiply(x, w))
    emulator["capability"] = 75
    np.testing.assert_array_equal(ferrule.load(tmp_path / "model.frl").run({"x": x, "w": w})["y"], x * w)


@pytest.mark.parametrize("capability", [86, 120])
def test_other_gpus_multiply_float32_as_it_is(emulator, capability):
    x, w = sample((40, 1), FLOAT32), sample((1, 40), FLOAT32)
    emulator["capability"] = capability
    np.testing.assert_array_equal(multiply(x, w, target="cuda"), x * w)
    assert not np.array_equal(multiply(x, w, target="cuda", precision="tf32"), x * w)
