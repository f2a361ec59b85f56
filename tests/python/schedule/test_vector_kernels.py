"""Elementwise kernels, concatenation, reductions, row kernels and windows."""

import numpy as np
import pytest
from kernel_check import check, constant, program, with_specials

import ferrule

EDGES = [0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 131]
GRID = {"m": [0, 3, 1, 1, 7, 4, 33, 301], "n": [3, 0, 1, 37, 1, 16, 9, 259]}


def test_elementwise_of_any_length():
    check("x: f32[n], z: f32[n]", "add(mul(x, z), tanh(x))", "elementwise", n=[*EDGES, 4096, 100_003])


@pytest.mark.parametrize("shape", ["()", "1", "3", "5", "8", "13", "3, 1, 5", "50001", "3, 20011", "0, 5", "1031, 7"])
def test_elementwise_of_fixed_sizes(shape):
    check(f"x: f32[{shape}], z: f32[()]", "mul(sigmoid(x), z)", "elementwise")


@pytest.mark.parametrize("other", ["n", "m, 1", "1, n", "()", "2, 1, 1"])
def test_elementwise_broadcasts(other):
    check(f"x: f32[m, n], z: f32[{other}]", "sub(x, z)", "elementwise", **GRID)


def test_elementwise_broadcasts_at_run_time():
    sizes = {"a": [5, 1, 5, 1, 0, 1], "b": [19, 19, 1, 1, 1, 8], "c": [5, 5, 1, 5, 1, 1], "d": [19, 1, 19, 19, 9, 1]}
    check("x: f32[a, b], z: f32[c, d]", "sub(x, z)", "elementwise", **sizes)


@pytest.mark.parametrize(
    "body",
    [
        "transpose(x, [1, 0])",
        "slice(x, [0, n - 1], [m, n], [1, -1])",
        "slice(x, [0, 0], [(m + 1) // 2, (n + 2) // 3], [2, 3])",
        "pad(x, f32(2), [1, 3], [2, 9])",
        "pad(x, f32(2), [0, -min(n, 2)], [1, m % 3])",
        "pad(pad(exp(x), f32(1), [1, 1], [0, 0]), f32(2), [0, 2], [2, 2])",
        "pad(transpose(x, [1, 0]), f32(2), [0, 5], [0, 5])",
        "pad(broadcast(reshape(x, [m, n, 1]), [m, n, 9]), f32(2), [1, 1, 2], [1, 1, 1])",
        "add(cast(x, i64), iota(n))",
        "add(x, cast(reshape(iota(m * n), [m, n]), f32))",
    ],
)
def test_index_maps(body):
    check("x: f32[m, n]", body, "elementwise", **GRID)


@pytest.mark.parametrize(
    "body",
    [
        "gather(x, i, 0)",
        "gather(x, i, 1)",
        "gather_elements(x, broadcast(i, [6, n]), 1)",
        "pad(gather(x, i, 0), f32(1), [2, 1], [2, 1])",
        "pad(gather(x, i, 1), f32(1), [2, 3], [2, 3])",
    ],
)
def test_gathers_stay_inside_whatever_the_indices(body):
    check("x: f32[6, 5], i: i64[n]", body, "elementwise", n=[0, 1, 7, 8, 21])


@pytest.mark.parametrize("dtype", ["i8", "u8", "i16", "i32", "u32", "i64", "f16", "bf16", "f64"])
def test_elementwise_of_other_types(dtype):
    body = "select(less(x, z), mul(x, z), pad(slice(z, [0], [n // 2], [2]), DTYPE(1), [1], [n - n // 2 - 1]))"
    check(f"x: {dtype}[n], z: {dtype}[n]", body.replace("DTYPE", dtype), "elementwise", n=EDGES)


@pytest.mark.parametrize("order", [[0, 2, 1], [2, 1, 0], [1, 2, 0], [2, 0, 1]], ids=str)
@pytest.mark.parametrize("body", ["t", "add(t, t)", "cast(t, f64)", "pad(t, f32(1), [1, 2, 3], [0, 1, 2])"])
def test_transpose(body, order):
    sizes = {"a": [8, 0, 7, 9, 35], "b": [8, 9, 33, 4, 17], "c": [8, 9, 65, 40, 67]}
    check("x: f32[a, b, c]", f"t = transpose(x, {order})\n{body}", "elementwise", **sizes)


def test_integer_division_ignores_the_lanes_past_the_end():
    check("x: i32[n], z: i32[n]", "add(trunc_div(x, z), floor_mod(x, z))", "elementwise", n=EDGES)


@pytest.mark.parametrize("dtype", ["f32", "bool", "i64"])
def test_concat(dtype):
    parameters = f"x: {dtype}[m, n], z: {dtype}[m, 3], t: {dtype}[n, m]"
    check(parameters, "concat(z, x, transpose(t, [1, 0]), z, 1)", "concat", **GRID)
    check(parameters, "concat(x, transpose(t, [1, 0]), x, 0)", "concat", **GRID)


def test_concat_computes_its_parts():
    check("x: f32[m, n], z: f32[m, n]", "concat(exp(x), neg(z), 1)", "concat", **GRID)


BOX = {"a": [1, 0, 2, 3, 2, 5, 40], "b": [1, 3, 0, 2, 9, 1, 33], "c": [1, 5, 5, 0, 37, 200, 71]}


@pytest.mark.parametrize("axes", [[0], [1], [2], [0, 1], [0, 2], [1, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("combine", ["add", "max"])
def test_reduction(combine, axes):
    check("x: f32[a, b, c]", f"reduce(x, {combine}, {axes})", "reduction", tolerance=1e-4, **BOX)


@pytest.mark.parametrize("shape", ["3, 2", "5, 7", "2, 64", "70, 131", "1, 1000", "1000, 1", "4, 0"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reduction_of_fixed_sizes(shape, axis):
    check(f"x: f32[{shape}]", f"sqrt(reduce(mul(x, x), add, [{axis}]))", "reduction")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("dtype", "combine"),
    [
        ("i32", "mul"),
        ("i64", "min"),
        ("u8", "max"),
        ("i8", "add"),
        ("bool", "max"),
        ("bool", "min"),
        ("f64", "add"),
        ("f16", "max"),
    ],
)
def test_reduction_of_other_types(dtype, combine, axis):
    check(f"x: {dtype}[m, n]", f"reduce(x, {combine}, [{axis}])", "reduction", **GRID)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("combine", ["add", "min", "max"])
def test_reduction_keeps_nan_and_infinity(combine, axis):
    check("x: f32[m, n]", f"reduce(x, {combine}, [{axis}])", "reduction", make=with_specials, m=[9, 30], n=[11, 131])


@pytest.mark.parametrize("term", ["exp(x)", "pad(x, f32(1), [1, 2], [0, 3])", "slice(x, [0, 0], [m, n // 2], [1, 2])"])
@pytest.mark.parametrize("axis", [0, 1])
def test_reduction_computes_its_terms(term, axis):
    check("x: f32[m, n]", f"reduce({term}, add, [{axis}])", "reduction", **GRID)


@pytest.mark.parametrize("length", ["n", 2, 5, 16, 77, 5000])
@pytest.mark.parametrize(
    "body", ["softmax(x, 1)", "log_softmax(add(x, z), 1)", "layer_norm(add(x, z), z, z, 1)", "rms_norm(x, z, 1)"]
)
def test_rows(body, length):
    sizes = GRID if length == "n" else {"m": [0, 1, 37]}
    check(f"x: f32[m, {length}], z: f32[{length}]", body, "rows", tolerance=1e-4, **sizes)


def test_rows_with_a_mask_that_broadcasts_at_run_time():
    body = "softmax(add(x, broadcast(z, [m, n])), 1)"
    check("x: f32[m, n], z: f32[p, q]", body, "rows", m=[5] * 4, n=[19] * 4, p=[1, 5, 1, 5], q=[1, 1, 19, 19])


def test_rows_keep_nan_and_infinity_to_themselves():
    check("x: f32[m, n]", "softmax(x, 1)", "rows", make=with_specials, m=[9, 9], n=[5, 131])


@pytest.mark.parametrize("dtype", ["f64", "i32", "i8"])
def test_rows_of_other_types(dtype):
    body = """t = mul(x, z)
              u = sub(t, reduce(t, max, [1]))
              mul(u, reduce(u, min, [1]))"""
    check(f"x: {dtype}[m, n], z: {dtype}[m, n]", body, "rows", **GRID)


SPACES = {"n": [1, 2, 0, 1], "d": [5, 6, 5, 7], "h": [5, 9, 8, 30], "w": [5, 10, 8, 29]}
WINDOWS = [
    # taps, strides, dilations, before, after
    ([3, 3], [1, 1], [1, 1], [1, 1], [1, 1]),
    ([3, 3], [2, 2], [1, 1], [0, 0], [1, 1]),
    ([2, 2], [2, 2], [1, 1], [0, 0], [0, 0]),
    ([3, 2], [1, 3], [2, 3], [2, 0], [1, 4]),
    ([3, 3], [1, 1], [1, 1], [1, 0], [1, 0]),
    ([3, 1], [1, 1], [1, 1], [1, 0], [1, 0]),
    ([1, 3], [2, 1], [1, 1], [0, 1], [0, 1]),
    ([1, 1], [2, 1], [1, 1], [1, 0], [0, 2]),
    ([9], [1], [1], [8], [0]),
    ([3], [2], [4], [7], [7]),
    ([2, 3, 2], [1, 2, 1], [1, 1, 2], [1, 1, 0], [0, 1, 2]),
    ([3, 1, 1], [1, 1, 1], [1, 1, 1], [1, 0, 0], [1, 0, 0]),
]


@pytest.mark.parametrize("window", WINDOWS, ids=str)
def test_depthwise_convolution(window):
    taps, *settings = window
    body = f"max(convolve(x, {constant(19, 1, *taps)}, {constant(19)}, {str(settings)[1:-1]}, 19), f32(0))"
    check(f"x: f32[n, {', '.join('dhw'[-len(taps) :])}, 19]", body, "windows", **SPACES)


@pytest.mark.parametrize("shape", [(1, 1, 8), (1, 9, 2), (9, 1, 5), (2, 3, 16), (7, 7, 33), (12, 12, 3)], ids=str)
def test_depthwise_convolution_of_fixed_sizes(shape):
    height, width, channels = shape
    parameters = f"x: f32[1, {height}, {width}, {channels}], k: f32[{channels}, 1, 3, 3]"
    check(parameters, f"convolve(x, k, [1, 1], [1, 1], [1, 1], [1, 1], {channels})", "windows")


@pytest.mark.parametrize(
    ("dtype", "weights", "groups"),
    [
        ("f64", "6, 4, 3, 3", 1),
        ("i64", "10, 2, 3, 1", 2),
        ("f32", "1, 4, 3, 3", 1),
        ("f64", "4, 1, 3, 3", 4),
        ("f32", "f, 4, d, 2", 1),
    ],
)
def test_convolution_that_the_register_tile_does_not_take(dtype, weights, groups):
    body = f"convolve(x, k, [1, 2], [1, 1], [1, 0], [1, 1], {groups})"
    check(f"x: {dtype}[n, h, w, 4], k: {dtype}[{weights}]", body, "reduction", f=[1, 9, 2, 17], **SPACES)


def test_convolution_of_int32():
    body = "convolve(x, k, [1, 2], [1, 1], [1, 0], [1, 1], 2)"
    check("x: i32[n, h, w, 4], k: i32[10, 2, 3, 1]", body, "integer_convolution", **SPACES)


def pool(x, combine, window, channels_last=True):
    def whole(values, plain):
        return [plain, *values, plain] if channels_last else [plain, plain, *values]

    return f"reduce_window({x}, {combine}, {str(list(map(whole, window, (1, 1, 1, 0, 0))))[1:-1]})"


@pytest.mark.parametrize("window", WINDOWS, ids=str)
@pytest.mark.parametrize("channels_last", [True, False])
def test_pool(window, channels_last):
    space = ", ".join("dhw"[-len(window[0]) :])
    parameters = f"x: f32[n, {space}, 19]" if channels_last else f"x: f32[n, 3, {space}]"
    kind = "windows" if channels_last else "planes" if len(window[0]) < 3 else "reduction"
    check(parameters, pool("x", "max", window, channels_last), kind, **SPACES)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [([21, 21], 1, 1), ([1, 129], 1, 1), ([17, 35], 2, 3)])
def test_large_depthwise_convolution(taps, stride, dilation):
    padding = [count // 2 * dilation for count in taps]
    body = f"convolve(x, {constant(19, 1, *taps)}, {[stride] * 2}, {[dilation] * 2}, {padding}, {padding}, 19)"
    check("x: f32[n, h, w, 19]", body, "windows", **SPACES)


WIDE = {"h": [1, 9, 12, 3], "w": [1, 70, 200, 333]}


@pytest.mark.parametrize(("dtype", "combine"), [("f32", "max"), ("f32", "add"), ("i8", "min"), ("f64", "max")])
@pytest.mark.parametrize(
    "window",
    [WINDOWS[0], ([1, 90], [1, 1], [1, 1], [0, 80], [0, 9]), ([2, 3], [2, 1], [1, 4], [1, 17], [0, 17])],
    ids=str,
)
def test_pool_along_the_last_axis(window, dtype, combine):
    kind = "planes" if dtype == "f32" else "reduction"
    check(f"x: {dtype}[1, 2, h, w]", pool("x", combine, window, channels_last=False), kind, **WIDE)


@pytest.mark.parametrize("combine", ["max", "add"])
@pytest.mark.parametrize("before", [0, 10**9 // 2, 10**9 - 1])
def test_a_window_far_wider_than_its_input_costs_only_the_input(before, combine):
    window = ([1, 10**9], [1, 1], [1, 1], [0, before], [0, 10**9 - 1 - before])
    check("x: f32[1, 2, h, w]", pool("x", combine, window, channels_last=False), "reduction", **WIDE)


@pytest.mark.parametrize("channels", [1, 3, 19])
@pytest.mark.parametrize("combine", ["max", "add"])
def test_a_large_pool_takes_one_axis_at_a_time(combine, channels):
    body = pool("transpose(x, [0, 2, 3, 1])", combine, ([9, 11], [1, 1], [1, 1], [4, 5], [4, 5]))
    check(
        f"x: f32[1, {channels}, h, w]", f"transpose({body}, [0, 3, 1, 2])", "planes planes", make=with_specials, **WIDE
    )


def test_pool_of_any_channels():
    check("x: f32[n, h, w, c]", pool("x", "max", WINDOWS[3]), "reduction", c=[1, 37, 3, 8], **SPACES)


@pytest.mark.parametrize(("dtype", "combine"), [("f32", "add"), ("u8", "max"), ("f64", "min")])
def test_pool_of_a_transposed_input(dtype, combine):
    body = pool("transpose(x, [0, 2, 3, 1])", combine, WINDOWS[0])
    check(f"x: {dtype}[n, 11, h, w]", body, "reduction" if dtype == "f64" else "windows", **SPACES)


def test_pool_keeps_nan_and_infinity():
    check("x: f32[1, 9, 9, 11]", pool("x", "max", WINDOWS[0]), "windows", make=with_specials)


@pytest.mark.parametrize("name", ["sin", "cos"])
def test_sine_and_cosine_of_huge_angles(name):
    x = np.random.default_rng(0).integers(0x4B000000, 0x7F800000, 100_000).astype(np.uint32).view(np.float32)
    closest_to_a_quarter_turn = 16367173 * 2.0**72
    x = np.concatenate([x, -x, np.float32([closest_to_a_quarter_turn, 2 * closest_to_a_quarter_turn, np.inf, np.nan])])
    y = ferrule.load(program("x: f32[n]", f"{name}(x)")).run({"x": x})["y"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(y, getattr(np, name)(x.astype(np.float64)), rtol=2**-23)


@pytest.mark.parametrize("name", ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"])
def test_the_rarer_functions_are_within_four_last_places(name):
    spread = np.arange(0, 2**32, 4099, dtype=np.uint64).astype(np.uint32).view(np.float32)
    edges = np.float32([0, 0.5, 1, 89.4, 89.5, 2**32, np.inf])
    x = np.concatenate([spread, edges, -edges, np.nextafter(edges, 0), np.nextafter(edges, 2)], dtype=np.float32)
    y = ferrule.load(program("x: f32[n]", f"{name}(x)")).run({"x": x})["y"]
    with np.errstate(all="ignore"):
        exact = getattr(np, name.replace("a", "arc", 1) if name[0] == "a" else name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~is_finite], rounded[~is_finite])
    y, exact, rounded = y[is_finite], exact[is_finite], rounded[is_finite]
    np.testing.assert_array_equal(np.signbit(y), np.signbit(rounded))
    assert (np.abs(y - exact) / np.spacing(np.abs(rounded))).max() <= 4


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_float64_functions_are_within_three_last_places(name):
    random = np.random.default_rng(0)
    edges = np.array([0, 1, 5e-324, 2.3e-308, 709.78, 709.79, 745.1, 745.2, 1500, np.inf, np.nan])
    spread = random.integers(0, 2**64, 200_000, np.uint64).view(np.float64)
    x = np.concatenate([spread, edges, -edges, random.uniform(-750, 750, 100_000), random.uniform(-3, 3, 200_000)])
    y = ferrule.load(program("x: f64[n]", f"{name}(x)")).run({"x": x})["y"]
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
        rounded = exact.astype(np.float64)
    is_finite = np.isfinite(rounded)
    np.testing.assert_array_equal(y[~is_finite], rounded[~is_finite])
    y, exact, rounded = y[is_finite], exact[is_finite], rounded[is_finite]
    np.testing.assert_array_equal(np.signbit(y), np.signbit(rounded))
    assert (np.abs(y - exact) / np.spacing(np.abs(rounded))).max() <= (3 if name == "tanh" else 1.2)


@pytest.mark.parametrize("operation", ["floor_div", "floor_mod", "trunc_div", "trunc_mod"])
@pytest.mark.parametrize("dtype", ["i32", "i64"])
def test_integer_division_at_the_ends_of_the_range(operation, dtype):
    random = np.random.default_rng(0)

    def make(shape, dtype):
        limits = np.iinfo(dtype)
        small = [0, 1, -1, 2, -3, 7, 2**31 - 1, 1 - 2**31, 2**30 + 1, 46341]
        values = random.choice(small, shape).astype(dtype)
        values[::37] = random.choice([limits.min, limits.max, -(2**31)], values[::37].shape)
        return values

    check(f"a: {dtype}[n], b: {dtype}[n]", f"{operation}(a, b)", "elementwise", make=make, n=[3, 5000])


@pytest.mark.parametrize("operation", ["floor_div", "floor_mod", "trunc_div", "trunc_mod"])
@pytest.mark.parametrize("bits", [49, 50, 54])
def test_int64_division_where_float64_runs_out(operation, bits):
    random = np.random.default_rng(0)

    def make(shape, _):
        powers = 2 ** random.choice([0, 1, 25, bits - 1, bits], shape)
        return (powers - random.integers(0, 3, shape)) * random.choice([-1, 1], shape)

    check("a: i64[n], b: i64[n]", f"{operation}(a, b)", "elementwise", make=make, n=[20_000])


def test_the_exponential_of_minus_a_magnitude_has_the_bits_of_any_other():
    x = np.concatenate([np.linspace(0, 140, 100_001), [np.inf, np.nan]]).astype(np.float32)
    short, usual = (ferrule.load(program("x: f32[n]", body)) for body in ("exp(neg(abs(x)))", "exp(x)"))
    np.testing.assert_array_equal(short.run({"x": x})["y"], usual.run({"x": -x})["y"])


@pytest.mark.parametrize("step", [-1, 2, 3, 5, 8])
@pytest.mark.parametrize("dtype", ["f32", "u8", "f64", "bool"])
def test_a_short_stride_reads_nothing_past_its_ends(dtype, step):
    start = "n - 1" if step < 0 else 0
    body = f"slice(x, [{start}], [(n + {abs(step) - 1}) // {abs(step)}], [{step}])"
    check(f"x: {dtype}[n]", body, "elementwise", n=[0, 1, 16, 15 * abs(step) + 1, 63 * abs(step) + 1, 500])


@pytest.mark.parametrize("tail", ["2", "3", "2, 2"])
@pytest.mark.parametrize("dtype", ["f32", "u8", "i64"])
def test_last_axes_that_are_too_short_for_a_vector(dtype, tail):
    ones = ", ".join("1" for _ in tail.split(","))
    parameters = f"x: {dtype}[m, n, {tail}], a: {dtype}[{tail}], b: {dtype}[n, {ones}]"
    check(parameters, "add(mul(x, a), b)", "elementwise", **GRID)


@pytest.mark.parametrize("length", [2, 3])
def test_rows_that_are_too_short_for_a_vector(length):
    check(f"x: f32[n, {length}]", "reduce(x, max, [1])", "reduction", make=with_specials, n=EDGES)


@pytest.mark.parametrize("axes", [[0], [1, 2], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("view", ["x", "slice(x, [0, 0, 0], [5, m, n // 2], [1, 1, 1])"])
def test_reduction_over_and_across_axes_that_may_merge(view, axes):
    check("x: f32[5, m, n]", f"reduce({view}, add, {axes})", "reduction", **GRID)


def test_softmax_of_rows_that_wait_in_the_result():
    typical = {"x": (None, (0, 5000, 9000))}
    check("x: f32[m, n]", "softmax(x, 1)", "rows", shapes=typical, m=[3, 2, 0, 5], n=[1, 37, 9, 4099])


@pytest.mark.parametrize("shape", ["300, 260", "33, 2100", "2100, 33"])
def test_large_transposes(shape):
    check(f"x: f32[{shape}]", "transpose(x, [1, 0])", "elementwise")


@pytest.mark.parametrize("body", ["trunc_div(x, z)", "floor_div(x, z)", "trunc_mod(x, z)", "floor_mod(x, z)"])
@pytest.mark.parametrize("bits", [23, 24, 31])
def test_int32_quotients_just_short_of_a_whole_number(body, bits):
    random = np.random.default_rng(bits)
    z = (2 ** random.uniform(0, bits + 1, 4096)).astype(np.int64) * random.choice([-1, 1], 4096)
    x = (2**bits - 1) // z * z * random.choice([-1, 1], 4096) + random.integers(-1, 2, 4096)
    x, z = x.clip(-(2**bits), 2**bits - 1).astype(np.int32), z.astype(np.int32)
    z[::97], z[1::97], x[1::194] = 0, -1, -(2**bits)
    source = program("x: i32[4096], z: i32[4096]", body)
    fast, plain = (ferrule.load(source, **options).run({"x": x, "z": z})["y"] for options in ({}, {"passes": []}))
    np.testing.assert_array_equal(fast, plain)
