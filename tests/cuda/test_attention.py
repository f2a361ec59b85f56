"""Attention as one kernel on tensor cores, against the plain pipeline."""

from functools import partial

import numpy as np
import pytest
from gpu_check import with_typical
from kernel_check import assert_close, bits_of, kinds_of, program, sample
from written_attention import band, heads, repeated, with_ragged_mask, written_out

import ferrule

# One query, a warp's and a block's and a bit; keys that end inside a turn, and enough to be cut into parts.
SIZES = [(1, 1, 1), (2, 3, 259), (0, 2, 3), (1, 0, 5), (1, 17, 13), (2, 67, 131), (1, 2, 1100), (1, 130, 130)]


def normal(*shape):
    return sample(shape, np.dtype(np.float32))


def check(parameters, body, sizes=SIZES, make=sample, tolerance=None, **options):
    source = with_typical(program(parameters, body), b=1, m=64, n=64)
    plain = ferrule.load(source, passes=[])
    on_gpu = ferrule.load(source, target="cuda", cache=False, **options)
    assert "attention" in kinds_of(on_gpu)
    assert "matmul" not in kinds_of(on_gpu)
    for values in sizes:
        run = dict(zip("bmn", values, strict=True))
        feed = {port.name: make([run.get(size, size) for size in port.shape], port.dtype) for port in plain.inputs}
        result = on_gpu.run(feed)["y"]
        assert_close(result, plain.run(feed)["y"], str(run), tolerance)
        assert bits_of(on_gpu.run(feed)["y"]) == bits_of(result)
    assert on_gpu.report()["compiles"] == 1


def run_both(source, feed):
    return ferrule.load(source, target="cuda").run(feed)["y"], ferrule.load(source, passes=[]).run(feed)["y"]


@pytest.mark.parametrize(
    ("count", "shared", "features", "value_features"),
    [(2, 2, 64, 64), (6, 2, 5, 19), (7, 1, 33, 3), (1, 1, 128, 128), (2, 1, 80, 80), (1, 1, 32, 46)],
)
def test_causal_attention_with_shared_heads(count, shared, features, value_features):
    check(heads(count, shared, features, value_features), band() + "attention(q, k, v, bias)")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", None), ("tf32", 2e-3)])
def test_an_encoder_with_padding(precision, tolerance):
    def make(shape, dtype):
        if shape[1] != 1:
            return sample(shape, dtype)
        lengths = np.random.default_rng(0).integers(0, shape[3] + 1, (shape[0], 1, 1, 1))
        return np.where(np.arange(shape[3]) < lengths, 0, np.finfo(dtype).min).astype(dtype)

    parameters = heads(2, 2, 32, 32) + ", bias: f32[b, 1, 1, n]"
    check(parameters, written_out(), make=make, tolerance=tolerance, precision=precision)


@pytest.mark.parametrize("window", [2, 100])
def test_a_window_a_cap_and_sinks(window):
    body = band(window) + "sink_attention(q, k, v, add(bias, more), sinks, scale=0.7, cap=3.0)"
    check(heads(4, 2) + ", sinks: f32[4], more: f32[1, 4, m, n]", body)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_narrow_keys_and_values(dtype):
    check(heads(3, 1, 20, 9, dtype), band() + "attention(q, cast(k, f32), cast(v, f32), bias)")


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min])
def test_a_mask_with_holes_and_rows_that_see_nothing(hidden):
    make = with_ragged_mask(hidden)
    check(heads(6, 2) + ", bias: f32[b, 1, m, n]", written_out(keys=repeated("k"), values=repeated("v")), make=make)


def test_spans_from_data_may_be_anything():
    parameters = heads(4, 2) + ", begins: i64[b, m], ends: i64[b, m], sinks: f32[4]"
    check(parameters, "fused_attention(q, k, v, begins, mul(ends, i64(170)), sinks, scale=0.5, has_sinks=True)")


@pytest.mark.parametrize("keys", [40, 1300])
def test_nan_and_infinity_stay_in_their_rows(keys):
    feed = {"q": normal(1, 2, 20, 8), "k": normal(1, 1, keys, 8), "v": normal(1, 1, keys, 8)}
    feed["q"][0, 0, 0, 3], feed["v"][0, 0, 0, 5] = np.nan, np.inf
    result, expected = run_both(program(heads(2, 1), band() + "attention(q, k, v, bias)"), feed)
    assert np.isfinite(expected[0, 1, :, :5]).all()
    assert_close(result, expected, "y")


def test_what_a_cache_holds_past_its_end_is_not_read():
    body = "attention(q, k, v, select(less(iota(count=n), end), f32(0), f32(-inf)))"
    feed = {"q": normal(1, 2, 3, 8), "k": normal(1, 1, 50, 8), "v": normal(1, 1, 50, 8), "end": np.array([21])}
    model = ferrule.load(program(heads(2, 1) + ", end: i64[1]", body), target="cuda")
    expected = model.run(feed)["y"]
    feed["k"][:, :, 21:] = feed["v"][:, :, 21:] = np.nan
    assert np.isfinite(expected).all()
    np.testing.assert_array_equal(model.run(feed)["y"], expected)


def test_no_keys_give_zeros():
    feed = {"q": normal(1, 2, 5, 8), "k": normal(1, 1, 0, 8), "v": normal(1, 1, 0, 8)}
    result, _ = run_both(program(heads(2, 1), "attention(q, k, v)"), feed)
    np.testing.assert_array_equal(result, np.zeros((1, 2, 5, 8), np.float32), strict=True)


def test_many_equal_terms_do_not_drift():
    feed = {"q": normal(1, 1, 1, 8), "k": np.zeros((1, 1, 50_000, 8), np.float32)}
    result, _ = run_both(program(heads(1, 1), "attention(q, k, v)"), feed | {"v": feed["k"] + np.float32(0.7)})
    np.testing.assert_allclose(result, 0.7, 1e-5)


def test_a_very_long_row_is_cut_into_parts_even_if_the_gpu_is_full(emulator):
    parameters = heads(1, 1) + ", begins: i64[b, m], ends: i64[b, m]"
    model = ferrule.load(program(parameters, "fused_attention(q, k, v, begins, ends)"), target="sm_80")
    spans = {"begins": np.zeros((1, 7000), np.int64), "ends": np.ones((1, 7000), np.int64)}
    for keys, launches in (30_000, 1), (33_000, 2):
        feed = {"q": normal(1, 1, 7000, 8), "k": normal(1, 1, keys, 8), "v": normal(1, 1, keys, 8), **spans}
        assert emulator.change_in(["kernels_run"], partial(model.run, feed)) == {"kernels_run": launches}


@pytest.mark.parametrize(("target", "features"), [("sm_75", 8), ("sm_90", 136)])
def test_it_is_three_kernels_without_tensor_cores_or_room(target, features):
    source = program(heads(2, 2, features, features), "attention(q, k, v)")
    assert kinds_of(ferrule.load(source, target=target)) == ["matmul", "rows", "matmul"]
