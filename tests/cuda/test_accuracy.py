"""The promises on numerics, on a GPU. Flat data is the hard case, because all its roundings go the same way."""

import numpy as np
import pytest
from gpu_check import with_typical
from kernel_check import kinds_of, program

import ferrule

LEVEL = np.float32(0.7)


def run(source, kind, **feed):
    model = ferrule.load(source, target="cuda", cache=False)
    assert kinds_of(model) == [kind]
    (result,) = model.run(feed).values()
    return result


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((2, 500_003), (1,)), ((100_000, 8), (0,)), ((100_000, 3), (0,)), ((20_000, 2, 21), (0, 2))],
    ids=str,
)
def test_a_sum_in_any_layout(shape, axes, is_dynamic):
    sizes = [f"n{axis}" if is_dynamic else str(size) for axis, size in enumerate(shape)]
    x = np.full(shape, LEVEL)
    y = run(program(f"x: f32[{', '.join(sizes)}]", f"reduce(x, add, {list(axes)})"), "reduction", x=x)
    np.testing.assert_allclose(y, x.sum(axes, np.float64, keepdims=True), 1e-5)


def test_a_row_that_is_far_longer_than_the_typical_one():
    x = np.full((1, 500_000), -0.3, np.float32)
    x[0, 0] = 0
    weights = np.exp(x.astype(np.float64))
    y = run(with_typical(program("x: f32[1, n]", "softmax(x, 1)"), n=16), "rows", x=x)
    np.testing.assert_allclose(y, weights / weights.sum(), 1e-5)


def test_a_pool_keeps_small_terms_that_follow_a_large_one():
    x = np.full((1, 90, 90, 4), 0.99 * 2.0**-24, np.float32)
    x[:, 0, 0] = 1
    body = "reduce_window(x, add, [1, 90, 90, 1], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0])"
    y = run(program("x: f32[1, h, w, 4]", body), "windows", x=x)
    np.testing.assert_allclose(y, x.sum((1, 2), np.float64, keepdims=True), 1e-5)


def test_a_product_that_is_far_deeper_than_the_typical_one():
    source = with_typical(program("x: f32[8, k], w: f32[k, 8]", 'matmul(x, w, "ab,bc->ac")'), k=16)
    x, w = np.full((8, 100_000), LEVEL), np.ones((100_000, 8), np.float32)
    x[0, 5], x[1, 5], x[1, -1] = np.inf, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(run(source, "matmul", x=x, w=w), x.astype(np.float64) @ w, 1e-4)


def test_a_reduce_that_is_tiled_as_a_product_keeps_the_bound_of_a_sum():
    source = program("x: f32[a, 1, 1536], w: f32[1, b, 1536]", "reduce(mul(x, w), add, [2])")
    x = np.full((16, 1, 1536), 0.99 * 2.0**-24, np.float32)
    x[..., 0] = 1
    y = run(with_typical(source, a=4096, b=4096), "matmul", x=x, w=np.ones((1, 16, 1536), np.float32))
    np.testing.assert_allclose(y, x[0].sum(dtype=np.float64), 1e-5)
