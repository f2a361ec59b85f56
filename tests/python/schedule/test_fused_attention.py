"""Attention as one kernel however it is spelled."""

import tempfile

import numpy as np
import pytest
from command import cli
from kernel_check import assert_close, check, kinds_of, program
from one_node import Fed, normal, one_node
from written_attention import band, heads, repeated, with_ragged_mask, written_out

import ferrule

# One query, a few, a tile and a bit, and several tiles; keys that end inside a block, a chunk and a group of four.
SIZES = {"b": [1, 2, 0, 1, 1, 2, 1, 1], "m": [1, 3, 2, 0, 13, 53, 2, 130], "n": [1, 259, 3, 5, 13, 131, 515, 130]}


def check_fused(parameters, body, **options):
    source = program(parameters, body)
    with tempfile.NamedTemporaryFile() as file:
        file.write(source)
        file.flush()
        # A chain of three stages has the same kind of kernel.
        assert "fused_attention(" in cli("opt", file.name).stdout
    kinds = kinds_of(ferrule.load(source))
    check(parameters, body, " ".join(kinds), **SIZES | options)


@pytest.mark.parametrize(
    ("count", "shared", "features", "value_features"), [(2, 2, 64, 64), (6, 2, 5, 19), (7, 1, 33, 3), (8, 1, 16, 130)]
)
def test_causal_attention_with_shared_heads(count, shared, features, value_features):
    check_fused(heads(count, shared, features, value_features), band() + "attention(q, k, v, bias)")


@pytest.mark.parametrize("target", ["x86-64-v4", "neoverse-v1"])
def test_the_tiles_of_other_processors(target, monkeypatch):
    monkeypatch.setenv("FERRULE_SCHEDULE_FOR", target)
    body = band(100) + "attention(q, cast(k, f32), cast(v, f32), add(bias, more))"
    check_fused(heads(7, 1, 33, 70, "f16") + ", more: f32[1, 7, m, n]", body)


@pytest.mark.parametrize("target", ["", "x86-64-v4", "neoverse-v1"])
@pytest.mark.parametrize("bias", ["b, 1, 1, n", "1, 3, 1, n", "b, 1, n, n"])
def test_an_encoder_with_wide_and_narrow_tiles(bias, target, monkeypatch):
    if target:
        monkeypatch.setenv("FERRULE_SCHEDULE_FOR", target)
    parameters = f"q: f32[b, 3, n, 11], k: f32[b, 3, n, 11], v: f32[b, 3, n, 21], bias: f32[{bias}]"
    lengths = [0, 1, 9, 17, 25, 33, 41, 49, 65, 97, 130]
    check_fused(parameters, written_out(), b=[1 + n % 2 for n in lengths], m=lengths, n=lengths)


def test_one_bias_among_blocks_of_zeros():
    source = program("q: f32[1, 1, n, 8], k: f32[1, 1, n, 8], v: f32[1, 1, n, 8], bias: f32[1, 1, n, n]", written_out())
    fused, plain = ferrule.load(source), ferrule.load(source, passes=[])
    for query, key in (0, 0), (31, 64), (69, 69):
        feed = {name: normal(1, 1, 70, 8) for name in "qkv"} | {"bias": np.zeros((1, 1, 70, 70), np.float32)}
        feed["bias"][0, 0, query, key] = 2
        assert_close(fused.run(feed)["y"], plain.run(feed)["y"], "y")


@pytest.mark.parametrize("window", [2, 100])
def test_a_window_a_cap_and_sinks(window):
    body = band(window) + "sink_attention(q, k, v, add(bias, more), sinks, scale=0.7, cap=3.0)"
    check_fused(heads(4, 2) + ", sinks: f32[4], more: f32[1, 4, m, n]", body)


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
def test_narrow_keys_and_values(dtype):
    check_fused(heads(3, 1, 20, 9, dtype), band() + "attention(q, cast(k, f32), cast(v, f32), bias)")


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_an_exporters_mask_with_holes_padding_and_rows_that_see_nothing(hidden):
    make = with_ragged_mask(hidden)
    body = written_out(keys=repeated("k"), values=repeated("v"))
    # A score loses its last digits when -1e4 is added to it.
    check_fused(heads(6, 2) + ", bias: f32[b, 1, m, n]", body, make=make, tolerance=2e-3 if hidden == -1e4 else None)


@pytest.mark.parametrize(
    "scores",
    [
        "select(seen, s, f32(-inf))",
        "add(select(seen, f32(-3e38), add(more, s)), more)",
        "add(add(mul(tanh(div(s, f32(0.7))), f32(2)), more), more)",
    ],
)
def test_other_spellings_of_masks_and_caps(scores):
    parameters = heads(2, 2) + ", seen: bool[m, n], more: f32[b, 1, 1, n]"
    check_fused(parameters, written_out(f"softmax({scores}, 3)"))


def test_a_key_that_a_choice_hides_may_be_nan():
    source = program(heads(2, 2) + ", seen: bool[n]", written_out("softmax(select(seen, s, f32(-inf)), 3)"))
    for queries in 1, 30:
        feed = {"q": normal(1, 2, queries, 8), "k": normal(1, 2, 9, 8), "v": normal(1, 2, 9, 8)}
        feed["k"][:, :, 4], feed["seen"] = np.nan, np.arange(9) != 4
        expected = ferrule.load(source, passes=[]).run(feed)["y"]
        assert expected.all()
        assert_close(ferrule.load(source).run(feed)["y"], expected, "y")


def test_a_bias_may_broadcast_the_batch_and_the_queries():
    source = program("q: f32[b, 2, m, 8], k: f32[b, 2, n, 8], v: f32[3, 2, n, 8], bias: f32[3, 1, r, n]", written_out())
    shapes = {"q": (1, 2, 1, 8), "k": (1, 2, 5, 8), "v": (3, 2, 5, 8), "bias": (3, 1, 20, 5)}
    feed = {name: normal(*shape) for name, shape in shapes.items()}
    fused = ferrule.load(source)
    assert "attention" in kinds_of(fused)
    assert_close(fused.run(feed)["y"], ferrule.load(source, passes=[]).run(feed)["y"], "y")


@pytest.mark.parametrize("queries", [1, 40])
def test_nan_and_infinity_stay_in_their_rows(queries):
    source = program(heads(2, 1), band() + "attention(q, k, v, bias)")
    feed = {"q": normal(1, 2, queries, 8), "k": normal(1, 1, 300, 8), "v": normal(1, 1, 300, 8)}
    feed["q"][0, 0, 0, 3], feed["v"][0, 0, 0, 5] = np.nan, np.inf
    expected = ferrule.load(source, passes=[]).run(feed)["y"]
    assert np.isfinite(expected[0, 1, :, :5]).all()
    assert_close(ferrule.load(source).run(feed)["y"], expected, "y")


@pytest.mark.parametrize("queries", [1, 40])
def test_no_keys_give_zeros(queries):
    model = ferrule.load(program(heads(2, 1), "attention(q, k, v)"))
    feed = {"q": normal(1, 2, queries, 8), "k": normal(1, 1, 0, 8), "v": normal(1, 1, 0, 8)}
    np.testing.assert_array_equal(model.run(feed)["y"], np.zeros((1, 2, queries, 8), np.float32), strict=True)


def test_the_kernel_agrees_with_the_operators_own_loops():
    parameters = heads(4, 2) + ", begins: i64[b, m], ends: i64[b, m], sinks: f32[4], bias: f32[b, 4, m, n]"
    body = "fused_attention(q, k, v, begins, mul(ends, i64(70)), sinks, bias, scale=0.5, cap=2.0, has_sinks=True)"
    check(parameters, body, "elementwise attention", **SIZES)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_long_prompt_takes_memory_in_proportion_to_its_length(dtype):
    length = 3000
    inputs = [Fed(1, count, "n", 8, dtype=dtype) for count in (2, 1, 1)]
    model = ferrule.load(one_node("Attention", inputs, opset=23, is_causal=1), memory_limit=length**2 // 4)
    feed = {f"x{i}": item.sample({"n": length}) for i, item in enumerate(inputs)}
    q, k, v = (x.astype(np.float64) for x in feed.values())
    weights = np.exp(q[0, :, -1] @ k[0, 0].T / 8**0.5)
    last = weights @ v[0, 0] / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(model.run(feed)["y"][0, :, -1], last, atol=1e-3 if dtype == np.float16 else 1e-6)
