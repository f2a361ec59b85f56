"""Operators that make, rearrange and join tensors."""

import numpy as np

from .writing import IMAGE, ROWS, F, case, integers, is_json, legacy_op, paddle, reals, weight


@case(IMAGE)
def reshaping(x):
    n, _, h, w = (paddle.shape(x)[axis] for axis in range(4))
    return (
        x.reshape([0, 2, 2, -1]),
        x.reshape([n, -1, h * w]),
        x.flatten(1, 2).reshape(paddle.shape(x)),
        x.unsqueeze([0, -1]),
        x.unsqueeze([3, 1]),
        x[:, :1].squeeze([1]),
        x.squeeze([1]),
        x.transpose([0, 3, 1, 2]),
        paddle.numel(x),
        F.pixel_shuffle(x, 2),
        F.channel_shuffle(x, 2),
    )


@case(IMAGE, reals("n", 1, "h", 1))
def joining(x, column):
    return (
        paddle.concat([x, x * 2], -1),
        paddle.stack([x, x * 2], -2),
        paddle.tile(column, [2, 1, 3]),
        paddle.expand(column, [2, -1, 3, -1, 5]),
        paddle.expand_as(column, x),
        F.pad(x, [1, 2, 0, 3], value=1.5),
        F.pad(x, [0, 0, 1, 0, 0, 2, 1, 1]),
        *(F.pad(x, [1, 2, 3, 0], mode) for mode in ("reflect", "replicate", "circular")),
    )


@case(ROWS)
def generators(x):
    length = paddle.shape(x)[1]
    return (
        paddle.full([length, 2], 1.5),
        paddle.full([2], length, "int64"),
        paddle.full([2], -np.inf) < x[0, 0, :2],
        paddle.full_like(x, 3, "int32"),
        paddle.arange(length),
        paddle.arange(0.5, 4, 0.75),
        paddle.assign(np.array([[1.5, 2], [3, 4]], np.float32)),
        paddle.assign(np.array([2**40, -1])),
        *paddle.meshgrid(x[0, 0], x[0, :, 0]),
        paddle.tril(x, -1),
        paddle.triu(x, 1),
    )


@case(ROWS, integers("n", "h", high=6))
def more_generators(x, ids):
    length = paddle.shape(x)[1].astype("int32")
    return (
        paddle.linspace(-1, 2, length),
        paddle.linspace(0, 10, 4, "int64"),
        paddle.linspace(3, 5, 1),
        paddle.eye(3),
        paddle.eye(length.reshape([1]) if is_json() else 5, 4, "int32"),
        F.one_hot(ids, 6),
        F.sequence_mask(ids, 7),
        F.sequence_mask(ids, dtype="float32"),
        paddle.shape(paddle.empty([length, 2])),
        paddle.shape(paddle.empty_like(x)),
        paddle.diag(x[0, :, 0], -1, 2.0),
        paddle.diag(x[0], 2),
        paddle.diagonal(x, -1, 1, 2),
        paddle.diagonal(x, 1, 2, 0),
        *paddle.broadcast_tensors([x[:, :1], x[0]]),
    )


@case(ROWS)
def random_numbers(x):
    """The numbers are not Paddle's, so this compares their moments, rounded."""
    shape = [paddle.shape(x)[1], 20000]
    for sample in paddle.uniform(shape, min=2.0, max=8.0), paddle.normal(3.0, 2.0, shape):
        yield paddle.shape(sample)
        yield paddle.round(sample.mean() * 4)
        yield paddle.round((sample * sample).mean())
    weights = paddle.assign(np.array([[1, 0, 3, 4], [0, 2, 2, 0]], np.float32))
    yield paddle.round(F.one_hot(paddle.multinomial(weights, 20000, True), 4).mean(1) * 8)
    yield paddle.round(F.one_hot(paddle.multinomial(weights.tile([10000, 1]))[::2, 0], 4).mean(0) * 8)
    yield paddle.sort(paddle.multinomial(weights[0], 3))


@case(ROWS, formats=["json"])
def rare_json_generators(x):
    operators = paddle._C_ops
    yield operators.full_batch_size_like(x, [2, -1], paddle.float32, 1.5, 1, 1, paddle.CPUPlace())
    yield paddle.shape(operators.empty_like(x, paddle.float32, paddle.CPUPlace()))
    yield operators.share_data_(x * 2)


@case(ROWS, integers("n", "h", 1, high=6), formats=["pdmodel"])
def old_shape_operators(x, ids):
    filling = {"shape": [2, -1], "input_dim_idx": 1, "output_dim_idx": 1, "value": 1.5, "dtype": 5}
    return (
        legacy_op("fill_constant_batch_size_like", {"Input": x}, **filling),
        legacy_op("flatten2", {"X": x}, ("Out", "XShape"), axis=2)[0],
        legacy_op("expand", {"X": x}, expand_times=[2, 1, 3]),
        legacy_op("share_data", {"X": x * 2}),
        legacy_op("mean", {"X": x}),
        legacy_op("lookup_table", {"W": weight(6, 3), "Ids": ids}, padding_idx=2),
        *legacy_op("top_k", {"X": x}, ("Out", "Indices"), ("float32", "int64"), k=2),
    )
