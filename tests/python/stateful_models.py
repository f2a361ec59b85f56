"""Small models with a state, in each way that files spell one. Each fails at its very end unless `index` is 0."""

import numpy as np
from onnx import helper
from onnx_text import parse


def _caches(kind, length):
    return f"float[batch, 2, {length}, 16] {kind}_key, float[batch, 2, {length}, 16] {kind}_value"


def _model(state_inputs, state_outputs, body, **constants):
    text = f"""main (float[batch, 2, count, 16] x, int64 index, {state_inputs})
            => (float[batch, 2, count, 16] y, {state_outputs}) {{
        v = Neg(x)
        {body}
        least = ReduceMin<keepdims=0>(mixed)
        nothing = Mul(least, zero)
        none = Cast<to=7>(nothing)
        late = Add(index, none)
        factor = Gather(one, late)
        y = Mul(mixed, factor)
    }}"""
    model = parse(text, opset=24, one=np.float32([1]), zero=np.float32(0), **constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model.SerializeToString()


def _decoder(body, **constants):
    return _model(_caches("past", "cached"), _caches("present", "total"), body, **constants)


_WRITTEN_OUT = """
    columns = Transpose<perm=[0, 1, 3, 2]>(present_key)
    scores = MatMul(x, columns)
    weights = Softmax(scores)
    mixed = MatMul(weights, present_value)
"""

_GROUPED = """
    rows = Transpose<perm=[0, 2, 1, 3]>(x)
    packed = Reshape(rows, merged)
    negated = Neg(packed)
    attended, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=2>(
        packed, packed, negated, past_key, past_value, last_keys, length)
    split = Reshape(attended, apart)
    mixed = Transpose<perm=[0, 2, 1, 3]>(split)
"""
_HEADS = {"merged": [0, 0, 32], "apart": [0, 0, 2, 16]}

GROWING = {
    "concat": _decoder(
        "alone = Concat<axis=0>(past_key)  present_key = Concat<axis=2>(alone, x)"
        "  joined = Concat<axis=-2>(past_value, v)  present_value = Identity(joined)" + _WRITTEN_OUT
    ),
    "attention": _decoder(
        'mixed, present_key, present_value = Attention<is_causal=1>(x, x, v, "", past_key, past_value)'
    ),
    "grouped": _decoder(
        """before = Shape<start=2, end=3>(past_key)
        added = Shape<start=2, end=3>(x)
        after = Add(before, added)
        length = Cast<to=6>(after)
        last = Sub(length, step)
        entries = Shape<end=1>(x)
        last_keys = Expand(last, entries)"""
        + _GROUPED,
        step=np.int32(1),
        **_HEADS,
    ),
    "branch": _model(
        _caches("past", "cached") + ", bool[1] use_cache_branch",
        _caches("present", "total"),
        """present_key, present_value = If(use_cache_branch) <
            then_branch = with_past () => (a, b) { a = Concat<axis=2>(past_key, x)  b = Concat<axis=2>(past_value, v) },
            else_branch = without () => (c, d) { c = Identity(x)  d = Identity(v) }>
        mixed = Add(x, x)""",
    ),
}

# These have caches of a fixed size, and are told where the new rows go.
OVERWRITING = {
    "grouped": _model(
        _caches("past", 12) + ", int32[batch] last_keys, int32 length", _caches("present", 12), _GROUPED, **_HEADS
    ),
    "scatters": _model(
        _caches("past", 12) + ", int64[batch] starts, int64[batch, 2, count, 3] tuples",
        _caches("present", 12),
        "present_key = TensorScatter(past_key, x, starts)  present_value = ScatterND(past_value, tuples, v)"
        + _WRITTEN_OUT,
    ),
}

RECURRENT = _model(
    "float[batch, 2, 1, 16] state",
    "float[batch, 2, 1, 16] stateN",
    "sums = ReduceSum(x, axis)  raised = Add(state, sums)  stateN = Tanh(raised)  mixed = Add(x, stateN)",
    axis=[2],
)


def places(name, batch, start, count):
    """The further inputs of one of OVERWRITING."""
    if name == "grouped":
        return {"last_keys": np.full(batch, start + count - 1, np.int32), "length": np.int32(start + count)}
    tuples = np.moveaxis(np.indices((batch, 2, count)), 0, -1) + np.array([0, 0, start])
    return {"starts": np.full(batch, start), "tuples": tuples}
