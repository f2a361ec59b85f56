"""A layer like an earlier one reuses its kernel, and one that only looks alike must not."""

import pytest
from kernel_check import check, constant

SQUARE, ROW = (lambda: constant(8, 8)), (lambda: constant(8))


def layer(x, weights, bias, factor=2):
    return f'tanh(mul(matmul({x}, {weights}, {bias}, equation="ab,bc->ac"), f32({factor})))'


@pytest.mark.parametrize(
    "second",
    [
        layer("h", SQUARE(), ROW()),
        layer("h", SQUARE(), ROW(), factor=3),
        layer("h", "w", ROW()),
        layer("h", f"cast({constant(8, 8, dtype='f16')}, f32)", ROW()),
    ],
    ids=["other weights", "another literal", "weights that are an input", "narrow weights"],
)
def test_each_layer_reads_its_own_operands(second):
    body = f"h = {layer('x', SQUARE(), ROW())}\ng = {second}\n{layer('g', SQUARE(), ROW())}"
    check("x: f32[n, 8], w: f32[8, 8]", body, "matmul matmul matmul", n=[1, 7])


def test_operands_that_are_one_tensor_in_one_layer_may_differ_in_the_next():
    check("x: f32[n, 8], y: f32[n, 8]", "return mul(x, x), mul(x, y), mul(y, y)", "elementwise " * 3, n=[3])
