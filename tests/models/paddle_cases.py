"""Small programs that reach every Paddle converter, as written and answered by Paddle itself.

`python paddle_cases.py FOLDER [CASE...]` saves each case in FOLDER/CASE, with its runs in runs.pickle. The format is
JSON under Paddle 3 and .pdmodel under Paddle 2.
"""

import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Assigned by `main`, so that the tests can list the cases without loading Paddle.
paddle = F = None

# The sizes that named axes take in each run.
SIZES = {"n": (2, 1, 3), "h": (9, 12, 7), "w": (11, 8, 15)}
CASES = {}


@dataclass
class Input:
    shape: tuple
    dtype: str = "float32"
    low: float = -3
    high: float = 3

    def sample(self, run, random):
        shape = [SIZES[size][run] if isinstance(size, str) else size for size in self.shape]
        return random.uniform(self.low, self.high, shape).astype(self.dtype)


def reals(*shape, low=-3, high=3):
    return Input(shape, "float32", low, high)


def integers(*shape, low=0, high, dtype="int64"):
    return Input(shape, dtype, low, high)


IMAGE = reals("n", 4, "h", "w")
ROWS = reals("n", "h", 6)


def case(*inputs, formats=("json", "pdmodel")):
    def add(function):
        CASES[function.__name__] = (function, inputs, formats)

    return add


def uniform(low=-1.0, high=1.0):
    return paddle.nn.initializer.Uniform(low, high)


def weight(*shape, low=-1.0, high=1.0):
    return paddle.static.create_parameter(shape, "float32", default_initializer=uniform(low, high))


def legacy_op(name, inputs, outputs=("Out",), dtypes=None, **attributes):
    """An operator that old exports have and today's Python API does not write."""
    helper = paddle.base.layer_helper.LayerHelper(name)
    results = [helper.create_variable_for_type_inference(dtype) for dtype in dtypes or ["float32"] * len(outputs)]
    helper.append_op(type=name, inputs=inputs, outputs=dict(zip(outputs, results, strict=True)), attrs=attributes)
    return results if len(results) > 1 else results[0]


def is_json():
    return not paddle.__version__.startswith("2.")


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


@case(ROWS, IMAGE, formats=["pdmodel"])
def old_spellings(x, image):
    resizing = {"data_layout": "NCHW", "align_corners": False, "align_mode": 1, "out_h": -1, "out_w": -1}
    return (
        legacy_op("matmul", {"X": x, "Y": x}, transpose_X=False, transpose_Y=True, alpha=0.5),
        legacy_op("mul", {"X": x, "Y": weight(6, 5)}, x_num_col_dims=2, y_num_col_dims=1),
        legacy_op("nearest_interp", {"X": image}, interp_method="nearest", scale=2.0, **resizing),
        legacy_op("bilinear_interp", {"X": image}, interp_method="bilinear", scale=1.5, **resizing),
        legacy_op("shuffle_channel", {"X": image}, group=2),
    )


@case(reals("n", 3, low=0.1), formats=["json"])
def rare_json_operators(x):
    operators = paddle._C_ops
    return operators.shape(x), operators.pow(x, 2.5), operators.increment(x[0, 0], 2.0)


@case(IMAGE)
def convolution(x):
    return (
        F.conv2d(x, weight(6, 4, 3, 3), weight(6), stride=2, padding=1),
        F.conv2d(x, weight(6, 2, 3, 2), padding=[2, 0, 1, 3], dilation=[2, 1], groups=2),
        F.conv2d(x, weight(3, 4, 4, 3), stride=2, padding="SAME"),
        F.conv2d(x, weight(3, 4, 3, 3), padding="SAME", dilation=2),
        F.conv2d(x, weight(3, 4, 3, 3), padding="VALID"),
        F.conv2d(x, weight(4, 1, 5, 5), stride=[2, 1], padding=2, groups=4),
        F.conv2d(x.transpose([0, 2, 3, 1]), weight(5, 4, 3, 3), weight(5), padding=1, data_format="NHWC"),
    )


@case(IMAGE, reals("n", 4, 5, 6))
def transposed_convolution(x, fixed):
    return (
        F.conv2d_transpose(x, weight(4, 3, 2, 2), weight(3), stride=2),
        F.conv2d_transpose(x, weight(4, 3, 3, 3), stride=2, padding=1, output_padding=1, groups=2),
        F.conv2d_transpose(x, weight(4, 1, 4, 4), stride=2, padding=1, groups=4),
        F.conv2d_transpose(fixed, weight(4, 3, 3, 3), stride=2, padding="SAME"),
        F.conv2d_transpose(fixed, weight(4, 3, 3, 3), stride=2, output_size=[12, 13]),
    )


@case(IMAGE)
def pooling(x):
    return (
        F.max_pool2d(x, 3, 2, 1),
        F.max_pool2d(x, 3, 2, ceil_mode=True),
        F.max_pool2d(x, 2, 1, "SAME"),
        F.avg_pool2d(x, 3, 2, 1),
        F.avg_pool2d(x, 3, 2, 1, exclusive=False),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, exclusive=False),
        F.avg_pool2d(x, [3, 2], [3, 2]),
        F.avg_pool2d(x[:, :, :2], [3, 2], [3, 2]),
        F.avg_pool2d(x, 4, 3, "SAME", exclusive=False),
        F.avg_pool2d(x.transpose([0, 2, 3, 1]), 2, data_format="NHWC"),
    )


@case(IMAGE)
def windows_outside_the_image(x):
    for window, stride, padding in (1, 2, 0), (2, 3, 1), (2, 5, 1), (1, 5, 0), ([9, 10], 2, 0):
        yield F.max_pool2d(x, window, stride, padding, ceil_mode=True)
        yield F.avg_pool2d(x, window, stride, padding, ceil_mode=True)
        yield F.avg_pool2d(x, window, stride, padding, ceil_mode=True, exclusive=False)


@case(IMAGE, reals("n", 4, 6, 8))
def adaptive_pooling(x, fixed):
    sizes = 1, [3, 5], [1, 20]
    return (
        *(F.adaptive_avg_pool2d(x, size) for size in sizes),
        F.adaptive_avg_pool2d(fixed, [3, 2]),
        *(F.adaptive_max_pool2d(x, size) for size in sizes[:2]),
    )


@case(IMAGE, ROWS, reals("n", 3, 6))
def normalisation(x, rows, fixed):
    def statistics(size):
        return weight(size), weight(size, low=0.5), weight(size), weight(size)

    return (
        F.batch_norm(x, *statistics(4), epsilon=1e-3),
        F.batch_norm(rows, *statistics(6), data_format="NLC"),
        F.batch_norm(x, *statistics(4), use_global_stats=False),
        F.batch_norm(rows, *statistics(6), data_format="NLC", use_global_stats=False),
        F.layer_norm(rows, [6], weight(6), weight(6)),
        F.layer_norm(rows, [6], None, weight(6)),
        F.layer_norm(fixed, [3, 6], weight(18), weight(18)),
        paddle.nn.GroupNorm(2, 4, weight_attr=uniform(), bias_attr=uniform())(x),
        F.instance_norm(x, weight=weight(4), bias=weight(4)),
        F.normalize(rows, axis=-1),
    )


@case(IMAGE, integers(2, low=3, high=20, dtype="int32"))
def interpolation(x, size):
    return (
        F.interpolate(x, scale_factor=2, mode="nearest"),
        F.interpolate(x, scale_factor=[1.5, 0.5], mode="nearest"),
        F.interpolate(x, size=[16, 4], mode="nearest"),
        F.interpolate(x, size=[82, 94], mode="nearest"),
        F.interpolate(x, size=[5, 14], mode="bilinear"),
        F.interpolate(x, size=[5, 14], mode="bilinear", align_mode=1),
        F.interpolate(x, size=size, mode="bilinear", align_corners=True),
        F.interpolate(x, size=[size[0], 6], mode="bilinear"),
        F.interpolate(x, scale_factor=1.5, mode="bilinear"),
        F.interpolate(x, size=[13, 6], mode="bicubic"),
        F.interpolate(x, size=[1, 6], mode="bicubic"),
        F.interpolate(x, scale_factor=0.15, mode="bicubic"),
        F.interpolate(x.transpose([0, 2, 3, 1]), scale_factor=2, mode="bilinear", data_format="NHWC"),
    )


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


def multiclass_nms(boxes, scores, **settings):
    settings = {
        "score_threshold": 0.3,
        "nms_top_k": 20,
        "keep_top_k": 15,
        "nms_threshold": 0.4,
        "normalized": True,
        "nms_eta": 1.0,
        "background_label": -1,
    } | settings
    if is_json():
        return paddle._C_ops.multiclass_nms3(boxes, scores, None, *settings.values())
    outputs, dtypes = ("Out", "Index", "NmsRoisNum"), ("float32", "int32", "int32")
    return legacy_op("multiclass_nms3", {"BBoxes": boxes, "Scores": scores}, outputs, dtypes, **settings)


@case(reals("n", 40, 2, low=0, high=8), reals("n", 40, 2, low=2, high=9), reals("n", 3, 40, low=0, high=1))
def suppression(corners, sizes, scores):
    boxes = paddle.concat([corners, corners + sizes], -1)
    return (
        *multiclass_nms(boxes, scores),
        *multiclass_nms(boxes, scores, normalized=False, background_label=1, keep_top_k=-1, nms_top_k=-1),
        *multiclass_nms(boxes, scores, nms_threshold=0.8, nms_eta=0.9, keep_top_k=100),
        *multiclass_nms(boxes, scores, score_threshold=2.0),
    )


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


@case(integers("n", "h", high=50), integers("n", "h", high=2))
def ernie(tokens, segments):
    """ERNIE's embeddings, mask, encoder and pooler, at a small width."""
    nn = paddle.nn
    ones = paddle.ones_like(tokens)
    positions = paddle.cumsum(ones, 1) - ones
    x = nn.Embedding(50, 16, padding_idx=0)(tokens) + nn.Embedding(20, 16)(positions) + nn.Embedding(2, 16)(segments)
    mask = ((tokens == 0).astype("float32") * -1e4).unsqueeze([1, 2])
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, activation="gelu"), 2)
    encoder.eval()
    encoded = encoder(nn.LayerNorm(16)(x), mask)
    return encoded, paddle.tanh(nn.Linear(16, 16)(encoded[:, 0]))


@case(reals("n", 3, 32, 48), reals("n", 2, low=0.5, high=2))
def detection_head(image, scale_factor):
    """The way PicoDet and PP-YOLOE go from features to boxes: anchor points, distances as distributions, and NMS."""
    scores, boxes = [], []
    for stride in 8, 16:
        features = F.swish(F.conv2d(image, weight(8, 3, stride, stride, low=-0.1, high=0.1), stride=stride))
        features = features * F.sigmoid(F.conv2d(F.adaptive_avg_pool2d(features, 1), weight(8, 8, 1, 1)))
        h, w = paddle.shape(features)[2], paddle.shape(features)[3]
        ys, xs = paddle.meshgrid(paddle.arange(h).astype("float32") + 0.5, paddle.arange(w).astype("float32") + 0.5)
        points = paddle.stack([xs, ys], -1).reshape([-1, 2])
        bins = F.conv2d(features, weight(20, 8, 1, 1)).reshape([-1, 4, 5, h * w]).transpose([0, 2, 3, 1])
        before, after = paddle.split(F.conv2d(F.softmax(bins, 1), weight(1, 5, 1, 1, low=0.5)).squeeze(1), 2, -1)
        boxes.append(paddle.concat([points - before, points + after], -1) * stride)
        scores.append(F.sigmoid(F.conv2d(features, weight(3, 8, 1, 1))).reshape([-1, 3, h * w]))
    y_scale, x_scale = paddle.split(scale_factor, 2, -1)
    scale = paddle.concat([x_scale, y_scale, x_scale, y_scale], -1).reshape([-1, 1, 4])
    found, _, counts = multiclass_nms(paddle.concat(boxes, 1) / scale, paddle.concat(scores, -1).sqrt())
    return found, counts


def save(name, folder):
    function, inputs, _ = CASES[name]
    program, startup = paddle.static.Program(), paddle.static.Program()
    with paddle.static.program_guard(program, startup):
        variables = [
            paddle.static.data(f"x{i}", [-1 if isinstance(size, str) else size for size in spec.shape], spec.dtype)
            for i, spec in enumerate(inputs)
        ]
        outputs = list(function(*variables))
    executor = paddle.static.Executor(paddle.CPUPlace())
    executor.run(startup)
    paddle.static.save_inference_model(str(folder / "model"), variables, outputs, executor, program=program)

    random = np.random.default_rng(0)
    feeds = [{f"x{i}": spec.sample(run, random) for i, spec in enumerate(inputs)} for run in range(3)]
    runs = [(feed, executor.run(program, feed, outputs)) for feed in feeds]
    (folder / "runs.pickle").write_bytes(pickle.dumps(runs))


def main(folder, *names):
    global paddle, F
    import paddle
    import paddle.nn.functional as F

    paddle.enable_static()
    paddle.seed(0)
    for name in names or CASES:
        if ("json" if is_json() else "pdmodel") in CASES[name][2]:
            save(name, Path(folder) / name)


if __name__ == "__main__":
    main(*sys.argv[1:])
