"""Branches, loops and tensor arrays."""

import numpy as np

from .writing import ROWS, F, case, convert_to_static, integers, is_json, paddle, weight


@case(ROWS)
def branches(x):
    scale = weight(6)

    def long():
        return paddle.static.nn.cond(paddle.shape(x)[1] > 10, lambda: x * scale, lambda: x - 1), x[:, :2]

    return paddle.static.nn.cond(paddle.shape(x)[1] > 8, long, lambda: (F.relu(x), x[:, 1:] + scale))


@case(ROWS)
def loops(x):
    matrix = weight(6, 6)
    zero, limit = paddle.zeros([1], "int64"), paddle.shape(x)[1].astype("int64") - 7

    def step(i, state, seen):
        state = paddle.static.nn.cond(i % 2 == 0, lambda: paddle.tanh(state @ matrix), lambda: state + 1)
        return paddle.increment(i), state, paddle.concat([seen, state[:, :1]], 1)

    return paddle.static.nn.while_loop(lambda i, *_: i < limit, step, [zero, x * 1.5, x * 2])


@case(ROWS)
def overwriting(x):
    total, count = x * 2, paddle.zeros([1], "int64")

    def add():
        paddle.assign(total + x, total)
        return paddle.full([1], 2, "int64")

    def step(i):
        return [i + paddle.static.nn.cond(i % 3 == 0, add, lambda: paddle.ones([1], "int64"))]

    (count,) = paddle.static.nn.while_loop(lambda i: i < paddle.shape(x)[1].astype("int64"), step, [count])
    return [total * count.astype("float32")]  # unless this waits for the count, Paddle 3 may run it before the loop


def number(value):
    return paddle.full([1], value, "int64")


def shorter(x):
    """Paddle 3 joins only tensors of one shape."""
    return x * 3 if is_json() else x[:, :2]


def joined(array, axis, stacks=False):
    return paddle.tensor.manipulation.tensor_array_to_tensor(array, axis, stacks)[0]


@case(ROWS, integers(1, high=3))
def arrays(x, position):
    tensor = paddle.tensor
    array = tensor.create_array("float32", [x, x * 2, shorter(x)])
    tensor.array_write(x + 1, number(1), array)
    before = joined(array, 1), tensor.array_read(array, position), tensor.array_length(array)
    other = tensor.create_array("float32", [x, x * 2, x * 3])
    tensor.array_write(x - 1, position, other)
    return *before, joined(other, 2, stacks=True), other[1], joined(other[1:], 0), joined(array[:2], 0)


@case(ROWS)
def arrays_in_loops(x):
    tensor = paddle.tensor
    matrix = weight(6, 6)
    limit = paddle.shape(x)[1].astype("int64") - 3
    states, some = tensor.create_array("float32", [x[:, 0]]), tensor.create_array("float32")

    def step(i, states, some):
        state = paddle.tanh(tensor.array_read(states, i) @ matrix)
        tensor.array_write(state, i + 1, states)

        def keep():
            return tensor.array_write(shorter(x) + state.sum(), tensor.array_length(some), some)

        return i + 1, states, paddle.static.nn.cond(i % 2 == 0, keep, lambda: some)

    _, states, some = paddle.static.nn.while_loop(lambda i, *_: i < limit, step, [number(0), states, some])
    return (
        joined(states, 1, stacks=True),
        joined(some, 1),
        tensor.array_length(some),
        states[-1],
        joined(states[1:3], 0),
    )


@case(ROWS, formats=["json"])
def popping(x):
    array = paddle.tensor.create_array("float32", [x, x * 2, x * 3])
    popped = paddle._pir_ops.array_pop(array, -1)
    return popped, joined(paddle.assign(array), 0)


@case(ROWS)
def assigning_in_loops(x):
    def step(i, table):
        return i + 1, paddle.static.setitem(table, np.s_[:, i[0]], table[:, i[0] - 1] + 1)

    limit = paddle.shape(x)[1].astype("int64")
    return paddle.static.nn.while_loop(lambda i, _: i < limit, step, [number(1), x * 2])


@case(ROWS, formats=["pdmodel"])
def loose_variables(x):
    """Paddle 2 lets a variable change its rank, or have no value on one side of a branch."""

    def summed(x):
        total, start = paddle.zeros([]), paddle.zeros([], "int64")
        for i in range(paddle.shape(x)[0]):
            total = total + x[i]
            if total.sum() > 0:
                positions = paddle.argsort(total)
                total = paddle.take_along_axis(total, positions, 1)
                start = start + number(1)
        return total, start.reshape([1])

    return convert_to_static(summed)(x)


@case(ROWS)
def python_lists(x):
    """The way PaddleDetection's heads go through the images of a batch, as `to_static` writes it."""

    def each_image(x):
        found = []
        for i in range(paddle.shape(x)[0]):
            rows = x[i]
            rows = paddle.static.setitem(rows, (slice(None), 0), 1)
            if rows.sum() > 10:
                rows = shorter(rows.transpose([1, 0])).transpose([1, 0])
            assert paddle.shape(rows)[0] > 0
            found.append(rows)
        return paddle.concat(found), rows

    return convert_to_static(each_image)(x)
