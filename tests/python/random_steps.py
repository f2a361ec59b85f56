"""The steps that a random graph grows by. Each adds nodes that read `x`, or gives None if it does not suit.

No step is discontinuous in a computed value, so a difference in rounding stays small.
"""

import math
from contextlib import suppress

import numpy as np
from onnx import TensorProto
from random_graph import FIXED_SIZES, ONE, RUNS, Graph, TooLargeError, Value, fixed, is_fixed, product


def broadcast(a, b):
    a, b = [ONE] * (len(b) - len(a)) + a, [ONE] * (len(a) - len(b)) + b
    pairs = [list(zip(x, y, strict=True)) for x, y in zip(a, b, strict=True)]
    if all(x == y or 1 in (x, y) for axis in pairs for x, y in axis):
        return [tuple(y if x == 1 else x for x, y in axis) for axis in pairs]
    return None


def narrowed(g, shape):
    """A shape that broadcasts to `shape`, on some axes only in some runs."""
    sizes = [g.pick(size, size, size, ONE, ONE, tuple(g.pick(1, n) for n in size)) for size in shape]
    return sizes[g.pick(0, g.random.randint(0, len(sizes))) :]


def partner(g, x, values):
    fitting = [value for value in values if broadcast(x.shape, value.shape) is not None]
    return g.pick(*fitting) if g.chance() else g.weights(narrowed(g, x.shape))


def replaced(shape, axis, *sizes):
    return [*shape[:axis], *sizes, *shape[axis + 1 :]]


def number(g, value):
    return g.constant(value, g.dtype)


def unary(g, x, values):
    if g.chance(0.15):
        return Value(g.add("Clip", x, number(g, g.pick(0, -1)), number(g, g.pick(1, 6))), x.shape)
    if g.chance(0.1):
        return Value(g.add("Cast", g.add("Cast", x, to=TensorProto.DOUBLE), to=g.element_type), x.shape)
    ops = "Relu Relu Neg Abs Tanh Sigmoid Erf Gelu HardSwish HardSigmoid LeakyRelu Softplus Elu Identity"
    return Value(g.add(g.pick(*ops.split()), x), x.shape)


def binary(g, x, values):
    other = partner(g, x, values)
    shape = broadcast(x.shape, other.shape)
    if g.chance(0.1):
        return Value(g.add("Div", x, g.add("Add", g.add("Abs", other), number(g, 1))), shape)
    if g.chance(0.1):
        condition = g.add("Less", g.weights(narrowed(g, shape)), number(g, 0))
        return Value(g.add("Where", condition, x, other), shape)
    return Value(g.add(g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *g.random.sample([x, other], 2)), shape)


def scale(g, x, values):
    return Value(
        g.add(g.pick("Mul", "Add", "Sub"), *g.random.sample([x.name, number(g, g.pick(0, 1, 0.5, -2))], 2)), x.shape
    )


def transpose(g, x, values):
    order = g.random.sample(range(x.rank), x.rank)
    return Value(g.add("Transpose", x, perm=order), [x.shape[axis] for axis in order]) if order else None


def reshape(g, x, values):
    axis = g.random.randint(0, x.rank)
    if axis == x.rank or g.chance(0.15):
        return Value(g.add("Unsqueeze", x, g.constant([axis])), [*x.shape[:axis], ONE, *x.shape[axis:]])
    size = x.shape[axis]
    factors = [n for n in range(2, 9) if math.gcd(*size) % n == 0]
    if factors and g.chance(0.6):
        factor = g.pick(*factors)
        shape = replaced(x.shape, axis, *g.random.sample([fixed(factor), tuple(n // factor for n in size)], 2))
    elif g.chance(0.2):
        shape = g.random.sample(x.shape, x.rank)
    else:
        shape = [*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]]
    if sum(not is_fixed(size) for size in shape) == 1 and not x.may_be_empty:
        return Value(g.add("Reshape", x, g.constant([size[0] if is_fixed(size) else -1 for size in shape])), shape)
    return Value(g.add("Reshape", x, g.sizes(shape), allowzero=1), shape)


def expand(g, x, values):
    shape = [g.size() if size == ONE else size for size in [ONE] * g.pick(0, 1) + x.shape]
    return Value(g.add("Expand", x, g.sizes(shape)), shape)


def along_an_axis(step):
    return lambda g, x, values: step(g, x, values, g.random.randrange(x.rank)) if x.rank else None


@along_an_axis
def cut(g, x, values, axis):
    start, end, step = g.pick((0, 99, 2), (1, 99, 1), (0, -1, 1), (2, 7, 1), (-3, 99, 1), (1, 99, 3), (-1, -99, -1))
    size = tuple(len(range(n)[start:end:step]) for n in x.shape[axis])
    return Value(g.add("Slice", x, *(g.constant([n]) for n in (start, end, axis, step))), replaced(x.shape, axis, size))


@along_an_axis
def concat(g, x, values, axis):
    fitting = [
        value for value in values if value.rank == x.rank and replaced(value.shape, axis) == replaced(x.shape, axis)
    ]
    parts = [x]
    for _ in range(g.pick(1, 1, 2)):
        parts.append(g.pick(*fitting) if g.chance(0.6) else g.weights(replaced(x.shape, axis, g.size())))
    g.random.shuffle(parts)
    size = tuple(sum(part.shape[axis][run] for part in parts) for run in range(RUNS))
    return Value(g.add("Concat", *parts, axis=axis), replaced(x.shape, axis, size))


@along_an_axis
def gather(g, x, values, axis):
    least = min(x.shape[axis])
    if least == 0:
        return None
    indices = g.numbers.integers(-least, least, g.pick((), (1,), (5,), (11,), (2, 3)))
    shape = replaced(x.shape, axis, *map(fixed, indices.shape))
    return Value(g.add("Gather", x, g.constant(indices), axis=axis), shape)


@along_an_axis
def cumulative_sum(g, x, values, axis):
    return Value(g.add("CumSum", x, g.constant(axis), exclusive=g.pick(0, 1), reverse=g.pick(0, 1)), x.shape)


def pad(g, x, values):
    if x.rank == 0 or x.may_be_empty:
        return None
    mode = g.pick("constant", "constant", "constant", "edge", "reflect")
    first = g.pick(0, min(2, x.rank - 1))
    most = [
        0 if axis < first else min(3, min(size) - 1 if mode == "reflect" else 3) for axis, size in enumerate(x.shape)
    ]
    before, after = ([g.pick(0, g.random.randint(0, n)) for n in most] for _ in range(2))
    shape = [tuple(n + a + b for n in size) for size, a, b in zip(x.shape, before, after, strict=True)]
    return Value(g.add("Pad", x, g.constant(before + after), number(g, g.pick(0, 0, 1.5)), mode=mode), shape)


def reduce(g, x, values):
    if x.rank == 0:
        return None
    axes = g.pick([x.rank - 1], g.random.sample(range(x.rank), g.random.randint(1, x.rank)))
    op = "ReduceSum" if x.may_be_empty else g.pick("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2")
    keeps = g.chance(0.7)
    shape = [ONE if axis in axes else size for axis, size in enumerate(x.shape) if keeps or axis not in axes]
    total = Value(g.add(op, x, g.constant(axes), keepdims=int(keeps)), shape)
    return Value(g.add(g.pick("Sub", "Mul"), x, total), x.shape) if keeps and g.chance() else total


@along_an_axis
def normalise(g, x, values, axis):
    axis = g.pick(axis, x.rank - 1)
    if x.may_be_empty or g.chance():
        return Value(g.add(g.pick("Softmax", "LogSoftmax"), x, axis=axis), x.shape)
    if x.rank >= 2 and g.chance(0.4):
        scale, bias, mean, variance = (g.weights([x.shape[1]]) for _ in range(4))
        return Value(g.add("BatchNormalization", x, scale, bias, mean, g.add("Exp", variance)), x.shape)
    scale, bias = (g.weights(x.shape[axis:]) for _ in range(2))
    return Value(g.add("LayerNormalization", x, scale, bias, axis=axis, epsilon=0.1), x.shape)


def matmul(g, x, values):
    if x.rank == 0:
        return None
    depth, columns = x.shape[-1], g.size()
    spread = max(*depth, 1) ** -0.5
    if x.rank == 2 and g.chance(0.3):
        turned = g.chance()
        w = g.weights([columns, depth] if turned else [depth, columns], spread)
        shape = [x.shape[0], columns]
        bias = g.weights(g.pick([columns], [ONE, columns], shape))
        return Value(
            g.add("Gemm", x, w, bias, transB=int(turned), alpha=g.pick(1.0, 0.5), beta=g.pick(1.0, 2.0)), shape
        )
    if g.chance(0.1):
        return Value(g.add("MatMul", x, g.weights([depth], spread)), x.shape[:-1])
    if x.rank >= 2 and g.chance(0.2):
        w = g.weights([columns, x.shape[-2]], spread)
        return Value(g.add("MatMul", w, x), replaced(x.shape, x.rank - 2, columns))
    if x.rank >= 2 and g.chance(0.2):
        turned = g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2])
        return Value(g.add("MatMul", x, turned), [*x.shape[:-1], x.shape[-2]])
    w = g.weights([*g.pick([], narrowed(g, x.shape[:-2])), depth, columns], spread)
    return Value(g.add("MatMul", x, w), [*x.shape[:-1], columns])


def attend(g, x, values):
    if x.rank < 2:
        return None
    *heads, queries, depth = x.shape
    keys, width = g.size(), g.size()
    k, v = (g.weights([*g.pick(heads, narrowed(g, heads)), *sizes], 0.3) for sizes in ([depth, keys], [keys, width]))
    scores = Value(g.add("MatMul", x, k), [*heads, queries, keys])
    if not g.is_small(scores.shape):
        return None
    for step in g.random.choices([unary, binary, scale], k=g.pick(0, 1, 2)):
        scores = step(g, scores, [scores])
    return Value(g.add("MatMul", g.add("Softmax", scores), v), [*heads, queries, width])


def window(g, x, is_pool):
    """Attributes for a window over the spatial axes, and the sizes that it gives."""
    axes, sizes = [], []
    is_usual = g.chance(0.4)
    for size in x.shape[2:]:
        taps, stride, dilation = (
            (3, 1, 1) if is_usual else (g.pick(1, 1, 2, 3, 3, 5), g.pick(1, 1, 2, 3), g.pick(1, 1, 2))
        )
        dilation = 1 if is_pool else dilation
        before, after = (1, 1) if is_usual else (g.random.randrange(taps + (not is_pool)) for _ in range(2))
        room = [n + before + after - (taps - 1) * dilation - 1 for n in size]
        if min(room) < 0 or 0 in size:
            return None, None
        axes.append((taps, stride, dilation, before, after))
        sizes.append(tuple(n // stride + 1 for n in room))
    taps, strides, dilations, before, after = zip(*axes, strict=True)
    return {"kernel_shape": taps, "strides": strides, "dilations": dilations, "pads": before + after}, sizes


def convolve(g, x, values, weights=None):
    if not 3 <= x.rank <= 5 or not is_fixed(x.shape[1]) or (channels := x.shape[1][0]) not in range(1, 100):
        return None
    settings, sizes = window(g, x, is_pool=False)
    if settings is None:
        return None
    groups = g.pick(1, 1, channels, g.pick(*[n for n in range(1, channels + 1) if channels % n == 0]))
    features = groups * (g.pick(*FIXED_SIZES, 32, 40) if groups == 1 else g.pick(1, 1, 2, 3))
    taps = [channels // groups, *settings["kernel_shape"]]
    operands = [(weights or g.weights)([fixed(n) for n in (features, *taps)], math.prod(taps) ** -0.5)]
    if g.chance(0.7):
        operands.append(g.weights([fixed(features)]))
    return Value(g.add("Conv", x, *operands, group=groups, **settings), [x.shape[0], fixed(features), *sizes])


def is_image(x):
    return x.rank in (3, 4) and not x.may_be_empty and is_fixed(x.shape[1]) and x.shape[1][0] < 100


def convolve_transposed(g, x, values):
    if not is_image(x):
        return None
    taps, strides, pads = zip(
        *(g.pick((2, 2, 0), (3, 2, 1), (4, 2, 1), (3, 1, 1), (2, 3, 0)) for _ in x.shape[2:]), strict=True
    )
    sizes = [
        tuple((n - 1) * stride + count - 2 * pad for n in size)
        for size, count, stride, pad in zip(x.shape[2:], taps, strides, pads, strict=True)
    ]
    features = fixed(g.pick(*FIXED_SIZES))
    w = g.weights([x.shape[1], features, *map(fixed, taps)], 0.3)
    return Value(g.add("ConvTranspose", x, w, strides=strides, pads=pads * 2), [x.shape[0], features, *sizes])


def enlarge(g, x, values):
    if not is_image(x):
        return None
    factors = [1, 1, *(g.pick(1, 2, 2) for _ in x.shape[2:])]
    shape = [product([size, fixed(factor)]) for size, factor in zip(x.shape, factors, strict=True)]
    if g.chance(0.2):
        return Value(g.add("Tile", x, g.constant(factors)), shape)
    return Value(g.add("Resize", x, "", g.constant(factors, np.float32), mode=g.pick("nearest", "linear")), shape)


def pool(g, x, values):
    if not 3 <= x.rank <= 5 or x.may_be_empty:
        return None
    if g.chance(0.15):
        return Value(g.add(g.pick("GlobalAveragePool", "GlobalMaxPool"), x), x.shape[:2] + [ONE] * (x.rank - 2))
    settings, sizes = window(g, x, is_pool=True)
    if settings is None:
        return None
    if g.chance():
        return Value(g.add("MaxPool", x, **settings), x.shape[:2] + sizes)
    return Value(g.add("AveragePool", x, count_include_pad=g.pick(0, 1), **settings), x.shape[:2] + sizes)


def dequantised_weights(g, shape, axis, spread):
    """With a scale for the whole tensor, or one for each position along `axis`."""
    dtype = g.pick(np.int8, np.uint8)
    limits = np.iinfo(dtype)
    each = g.pick((), (shape[axis],))
    codes = g.numbers.integers(limits.min, limits.max + 1, shape)
    zero = g.numbers.integers(-3, 4, each) * g.pick(0, 1) + (limits.min + 128)
    step = g.numbers.uniform(0.5, 1, each) * spread / 64
    return g.add("DequantizeLinear", g.constant(codes, dtype), number(g, step), g.constant(zero, dtype), axis=axis)


def narrow_product(g, x, values):
    """Rounding is discontinuous, so what is quantised is a new input of the same shape, by a power of two."""
    if x.rank < 2 or g.has_specials:
        return None
    if g.chance(0.7):
        zero = g.pick(g.constant(g.pick(128, 0, 99), np.uint8), g.constant(g.pick(0, -128, 5), np.int8))
        step = number(g, 2**-5)
        x = Value(g.add("DequantizeLinear", g.add("QuantizeLinear", g.input(x.shape), step, zero), step, zero), x.shape)

    def weights(shape, axis, spread):
        sizes = [size[0] for size in shape]
        if g.chance(0.8):
            return dequantised_weights(g, sizes, axis, spread)
        return g.add("Cast", g.constant(g.numbers.standard_normal(sizes) * spread, np.float16), to=TensorProto.FLOAT)

    if g.chance():
        return convolve(g, x, values, lambda shape, spread: weights(shape, 0, spread))
    if not is_fixed(depth := x.shape[-1]) or depth[0] == 0:
        return None
    columns = fixed(g.pick(*FIXED_SIZES))
    return Value(g.add("MatMul", x, weights([depth, columns], 1, depth[0] ** -0.5)), [*x.shape[:-1], columns])


def integers(g, x, values):
    """Whole numbers come from a new input, for the same reason."""
    if g.has_specials:
        return None
    to = g.pick(TensorProto.INT32, TensorProto.INT64)
    a, b = (g.add("Cast", g.add("Mul", g.input(narrowed(g, x.shape)), number(g, 4)), to=to) for _ in range(2))
    op = g.pick("Add", "Sub", "Mul", "Max", "Min", "Div", "Mod", "Equal", "Less")
    if op in ("Div", "Mod"):
        b = g.add("Cast", number(g, g.pick(3, -3, 4, 7)), to=to)
    return Value(g.add("Add", x, g.add("Cast", g.add(op, a, b), to=TensorProto.FLOAT)), x.shape)


STEPS = {
    unary: 4, binary: 6, scale: 1, transpose: 3, reshape: 3, expand: 1, cut: 2, concat: 2, gather: 1,
    cumulative_sum: 0.3, pad: 1.5, reduce: 3, normalise: 2, matmul: 3, attend: 1.5, convolve: 4, pool: 2,
    convolve_transposed: 0.7, enlarge: 0.7, narrow_product: 2, integers: 0.7,
}  # fmt: skip


def has_specials(seed):
    return seed % 4 == 3


def random_model(seed):
    """The model and a feed for each run."""
    g = Graph(seed, has_specials(seed))
    while not g.is_small(shape := [g.size() for _ in range(g.pick(0, 1, 2, 2, 2, 3, 3, 3, 4, 4, 4, 4, 5))]):
        pass
    return grow(g, g.input(shape), STEPS, g.random.randint(1, 14))


def grow(g, start, steps, length):
    """Takes `length` of the steps, each as often as its weight says."""
    values = [start]
    outputs = set()
    while len(values) <= length:
        [step] = g.random.choices(list(steps), list(steps.values()))
        x = values[-1] if g.chance(0.8) else g.pick(*values)
        with suppress(TooLargeError):
            if (value := step(g, x, values)) is not None and g.is_small(value.shape):
                values.append(value)
                if g.chance(0.1):
                    outputs.add(value.name)
    read = {name for node in g.nodes for name in node.input}
    outputs |= {values[-1].name} | {value.name for value in values[1:] if value.name not in read}
    if g.has_specials:
        g.add_specials()
    return g.model(sorted(outputs)), g.feeds
