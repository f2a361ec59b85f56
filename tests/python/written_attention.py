"""Program text and inputs for attentions with `b` sequences of `m` queries and `n` keys."""

import numpy as np
from kernel_check import sample


def heads(count, shared, features=8, value_features=8, dtype="f32"):
    return (
        f"q: f32[b, {count}, m, {features}], k: {dtype}[b, {shared}, n, {features}], "
        f"v: {dtype}[b, {shared}, n, {value_features}]"
    )


def band(window=None):
    """A causal bias, as the importers write it."""
    own = "own = add(reshape(iota(count=m), [m, 1]), sizes(values=[max(n - m, 0)]))\n"
    term = "select({}, f32(0), f32(-inf))"
    bias = term.format("less(iota(count=n), add(own, i64(1)))")
    if window:
        begin = f"min(sub(own, i64({window})), sizes(values=[n - 1]))"
        bias = f"add({bias}, {term.format(f'less_equal({begin}, iota(count=n))')})"
    return f"{own}bias = {bias}\n"


def written_out(weights="softmax(add(s, bias), 3)", keys="k", values="v"):
    return f"""
        s = mul(matmul(q, transpose({keys}, [0, 1, 3, 2]), "abcd,abde->abce"), f32(0.25))
        p = {weights}
        matmul(select(not_equal(p, p), f32(0), p), {values}, "abcd,abde->abce")
    """


def repeated(x):
    return f"reshape(broadcast(reshape({x}, [b, 2, 1, n, 8]), [b, 2, 3, n, 8]), [b, 6, n, 8])"


def with_ragged_mask(hidden):
    """Makes inputs whose bias has holes, padding and rows that see nothing."""

    def make(shape, dtype):
        if shape[1] != 1:
            return sample(shape, dtype)
        begins, ends = np.sort(np.random.default_rng(0).integers(0, shape[3] + 1, (2, *shape[:3], 1)), axis=0)
        keys = np.arange(shape[3])
        return np.where((begins <= keys) & (keys < ends) & (keys % 7 != 3), 0, hidden).astype(dtype)

    return make
