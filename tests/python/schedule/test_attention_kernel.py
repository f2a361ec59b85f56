"""Two matmuls and the work along the rows between them, as one kernel."""

import pytest
from kernel_check import check, constant, with_specials

HEADS = "q: f32[b, 3, m, 5], k: f32[b, 3, n, 5], v: f32[b, 3, n, 19]"
SIZES = {"b": [1, 0, 2, 2, 2, 1, 1], "m": [1, 3, 0, 4, 25, 7, 401], "n": [1, 3, 3, 0, 17, 131, 33]}


def attention(weights="softmax(s, 3)", first='q, k, "bhmd,bhnd->bhmn"', second='v, "bhmn,bhne->bhme"', result="y"):
    return f"s = matmul({first})\np = {weights}\ny = matmul(p, {second})\n{result}"


@pytest.mark.parametrize(
    "weights",
    [
        "softmax(s, 3)",
        "softmax(add(mul(s, f32(0.3)), keys), 3)",
        "softmax(select(allowed, tanh(s), f32(-10000)), 3)",
        "div(exp(s), add(reduce(exp(s), add, [3]), f32(1)))",
        "mul(softmax(s, 3), s)",
    ],
)
def test_attention(weights):
    check(f"{HEADS}, keys: f32[b, 1, 1, n], allowed: bool[m, n]", attention(weights), "attention", **SIZES)


@pytest.mark.parametrize(("m", "n", "d", "e"), [(1, 2, 1, 2), (1, 70, 64, 64), (24, 16, 8, 8), (49, 49, 33, 7)])
def test_attention_of_fixed_sizes(m, n, d, e):
    parameters = f"q: f32[1, 2, {m}, {d}], k: f32[1, 2, {n}, {d}], v: f32[1, 2, {n}, {e}]"
    check(parameters, attention(), "attention")


def test_attention_with_heads_side_by_side_and_an_epilogue():
    parameters = "q: f32[b, m, 3, 5], k: f32[b, n, 3, 5], v: f32[b, n, 3, 19], r: f32[b, m, 3, 19]"
    body = attention(first='q, k, "bmhd,bnhd->bhmn"', second='v, "bhmn,bnhe->bmhe"', result="add(y, r)")
    check(parameters, body, "attention", **SIZES)


def test_attention_whose_heads_share_keys_or_values():
    parameters = f"{HEADS}, one_k: f32[n, 5], one_v: f32[b, n, 9]"
    check(parameters, attention(first='q, one_k, "bhmd,nd->bhmn"'), "attention", **SIZES)
    check(parameters, attention(second='one_v, "bhmn,bne->bhme"'), "attention", **SIZES)


def test_attention_computes_keys_and_values_as_it_packs_them():
    body = attention(first='q, tanh(k), "bhmd,bhnd->bhmn"', second='neg(v), "bhmn,bhne->bhme"')
    check(HEADS, body, "attention", **SIZES)


def test_layers_around_a_softmax_are_not_attention():
    body = attention(first=f'q, {constant(21, 5)}, "bhmd,nd->bhmn"', second=f'{constant(21, 9)}, "bhmn,ne->bhme"')
    check("q: f32[b, 3, m, 5]", body, "matmul rows matmul", **SIZES)


def test_attention_keeps_nan_and_infinity_to_their_heads():
    check(HEADS, attention(), "attention", make=with_specials, b=[9], m=[7], n=[11])
