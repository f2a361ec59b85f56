"""Small text encoders, with the mask and the pooling spelled in each of the ways that exporters have."""

import numpy as np
from onnx import helper
from onnx_text import parse

WIDTH, HEADS, VOCABULARY, MOST_POSITIONS = 16, 2, 50, 128
LOWEST = np.finfo(np.float32).min

KEYS = "keys = Unsqueeze(mask, one_two) shown = Cast<to=9>(keys) weights = Cast<to=1>(keys)"
SQUARE = """length = Shape<start=1>(mask) sides = Concat<axis=0>(length, length)
    square = ConstantOfShape<value=bool[1] {1}>(sides)"""
ADDED = "masked# = Add(scores#, bias) p# = Softmax(masked#)"
WIDENED = "masked# = Add(scores#, bias) wide# = Cast<to=1>(masked#) raw# = Softmax(wide#) p# = Cast<to=1>(raw#)"
GUARDED = "masked# = Add(scores#, bias) raw# = Softmax(masked#) nan# = IsNaN(raw#) p# = Where(nan#, zero, raw#)"
BY_HAND = """masked# = Add(scores#, bias) top# = ReduceMax(masked#, minus_one) below# = Sub(masked#, top#)
    raw# = Exp(below#) whole# = ReduceSum(raw#, minus_one) p# = Div(raw#, whole#)"""
# What is computed once, and what turns each layer's scores into weights.
MASKS = {
    "lowest": (f"{KEYS} hidden = Sub(unit, weights) bias = Mul(hidden, lowest)", ADDED),
    "softmax by hand": (f"{KEYS} hidden = Sub(unit, weights) bias = Mul(hidden, lowest)", BY_HAND),
    "ten thousand": (f"{KEYS} hidden = Sub(unit, weights) bias = Mul(hidden, moderate)", ADDED),
    "infinity": (f"{KEYS} bias = Where(shown, zero, infinite)", ADDED),
    "guarded square": (f"{KEYS} {SQUARE} both = And(square, shown) bias = Where(both, zero, infinite)", GUARDED),
    "causal": (
        f"{KEYS} {SQUARE} past = Trilu<upper=0>(square) both = And(past, shown) bias = Where(both, zero, lowest)",
        ADDED,
    ),
    "filled": (KEYS, "masked# = Where(shown, scores#, moderate) p# = Softmax(masked#)"),
    "relative": (
        f"""{KEYS} {SQUARE} near = Slice(distances, origin, sides, two_three) padding = Where(shown, zero, lowest)
        bias = Add(near, padding)""",
        WIDENED,
    ),
}

COLUMN = "column = Unsqueeze(mask, two) share = Cast<to=1>(column)"
LAST = "counts = ReduceSum(mask, one) last = Sub(counts, one)"
# From the hidden states `h` to the output `y`.
POOLINGS = {
    "first": "first = Gather<axis=1>(h, nought) y = MatMul(first, head)",
    "final": "y = Slice(h, minus_one, far, one)",
    "mean": f"""{COLUMN} size = Shape(h) wide = Expand(share, size) kept = Mul(h, wide)
        total = ReduceSum<keepdims=0>(kept, one) count = ReduceSum<keepdims=0>(wide, one)
        least = Max(count, tiny) y = Div(total, least)""",
    "max": f"{COLUMN} real = Cast<to=9>(column) kept = Where(real, h, moderate) y = ReduceMax(kept, one)",
    "matmul": "row = Unsqueeze(mask, one) share = Cast<to=1>(row) y = MatMul(share, h)",
    "last real": f"{LAST} y = GatherND<batch_dims=1>(h, last)",
    "last real element": f"""{LAST} place = Unsqueeze(last, two) all = Expand(place, features)
        y = GatherElements<axis=1>(h, all)""",
    "tokens": "y = Identity(h)",
    "flattened tokens": "rows = Flatten<axis=2>(h) y = MatMul(rows, head)",
    "unmasked mean": "y = ReduceMean(h, one)",
}

LAYER = """
    {q} {k} {v}
    q4# = Reshape(q#, split) k4# = Reshape(k#, split) v4# = Reshape(v#, split)
    queries# = Transpose<perm=[0, 2, 1, 3]>(q4#) columns# = Transpose<perm=[0, 2, 3, 1]>(k4#)
    values# = Transpose<perm=[0, 2, 1, 3]>(v4#) products# = MatMul(queries#, columns#) scores# = Div(products#, root)
    {softmax}
    mixed# = MatMul(p#, values#) turned# = Transpose<perm=[0, 2, 1, 3]>(mixed#) attended# = Reshape(turned#, merged)
"""
CONTRIB_LAYER = f"attended# = com.microsoft.Attention<num_heads={HEADS}>(in#, wqkv#, bqkv, narrow_mask)"
CLEARED = " tall# = Unsqueeze(mask, two) real# = Cast<to=9>(tall#) cleared# = Where(real#, attended#, zero)"
REST_OF_LAYER = """
    {o} sum# = Add(o#, in#) normal# = LayerNormalization(sum#, gain)
    {up} active# = Gelu(up#) {down} second# = Add(down#, normal#) out# = LayerNormalization(second#, gain)
"""
EMBEDDINGS = """words = Gather(table, ids) extent = Shape<start=1>(ids) places = Slice(positions, start, extent)
    in0 = Add(words, places)"""


def linear(name, x, quantised):
    if not quantised:
        return f"{name}# = MatMul({x}#, w{name}#)"
    return f"""c{name}#, s{name}#, z{name}# = DynamicQuantizeLinear({x}#)
        i{name}# = MatMulInteger(c{name}#, w{name}#, z{name}#)
        f{name}# = Cast<to=1>(i{name}#) t{name}# = Mul(s{name}#, step) {name}# = Mul(f{name}#, t{name}#)"""


def encoder(
    mask="lowest", pooling="mean", *, layers=2, features=False, quantised=False, padding_embedding=0.5, clears=False
):
    """Its inputs are `mask`, and `ids` or else the features `in0`. The mask "contrib" is ONNX Runtime's operator.

    With `clears`, a mask follows each attention too.
    """
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    constants = {"table": normal(VOCABULARY, WIDTH), "positions": normal(MOST_POSITIONS, WIDTH)}
    constants["table"][0] = padding_embedding
    constants |= {"gain": 1 + normal(WIDTH) / 8, "head": normal(WIDTH, 3), "bqkv": normal(3 * WIDTH)}
    constants["distances"] = normal(1, HEADS, MOST_POSITIONS, MOST_POSITIONS)
    numbers = {"zero": 0, "unit": 1, "lowest": LOWEST, "moderate": -1e4, "infinite": -np.inf, "tiny": 1e-9}
    constants |= {name: np.float32(x) for name, x in (numbers | {"root": 3, "step": 1 / 128}).items()}
    lists = {"nought": 0, "start": [0], "one": [1], "two": [2], "minus_one": [-1], "far": [2**40], "origin": [0, 0]}
    lists |= {"one_two": [1, 2], "two_three": [2, 3], "features": [1, 1, WIDTH], "merged": [0, 0, WIDTH]}
    constants |= {name: np.int64(x) for name, x in (lists | {"split": [0, 0, HEADS, WIDTH // HEADS]}).items()}

    once, softmax = MASKS.get(mask, ("narrow_mask = Cast<to=6>(mask)", None))
    inputs = {"q": "in", "k": "in", "v": "in", "o": "cleared", "up": "normal", "down": "active"}
    layer = (LAYER if softmax else CONTRIB_LAYER) + (CLEARED if clears else " cleared# = Identity(attended#)")
    layer += REST_OF_LAYER
    layer = layer.format(softmax=softmax, **{name: linear(name, x, quantised) for name, x in inputs.items()})
    text = once if features else f"{once} {EMBEDDINGS}"
    for i in range(layers):
        text += layer.replace("#", str(i)) + f"{'h' if i + 1 == layers else f'in{i + 1}'} = Identity(out{i})"
        for name in [*inputs, "qkv"]:
            weights = normal(WIDTH, 3 * WIDTH if name == "qkv" else WIDTH) / 4
            constants[f"w{name}{i}"] = np.clip(weights * 128, -127, 127).astype(np.int8) if quantised else weights
    first = f"float[n, s, {WIDTH}] in0" if features else "int64[n, s] ids"
    model = parse(f"g ({first}, int64[n, s] mask) => (y) {{ {text} {POOLINGS[pooling]} }}", **constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model
