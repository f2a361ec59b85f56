"""Kinds of fault that inference engines have shipped. The expected values are worked out here, in NumPy."""

import math

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper
from onnx_text import parse

import ferrule

random = np.random.default_rng(0)


def uniform(*shape, low=-1.0, high=1.0):
    return random.uniform(low, high, shape).astype(np.float32)


@pytest.fixture(params=[None, []], ids=["optimised", "plain"])
def check(request):
    """Compiles once, then runs each list of inputs in turn and compares with `expect(*inputs)`."""

    def check_runs(source, expect, *runs):
        model = ferrule.load(source, passes=request.param)
        for inputs in runs:
            outputs = model.run({port.name: x for port, x in zip(source.graph.input, inputs, strict=True)})
            for port, expected in zip(source.graph.output, expect(*inputs), strict=True):
                expected = np.asarray(expected, helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type))
                np.testing.assert_allclose(outputs[port.name], expected, 1e-3, 1e-5, err_msg=port.name, strict=True)
        assert model.report()["compiles"] == 1

    return check_runs


def windows(x, size, stride=1, pads=(0, 0), fill=0.0):
    padded = np.pad(x, [(0, 0), (0, 0), pads, pads], constant_values=fill)
    return sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]


def conv(x, w, b, **window):
    return np.einsum("ncyxij,ocij->noyx", windows(x, w.shape[-1], **window), w) + b[:, None, None]


def test_zero_padding_takes_part_in_a_max_pool(check):
    source = parse("""g (float[1,3,5,5] x) => (float y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        padded = Pad(x, pads)
        y = MaxPool<kernel_shape=[3,3], strides=[2,2]>(padded)
    }""")
    check(source, lambda x: [windows(x, 3, 2, (1, 1)).max((4, 5))], [uniform(1, 3, 5, 5, low=-3, high=-1)])


def test_batch_norm_leaves_shared_weights_alone(check):
    w, b, gain, shift, mean = uniform(3, 3, 3, 3), uniform(3), uniform(3), uniform(3), uniform(3)
    variance = uniform(3, low=0.1)
    source = parse(
        """g (float[1,3,6,6] x) => (float small, float large, float bare) {
            bare = Conv<strides=[2,2]>(x, w, b)
            c = Conv(x, w, b)
            small = BatchNormalization<epsilon=0.00001>(c, gain, shift, mean, variance)
            d = Conv<pads=[1,1,1,1]>(x, w, b)
            large = BatchNormalization<epsilon=0.25>(d, shift, gain, mean, variance)
        }""",
        w=w,
        b=b,
        gain=gain,
        shift=shift,
        mean=mean,
        variance=variance,
    )

    def norm(x, scale, offset, epsilon):
        return np.moveaxis((np.moveaxis(x, 1, -1) - mean) / np.sqrt(variance + epsilon) * scale + offset, -1, 1)

    def expect(x):
        padded = conv(x, w, b, pads=(1, 1))
        return norm(conv(x, w, b), gain, shift, 1e-5), norm(padded, shift, gain, 0.25), conv(x, w, b, stride=2)

    check(source, expect, [uniform(1, 3, 6, 6)])


@pytest.mark.parametrize(
    ("rows", "columns", "addend"), [(4, 1, (1, 7)), (4, 1, (7,)), (1, 3, (5, 3)), (4, 3, (2, 1, 3))]
)
def test_an_addend_may_widen_a_product(check, rows, columns, addend):
    w, c = uniform(6, columns), uniform(*addend)
    source = parse(f"g (float[{rows},6] x) => (float y) {{ p = MatMul(x, w) \n y = Add(p, c) }}", w=w, c=c)
    check(source, lambda x: [x @ w + c], [uniform(rows, 6)])


@pytest.mark.parametrize(("axis", "parameter"), [(1, (5, 1, 1)), (1, (5,)), (-1, (5, 1)), (-1, (1,)), (-1, (5,))])
def test_what_only_looks_like_a_layer_norm(check, axis, parameter):
    gain, shift = uniform(*parameter), uniform(*parameter)
    text = f"""g (float[2,5,5,5] x) => (float y) <float two = {{2}}, float epsilon = {{0.00001}}> {{
        mean = ReduceMean<axes=[{axis}]>(x)
        centred = Sub(x, mean)
        squares = Pow(centred, two)
        variance = ReduceMean<axes=[{axis}]>(squares)
        safe = Add(variance, epsilon)
        deviation = Sqrt(safe)
        normal = Div(centred, deviation)
        scaled = Mul(normal, gain)
        y = Add(scaled, shift)
    }}"""

    def expect(x):
        return [(x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5) * gain + shift]

    check(parse(text, 17, gain=gain, shift=shift), expect, [uniform(2, 5, 5, 5)])


def test_values_inside_a_gelu_can_be_outputs(check):
    w, b = uniform(4, 4), uniform(4)
    text = """g (float[3,4] x) => (float y, float erf, float product, float twin)
              <float root = {1.4142135}, float one = {1}, float half = {0.5}> {
        product = MatMul(x, w)
        h = Add(product, b)
        scaled = Div(h, root)
        erf = Erf(scaled)
        gate = Add(erf, one)
        doubled = Mul(h, gate)
        y = Mul(doubled, half)
        twin = Identity(y)
    }"""

    def expect(x):
        erf = np.vectorize(math.erf)((x @ w + b) / math.sqrt(2))
        y = (x @ w + b) * (erf + 1) / 2
        return y, erf, x @ w, y

    check(parse(text, w=w, b=b), expect, [uniform(3, 4)])


def test_a_narrow_type_between_two_casts_loses_information(check):
    source = parse("""g (float[5] x, int32[4] n) => (float whole, bool is_whole, float flag, int32 byte) {
        a = Cast<to=6>(x)
        whole = Cast<to=1>(a)
        b = Cast<to=7>(x)
        is_whole = Cast<to=9>(b)
        c = Cast<to=9>(x)
        flag = Cast<to=1>(c)
        d = Cast<to=2>(n)
        byte = Cast<to=6>(d)
    }""")
    expected = [-2, 0, 0, 0, 9], [1, 0, 0, 0, 1], [1, 1, 0, 1, 1], [254, 255, 0, 44]
    check(source, lambda x, n: expected, [np.float32([-2.9, -0.4, 0, 0.99, 9.5]), np.int32([-2, 255, 512, 300])])


HIGHEST, LOWEST = 2**63 - 1, -(2**63)
SLICES = [(0, HIGHEST, 1), (-2, HIGHEST, 1), (1, HIGHEST, 3), (-1, LOWEST, -1), (HIGHEST, LOWEST + 1, -2)]
SLICES += [(LOWEST, HIGHEST, HIGHEST), (HIGHEST, LOWEST, LOWEST), (HIGHEST, HIGHEST, 1), (LOWEST, LOWEST, 1)]


@pytest.mark.parametrize(("start", "end", "step"), SLICES)
def test_slices_to_the_limits_of_int64(check, start, end, step):
    text = "g (float[2,n,3] x) => (float y) { y = Slice(x, start, end, axis, step) }"
    source = parse(text, start=[start], end=[end], axis=[-2], step=[step])
    check(source, lambda x: [x[:, start:end:step]], *([uniform(2, n, 3)] for n in (7, 1, 0, 4)))


def test_slices_to_limits_that_come_at_run_time(check):
    source = parse("""g (float[n] x, int64[1] start, int64[1] end, int64[1] step) => (float y) {
        y = Slice(x, start, end, "", step)
    }""")
    runs = [[uniform(n), *np.int64(bounds)[:, None]] for bounds in SLICES for n in (7, 1, 0)]
    check(source, lambda x, start, end, step: [x[start.item() : end.item() : step.item()]], *runs)


def test_an_empty_selection_passes_through_a_network(check):
    w, b, dense, bias = uniform(4, 2, 3, 3), uniform(4), uniform(4, 2), uniform(2)
    text = """g (float[4] score, float[4,2,3,3] crops) => (int64 rows, float logits, float total)
              <float threshold = {0}, int64[1] first = {0}> {
        wanted = Greater(score, threshold)
        coordinates = NonZero(wanted)
        rows = Squeeze(coordinates, first)
        chosen = Gather(crops, rows)
        features = Conv(chosen, w, b)
        active = Relu(features)
        flat = Flatten(active)
        logits = Gemm(flat, dense, bias)
        total = ReduceSum<keepdims=0>(logits, first)
    }"""

    def expect(score, crops):
        logits = conv(crops, w, b).clip(0).reshape(4, 4)[score > 0] @ dense + bias
        return np.flatnonzero(score > 0), logits, logits.sum(0)

    scores = np.float32([[1, -1, -1, 1], [-1, -1, -1, -1], [1, 1, 1, 1]])
    check(parse(text, w=w, b=b, dense=dense, bias=bias), expect, *([score, uniform(4, 2, 3, 3)] for score in scores))


def test_the_last_window_of_a_pool_in_ceil_mode(check):
    text = """g (float[1,2,6,6] x, float[1,2,5,5] z) => (float counted, float uncounted, float peak) {
        counted = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1, count_include_pad=1>(x)
        uncounted = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(x)
        peak = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[1,1,1,1], ceil_mode=1>(z)
    }"""

    def expect(x, z):
        # NaN marks what is not counted. A fourth window over z would start in the padding.
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return (
            np.nanmean(windows(padded, 3, 2, (0, 1), np.nan), (4, 5)),
            np.nanmean(windows(x, 3, 2, (1, 2), np.nan), (4, 5)),
            np.nanmax(windows(z, 2, 2, (1, 0), np.nan), (4, 5)),
        )

    check(parse(text, 22), expect, [uniform(1, 2, 6, 6, low=1, high=2), uniform(1, 2, 5, 5, high=-0.5)])


SOURCE_COORDINATES = {
    "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "pytorch_half_pixel": lambda i, old, new: ((i + 0.5) * old / new - 0.5) * (new > 1),
    "align_corners": lambda i, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, old, new: i * old / new,
}


@pytest.mark.parametrize("mode", SOURCE_COORDINATES)
def test_each_coordinate_mode_of_a_linear_resize(check, mode):
    text = f"""g (float[1,2,4,7] x, int64[4] sizes) => (float y) {{
        y = Resize<mode="linear", coordinate_transformation_mode="{mode}">(x, "", "", sizes)
    }}"""

    def weights(old, new):
        source = SOURCE_COORDINATES[mode](np.arange(new), old, new).clip(0, old - 1)
        return (1 - abs(source[:, None] - np.arange(old))).clip(0)

    runs = ([uniform(1, 2, 4, 7), np.int64([1, 2, *size])] for size in [(9, 3), (1, 12)])
    check(parse(text, 13), lambda x, sizes: [weights(4, sizes[2]) @ x @ weights(7, sizes[3]).T], *runs)


def test_a_row_of_attention_that_is_masked_entirely(check):
    text = """g (float[2,2,4,8] q, float[2,2,4,8] k, float[2,2,4,8] v, bool[2,1,4,4] mask) => (float raw, float guarded)
              <float scale = {0.25}, float zero = {0}> {
        keys = Transpose<perm=[0,1,3,2]>(k)
        products = MatMul(q, keys)
        scores = Mul(products, scale)
        bias = Where(mask, zero, never)
        masked = Add(scores, bias)
        weights = Softmax(masked)
        raw = MatMul(weights, v)
        undefined = IsNaN(weights)
        safe = Where(undefined, zero, weights)
        guarded = MatMul(safe, v)
    }"""

    def expect(q, k, v, mask):
        weights = np.exp(q @ k.swapaxes(2, 3) / 4) * mask
        with np.errstate(invalid="ignore"):
            raw = weights / weights.sum(-1, keepdims=True) @ v
        return raw, np.nan_to_num(raw)

    causal = np.tril(np.ones((2, 1, 4, 4), bool))
    runs = ([*uniform(3, 2, 2, 4, 8), mask] for mask in (causal & (np.arange(4) > 1), causal))
    check(parse(text, never=np.float32(-np.inf)), expect, *runs)


def test_dynamic_sizes_may_be_one_and_broadcast(check):
    text = """g (float[p,q,4] a, float[r,s,4] b) => (float y, float mean, int64 shape) {
        product = Mul(a, b)
        y = Tanh(product)
        mean = ReduceMean<axes=[1], keepdims=0>(y)
        shape = Shape(y)
    }"""
    sizes = [(1, 1, 1, 1), (3, 5, 3, 5), (1, 5, 3, 1), (2, 1, 1, 6)]
    runs = ([uniform(p, q, 4), uniform(r, s, 4)] for p, q, r, s in sizes)
    check(parse(text, 13), lambda a, b: (np.tanh(a * b), np.tanh(a * b).mean(1), (a * b).shape), *runs)


def test_a_loop_that_never_runs_and_reads_outer_values(check):
    rate = uniform(2)
    text = """g (int64 trips, bool go, float[2] start, float[2] u) => (float last, float history) {
        push = Tanh(u)
        last, history = Loop(trips, go, start) <body = step (int64 i, bool going, float[2] state)
                                                       => (bool still_going, float[2] next, float[2] seen) {
            still_going = Identity(going)
            slowed = Mul(state, rate)
            next = Add(slowed, push)
            seen = Identity(state)
        }>
    }"""

    def expect(trips, go, start, u):
        states = [start]
        for _ in range(trips * go):
            states.append(states[-1] * rate + np.tanh(u))
        return states[-1], np.reshape(states[:-1], (-1, 2))

    runs = ([np.array(trips), np.array(go), uniform(2), uniform(2)] for trips, go in [(3, True), (0, True), (2, False)])
    check(parse(text, rate=rate), expect, *runs)


def test_names_are_only_text(check):
    names = ["in:0", "in_0", "IN_0", "0", "a b", '%"\\', "größe", "{}", "expf", "llvm.exp", "ferrule_main", "main"]
    nodes = [helper.make_node("Sub", names[i - 2 : i], [names[i]], name=names[i]) for i in range(2, len(names))]
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch {size}"]) for name in names]

    def expect(*values):
        for _ in nodes:
            values += (values[-2] - values[-1],)
        return values[2:]

    source = helper.make_model(helper.make_graph(nodes, "g", ports[:2], ports[2:]))
    check(source, expect, [uniform(3), uniform(3)])


@pytest.mark.parametrize(("name", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_quantising_rounds_ties_to_even_before_adding_the_zero_point(check, name, dtype):
    text = f"""g ({name}[10] x) => (int8 signed, uint8 unsigned, {name} restored) {{
        signed = QuantizeLinear(x, scale, three)
        unsigned = QuantizeLinear(x, scale, hundred_and_one)
        restored = DequantizeLinear(unsigned, scale, hundred_and_one)
    }}"""
    source = parse(text, 19, scale=dtype(0.5), three=np.int8(3), hundred_and_one=np.uint8(101))
    ratios = np.array([-500, -2.5, -1.5, -0.5, 0.5, 0.75, 1.5, 2.5, 124.5, 500], dtype)
    signed = [-128, 1, 1, 3, 3, 4, 5, 5, 127, 127]
    unsigned = np.array([0, 99, 99, 101, 101, 102, 103, 103, 225, 255])
    check(source, lambda x: (signed, unsigned, (unsigned - 101) / 2), [ratios / 2])


def test_a_tabular_pipeline_imputes_scales_and_regresses(check):
    fill, offset, scale, weights = uniform(4, 4)
    text = f"""g (float[n, 4] x) => (float y) {{
        whole = ai.onnx.ml.Imputer<imputed_value_floats = {fill.tolist()}, replaced_value_float: float = nan>(x)
        scaled = ai.onnx.ml.Scaler<offset = {offset.tolist()}, scale = {scale.tolist()}>(whole)
        y = ai.onnx.ml.LinearRegressor<coefficients = {weights.tolist()}, intercepts = [2.5]>(scaled)
    }}"""

    def expect(x):
        return [(np.where(np.isnan(x), fill, x) - offset) * scale @ weights[:, None] + 2.5]

    x = uniform(9, 4)
    x[x < -0.5] = np.nan
    check(parse(text), expect, [x], [x[:1]])


def test_a_vocabulary_maps_unknown_words_to_the_default(check):
    table, ids = uniform(5, 6), {"north": 1, "south": 2, "east": 3, "süd": 4}
    text = """g (string[n, 2] words) => (float y) {
        ids = ai.onnx.ml.CategoryMapper<cats_strings = ["north", "south", "east", "süd"], cats_int64s = [1, 2, 3, 4],
                                        default_int64 = 0>(words)
        y = Gather(table, ids)
    }"""

    def expect(words):
        return [table[[[ids.get(word, 0) for word in row] for row in words]]]

    words = np.array([["süd", "west"], ["", "north"], ["East", "east"]], object)
    check(parse(text, table=table), expect, [words], [words[:1]])
