"""Which nodes share a kernel."""

import numpy as np
import pytest
from kernel_check import check, constant, kinds_of, program

import ferrule

PARAMETERS = "x: f32[n, n], z: f32[n, n], row: f32[n]"
PRODUCT = 'matmul(x, z, "ab,bc->ac")'
CASES = {
    "a chain": ("tanh(add(exp(x), z))", "elementwise"),
    "a diamond": ("t = exp(x)\nmul(tanh(t), neg(t))", "elementwise"),
    "views": ("add(transpose(exp(x), [1, 0]), slice(z, [0, n - 1], [n, n], [1, -1]))", "elementwise"),
    "work that a broadcast would repeat": ("add(x, exp(row))", "elementwise elementwise"),
    "a value read at two places": ("t = exp(x)\nadd(t, transpose(t, [1, 0]))", "elementwise elementwise"),
    "an intermediate that is an output": ("t = exp(x)\ny = neg(t)\nreturn t, y", "elementwise elementwise"),
    "a view for two kernels": (
        "t = transpose(x, [1, 0])\na = add(t, z)\nb = mul(t, z)\nreturn a, b",
        "elementwise elementwise",
    ),
    "a reshape": ("reshape(exp(x), [n * n])", "elementwise"),
    "an epilogue that reads the operand too": (f"add({PRODUCT}, x)", "matmul"),
    "work on an operand of a product": ('matmul(exp(x), z, "ab,bc->ac")', "elementwise matmul"),
    "two products": (f'add({PRODUCT}, matmul(z, x, "ab,bc->ac"))', "matmul matmul"),
    "a product before a softmax": (f"softmax({PRODUCT}, 1)", "matmul rows"),
    "both sides of a reduction": ("sqrt(reduce(mul(x, z), max, [0]))", "reduction"),
    "two softmaxes": ("add(softmax(x, 1), softmax(z, 1))", "rows"),
    "a reduction across the rows": ("sub(x, reduce(x, max, [0]))", "reduction elementwise"),
    "deviations that a sum and the result both read": (
        "d = sub(x, reduce(x, max, [0]))\nmul(d, reduce(mul(d, d), add, [0]))",
        "reduction reduction elementwise",
    ),
    "a row's total used by other rows": ("sub(x, transpose(reduce(x, max, [1]), [1, 0]))", "reduction elementwise"),
    "a row's total that is an output": ("t = reduce(x, add, [1])\ny = sub(x, t)\nreturn t, y", "reduction elementwise"),
    "attention": (f'matmul(softmax({PRODUCT}, 1), z, "ab,bc->ac")', "attention"),
    "attention whose weights are an output": (
        f'p = softmax({PRODUCT}, 1)\ny = matmul(p, z, "ab,bc->ac")\nreturn p, y',
        "matmul rows matmul",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_fusion(case):
    check(PARAMETERS, *CASES[case], n=[0, 1, 11])


def test_an_attention_with_its_values_first_is_a_chain():
    body = """weights = softmax(matmul(q, k, "hmd,hnd->hmn"), 2)
              mixed = matmul(transpose(v, [1, 2, 0]), transpose(weights, [0, 2, 1]), "hdn,hnm->hdm")
              transpose(reshape(mixed, [16, 35]), [1, 0])"""
    check("q: f32[2, 35, 4], k: f32[2, 35, 4], v: f32[35, 2, 8]", body, "attention")


def test_fusion_can_be_switched_off():
    source = program(PARAMETERS, f"tanh(add({PRODUCT}, x))")
    assert kinds_of(ferrule.load(source, disable_passes=["fuse"])) == ["matmul", "elementwise", "elementwise"]


def test_shared_values_are_computed_once():
    """Written out as a tree, the result has 2^30 leaves."""
    lines = [f"t{i + 1} = mul(tanh(t{i}), t{i})" for i in range(30)]
    check("t0: f32[n]", "\n".join([*lines, "t30"]), "elementwise", n=[9])


def branches():
    same_size = "[1, 1], [1, 1], [1, 1], [1, 1]"
    return f"""a = max(convolve(x, {constant(13, 32, 1, 1)}, [1, 1], [1, 1], [0, 0], [0, 0]), f32(0))
        b = sigmoid(convolve(x, {constant(32, 32, 3, 3)}, {same_size}))
        c = convolve(x, {constant(32, 1, 3, 3)}, {same_size}, 32)
        """


@pytest.mark.parametrize(
    ("ending", "more"),
    [
        ("concat(a, b, c, axis=3)", ""),
        ("concat(c, exp(x), b, a, axis=3)", "concat"),
        ("concat(a, b, b, c, axis=3)", "concat"),
        ('return {"y": concat(a, b, c, axis=3), "z": b}', "concat"),
        ("reduce(concat(concat(a, b, axis=3), c, axis=3), max, [1])", "concat reduction"),
    ],
)
def test_convolutions_write_straight_into_their_concatenation(ending, more):
    sizes = {"n": [1, 0, 2], "h": [1, 3, 13], "w": [1, 5, 11]}
    check("x: f32[n, h, w, 32]", branches() + ending, f"convolution winograd windows {more}", tolerance=1e-4, **sizes)


def pointwise(x, channels, features):
    return f"convolve({x}, {constant(features, channels, 1, 1)}, [1, 1], [1, 1], [0, 0], [0, 0])"


@pytest.mark.parametrize(
    ("part", "channels"),
    [
        ("x", 40),
        ("slice(x, [0, 0, 0, 6], [n, h, w, 18], [1, 1, 1, 1])", 18),
        ("slice(x, [0, 0, w - 1, 0], [n, h, w, 16], [1, 1, -1, 2])", 16),
        ("tanh(deep)", 1100),
    ],
    ids=["whole", "some channels", "uneven", "a long sum"],
)
def test_a_pointwise_convolution_reads_the_parts_of_a_concatenation(part, channels):
    body = pointwise(f"concat(x, {part}, x, axis=3)", 80 + channels, 21)
    kinds = "elementwise convolution" if "tanh" in part else "convolution"
    sizes = {"n": [1, 0, 2], "h": [1, 3, 13], "w": [1, 5, 11]}
    check("x: f32[n, h, w, 40], deep: f32[n, h, w, 1100]", body, kinds, symbols="n = symbol(typical=8)\n", **sizes)


@pytest.mark.parametrize(("height", "channels"), [(700, 3), (1, 16)], ids=["few channels", "small"])
def test_other_concatenations_are_made(height, channels):
    body = pointwise("concat(x, x, axis=3)", 2 * channels, 21)
    check(f"x: f32[1, {height}, 70, {channels}]", body, "concat convolution")


def test_feature_maps_whose_sizes_might_broadcast_are_added_in_one_pass():
    rows, columns = (f"trunc_div(iota(count=2 * {size}), i64(2))" for size in "hw")
    body = f"add(abs(fine), gather(gather(coarse, {columns}, axis=2), {rows}, axis=1))"
    symbols = "a = symbol(typical=64)\nb = symbol(typical=64)\nh = symbol(typical=32)\nw = symbol(typical=32)\n"
    sizes = {"a": [6, 1, 4, 0], "b": [10, 6, 1, 2], "h": [3, 2, 2, 0], "w": [5, 3, 4, 1]}
    kinds = "elementwise elementwise elementwise"  # The first two write the indices.
    check("fine: f32[2, a, b, 12], coarse: f32[2, h, w, 12]", body, kinds, symbols=symbols, **sizes)


def test_an_upsampled_part_is_convolved_while_it_is_small():
    layer = f"{constant(9, 38, 1, 1)}, {constant(9)}, [1, 1], [1, 1], [0, 0], [0, 0]"
    body = f"""large = gather(gather(a, columns, axis=2), rows, axis=1)
               y = convolve(concat(b, large, b, axis=3), {layer})
               mul(y, sigmoid(y))"""
    parameters = "a: f32[1, 6, 6, 32], b: f32[1, h, w, 3], rows: i64[m], columns: i64[n]"
    check(parameters, body, "convolution concat convolution", h=[1, 12], m=[1, 12], w=[5, 13], n=[5, 13])


def test_work_after_a_transposed_convolution_reads_its_phases_where_they_lie():
    body = f"""phases = reshape({pointwise("x", 5, 54)}, [n, h, w, 1, 2, 3, 9])
               tanh(reshape(transpose(phases, [0, 1, 4, 2, 5, 3, 6]), [n, 2 * h, 3 * w, 9]))"""
    check("x: f32[n, h, w, 5]", body, "convolution elementwise", n=[1, 0, 2], h=[1, 3, 7], w=[1, 5, 11])


def test_a_concatenation_in_place_along_a_spatial_axis():
    layers = [f"convolve(x, {constant(9, 4, taps)}, [1], [1], [0], [0])" for taps in (1, 3)]
    check("x: f32[n, 10, 4]", f"concat({', '.join(layers)}, axis=1)", "convolution convolution", n=[0, 1, 5])


def test_like_convolutions_do_not_share_a_kernel_if_they_write_to_different_places():
    a, b, c = (f"convolve(x, {constant(1, 4, 3)}, [1], [1], [0], [0])" for _ in range(3))
    body = f'return {{"y": concat({a}, {b}, axis=2), "z": {c}}}'
    check("x: f32[n, 10, 4]", body, "reduction reduction reduction", n=[1, 5])


def test_like_concatenations_do_not_share_a_kernel_if_they_copy_different_parts():
    a, b = (f"convolve(x, {constant(4, 4, 1)}, [1], [1], [0], [0])" for _ in range(2))
    body = f'return {{"y": concat({a}, p, axis=2), "z": concat(q, {b}, axis=2)}}'
    parameters = ", ".join(f"{name}: f32[2, 10, 4]" for name in "xpq")
    check(parameters, body, "convolution concat convolution concat")


def test_a_concatenation_checks_its_sizes_before_anything_is_written_into_it():
    layers = [f"convolve({x}, {constant(9, 4, 1)}, [1], [1], [0], [0])" for x in "xz"]
    model = ferrule.load(program("x: f32[1, s, 4], z: f32[1, t, 4]", f"concat({', '.join(layers)}, axis=2)"))
    with pytest.raises(ferrule.InputError):
        model.run({"x": np.ones((1, 2, 4), np.float32), "z": np.ones((1, 90_000, 4), np.float32)})


def test_costly_work_is_not_repeated_for_a_broadcast_that_may_stretch():
    parameters = "x: f32[1, h, w, 8], g: f32[1, a, b, 8]"
    check(parameters, "mul(x, tanh(g))", "elementwise elementwise", h=[5, 5], w=[6, 6], a=[1, 5], b=[1, 6])
