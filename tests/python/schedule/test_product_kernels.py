"""Matmul, convolution and Winograd, which share the register tile."""

import numpy as np
import pytest
from kernel_check import check, constant, kinds_of, program, sample, with_specials

import ferrule

# Around the widths of vectors and tiles.
EDGES = [0, 1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 23, 24, 25, 31, 33, 63, 65, 97]
PRODUCT = '"ab,bc->ac"'


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [(1, 1, 2), (1, 300, 67), (5, 7, 3), (6, 16, 16), (7, 9, 17), (13, 257, 33), (97, 31, 8), (4, 0, 9), (0, 3, 9)],
)
def test_matmul_of_fixed_sizes(m, k, n, is_constant):
    parameters, right = (
        (f"x: f32[{m}, {k}]", constant(k, n)) if is_constant else (f"x: f32[{m}, {k}], w: f32[{k}, {n}]", "w")
    )
    check(parameters, f"matmul(x, {right}, {PRODUCT})", "matmul")


@pytest.mark.parametrize(("k", "n"), [(1, 2), (5, 7), (16, 48), (33, 65), (300, 19)])
def test_matmul_of_any_rows(k, n):
    check(f"x: f32[m, {k}]", f"matmul(x, {constant(k, n)}, {constant(n)}, {PRODUCT})", "matmul", m=EDGES)


@pytest.mark.parametrize("equation", ["ab,bc->ac", "ab,cb->ac", "ba,bc->ac", "ba,cb->ac", "ab,bc->ca"])
def test_matmul_of_any_sizes(equation):
    x, w = (", ".join(letters) for letters in equation[:5].split(","))
    sizes = {"a": EDGES, "b": EDGES[7:] + EDGES[:7], "c": EDGES[::-1]}
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "matmul", **sizes)


def test_matmul_with_more_weights_and_rows_than_the_cache_holds():
    check("x: f32[m, 701]", f"matmul(x, {constant(701, 203)}, {PRODUCT})", "matmul", m=[0, 1, 13, 431])
    check("x: f32[m, 1500], w: f32[1500, 37]", f"matmul(x, w, {PRODUCT})", "matmul", m=[289, 611])


@pytest.mark.parametrize(
    "equation",
    [
        "nab,nbc->nac",
        "nab,bc->nac",
        "ab,nbc->nac",
        "anb,bnc->nac",
        "anb,nbc->anc",
        "anb,nbc->ac",
        "bna,nbc->ac",
        "b,bc->c",
        "cb,b->c",
    ],
)
@pytest.mark.parametrize("is_constant", [True, False])
def test_contraction(equation, is_constant):
    x, w = equation.split("->")[0].split(",")
    fixed = {"n": 3, "b": 5, "c": 19}
    if is_constant:
        shape = ", ".join(str(fixed.get(letter, letter)) for letter in x)
        check(f"x: f32[{shape}]", f'matmul(x, {constant(*map(fixed.get, w))}, "{equation}")', "matmul", a=[0, 1, 14])
    else:
        parameters = f"x: f32[{', '.join(x)}], w: f32[{', '.join(w)}]"
        sizes = {"n": [3, 1, 0, 2], "a": [14, 1, 3, 7], "b": [5, 1, 2, 0], "c": [19, 1, 4, 40]}
        check(parameters, f'matmul(x, w, "{equation}")', "matmul", **sizes)


@pytest.mark.parametrize("equation", ["b,b->", "ab,ab->a", "ab,ab->ab", "a,b->ab", "ba,ba->a"])
def test_contraction_that_is_no_matrix_product(equation):
    x, w = (", ".join(letters) for letters in equation.split("->")[0].split(","))
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "reduction", a=EDGES, b=EDGES[::-1])


@pytest.mark.parametrize(
    "view",
    [
        "slice({}, [1, 2], [19, 19], [1, 1])",
        "slice({}, [39, 1], [19, 19], [-2, 2])",
        "slice({}, [3, 39], [19, 19], [1, -1])",
        "transpose(slice({}, [0, 1], [19, 19], [2, 1]), [1, 0])",
        "broadcast(slice({}, [3, 0], [1, 19], [1, 1]), [19, 19])",
        "broadcast(slice({}, [0, 3], [19, 1], [1, 1]), [19, 19])",
    ],
)
def test_matmul_reads_views_where_they_lie(view):
    check("x: f32[40, 40], w: f32[40, 40]", f"matmul({view.format('x')}, {view.format('w')}, {PRODUCT})", "matmul")


def test_matmul_broadcasts_its_batch_at_run_time():
    body = 'matmul(broadcast(x, [3, 7, 5]), broadcast(w, [3, 5, 9]), "nab,nbc->nac")'
    check("x: f32[p, 7, 5], w: f32[q, 5, 9]", body, "matmul", p=[1, 3, 1, 3], q=[1, 1, 3, 3])


@pytest.mark.parametrize("columns", [5, 32, 43])
@pytest.mark.parametrize(
    "epilogue",
    [
        "max(y, f32(0))",
        "gelu(add(y, same))",
        "mul(add(y, row), column)",
        "add(y, maybe)",
        "add(y, transpose(turned, [2, 1, 0]))",
        "cast(y, f16)",
        "select(less(same, f32(0)), y, row)",
        "add(y, pad(slice(same, [0, 0, 0], [n, m, 2], [1, 1, 1]), f32(7), [0, 0, 1], [0, 0, C - 3]))",
    ],
)
def test_matmul_with_an_epilogue(epilogue, columns):
    parameters = (
        "x: f32[n, m, 9], same: f32[n, m, C], row: f32[C], column: f32[m, 1], turned: f32[C, m, n], maybe: f32[n, p, q]"
    )
    epilogue = epilogue.replace("maybe", "broadcast(maybe, [n, m, C])").replace("C", str(columns))
    body = f'y = matmul(x, {constant(9, columns)}, "nab,bc->nac")\n{epilogue}'
    sizes = {"n": [1, 2, 3, 0], "m": [1, 7, 13, 4], "p": [1, 7, 1, 4], "q": [columns, 1, 1, columns]}
    check(parameters.replace("C", str(columns)), body, "matmul", **sizes)


def test_matmul_whose_epilogue_chooses_between_strings():
    body = f'select(less(matmul(x, {constant(9, 21)}, {PRODUCT}), f32(0)), str("below"), str("above"))'
    check("x: f32[m, 9]", body, "matmul", m=[1, 7])


def test_matmul_keeps_nan_and_infinity_to_their_rows_and_columns():
    check("x: f32[29, 7], w: f32[7, 35]", f"matmul(x, w, {PRODUCT})", "matmul", make=with_specials)


@pytest.mark.parametrize("dtype", ["f16", "i8", "f64"])
def test_matmul_widens_stored_weights(dtype):
    check("x: f32[m, 300]", f"matmul(x, cast({constant(300, 37, dtype=dtype)}, f32), {PRODUCT})", "matmul", m=[5])


@pytest.mark.parametrize(
    ("dtype", "kind"), [("f64", "matmul"), ("i32", "integer_matmul"), ("i64", "integer_matmul"), ("u8", "reduction")]
)
def test_matmul_of_other_types(dtype, kind):
    sizes = {"a": [1, 7, 0, 3], "b": [1, 33, 2, 0], "c": [1, 41, 5, 70]}
    check(f"x: {dtype}[a, b], w: {dtype}[b, c]", f"matmul(x, w, {PRODUCT})", kind, **sizes)


def convolve(x, w, axes, strides=1, dilations=1, before=0, after=0, groups=1):
    lists = [value if isinstance(value, list) else [value] * axes for value in (strides, dilations, before, after)]
    return f"convolve({x}, {w}, {', '.join(map(str, lists))}, {groups})"


SPACES = {"n": [1, 2, 0, 1], "d": [5, 6, 5, 7], "h": [7, 9, 8, 16], "w": [7, 10, 8, 29]}


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ((19, 3, 3, 3), {"strides": 2, "before": 1, "after": 1}),
        ((8, 1, 5, 5), {"before": 2, "after": 2}),
        ((7, 17, 1, 1), {}),
        ((33, 16, 1, 1), {"strides": 2}),
        ((5, 16, 1, 1), {"before": [2, 0], "after": [0, 3]}),
        ((9, 17, 3, 2), {"strides": [2, 3], "before": [0, 3], "after": [4, 1]}),
        ((9, 4, 3, 3), {"strides": [1, 2], "before": [1, 0], "after": [1, 0]}),
        ((16, 18, 2, 3), {"strides": 2, "dilations": [3, 2], "before": 2}),
        ((6, 5, 3, 3), {"strides": 2, "before": [-1, 1], "after": [1, -2]}),
        ((21, 2, 3, 3), {"groups": 3, "before": 1, "after": 1}),
        ((34, 9, 1, 1), {"groups": 2}),
        ((12, 1, 3, 3), {"groups": 4, "after": 2}),
        ((11, 5, 7), {"strides": 3, "before": 3, "after": 3}),
        ((10, 16, 3), {"groups": 2, "dilations": 3, "before": 9}),
        ((9, 3, 2, 3, 2), {"strides": [1, 2, 1], "before": [1, 0, 1], "after": [0, 1, 1]}),
        ((4, 16, 3, 1, 2), {"dilations": 2, "before": 1}),
    ],
    ids=str,
)
def test_convolution(weights, settings, is_constant):
    axes = len(weights) - 2
    x = f"x: f32[n, {', '.join('dhw'[-axes:])}, {weights[1] * settings.get('groups', 1)}]"
    parameters, w = (x, constant(*weights)) if is_constant else (f"{x}, k: f32{list(weights)}", "k")
    check(parameters, convolve("x", f"{w}, {constant(weights[0])}", axes, **settings), "convolution", **SPACES)


@pytest.mark.parametrize(("height", "width"), [(1, 1), (1, 9), (9, 1), (2, 2), (45, 37)])
@pytest.mark.parametrize("channels", [3, 16])
def test_convolution_of_fixed_sizes(height, width, channels):
    body = convolve("x", constant(20, channels, 3, 3), 2, strides=2, before=1, after=1)
    check(f"x: f32[1, {height}, {width}, {channels}]", body, "convolution")


def test_convolution_with_more_weights_and_rows_than_the_cache_holds():
    body = convolve("x", constant(70, 130, 3, 3), 2, strides=3, before=1, after=1)
    check("x: f32[1, h, w, 130]", body, "convolution", h=[1, 61], w=[1, 67])


@pytest.mark.parametrize(
    "view",
    [
        "transpose(x, [0, 2, 1, 3])",
        "transpose(x, [0, 2, 3, 1])",
        "slice(x, [0, 1, 15, 0], [n, 7, 7, 16], [1, 2, -1, 1])",
        "broadcast(slice(x, [0, 0, 0, 0], [n, 16, 1, 16], [1, 1, 1, 1]), [n, 16, 5, 16])",
    ],
)
@pytest.mark.parametrize("taps", [1, 3])
def test_convolution_of_a_view(view, taps):
    check(
        "x: f32[n, 16, 16, 16], k: f32[9, 16, T, T]".replace("T", str(taps)),
        convolve(view, "k", 2),
        "convolution",
        n=[1, 3],
    )


def test_convolution_pads_at_run_time():
    body = f"convolve(x, {constant(9, 17, 3, 3)}, [2, 2], [1, 1], [h % 2, 1], [1, w % 3], 1)"
    check("x: f32[1, h, w, 17]", body, "convolution", h=[2, 5, 8], w=[3, 4, 5])


def test_convolution_copies_an_input_whose_size_is_derived():
    x = "slice(x, [0, 0, 0, 0], [n, (h + 1) // 2, min(w, 9), 3], [1, 2, 1, 1])"
    body = convolve(x, constant(9, 3, 3, 3), 2, strides=2, before=1, after=1)
    check("x: f32[n, h, w, 3]", body, "convolution", **SPACES)


def test_grouped_convolution_with_an_epilogue():
    y = convolve("x", constant(22, 3, 3, 3), 2, before=1, after=1, groups=2)
    parameters = "x: f32[n, h, w, 6], r: f32[n, h, w, 22], s: f32[n, 1, 1, 22]"
    check(parameters, f"hard_swish(mul(add({y}, r), s))", "convolution", **SPACES)


def test_convolution_keeps_nan_and_infinity_to_their_windows():
    body = convolve("x", constant(9, 16, 3, 3), 2, strides=2, before=1, after=1)
    check("x: f32[2, 13, 13, 16]", body, "convolution", make=with_specials)


def check_winograd(parameters, body, **sizes):
    # The transforms subtract numbers far larger than the result.
    check(parameters, body, "winograd", tolerance=5e-5, **sizes)


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ((32, 32, 3, 3), {"before": 1, "after": 1}),
        ((43, 37, 3, 3), {"before": [0, 2], "after": [3, 0]}),
        ((48, 33, 3, 3), {"dilations": [2, 3], "before": 2, "after": 3}),
        ((33, 32, 5, 5), {"before": 2, "after": 2}),
        ((64, 67, 2, 3), {}),
        ((64, 67, 1, 3), {"before": 1}),
        ((67, 64, 5, 1), {"after": 2}),
        ((65, 67, 3), {"before": 1, "after": 1}),
        ((64, 64, 5), {"dilations": 3, "before": 6, "after": 6}),
        ((64, 64, 7), {"before": 3, "after": 3}),
    ],
    ids=str,
)
def test_winograd(weights, settings):
    axes = len(weights) - 2
    body = convolve("x", f"{constant(*weights)}, {constant(weights[0])}", axes, **settings)
    typical = {"x": (None, *[(1, 24 if axes == 2 else 500, 1000)] * axes, None)}
    check_winograd(f"x: f32[n, {', '.join('hw'[-axes:])}, {weights[1]}]", body, shapes=typical, **SPACES)


@pytest.mark.parametrize(
    ("taps", "strides", "before"), [((3, 3), [2, 2], 1), ((3, 4), [1, 2], 0), ((5, 3), [2, 1], 2), ((4, 4), [2, 2], 1)]
)
def test_winograd_with_a_stride(taps, strides, before):
    body = convolve("x", constant(128, 131, *taps), 2, strides=strides, before=before, after=1)
    typical = {"x": (None, (1, 96, 1000), (1, 96, 1000), None)}
    sizes = {"n": [1, 2, 0, 1], "h": [7, 17, 18, 22], "w": [7, 18, 18, 29]}
    check_winograd("x: f32[n, h, w, 131]", body, shapes=typical, make=with_specials, **sizes)


def test_winograd_with_a_block_for_each_thread():
    body = convolve("x", constant(33, 32, 3, 3), 2, before=1, after=1)
    typical = {"x": (1, (1, 300, 300), (1, 300, 300), 32)}
    check_winograd("x: f32[1, h, w, 32]", body, shapes=typical, h=[1, 3, 61], w=[1, 2, 67])


def test_winograd_with_more_patches_than_expected():
    body = convolve("x", constant(32, 32, 3, 3), 2, before=1, after=1)
    check_winograd("x: f32[n, 14, 15, 32]", body, n=[1, 11])


@pytest.mark.parametrize("x", ["x", "transpose(x, [0, 2, 1, 3])", "transpose(x, [0, 2, 3, 1])"])
def test_winograd_with_an_epilogue(x):
    y = convolve(x, constant(35, 33, 3, 3), 2, before=1, after=1)
    check_winograd("x: f32[1, 33, 33, 33], r: f32[1, 33, 33, 35], s: f32[33, 1]", f"max(mul(add({y}, r), s), f32(0))")


def test_winograd_can_be_switched_off():
    source = program("x: f32[1, 28, 28, 32]", convolve("x", constant(32, 32, 3, 3), 2))
    assert kinds_of(ferrule.load(source)) == ["winograd"]
    direct = ferrule.load(source, disable_passes=["winograd"])
    assert kinds_of(direct) == ["convolution"]

    x = sample((1, 28, 28, 32), np.dtype(np.float32))
    x[0, 10, 10, 0] = np.nan
    assert np.isnan(direct.run({"x": x})["y"]).sum() == 3 * 3 * 32


@pytest.mark.parametrize("is_constant", [True, False])
@pytest.mark.parametrize("equation", ["ab,bc->ac", "ba,cb->ac"])
@pytest.mark.parametrize("dtype", ["f64", "i32", "i64", "u32"])
def test_matmul_of_wide_types(dtype, equation, is_constant):
    x, w = ("m, 37", (37, 43)) if equation[0] == "a" else ("37, m", (43, 37))
    parameters = f"x: {dtype}[{x}]" + ("" if is_constant else f", w: {dtype}{list(w)}")
    right = constant(*w, dtype=dtype) if is_constant else "w"
    check(parameters, f'matmul(x, {right}, "{equation}")', "matmul" if dtype == "f64" else "integer_matmul", m=EDGES)


def test_float64_contraction_over_several_axes():
    check("x: f64[5, m, 7], w: f64[5, 7, 19]", 'matmul(x, w, "bac,bcd->ad")', "matmul", m=[1, 2, 13])


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ((32, 32, 3, 3, 3), {"before": 1, "after": 1}),
        ((35, 16, 2, 3, 3), {"strides": [2, 1, 1], "dilations": [2, 1, 1], "before": [2, 0, 1]}),
        ((43, 37, 1, 3, 3), {"before": [0, 1, 1], "after": [0, 1, 1]}),
        ((64, 67, 5, 1, 1), {"before": [2, 0, 0], "after": [2, 0, 0]}),
        ((48, 33, 3, 3, 1), {"strides": [1, 1, 2], "before": 1}),
    ],
    ids=str,
)
def test_winograd_on_volumes(weights, settings):
    body = convolve("x", f"{constant(*weights)}, {constant(weights[0])}", 3, **settings)
    typical = {"x": (None, *[(1, 24, 100)] * 3, None)}
    check_winograd(f"x: f32[n, d, h, w, {weights[1]}]", body, shapes=typical, **SPACES)


def test_winograd_keeps_nan_and_infinity_to_their_windows_in_a_volume():
    body = convolve("x", constant(32, 32, 3, 3, 3), 3, before=1, after=1)
    check_winograd("x: f32[1, 6, 16, 16, 32]", body, make=with_specials)


def test_a_wide_dilation_on_large_and_small_images():
    body = convolve("x", constant(32, 32, 3, 3), 2, dilations=6, before=6, after=6)
    typical = {"x": (1, (1, 96, 200), (1, 96, 200), 32)}
    check_winograd("x: f32[1, h, w, 32]", body, shapes=typical, h=[1, 7, 48, 25], w=[1, 13, 47, 48])


@pytest.mark.parametrize("first_weight", ["f32(1)", "f32(inf)"])
def test_taps_that_read_only_padding(first_weight):
    scale = f"concat(reshape({first_weight}, [1, 1, 1, 1]), f32[18, 1, 1, 1](1), 0)"
    body = convolve("x", f"mul({constant(19, 16, 3, 3)}, {scale})", 2, dilations=9, before=9, after=9)
    model = ferrule.load(program("x: f32[2, 11, 5, 16]", body))
    x = sample([2, 11, 5, 16], np.dtype("f4"))
    expected = ferrule.load(program("x: f32[2, 11, 5, 16]", body), passes=[]).run({"x": x})["y"]
    assert kinds_of(model) == ["convolution"]
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        ((3, 32, 9, 9), {"before": 4, "after": 4}),
        ((2, 40, 3, 3), {"dilations": [2, 3], "before": [1, 3], "after": 2}),
        ((3, 33, 2, 5), {"strides": [2, 1], "after": 2}),
        ((2, 64, 7), {"before": 3}),
    ],
    ids=str,
)
def test_convolution_to_a_few_features(weights, settings):
    axes = len(weights) - 2
    body = convolve("x", f"{constant(*weights)}, {constant(weights[0])}", axes, **settings)
    parameters = f"x: f32[n, {', '.join('hw'[-axes:])}, {weights[1]}]"
    check(parameters, body, "convolution elementwise", make=with_specials, **SPACES)


@pytest.mark.parametrize("width", [1, 2])
def test_a_convolution_to_a_few_features_refuses_too_small_an_input(width):
    model = ferrule.load(program("x: f32[1, h, w, 64]", convolve("x", constant(2, 64, 3, 3), 2)))
    assert kinds_of(model) == ["convolution", "elementwise"]
    with pytest.raises(ferrule.InputError, match="a window that spans 3 does not fit"):
        model.run({"x": np.zeros((1, 5, width, 64), np.float32)})
