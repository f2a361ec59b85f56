"""What stays on the host under a GPU target, and the copies between the two."""

import numpy as np
import pytest
from command import cli
from gpu_check import check
from kernel_check import assert_close, kinds_of, sample
from onnx_text import parse

import ferrule


def normal(*shape):
    return sample(shape, np.dtype(np.float32))


def agree(text, *runs, **constants):
    """Each run lists the inputs. Returns the kinds of the GPU model's steps."""
    source = parse(text, **constants)
    plain = ferrule.load(source, passes=[], cache=False)
    on_gpu = ferrule.load(source, target="cuda", cache=False)
    for inputs in runs * 2:
        feed = {port.name: np.asarray(x) for port, x in zip(plain.inputs, inputs, strict=True)}
        results = on_gpu.run(feed)
        for name, expected in plain.run(feed).items():
            assert_close(results[name], expected, name)
    assert on_gpu.report()["compiles"] == 1
    return kinds_of(on_gpu)


def test_arithmetic_on_sizes_that_are_inputs_stays_on_the_host():
    text = """m (float[n] x, int64[2] half) => (float[] y) {
        shape = Add (half, half)
        turned = Reshape (x, shape)
        y = Softmax (turned)
    }"""
    *on_host, last = agree(text, (normal(24), [2, 3]), (normal(400), [1, 100]))
    assert set(on_host) == {"elementwise on host"}
    assert last == "rows"


def test_a_library_operator_runs_between_kernels():
    text = """m (float[n, 300] x) => (float[] y, int64[] places, float[] e) {
        e = Exp (x)
        top, places = TopK (e, k)
        y = Softmax (top)
    }"""
    kinds = agree(text, (normal(3, 300),), (normal(0, 300),), k=[5])
    assert (kinds[0], kinds[-1]) == ("elementwise", "rows")


def test_what_is_empty_only_at_the_typical_size_is_not_small():
    text = """m (float[1, 1, n] x) => (float[] y, int64[] places) {
        frames = Conv <strides = [64]> (x, window)
        mixed = Conv (frames, mixer)
        y, places = TopK <axis = 1> (mixed, k)
    }"""
    kinds = agree(text, (normal(1, 1, 1000),), window=normal(16, 1, 512), mixer=normal(16, 16, 1), k=[2])
    assert not [kind for kind in kinds if kind.endswith("on host")]


def test_narrow_layers_of_any_batch_are_not_small():
    text = """m (float[n, 32] x) => (float[] y, int64[] places) {
        hidden = MatMul (x, first)
        active = Relu (hidden)
        scores = MatMul (active, second)
        y, places = TopK (scores, k)
    }"""
    kinds = agree(text, (normal(100, 32),), first=normal(32, 64), second=normal(64, 10), k=[2])
    assert kinds[:2] == ["matmul", "matmul"]


def test_a_size_that_depends_on_data():
    text = """m (float[n] x) => (float[] y) {
        is_positive = Greater (x, zero)
        kept = Compress (x, is_positive)
        y = Sqrt (kept)
    }"""
    agree(text, (normal(500),), (-abs(normal(9)),), (normal(70),), zero=np.float32(0))


def test_coordinates_and_regions_are_found_on_the_device():
    text = "m (bool[2, n, 50] x) => (int64[] y) { y = NonZero (x) }"
    assert "non_zero" in agree(text, (normal(2, 3, 50) > 1,), (normal(2, 1, 50) > 9,))
    text = """m (float[2, 5, 9, 8] x, float[n, 4] boxes, int64[n] image) => (float[] y) {
        y = RoiAlign <output_height = 2, output_width = 3> (x, boxes, image)
    }"""
    boxes = np.float32([[1, 2, 4, 5], [-40, -3, 30, 20], [3, 3, 3, 3]])
    assert "align_regions" in agree(text, (normal(2, 5, 9, 8), boxes, [1, 0, 1]))


def test_a_condition_is_reduced_on_the_device_and_read_on_the_host():
    text = """m (float[n, 300] x) => (float[] y, float[] z) {
        total = ReduceSum <keepdims = 0> (x)
        c = Greater (total, zero)
        e = Exp (x)
        y = If (c) <then_branch = t () => (float[] a) { a, places = TopK (e, k) },
                    else_branch = f () => (float[] b) { b = Identity (x) }>
        z, again = TopK (e, k)
    }"""
    x = abs(normal(2, 300))
    assert agree(text, (-x,), (x,), (-2 * x,), zero=np.float32(0), k=[3])[0] == "reduction"


def test_a_loop_counts_on_the_host_and_carries_and_stacks_on_the_device():
    text = """m (int64 limit, float[n, 100] x) => (int64 count, float[] p, float[] q, float[] all) {
        twice = Add (x, x)
        goes = Less (zero, limit)
        count, p, q, all = Loop (, goes, zero, x, twice) <body = b (int64 i, bool c, int64 k, float[] u, float[] v)
                => (bool more, int64 next, float[] v, float[] u, float[] item) {
            next = Add (k, one)
            more = Less (next, limit)
            trip = Cast <to = 1> (i)
            item = Mul (u, trip)
        }>
    }"""
    runs = [(limit, normal(rows, 100)) for limit, rows in [(3, 2), (1, 1), (20, 3)]]
    assert "elementwise on host" in agree(text, *runs, zero=np.int64(0), one=np.int64(1))


def test_inputs_constants_and_views_can_be_outputs():
    text = """m (float[n, 3] x) => (float[] x, float[] flat, float[] fixed, float[] e, float[] column, float[] e2) {
        flat = Flatten <axis = 0> (x)
        e = Exp (x)
        column = Flatten <axis = 2> (e)
        e2 = Identity (e)
    }"""
    agree(text, (normal(4, 3),), (normal(0, 3),), fixed=normal(5))


def test_a_weight_can_be_read_on_both_sides():
    text = """m (float[300] x) => (float[] y, float[] z) {
        y = Add (x, w)
        angle = Mul (x, w)
        z = Mod <fmod = 1> (angle, w)
    }"""
    assert agree(text, (normal(300),), w=normal(300)) == ["elementwise", "elementwise on host"]


@pytest.mark.parametrize(("dtype", "body"), [("f64", "sin(x)"), ("f32", "trunc_mod(x, f32(0.3))")])
def test_what_needs_the_c_library_runs_on_the_host(dtype, body):
    check(f"x: {dtype}[n]", body, "elementwise on host", n=[300])


@pytest.mark.parametrize(
    ("body", "kinds"),
    [
        ('trunc_mod(matmul(x, w, "ab,bc->ac"), f32(99))', "matmul, elementwise on host"),
        ('matmul(x, trunc_mod(w, f32(0.3)), "ab,bc->ac")', "elementwise on host, matmul"),
        ('add(trunc_mod(x, f32(0.3)), matmul(x, w, "ab,bc->ac"))', "elementwise on host, matmul"),
    ],
)
def test_a_product_stays_on_the_gpu_beside_such_a_function(body, kinds):
    check("x: f32[n, 20], w: f32[20, 20]", body, kinds, n=[30])


def test_strings_stay_on_the_host():
    body = 'select(less(softmax(x, 0), f32(0.01)), str("below"), str("above"))'
    check("x: f32[n]", body, "rows on host", n=[100])


def test_a_kernel_with_more_operands_than_a_launch_takes_runs_on_the_host():
    names = [f"x{i}" for i in range(520)]
    check(", ".join(f"{name}: f32[2]" for name in names), f"concat({', '.join(names)}, 0)", "concat on host")


def test_a_bad_index_names_its_node_and_the_model_still_works():
    source = parse("m (float[5, 70] x, int64[n] i) => (float[] y) { y = Gather (x, i) }")
    source.graph.node[0].name = "look up"
    model = ferrule.load(source, target="cuda", cache=False)
    x, indices = normal(5, 70), np.arange(300) % 10 - 5
    for _ in range(3):
        with pytest.raises(ferrule.InputError, match=r"look up.*index 77 is out of range for an axis of size 5"):
            model.run({"x": x, "i": np.where(np.arange(300) == 211, 77, indices)})
        np.testing.assert_array_equal(model.run({"x": x, "i": indices})["y"], x[indices])


@pytest.mark.parametrize("command", ["run", "verify", "inspect", "profile"])
def test_commands_take_the_target(command, tmp_path):
    text = "m (float[3, 40] x) => (float[] y) { p = MatMul (x, w) y = Softmax (p) }"
    (tmp_path / "model.onnx").write_bytes(parse(text, w=normal(40, 20)).SerializeToString())
    assert cli(command, tmp_path / "model.onnx", "--target", "cuda").stdout
