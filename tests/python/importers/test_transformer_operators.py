"""Attention with a growing cache, and the com.microsoft operators of optimised transformers."""

import numpy as np
import pytest
from one_node import Fed, check, normal, one_node, onnx_runtime, random

import ferrule

# Batch, new tokens, past tokens and their total. There are 4 heads of 16 features.
PROMPTS = [{"b": 1, "s": 5, "p": 0, "t": 5}, {"b": 3, "s": 9, "p": 0, "t": 9}]
STEPS = [{"b": 2, "s": 1, "p": 5, "t": 6}, {"b": 1, "s": 3, "p": 4, "t": 7}]
TOKENS = Fed("b", "s", 64)
CACHED = ["y", "keys", "values"]


def integers(*shape, low=0, high=2, dtype=np.int32):
    """`high` may name a size."""
    return Fed(*shape, dtype=dtype, make=lambda shape, sizes: random.integers(low, sizes.get(high, high), shape))


def sparse_mask(*shape):
    """Keeps the first key at least."""
    return Fed(*shape, dtype=np.int32, make=lambda shape, _: (random.random(shape) < 0.7) | (np.arange(shape[-1]) == 0))


def small(*shape):
    return normal(*shape) / 8


def test_standard_attention_with_a_growing_cache():
    narrow, past = Fed("b", "s", 32), Fed("b", 2, "p", 16)
    inputs = [TOKENS, narrow, narrow, Fed("b", 1, "s", "t"), past, past]
    check("Attention", inputs, PROMPTS + STEPS, opset=23, outputs=CACHED, q_num_heads=4, kv_num_heads=2, is_causal=1)


MASKS = {
    "none": None,
    "lengths": integers("b", low=1, high="t"),
    "keys": sparse_mask("b", "t"),
    "queries and keys": sparse_mask("b", "s", "t"),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(mask):
    inputs = [TOKENS, small(64, 160), normal(160), MASKS[mask], None, Fed(1, 4, "s", "t")]
    check("com.microsoft:Attention", inputs, PROMPTS, num_heads=4, qkv_hidden_sizes=[64, 64, 32])


def test_attention_with_ends_and_starts():
    bounds = Fed("m", dtype=np.int32, make=lambda _, sizes: [sizes["t"] - 1] * sizes["b"] + [2] * sizes["b"])
    runs = [sizes | {"m": 2 * sizes["b"]} for sizes in PROMPTS]
    check("com.microsoft:Attention", [TOKENS, small(64, 192), normal(192), bounds], runs, num_heads=4, scale=0.1)


def test_attention_with_a_past():
    inputs = [TOKENS, small(64, 192), normal(192), sparse_mask("b", "t"), Fed(2, "b", 4, "p", 16)]
    check("com.microsoft:Attention", inputs, PROMPTS + STEPS, outputs=["y", "present"], num_heads=4, unidirectional=1)


@pytest.mark.parametrize("mask", MASKS)
def test_multi_head_cross_attention(mask):
    inputs = [TOKENS, Fed("b", "t", 64), Fed("b", "t", 32), normal(160), MASKS[mask], Fed("b", 1, "s", "t")]
    check("com.microsoft:MultiHeadAttention", inputs, STEPS, num_heads=4)


def test_multi_head_attention_on_cached_keys():
    cached = Fed("b", 4, "t", 16)
    bias = np.concatenate([normal(64), np.zeros(128, np.float32)])
    check("com.microsoft:MultiHeadAttention", [TOKENS, cached, cached, bias], STEPS, num_heads=4)


def test_multi_head_attention_with_a_past():
    past = Fed("b", 4, "p", 16)
    inputs = [TOKENS, TOKENS, TOKENS, normal(192), None, None, past, past]
    check("com.microsoft:MultiHeadAttention", inputs, STEPS, outputs=CACHED, num_heads=4, unidirectional=1)


def test_unidirectional_attention_with_unequal_counts():
    keys = Fed("b", "t", 64)
    runs = [{"b": 2, "s": queries, "t": count} for queries, count in [(1, 5), (4, 4), (5, 3)]]
    check("com.microsoft:MultiHeadAttention", [TOKENS, keys, keys], runs, num_heads=4, unidirectional=1)


def test_several_unidirectional_queries_with_more_keys_are_refused():
    keys = Fed("b", "t", 64)
    model = ferrule.load(
        one_node("com.microsoft:MultiHeadAttention", [TOKENS, keys, keys], num_heads=4, unidirectional=1)
    )
    with pytest.raises(ferrule.InputError, match="no agreed meaning for 2 queries and 5 new keys"):
        model.run({"x0": normal(1, 2, 64), "x1": normal(1, 5, 64), "x2": normal(1, 5, 64)})


def test_multi_head_attention_on_packed_inputs():
    """ONNX Runtime takes this layout only on a GPU, so it is compared with the separate inputs."""
    packed = normal(2, 5, 4, 3, 16)
    parts = [packed[:, :, :, part].reshape(2, 5, 64) for part in range(3)]

    def run(inputs):
        return ferrule.load(one_node("com.microsoft:MultiHeadAttention", inputs, num_heads=4)).run({})["y"]

    np.testing.assert_allclose(run([packed]), run(parts), atol=1e-6)
    np.testing.assert_allclose(run([parts[0], packed[:, :, :, 1:]]), run(parts), atol=1e-6)


def grouped_inputs(packed=False, lengths=lambda sizes: [sizes["t"] - 1] * sizes["b"]):
    narrow, past = Fed("b", "s", 32), Fed("b", 2, "p", 16)
    tokens = [Fed("b", "s", 128), None, None] if packed else [TOKENS, narrow, narrow]
    last_keys = Fed("b", dtype=np.int32, make=lambda _, sizes: lengths(sizes))
    return [*tokens, past, past, last_keys, Fed(dtype=np.int32, make=lambda _, sizes: sizes["t"])]


def check_grouped(inputs, runs, **settings):
    check("com.microsoft:GroupQueryAttention", inputs, runs, outputs=CACHED, num_heads=4, kv_num_heads=2, **settings)


@pytest.mark.parametrize(
    ("more_inputs", "settings"),
    [
        ([], {"local_window_size": 3, "softcap": 2.0}),
        ([], {"smooth_softmax": 1}),
        ([small(16, 8), small(16, 8)], {"do_rotary": 1}),
        ([small(16, 8), small(16, 8)], {"do_rotary": 1, "rotary_interleaved": 1}),
        ([None, None, None, Fed("b", 1, "s", "t"), normal(4)], {}),
    ],
)
@pytest.mark.parametrize("packed", [False, True])
def test_group_query_attention(packed, more_inputs, settings):
    check_grouped(grouped_inputs(packed) + more_inputs, PROMPTS + STEPS, **settings)


def test_group_query_attention_with_uneven_lengths_in_a_large_cache():
    inputs = [*grouped_inputs(lengths=lambda sizes: [sizes["t"] - 1, 2]), small(16, 8), small(16, 8)]
    check_grouped(inputs, [{"b": 2, "s": 1, "p": 12, "t": 6}, {"b": 2, "s": 1, "p": 7, "t": 8}], do_rotary=1)


@pytest.mark.parametrize("settings", [{}, {"local_window_size": 3}, {"local_window_size": 1, "softcap": 2.0}])
def test_group_query_attention_on_a_padded_prompt(settings):
    """ONNX Runtime's kernels disagree on the results for the padding. Those need only be finite, for the next layer."""
    lengths = np.array([9, 2, 5])
    inputs = grouped_inputs(lengths=lambda _: lengths - 1)
    source = one_node(
        "com.microsoft:GroupQueryAttention", inputs, outputs=CACHED, num_heads=4, kv_num_heads=2, **settings
    )
    feed = {f"x{i}": item.sample({"b": 3, "s": 9, "p": 0, "t": 9}) for i, item in enumerate(inputs)}
    y = ferrule.load(source).run(feed)["y"]
    is_real = np.arange(9) < lengths[:, None]
    np.testing.assert_allclose(y[is_real], onnx_runtime(source)(feed)[0][is_real], 1e-4, 2e-5)
    assert np.isfinite(y).all()


@pytest.mark.parametrize("last_key", [-3, 5, 9])
def test_group_query_attention_refuses_a_length_outside_the_total(last_key):
    inputs = grouped_inputs(lengths=lambda _: [4, last_key])
    source = one_node("com.microsoft:GroupQueryAttention", inputs, outputs=CACHED, num_heads=4, kv_num_heads=2)
    feed = {f"x{i}": item.sample({"b": 2, "s": 1, "p": 12, "t": 5}) for i, item in enumerate(inputs)}
    with pytest.raises(ferrule.InputError, match="GroupQueryAttention"):
        ferrule.load(source).run(feed)


@pytest.mark.parametrize("new", [0, "k"])
@pytest.mark.parametrize("settings", [{}, {"do_rotary": 1, "local_window_size": 3}])
def test_group_query_attention_on_the_cache_of_another_layer(new, settings):
    inputs = [*grouped_inputs(), small(16, 8), small(16, 8)]
    inputs[1:3] = [Fed("b", new, 32)] * 2
    runs = [{"b": b, "s": s, "k": 0, "p": p, "t": t} for b, s, p, t in [(2, 1, 6, 6), (2, 5, 5, 5), (1, 3, 9, 7)]]
    check_grouped(inputs, runs + ([step | {"k": step["s"]} for step in STEPS] if new else []), **settings)


def windowed_attention(*more_inputs):
    inputs = [*grouped_inputs(lengths=lambda sizes: sizes["ends"]), small(64, 8), small(64, 8), *more_inputs]
    settings = {"do_rotary": 1, "local_window_size": 4, "sliding_window_cache": 1}
    op = "com.microsoft:GroupQueryAttention"
    return inputs, one_node(op, inputs, outputs=CACHED, num_heads=4, kv_num_heads=2, **settings)


@pytest.mark.parametrize("more_inputs", [[], [None, Fed(1, 1, "s", "t"), normal(4)]], ids=["plain", "bias and sinks"])
@pytest.mark.parametrize("capacity", [4, 7])
def test_group_query_attention_with_a_cache_of_the_window_alone(capacity, more_inputs):
    """The rows past those in use are unspecified."""
    inputs, source = windowed_attention(*more_inputs)
    model, reference = ferrule.load(source, recompile=False), onnx_runtime(source)
    steps = [(3, [3, 3]), (13, [13]), (5, [11]), (9, [30]), *((1, [total, total // 2]) for total in range(2, 18))]
    for count, totals in steps:
        sizes = {"b": len(totals), "s": count, "p": capacity, "t": totals[0], "ends": np.array(totals) - 1}
        feed = {f"x{i}": item.sample(sizes) for i, item in enumerate(inputs) if isinstance(item, Fed)}
        (y, *caches), (expected_y, *expected_caches) = model.run(feed).values(), reference(feed)
        np.testing.assert_allclose(y, expected_y, 1e-4, 2e-5)
        for entry, total in enumerate(totals):
            used = total if total <= capacity else 4 + (total - 4) % (capacity - 3)
            for cache, expected in zip(caches, expected_caches, strict=True):
                assert cache.shape == expected.shape
                np.testing.assert_allclose(cache[entry, :, :used], expected[entry, :, :used], 1e-4, 2e-5)


def test_a_cache_that_is_smaller_than_its_window_is_refused():
    inputs, source = windowed_attention()
    sizes = {"b": 1, "s": 1, "p": 3, "t": 2, "ends": [1]}
    with pytest.raises(ferrule.InputError, match="room for 3 positions, and the window has 4"):
        ferrule.load(source).run({f"x{i}": item.sample(sizes) for i, item in enumerate(inputs[:7])})


def test_group_query_attention_with_given_positions():
    inputs = [*grouped_inputs(), small(32, 8), small(32, 8), integers("b", "s", high=16, dtype=np.int64)]
    check_grouped(inputs, PROMPTS + STEPS, do_rotary=1)


@pytest.mark.parametrize(
    ("x", "positions", "pairs", "settings"),
    [
        (TOKENS, integers("b", "s", high=20, dtype=np.int64), 8, {}),
        (TOKENS, integers(1, high=8, dtype=np.int64), 4, {"num_heads": 4, "rotary_embedding_dim": 8}),
        (Fed("b", 4, "s", 16), integers("b", "s", high=20, dtype=np.int64), 8, {"interleaved": 1}),
    ],
)
def test_rotary_embedding(x, positions, pairs, settings):
    check("com.microsoft:RotaryEmbedding", [x, positions, normal(20, pairs), normal(20, pairs)], PROMPTS, **settings)


@pytest.mark.parametrize(("op", "vectors"), [("SkipLayerNormalization", 3), ("SkipSimplifiedLayerNormalization", 2)])
def test_skip_norms(op, vectors):
    inputs = [TOKENS, Fed("s", 64), *normal(vectors, 64)]
    check(f"com.microsoft:{op}", inputs, PROMPTS, outputs=["y", "", "", "sum"], epsilon=0.01)


@pytest.mark.parametrize("positions", [None, integers("b", "s", high=12)])
def test_embed_layer_norm(positions):
    ids = [integers("b", "s", high=30), integers("b", "s")]
    inputs = [
        *ids,
        normal(30, 16),
        normal(12, 16),
        normal(2, 16),
        normal(16),
        normal(16),
        integers("b", "s"),
        positions,
    ]
    check("com.microsoft:EmbedLayerNormalization", inputs, PROMPTS, outputs=["y", "lengths", "sum"])


@pytest.mark.parametrize(
    ("op", "parameters"),
    [("Gelu", []), ("QuickGelu", []), ("FastGelu", []), ("FastGelu", [normal(64)]), ("BiasGelu", [normal(64)])],
)
def test_gelu_family(op, parameters):
    check(f"com.microsoft:{op}", [TOKENS, *parameters], PROMPTS)


@pytest.mark.parametrize(
    ("left", "right", "settings"),
    [
        (("b", "s", 6), (4, 6), {"transB": 1, "alpha": 0.3}),
        ((6, "b", "s"), ("b", 6, 4), {"transA": 1, "transBatchA": 1}),
        (("b", 2, "s", 6), (6, "b", 2, 4), {"transBatchB": 1}),
    ],
)
def test_fused_matmul(left, right, settings):
    check("com.microsoft:FusedMatMul", [Fed(*left), Fed(*right)], PROMPTS, **settings)
