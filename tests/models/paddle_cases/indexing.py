"""Reading and writing parts of tensors."""

import numpy as np

from .writing import IMAGE, ROWS, F, case, integers, paddle, reals, weight


@case(IMAGE, integers(1, low=-4, high=4))
def slicing(x, position):
    return (
        x[:, 1:3, -5:, :100],
        x[0, -1],
        x[:, :, 1::2, ::-3],
        paddle.slice(x, [2, 3], [position, 1], [100, position]),
        *paddle.split(x, 2, axis=1),
        *paddle.split(x, [2, -1, 3], axis=-1),
        *paddle.unbind(x, 1),
        *paddle.unstack(x, 1),
        paddle.flip(x, [1, -1]),
        paddle.roll(x, [-3, 2], [2, 3]),
    )


@case(ROWS, integers("w", high=6), integers("n", "h", 2, high=6))
def indexing(x, positions, table):
    return (
        paddle.gather(x, positions, 2),
        paddle.index_select(x, positions, 1),
        paddle.gather_nd(x.transpose([1, 2, 0]), table),
        paddle.take_along_axis(x, table, 2, broadcast=False),
        F.embedding(table, weight(6, 3)),
        F.embedding(table, weight(6, 3), padding_idx=2),
        *paddle.topk(x, 3, axis=1),
        *paddle.topk(x, 2, largest=False),
    )


@case(IMAGE, integers(4, high=2, dtype="int32"))
def cropping(x, offsets):
    return (
        paddle.crop(x, [1, 2, 3, 4], [0, 1, 2, 3]),
        paddle.crop(x, [1, 3, 5, 5], offsets * paddle.assign(np.int32([0, 1, 2, 3]))),
        paddle.crop(x, paddle.shape(x[:, 1:, 2:]).astype("int32"), [0, 1, 1, 0]),
        paddle.crop(x, [-1, -1, 3, -1], [0, 1, 2, 3]),
    )


def assigned(x, subscript, value):
    return paddle.static.setitem(x * 1.5, subscript, value)


@case(IMAGE, integers(1, low=-4, high=4), reals("w"))
def assigning_to_slices(x, position, row):
    s = np.s_
    return (
        assigned(x, s[:, 1:3], 2.5),
        assigned(x, s[0, -1], -np.inf),
        assigned(x, s[:, :, 1::2, -5:], 0),
        assigned(x, s[..., 100:], 1),
        assigned(x, s[:, :2, 0, :3], np.arange(6, dtype="float32").reshape(2, 3)),
        assigned(x, s[:, 2], row),
        assigned(x, s[:, 1, 2:], x[:, 0, :-2]),
        assigned(x, s[:, :, ::3, 1::2], x[:, :, ::3, 1::2] + 1),
        assigned(x, s[:, ::-1], x),
        assigned(x, s[:, :, 5:1:-2], x[:, :, :2]),
        assigned(x, s[:, None, 1], x[:, :1]),
        assigned(x, s[0, 0], x[:1, :1]),
        assigned(x, s[:, position[0]], x[:, 0]),
        assigned(x, s[:, :, position[0] :], 7),
        paddle.static.setitem((x * 9).astype("int64"), s[:, 0], 2**40 + 1),
        paddle.static.setitem(x > 0, s[:, 0], True),
        x.reshape(paddle.static.setitem(paddle.shape(x)[1:], 0, -1)),
    )


@case(ROWS, integers("w", low=-6, high=6), reals("w"))
def assigning_by_index(x, index, values):
    rows = paddle.arange(3) * 2
    return (
        assigned(x, x > 1, 0.5),
        assigned(x, x[:, :, 0] > 0, x[0, 0]),
        assigned(x, np.s_[:, rows], x[:, :3]),
        paddle.index_put(x[0], (index, index.flip(0)), values, accumulate=True),
        paddle.index_put(x[0], (rows.unsqueeze(1), rows[:2]), values[:2]),
        paddle.index_put(x, (x > 0,), paddle.masked_select(x, x > 0) * 3, accumulate=True),
        paddle.index_put(x, (x > 0,), values[:1], accumulate=True),
    )


@case(reals("h", 6), integers("w", high=6), reals(6, "w"), integers("h", 6, high=6))
def scattering(x, index, columns, table):
    updates = columns.transpose([1, 0])
    distinct = paddle.argsort(x, 1)[:, :3]
    return (
        paddle.scatter(x, index, updates),
        paddle.scatter(x, index, updates, overwrite=False),
        paddle.scatter_nd_add(x, index.unsqueeze(1), updates),
        paddle.scatter_nd_add(x, table[:, :2], x[:, 0]),
        paddle.index_add(x, index, 0, updates),
        paddle.index_add(x.transpose([1, 0]), index, 1, columns),
        paddle.put_along_axis(x, distinct, x[:, :3] + 9, 1, broadcast=False),
        *(
            paddle.put_along_axis(x, table, x + 1, 1, reduce, include_self, broadcast=False)
            for reduce in ("add", "mul", "amax", "amin")
            for include_self in (True, False)
        ),
        paddle.put_along_axis(x, table, x + 1, 1, "mean", broadcast=False),
    )


@case(ROWS, integers("h", 3, high=6), integers("h", high=4))
def selecting(x, table, times):
    return (
        paddle.nonzero(x > 1),
        paddle.nonzero(times),
        paddle.masked_select(x, x > 1),
        x[x[:, :, 0] > 0],
        x[:, times],
        paddle.index_sample(x[0], table),
        paddle.repeat_interleave(x, 3, 1),
        paddle.repeat_interleave(x, times, 1),
        paddle.sort(x, 1),
        paddle.argsort(x, descending=True),
        *paddle.unique(table, True, True, True),
        paddle.unique(table // 3, axis=0),
    )
