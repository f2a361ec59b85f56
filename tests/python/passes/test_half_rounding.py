"""Float16 values are rounded only at the model's own casts, at outputs, and where a result could jump."""

import numpy as np
import onnx.parser
import pytest
from kernel_check import kinds_of
from onnx_text import parse

import ferrule

LARGE = np.random.default_rng(0).normal(0, 900, (3, 64)).astype(np.float16)
BOTH_PIPELINES = pytest.mark.parametrize("passes", [None, []], ids=["default", "plain"])


def source(body, **constants):
    return parse(f"g (float16[n, 64] x) => (y) {{ {body} }}", last=[-1], **constants).SerializeToString()


def run(body, x, passes=None, **constants):
    return ferrule.load(source(body, **constants), passes=passes).run({"x": x})["y"]


def assert_rounded_once(actual, exact):
    assert actual.dtype == np.float16
    np.testing.assert_allclose(actual.astype(np.float64), exact, 1.05 * 2.0**-11, 1e-6)


def rms_normalised(x):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


@BOTH_PIPELINES
@pytest.mark.parametrize("start", ["Identity(x)", "MatMul(x, eye)", "Gemm<alpha = 0.5>(x, eye)", "Gather(x, rows)"])
@pytest.mark.parametrize(
    "mean_square",
    [
        "s = Pow(h, two) m = ReduceMean(s, last)",
        "s = Pow(h, wide_two) m = ReduceMean(s, last)",
        "s = Mul(h, h) t = ReduceSum(s, last) m = Div(t, count)",
        "t = ReduceSumSquare(h, last) m = Div(t, count)",
        "s = Mul(h, h) l = LeakyRelu(s) j = Concat<axis = 1>(l, s) m = ReduceMean(j, last)",
    ],
)
def test_a_written_out_norm_whose_variance_passes_the_largest_float16(start, mean_square, passes):
    constants = {"two": np.float16(2), "wide_two": np.float32(2), "count": np.float16(64), "rows": [0, 1, 2]}
    body = f"h = {start} {mean_square} r = Sqrt(m) y = Div(h, r)"
    y = run(body, LARGE, passes, eye=np.eye(64, dtype=np.float16), **constants)
    assert_rounded_once(y, rms_normalised(LARGE))


@pytest.mark.parametrize("rows", [2, 3_000])
def test_a_norm_of_constants_is_folded_unrounded(rows):
    table = np.resize(LARGE, (rows, 64))
    body = "s = Mul(t, t) m = ReduceMean(s, last) r = Sqrt(m) n = Div(t, r) y = Add(x, n)"
    model = ferrule.load(source(body, t=table))
    assert kinds_of(model) == ["elementwise"]
    assert_rounded_once(model.run({"x": np.zeros_like(table)})["y"], rms_normalised(table))


@BOTH_PIPELINES
def test_an_output_is_rounded_but_its_readers_are_not_given_that(passes):
    model = parse("g (float16[n, 64] x) => (s, y) { s = Mul(x, x) y = Sqrt(s) }").SerializeToString()
    results = ferrule.load(model, passes=passes).run({"x": LARGE})
    np.testing.assert_array_equal(np.isinf(results["s"]), abs(LARGE) >= 256)
    np.testing.assert_array_equal(results["y"], abs(LARGE))


@BOTH_PIPELINES
@pytest.mark.parametrize(
    ("reader", "expected"),
    [
        ("y = Sub(s, x)", 0.75),
        ("w = Cast<to = 1>(s) n = Cast<to = 10>(w) y = Sub(n, x)", 1),
        ("f = Floor(s) y = Sub(f, x)", 1),
        ("y = Cast<to = 6>(s)", 1501),
        ("y = Less(s, next)", False),
        ("t = ThresholdedRelu<alpha = 1500.9>(s) y = Sign(t)", 1),
        ("q = Mul(s, s) y = IsInf(q)", True),
    ],
)
def test_casts_and_jumps_see_the_rounded_value(reader, expected, passes):
    x = np.full((1, 64), 1500, np.float16)
    y = run(f"s = Add(x, part) {reader}", x, passes, part=np.float16(0.75), next=np.float16(1501))
    np.testing.assert_array_equal(y, expected)


@BOTH_PIPELINES
@pytest.mark.parametrize("moved", ["Identity(s)", "Concat<axis = 0>(s)"])
def test_the_other_readers_of_a_value_agree_with_the_one_that_jumps(moved, passes):
    y = run(f"s = Mul(x, k) m = {moved} f = Floor(m) y = Sub(s, f)", LARGE, passes, k=np.float16(0.37))
    scaled = LARGE * np.float16(0.37)
    np.testing.assert_array_equal(y, scaled - np.floor(scaled))


def test_a_norm_that_compares_its_variance_still_does_not_overflow():
    body = "s = Mul(x, x) m = ReduceMean(s, last) c = Greater(m, zero) r = Sqrt(m) n = Div(x, r) y = Where(c, n, x)"
    assert_rounded_once(run(body, LARGE, zero=np.float16(0)), rms_normalised(LARGE))


def test_the_casts_in_a_function_are_the_models_own():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 20, "local" : 1]>
        g (float16[1] x, float16[1] part) => (float16[1] y) { y = local.F(x, part) }
        <domain: "local", opset_import: ["" : 20]>
        F (x, part) => (y) { s = Add(x, part) w = Cast<to = 1>(s) n = Cast<to = 10>(w) y = Sub(n, x) }""")
    feed = {"x": np.float16([1500]), "part": np.float16([0.75])}
    assert ferrule.load(model.SerializeToString()).run(feed)["y"] == 1


def test_the_models_own_cast_to_float16_rounds():
    body = "w = Cast<to = 1>(x) s = Add(w, part) n = Cast<to = 10>(s) y = Sub(n, x)"
    np.testing.assert_array_equal(run(body, np.full((1, 64), 1500, np.float16), part=np.float32(0.75)), 1)


def test_arithmetic_on_a_single_constant_is_unrounded():
    y = run("s = Mul(c, c) m = ReduceMean(s) r = Sqrt(m) y = Div(x, r)", LARGE, c=np.float16([1000]))
    assert_rounded_once(y, LARGE.astype(np.float64) / 1000)


def test_arithmetic_on_a_size_is_unrounded():
    x = np.resize(LARGE, (300, 64))
    y = run("s = Shape<end = 1>(x) c = Cast<to = 10>(s) q = Mul(c, c) r = Sqrt(q) y = Div(x, r)", x)
    assert_rounded_once(y, x.astype(np.float64) / 300)
