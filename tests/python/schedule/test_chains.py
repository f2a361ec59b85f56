"""Two layers that run as one chain, a few rows at a time. test_attention_kernel.py has the chains with a softmax."""

import numpy as np
import pytest
from kernel_check import check, constant, kinds_of, program, sample, with_specials

import ferrule

# At the typical size, what lies between the layers is larger than any second-level cache.
MANY_ROWS = "n = symbol(typical=65536)\n"
ROWS = [0, 1, 23, 24, 25, 1000]


def layers(activation="max(h, f32(0))", sizes=(12, 50, 7), result="y"):
    inputs, hidden, outputs = sizes
    return f"""
        h = matmul(x, {constant(inputs, hidden)}, {constant(hidden)})
        y = matmul({activation}, {constant(hidden, outputs)}, {constant(outputs)})
        {result}
    """


@pytest.mark.parametrize("activation", ["max(h, f32(0))", "gelu(h)", "mul(h, sigmoid(h))", "h"])
def test_a_matmul_an_activation_and_a_matmul(activation):
    check("x: f32[n, 12]", layers(activation), "chain", symbols=MANY_ROWS, n=ROWS)


@pytest.mark.parametrize("sizes", [(1, 17, 2), (64, 64, 64), (5, 1100, 3), (1100, 20, 33)])
def test_layers_of_any_width(sizes):
    check(f"x: f32[n, {sizes[0]}]", layers(sizes=sizes), "chain", symbols=MANY_ROWS, n=ROWS)


def test_each_epilogue_may_read_other_values():
    body = layers("mul(h, gate)", (12, 50, 12), "add(y, x)")
    check("x: f32[n, 12], gate: f32[n, 50]", body, "chain", symbols=MANY_ROWS, n=ROWS)


def test_rows_along_several_axes_that_change_places():
    body = f"""
        h = matmul(x, {constant(12, 50)}, "abc,cd->bad")
        matmul(tanh(h), {constant(9, 50)}, "bad,ed->abe")
    """
    check("x: f32[n, 5, 12]", body, "chain", symbols=MANY_ROWS, n=ROWS)


def test_nan_and_infinity_stay_in_their_rows():
    check("x: f32[n, 12]", layers("tanh(h)"), "chain", symbols=MANY_ROWS, make=with_specials, n=[100])


def test_a_chain_gives_the_bits_of_separate_layers():
    body, feed = layers(), {"x": sample([100, 12], np.dtype(np.float32))}
    chained, separate = (ferrule.load(program("x: f32[n, 12]", body, symbols)) for symbols in (MANY_ROWS, ""))
    assert (kinds_of(chained), kinds_of(separate)) == (["chain"], ["matmul", "matmul"])
    assert chained.run(feed)["y"].tobytes() == separate.run(feed)["y"].tobytes()


def test_a_narrow_layer_before_a_wide_one_is_no_chain():
    check("x: f32[n, 12]", layers(sizes=(12, 16, 256)), "matmul matmul", symbols=MANY_ROWS, n=[30])


def test_a_value_that_is_read_again_goes_to_memory():
    body = layers("h", result='return {"h": h, "y": y}')
    check("x: f32[n, 12]", body, "matmul matmul", symbols=MANY_ROWS, n=[30])
