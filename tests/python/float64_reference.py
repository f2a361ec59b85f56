"""Runs a random graph in NumPy, with a bound on each element's error. It shares no code with Ferrule.

Only the operators and attributes that random_steps.py draws are known.
"""

import math
from functools import partial, reduce

import numpy as np
from error_bounds import FUNCTION_ERROR, ROUNDING, Bounded, product, rounded, standardised
from onnx import TensorProto, helper, numpy_helper

erf = np.vectorize(math.erf, otypes=[np.float64])


def activation(function):
    """None of them has a slope over 1.5."""
    return lambda x: Bounded(function(x.value), 1.5 * x.error + FUNCTION_ERROR * (1 + x.magnitude))


def extreme(pick):
    return lambda a, b: Bounded(pick(a.value, b.value), np.maximum(a.error, b.error))


def along(vector, axis, rank):
    return vector.moved(lambda v: v.reshape([-1] + [1] * (rank - axis - 1))) if vector else None


def spatial_axes(x):
    return tuple(range(2, x.value.ndim))


def divide(a, b):
    return Bounded(np.trunc(a.value / b.value).astype(np.int64)) if a.value.dtype.kind == "i" else a / b


def cast(x, to):
    if to in (TensorProto.INT32, TensorProto.INT64):
        return Bounded(x.value.astype(np.int64))
    return Bounded(x.value.astype(np.float64), x.error)


def where(condition, a, b):
    return Bounded(np.where(condition.value, a.value, b.value), np.where(condition.value, a.error, b.error))


def concat(*parts, axis):
    return Bounded(np.concatenate([x.value for x in parts], axis), np.concatenate([x.error for x in parts], axis))


def cut(x, *settings):
    start, end, axis, step = (setting.value.item() for setting in settings)
    return x.moved(lambda v: v[(slice(None),) * axis + (slice(start, end, step),)])


def pad(x, pads, filler, mode):
    widths = pads.value.reshape(2, -1).T
    value = np.pad(x.value, widths, mode, **({"constant_values": filler.value} if mode == "constant" else {}))
    return Bounded(value, np.pad(x.error, widths, mode))


def resize(x, _, factors, mode):
    def enlarge(array):
        for axis in np.flatnonzero(factors.value == 2).tolist():
            size = array.shape[axis]
            nearest = np.arange(2 * size) // 2
            next_nearest = (nearest + np.tile([-1, 1], size)).clip(0, size - 1)
            near, far = array.take(nearest, axis), array.take(next_nearest, axis)
            array = near if mode == "nearest" else 0.75 * near + 0.25 * far
        return array

    return x.moved(enlarge) if mode == "nearest" else x.summed(enlarge)


def reduction(apply):
    return lambda x, axes, keepdims: apply(x, {"axis": tuple(axes.value), "keepdims": bool(keepdims)})


def reduce_extreme(pick, x, over):
    return Bounded(pick(x.value, **over), np.max(x.error, **over))


def cumulative_sum(x, axis, exclusive, reverse):
    def add_up(array):
        array = np.moveaxis(array, axis.value, 0)[:: -1 if reverse else 1]
        sums = np.cumulative_sum(array, axis=0, include_initial=bool(exclusive))[: len(array)]
        return np.moveaxis(sums[:: -1 if reverse else 1], 0, axis.value)

    return x.summed(add_up)


def shifted_and_total(x, axis):
    shifted = x.value - x.value.max(axis, keepdims=True, initial=-np.inf)
    shifted = rounded(shifted, x.error + ROUNDING * x.error.max(axis, keepdims=True, initial=0))
    return shifted, shifted.exp().summed(partial(np.sum, axis=axis, keepdims=True))


def softmax(x, axis=-1):
    shifted, total = shifted_and_total(x, axis)
    return shifted.exp() / total


def log_softmax(x, axis):
    shifted, total = shifted_and_total(x, axis)
    return shifted - total.log()


def batch_norm(x, *parameters):
    scale, bias, mean, variance = (along(vector, 1, x.value.ndim) for vector in parameters)
    factor = scale / (variance + Bounded(1e-5)).sqrt()
    return x * factor + (bias - mean * factor)


def layer_norm(x, scale, bias, axis, epsilon):
    return standardised(x, tuple(range(axis, x.value.ndim)), epsilon) * scale + bias


def group_norm(x, scale, bias, num_groups=None):
    shape = x.value.shape
    grouped = x.moved(lambda v: v.reshape(shape[0], num_groups or shape[1], -1))
    y = standardised(grouped, 2, 1e-5).moved(lambda v: v.reshape(shape))
    return y * along(scale, 1, len(shape)) + along(bias, 1, len(shape))


def gemm(x, w, bias, transB, alpha, beta):
    return product(np.matmul, x, w.moved(np.transpose) if transB else w) * Bounded(alpha) + bias * Bounded(beta)


def taps(x, filler, kernel_shape, strides, dilations, pads):
    """Each position in the window, with what all the windows have there."""
    x = np.pad(x, [(0, 0), (0, 0), *np.reshape(pads, (2, -1)).T], constant_values=filler)
    rooms = np.subtract(x.shape[2:], np.subtract(kernel_shape, 1) * dilations)
    for tap in np.ndindex(*kernel_shape):
        starts = np.multiply(tap, dilations)
        yield tap, x[..., *map(slice, starts, starts + rooms, strides)]


def convolve(x, w, bias=None, *, group, **window):
    def multiply(x, w):
        total = 0
        for tap, pixels in taps(x, 0, **window):
            batch, _, *space = pixels.shape
            weights = w[..., *tap].reshape(group, -1, w.shape[1])
            total += weights @ pixels.reshape(batch, group, w.shape[1], math.prod(space))
        return total.reshape(batch, len(w), *space)

    return product(multiply, x, w, along(bias, 1, x.value.ndim))


def convolve_transposed(x, w, strides, pads):
    def multiply(x, w):
        spans = np.subtract(x.shape[2:], 1) * strides + 1
        sizes = spans + w.shape[2:] - 1
        total = np.zeros((len(x), w.shape[1], *sizes))
        for tap in np.ndindex(*w.shape[2:]):
            terms = w[..., *tap].T @ x.reshape(*x.shape[:2], -1)
            total[..., *map(slice, tap, tap + spans, strides)] += terms.reshape(len(x), -1, *x.shape[2:])
        return total[..., *map(slice, pads, sizes - pads[len(sizes) :])]

    return product(multiply, x, w)


def max_pool(x, **window):
    return x.moved(lambda v: reduce(np.maximum, (pixels for _, pixels in taps(v, -np.inf, **window))))


def average_pool(x, count_include_pad, **window):
    def add_up(array, filler=0):
        return sum(pixels for _, pixels in taps(array, filler, **window))

    count = add_up(np.ones_like(x.value[:1, :1]), count_include_pad)
    return x.summed(lambda v: add_up(v) / count)


def quantize(x, step, zero):
    limits = np.iinfo(zero.value.dtype)
    return Bounded((np.rint(x.value / step.value) + zero.value).clip(limits.min, limits.max))


def dequantize(codes, step, zero, axis=0):
    step, zero = (along(vector, axis, codes.value.ndim) for vector in (step, zero))
    return Bounded(codes.value.astype(np.float64) - zero.value) * step


MOVES = {
    "Concat": concat,
    "Expand": lambda x, shape: x.moved(lambda v: np.broadcast_to(v, np.broadcast_shapes(v.shape, tuple(shape.value)))),
    "Gather": lambda x, indices, axis: x.moved(lambda v: v.take(indices.value, axis)),
    "Identity": lambda x: x,
    "Pad": pad,
    "Reshape": lambda x, shape, allowzero=0: x.moved(lambda v: v.reshape(shape.value)),
    "Slice": cut,
    "Tile": lambda x, repeats: x.moved(lambda v: np.tile(v, repeats.value)),
    "Transpose": lambda x, perm: x.moved(lambda v: v.transpose(perm)),
    "Unsqueeze": lambda x, axes: x.moved(lambda v: np.expand_dims(v, tuple(axes.value))),
}

OPERATORS = MOVES | {
    "Abs": lambda x: Bounded(abs(x.value), x.error),
    "Add": Bounded.__add__,
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Clip": lambda x, low, high: Bounded(np.clip(x.value, low.value, high.value), x.error),
    "Conv": convolve,
    "ConvTranspose": convolve_transposed,
    "CumSum": cumulative_sum,
    "DequantizeLinear": dequantize,
    "Div": divide,
    "Elu": activation(lambda x: np.where(x < 0, np.expm1(x), x)),
    "Equal": lambda a, b: Bounded(a.value == b.value),
    "Erf": activation(erf),
    "Exp": Bounded.exp,
    "Gelu": activation(lambda x: x * (1 + erf(x / math.sqrt(2))) / 2),
    "Gemm": gemm,
    "GlobalAveragePool": lambda x: x.summed(partial(np.mean, axis=spatial_axes(x), keepdims=True)),
    "GlobalMaxPool": lambda x: x.moved(partial(np.max, axis=spatial_axes(x), keepdims=True)),
    "GroupNormalization": group_norm,
    "HardSigmoid": activation(lambda x: np.clip(x / 5 + 0.5, 0, 1)),
    "HardSwish": activation(lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    "InstanceNormalization": group_norm,
    "LayerNormalization": layer_norm,
    "LeakyRelu": activation(lambda x: np.where(x < 0, x / 100, x)),
    "Less": lambda a, b: Bounded(a.value < b.value),
    "LogSoftmax": log_softmax,
    "MatMul": partial(product, np.matmul),
    "Max": extreme(np.maximum),
    "MaxPool": max_pool,
    "Min": extreme(np.minimum),
    "Mod": lambda a, b: Bounded(a.value % b.value),
    "Mul": Bounded.__mul__,
    "Neg": Bounded.__neg__,
    "QuantizeLinear": quantize,
    "ReduceL2": reduction(lambda x, over: (x * x).summed(partial(np.sum, **over)).sqrt()),
    "ReduceMax": reduction(partial(reduce_extreme, np.max)),
    "ReduceMean": reduction(lambda x, over: x.summed(partial(np.mean, **over))),
    "ReduceMin": reduction(partial(reduce_extreme, np.min)),
    "ReduceSum": reduction(lambda x, over: x.summed(partial(np.sum, **over))),
    "Relu": lambda x: Bounded(np.maximum(x.value, 0), x.error),
    "Resize": resize,
    "Shape": lambda x: Bounded(x.value.shape),
    "Sigmoid": activation(lambda x: 1 / (1 + np.exp(-x))),
    "Softmax": softmax,
    "Softplus": activation(lambda x: np.logaddexp(x, 0)),
    "Sqrt": Bounded.sqrt,
    "Sub": Bounded.__sub__,
    "Tanh": activation(np.tanh),
    "Where": where,
}


def exactly(array):
    return Bounded(array.astype(np.float64) if array.dtype.kind == "f" else array)


def rounded_in_float16(graph):
    """The values that a float16 graph may round besides its outputs: its casts, and parts joined to be an output."""
    outputs = {port.name for port in graph.output}
    for node in reversed(graph.node):
        if node.op_type in MOVES and node.output[0] in outputs:
            outputs.add(node.input[0])
    return {
        n.output[0] for n in graph.node if n.op_type == "Cast" or (n.op_type == "Concat" and n.output[0] in outputs)
    }


def attributes_of(node):
    values = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    return {name: value.decode() if isinstance(value, bytes) else value for name, value in values.items()}


@np.errstate(all="ignore")
def evaluate(model, feed):
    """Each output by its name, as a Bounded."""
    graph = model.graph
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer} | feed
    values = {name: exactly(array) for name, array in given.items()}
    is_half = any(array.dtype == np.float16 for array in feed.values())
    roundings = rounded_in_float16(graph) if is_half else set()
    for node in graph.node:
        result = OPERATORS[node.op_type](*map(values.get, node.input), **attributes_of(node))
        values[node.output[0]] = result.in_float16() if node.output[0] in roundings else result
    return {port.name: values[port.name].in_float16() if is_half else values[port.name] for port in graph.output}
