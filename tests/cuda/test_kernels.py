"""Each family of generated GPU kernels, against the plain pipeline."""

import numpy as np
import pytest
from gpu_check import check, with_typical
from kernel_check import constant, program, random, sample, with_specials
from random_forest import MODES, Forest, ensemble, rows

import ferrule

# Around the sizes of warps, tiles and blocks.
EDGES = [0, 1, 15, 16, 17, 31, 33, 64, 65, 129, 300]
GRID = {"m": [0, 1, 3, 4, 5, 37, 2, 130], "n": [7, 1, 0, 32, 33, 129, 2100, 5]}
IMAGES = {"n": [1, 2, 0, 1], "d": [5, 6, 5, 7], "h": [7, 9, 8, 16], "w": [7, 10, 8, 29]}
PRODUCT = '"ab,bc->ac"'


def whole_numbers(shape, dtype):
    """Their sums are exact in any order."""
    return sample(shape, np.dtype(np.int8)).astype(dtype)


@pytest.mark.parametrize(
    "body",
    [
        "add(mul(x, z), tanh(x))",
        "gelu(sub(x, z))",
        "select(less(x, z), exp(x), sin(mul(x, f32(1e7))))",
        "transpose(mul(x, z), [1, 0])",
        "pad(x, f32(1), [1, 2], [0, 3])",
        "slice(x, [0, n - 1], [m, n], [1, -1])",
        "concat(exp(x), neg(x), 1)",
        "concat(x, x, 0)",
    ],
)
def test_elementwise_work_and_index_maps(body):
    check("x: f32[m, n], z: f32[n]", body, "elementwise", **GRID)


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "i64", "f16", "bf16", "f64"])
def test_elementwise_of_other_types(dtype):
    body = f"max(mul(x, z), cast(less(x, z), {dtype}))"
    check(f"x: {dtype}[n], z: {dtype}[n]", body, "elementwise", make=whole_numbers, n=EDGES)


@pytest.mark.parametrize("dtype", ["i8", "u16", "i32", "i64", "f16", "bf16", "f64"])
def test_whole_vectors_of_other_types_with_padding(dtype):
    body = f"pad(max(x, z), {dtype}(1), [1, 0], [2, 0])"
    check(f"x: {dtype}[300, 128], z: {dtype}[128]", body, "elementwise", make=whole_numbers)
    check(f"x: {dtype}[300, 128]", f"pad(x, {dtype}(0), [1, 0], [2, 0])", "elementwise", make=whole_numbers)
    check(f"x: {dtype}[37, 100]", "sub(x, reduce(x, max, [1]))", "rows", make=whole_numbers)


def test_integer_division_by_zero_gives_zero():
    check("x: i64[n], z: i64[n]", "add(trunc_div(x, z), floor_mod(x, z))", "elementwise", n=[300])


@pytest.mark.parametrize("axes", [[0], [1], [0, 1]], ids=str)
@pytest.mark.parametrize("length", ["n", 1000])
def test_reduction(axes, length):
    sizes = GRID if length == "n" else {"m": [0, 1, 70]}
    check(f"x: f32[m, {length}]", f"sqrt(reduce(mul(x, x), add, {axes}))", "reduction", **sizes)


@pytest.mark.parametrize("axis", [0, 1])
def test_long_sums_are_cut_into_parts(axis):
    shape = "n, 3" if axis == 0 else "3, n"
    body = f"neg(reduce(x, add, [{axis}]))"
    check(f"x: i32[{shape}]", body, "reduction", n=[64, 65, 4095, 4096, 4097, 100_003])
    check(f"x: i32[{shape.replace('n', '70001')}]", body, "reduction")


@pytest.mark.parametrize("rows", [3, 700], ids=["a block for each", "a warp for each"])
@pytest.mark.parametrize(
    ("dtype", "combine"),
    [("f64", "add"), ("i64", "min"), ("i32", "add"), ("i8", "min"), ("u8", "max"), ("f16", "add"), ("bool", "max")],
)
def test_threads_exchange_any_type(dtype, combine, rows):
    length = 999 if rows == 3 else 99
    check(f"x: {dtype}[{rows}, {length}]", f"reduce(x, {combine}, [1])", "reduction")


@pytest.mark.parametrize("combine", ["add", "min", "max"])
def test_reduction_keeps_nan_and_infinity(combine):
    check("x: f32[9, 700]", f"reduce(x, {combine}, [1])", "reduction", make=with_specials)


@pytest.mark.parametrize("length", ["n", 2, 77, 384, 5000])
@pytest.mark.parametrize("body", ["softmax(x, 1)", "layer_norm(add(x, z), z, z, 1)", "rms_norm(x, z, 1)"])
def test_rows(body, length):
    sizes = GRID if length == "n" else {"m": [0, 1, 7]}
    check(f"x: f32[m, {length}], z: f32[{length}]", body, "rows", tolerance=1e-4, **sizes)


def test_rows_keep_nan_and_infinity_to_themselves():
    check("x: f32[m, n]", "softmax(x, 1)", "rows", make=with_specials, m=[9, 9], n=[5, 131])


@pytest.mark.parametrize(
    ("combine", "window"),
    [
        ("max", "[1, 3, 3, 1], [1, 2, 2, 1], [1, 1, 1, 1], [0, 1, 1, 0], [0, 1, 1, 0]"),
        ("add", "[1, 3, 2, 1], [1, 1, 3, 1], [1, 2, 3, 1], [0, 2, 0, 0], [0, 1, 4, 0]"),
        ("add", "[1, 7, 7, 19], [1, 1, 1, 1], [1, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 0]"),
    ],
)
def test_pool(combine, window):
    check("x: f32[n, h, w, 19]", f"reduce_window(x, {combine}, {window})", "windows", **IMAGES)


def convolve(x, w, axes, strides=1, dilations=1, before=0, after=0, groups=1):
    lists = [value if isinstance(value, list) else [value] * axes for value in (strides, dilations, before, after)]
    return f"convolve({x}, {w}, {', '.join(map(str, lists))}, {groups})"


@pytest.mark.parametrize(
    ("weights", "settings", "kind"),
    [
        ((19, 1, 3, 3), {"groups": 19, "before": 1, "after": 1}, "windows"),
        ((19, 1, 5, 3), {"groups": 19, "strides": 2, "dilations": [1, 2], "after": 2}, "windows"),
        ((12, 1, 3, 3), {"groups": 4, "after": 2}, "windows"),
        ((1, 16, 3, 3), {"before": 1}, "windows"),
        ((19, 3, 7, 7), {"strides": 2, "before": 3, "after": 3}, "convolution"),
        ((70, 32, 3, 3), {"before": 1, "after": 1}, "convolution"),
        ((33, 17, 1, 1), {"strides": 2}, "convolution"),
        ((16, 18, 2, 3), {"strides": [2, 3], "dilations": [3, 2], "before": [-1, 2]}, "convolution"),
        ((27, 5, 3, 3), {"groups": 3, "before": 1, "after": 1}, "convolution"),
        ((11, 5, 7), {"strides": 3, "before": 3, "after": 3}, "convolution"),
        ((9, 3, 2, 3, 2), {"strides": [1, 2, 1], "before": [1, 0, 1], "after": [0, 1, 1]}, "convolution"),
    ],
    ids=str,
)
def test_convolution(weights, settings, kind):
    axes = len(weights) - 2
    x = f"x: f32[n, {', '.join('dhw'[-axes:])}, {weights[1] * settings.get('groups', 1)}]"
    result = convolve("x", f"{constant(*weights)}, {constant(weights[0])}", axes, **settings)
    check(x, f"max({result}, f32(0))", kind, **IMAGES)


def test_convolution_with_weights_that_are_an_input():
    body = convolve("transpose(x, [0, 2, 3, 1])", "k", 2, before=1, after=1)
    check("x: f32[n, 6, h, w], k: f32[20, 6, 3, 3]", body, "convolution", **IMAGES)


@pytest.mark.parametrize(("m", "k", "n"), [(8, 8, 8), (64, 16, 64), (97, 31, 33), (9, 2500, 70), (1100, 20, 500)])
def test_matmul_of_fixed_sizes(m, k, n):
    check(f"x: f32[{m}, {k}], w: f32[{k}, {n}]", f"matmul(x, w, {constant(n)}, {PRODUCT})", "matmul")


@pytest.mark.parametrize("equation", ["ab,bc->ac", "ab,cb->ac", "ba,bc->ac", "ab,bc->ca"])
def test_matmul_in_vectors_whose_tiles_overhang(equation):
    sizes = {"a": 76, "b": 52, "c": 140}
    x, w = (", ".join(str(sizes[letter]) for letter in letters) for letters in equation[:5].split(","))
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "matmul")


@pytest.mark.parametrize("equation", ["ab,bc->ac", "ab,cb->ac", "ba,bc->ac", "ab,bc->ca"])
def test_matmul_of_any_sizes(equation):
    x, w = (", ".join(letters) for letters in equation[:5].split(","))
    sizes = {"a": EDGES, "b": EDGES[7:] + EDGES[:7], "c": EDGES[3:] + EDGES[:3]}
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "matmul", **sizes)


def test_a_deep_matmul_has_fewer_parts_as_its_rows_grow():
    body = f"gelu(add(matmul(x, {constant(1000, 24)}, {PRODUCT}), z))"
    check("x: f32[m, 1000], z: f32[m, 24]", body, "matmul", typical={"m": 16}, m=[1, 16, 40, 0, 700])


@pytest.mark.parametrize("dtype", ["f32", "f64", "i32"])
@pytest.mark.parametrize("depth", [33, 100, 250])
def test_the_threads_of_a_block_share_out_the_depth(dtype, depth):
    check(f"x: {dtype}[37, {depth}], w: {dtype}[{depth}, 45]", f"matmul(x, w, {PRODUCT})", "matmul", make=whole_numbers)


def test_a_run_far_larger_than_the_typical_one_has_tiles_of_its_own():
    body = f"tanh(matmul(x, {constant(40, 700)}, {constant(700)}, {PRODUCT}))"
    check("x: f32[m, 40]", body, "matmul", tolerance=1e-4, typical={"m": 5}, m=[5, 128, 129, 300])


@pytest.mark.parametrize(("rows", "launches"), [(16, 2), (2000, 1)])
def test_a_second_launch_is_only_for_a_deep_product_with_few_tiles(emulator, rows, launches):
    source = program("x: f32[m, 4000]", f"matmul(x, {constant(4000, 16)}, {PRODUCT})")
    model = ferrule.load(with_typical(source, m=16), target="cuda", cache=False)
    feed = {"x": np.ones((rows, 4000), np.float32)}
    assert emulator.change_in(["kernels_run"], lambda: model.run(feed)) == {"kernels_run": launches}


def test_a_product_that_is_typically_deep_takes_any_depth():
    sizes = {"m": [16, 16, 3, 0, 40], "k": [4000, 1, 0, 50, 700]}
    check("x: f32[m, k], w: f32[k, 24]", f"matmul(x, w, {PRODUCT})", "matmul", typical={"m": 16, "k": 4000}, **sizes)


def test_a_run_in_one_part_keeps_no_room_for_partial_sums(emulator):
    source = program("x: f32[m, k], w: f32[k, 64]", f"matmul(x, w, {PRODUCT})")
    model = ferrule.load(with_typical(source, m=16, k=4000), target="cuda", cache=False)
    feed = {"x": np.ones((4000, 1), np.float32), "w": np.ones((1, 64), np.float32)}
    result_bytes = 4000 * 64 * 4
    assert emulator.change_in(["live_bytes"], lambda: model.run(feed))["live_bytes"] < 2 * result_bytes


@pytest.mark.parametrize("equation", ["nab,nbc->nac", "nab,bc->nac", "anb,cnb->nac", "anb,nbc->anc", "bna,nbc->ac"])
def test_contraction(equation):
    x, w = (", ".join(letters) for letters in equation.split("->")[0].split(","))
    sizes = {"n": [3, 1, 0, 2], "a": [14, 1, 3, 70], "b": [37, 1, 2, 0], "c": [19, 1, 4, 40]}
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "matmul", **sizes)


@pytest.mark.parametrize("equation", ["b,b->", "ab,ab->a", "a,b->ab", "b,ba->a"])
def test_contraction_that_is_no_matrix_product(equation):
    x, w = (", ".join(letters) for letters in equation.split("->")[0].split(","))
    check(f"x: f32[{x}], w: f32[{w}]", f'matmul(x, w, "{equation}")', "reduction", a=EDGES, b=EDGES[::-1])


@pytest.mark.parametrize("dtype", ["f64", "i32", "i64", "u8"])
def test_matmul_of_other_types(dtype):
    check(f"x: {dtype}[21, 35], w: {dtype}[35, 41]", f"matmul(x, w, {PRODUCT})", "matmul")


def test_matmul_keeps_nan_and_infinity_to_their_rows_and_columns():
    check("x: f32[29, 21], w: f32[21, 35]", f"matmul(x, w, {PRODUCT})", "matmul", make=with_specials)


def test_matmul_of_packed_weights():
    body = f"packed_matmul(x, {constant(40, 32, dtype='u8')}, {constant(40, 2)}, f32(8), 4, 32)"
    check("x: f32[m, 64]", body, "matmul", m=[1, 19])


@pytest.mark.parametrize("rows", [1, "m"])
def test_a_few_rows_times_wide_weights(rows):
    sizes = {"m": [1, 3, 16, 17, 0]} if rows == "m" else {}
    body = f"neg(matmul(mul(x, f32(0.5)), {constant(800, 256)}, {PRODUCT}))"
    check(f"x: f32[{rows}, 800]", body, "elementwise, matmul" if sizes else "elementwise, reduction", **sizes)


def test_attention():
    body = """scores = softmax(matmul(q, k, "nad,nbd->nab"), 2)
              matmul(scores, v, "nab,nbd->nad")"""
    parameters = "q: f32[2, a, 24], k: f32[2, b, 24], v: f32[2, b, 24]"
    check(parameters, body, "matmul, rows, matmul", tolerance=1e-4, a=[1, 37], b=[70, 37])


@pytest.mark.parametrize("axis", [0, 1])
def test_scan(axis):
    check("x: f32[m, n]", f"scan(x, add, {axis})", "scan", **GRID)


@pytest.mark.parametrize("combine", ["replace", "add"])
def test_scatter_keeps_the_order_of_its_updates(combine):
    def make(shape, dtype):
        return random.integers(-3, 3, shape) if dtype == np.int64 else sample(shape, dtype)

    body = f'scatter(x, check_indices(i, 3), u, 0, "{combine}")'
    parameters = "x: f32[3, n], i: i64[m, n], u: f32[m, n]"
    check(parameters, body, "check_indices, scatter", make=make, **GRID)


@pytest.mark.parametrize("votes", [lambda tree: [tree % 3], lambda tree: [random.integers(3)]], ids=["own", "any"])
def test_tree_ensembles(votes):
    source = ensemble(Forest(leaves=(2, 20), modes=MODES, votes=votes), 3)
    plain, on_gpu = ferrule.load(source, passes=[]), ferrule.load(source, target="cuda")
    for count in (0, 1, 70):
        feed = {"x": rows(count)}
        np.testing.assert_array_equal(on_gpu.run(feed)["scores"], plain.run(feed)["scores"], strict=True)
