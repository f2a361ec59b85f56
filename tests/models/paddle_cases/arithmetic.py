"""Elementwise operators, products and reductions."""

import numpy as np

from .writing import IMAGE, ROWS, F, case, integers, legacy_op, operator, paddle, reals, weight


@case(ROWS, reals("h", 1, low=0.5))
def arithmetic(x, y):
    binary = paddle.add, paddle.subtract, paddle.multiply, paddle.divide, paddle.maximum, paddle.minimum
    return [
        *(op(x, y) for op in binary),
        paddle.pow(y, x),
        y**1.5,
        paddle.pow(y, 2.5),
        paddle.remainder(x, y),
        paddle.add_n([x, x, x]),
    ]


@case(integers("n", 5, low=-20, high=20), integers(5, low=1, high=6))
def integer_arithmetic(a, b):
    return a // b, a % b, a * b - a, a * 3 + 1, a.astype("float32"), a.astype("int32"), a.astype("bool")


@case(integers("n", 20, low=-20, high=20), integers(20, low=1, high=6), formats=("json",))
def floor_division(a, b):
    return (paddle.floor_divide(a.astype("float32"), b.astype("float32") * step) for step in (0.1, -0.3))


@case(integers("n", 5, high=3), integers(5, high=3))
def logic(a, b):
    p, q = a > 0, b > 1
    joined = paddle.logical_and(p, q), paddle.logical_or(p, q), paddle.logical_xor(p, q), paddle.logical_not(p)
    bits = paddle.bitwise_and(a, b), paddle.bitwise_or(a, b), paddle.bitwise_not(p)
    return a == b, a != b, a < b, a <= b, a >= b, *joined, *bits, paddle.where(p, a, a * 7 - 2)


@case(IMAGE, reals(4), reals(4, "h"), reals(4, 1), formats=["pdmodel"])
def broadcasting_by_axis(x, channels, plane, column):
    pairs = (x, channels), (x, plane), (x, column), (channels, x)
    return [legacy_op("elementwise_sub", {"X": a, "Y": b}, axis=1) for a, b in pairs]


@case(ROWS, reals("n", 6, low=0.1))
def unary(x, positive):
    anywhere = paddle.abs, paddle.exp, paddle.tanh, paddle.erf, paddle.sin, paddle.cos, paddle.floor, paddle.ceil
    return [op(x) for op in (*anywhere, paddle.square)] + [
        op(positive) for op in (paddle.sqrt, paddle.rsqrt, paddle.log, paddle.reciprocal)
    ]


@case(reals("n", 4, "h", low=-8, high=8))
def activations(x):
    plain = F.relu, F.relu6, F.sigmoid, F.hardswish, F.hardsigmoid, F.swish, F.silu, F.mish, F.gelu, F.softmax
    return [op(x) for op in plain] + [
        F.hardsigmoid(x, 0.2, 0.4),
        F.gelu(x, approximate=True),
        F.leaky_relu(x, 0.1),
        F.prelu(x, weight(4)),
        F.prelu(x, weight(1)),
        F.softmax(x, 1),
        F.log_softmax(x, 1),
    ]


@case(ROWS, reals(1, low=0.5))
def scaling(x, factor):
    return (
        paddle.scale(x, 2.5, 1.0),
        paddle.scale(x, 2.5, 1.0, bias_after_scale=False),
        paddle.scale(x, factor, 1.0),
        paddle.clip(x, -1, 2),
        paddle.clip(x, max=factor),
        F.dropout(x, 0.3, training=False),
        F.dropout(x, 0.3, training=False, mode="downscale_in_infer"),
        paddle.assign(x),
    )


@case(ROWS, reals("n", 6, "w"), reals(6))
def products(x, y, vector):
    return (
        paddle.matmul(x, x, transpose_y=True),
        paddle.matmul(x, x, transpose_x=True),
        paddle.matmul(x, vector),
        paddle.bmm(x, y),
        F.linear(x, weight(6, 5), weight(5)),
    )


@case(ROWS)
def reductions(x):
    return (
        x.sum(),
        x.sum([0, 2], keepdim=True),
        (x > 0).sum(1),
        x.mean(-1),
        x.max(1),
        x.min([1, 2]),
        x.prod(2),
        (x > 2).any(2),
        (x > -2).all(2),
        x.argmax(1),
        x.argmin(-1, keepdim=True, dtype="int32"),
        x.argmax(),
        x.cumsum(1),
        x.cumsum(),
    )


@case(reals("n", 3, low=0.1), formats=["json"])
def rare_json_operators(x):
    operators = paddle._C_ops
    return operators.shape(x), operators.pow(x, 2.5), operators.increment(x[0, 0], 2.0)


@case(ROWS, reals("n", 6, low=-0.9, high=0.9))
def more_functions(x, small):
    anywhere = paddle.atan, paddle.asinh, paddle.sinh, paddle.cosh, paddle.expm1, paddle.trunc, paddle.sign
    near_zero = paddle.acos, paddle.asin, paddle.atanh, paddle.tan, paddle.log1p
    halves = paddle.floor(x * 2) / 2
    special = paddle.log(paddle.floor(x))
    return (
        *(op(x) for op in anywhere),
        *(op(small) for op in near_zero),
        *(op(small + 2) for op in (paddle.acosh, paddle.log2, paddle.log10)),
        *(op(special) for op in (paddle.isnan, paddle.isinf, paddle.isfinite)),
        paddle.round(x),
        paddle.round(halves),
        paddle.logit(small, 0.05),
        paddle.fmax(special, x),
        paddle.fmin(x, special),
        paddle.atan2(x, x.flip(-1)),
        paddle.atan2(paddle.trunc(x), paddle.trunc(x.flip(-1))),
        paddle.bitwise_xor((x * 9).astype("int32"), (x * 5).astype("int32")),
    )


@case(reals("n", 4, "h", low=-8, high=8))
def more_activations(x):
    plain = F.elu, F.celu, F.selu, F.softplus, F.softsign, F.softshrink, F.hardshrink, F.tanhshrink, F.log_sigmoid
    return [op(x) for op in (*plain, F.hardtanh, F.thresholded_relu, paddle.stanh)] + [
        F.elu(x, 0.3),
        F.celu(x, 2.5),
        F.selu(x, 1.5, 0.5),
        F.softplus(x, 2, 3),
        F.softplus(x * 30),
        F.log_sigmoid(x * 30),
        F.softshrink(x, 2.0),
        F.hardshrink(x, 2.0),
        F.hardtanh(x, -2.0, 3.0),
        F.thresholded_relu(x, 2.5),
        F.maxout(x.unsqueeze(-1), 2),
    ]


@case(ROWS, reals(6), reals("h", 1))
def blending(x, y, share):
    return paddle.lerp(x, y, share), paddle.lerp(y, x, 0.75), F.rrelu(x, 0.1, 0.5, training=False)


@case(ROWS, formats=["json"])
def operators_new_in_paddle_3(x):
    operators = paddle._C_ops
    return (
        paddle.round(x, 1),
        paddle.round(x * 100, -1),
        F.thresholded_relu(x, 1.0, -2.0),
        operators.swiglu(x, None),
        operators.swiglu(x, x + 1),
        operators.masked_fill(x, x[:, :1] > 0, paddle.full([], 7.0)),
        operators.linear_v2(x, weight(6, 5), weight(5), False),
    )


@case(reals("h", 6), reals("n", "h", 6), reals(6))
def more_products(matrix, x, vector):
    return (
        paddle.addmm(weight(1, 5), matrix, weight(6, 5), 0.5, 2.0),
        paddle.dot(matrix, matrix + 1),
        paddle.dot(vector, vector),
        paddle.mv(matrix, vector),
        paddle.einsum("bij,kj->bki", x, matrix),
        paddle.einsum("...j,j", x, vector),
        F.bilinear(matrix, matrix[:, :4], weight(3, 6, 4), weight(1, 3)),
    )


@case(ROWS)
def more_reductions(x):
    return (
        paddle.amax(x, 1),
        paddle.amin(x, [0, 2], keepdim=True),
        paddle.logsumexp(x * 40, 1),
        paddle.logsumexp(x),
        paddle.cumprod(x, -1),
        paddle.linalg.norm(x, "fro", [1, 2]),
        *(paddle.linalg.norm(paddle.trunc(x), order, 1) for order in (0, 1, 3, np.inf, -np.inf)),
        *(paddle.dist(x, x.flip(1), order) for order in (2, np.inf)),
        operator("norm", {"X": x}, ("Out", "Norm"), axis=1, epsilon=1e-3, is_test=True)[0],
        paddle.var(x, 1),
        paddle.std(x),
    )
