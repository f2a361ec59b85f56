"""What the backend "cudnn" takes, and that it computes it. All but the counts of kernels also runs on a GPU."""

import numpy as np
import pytest
from backend_check import assert_agrees, check, feed_for, libraries, load, needs_plugin, offloaded, reasons, weights
from backend_models import BOTTLENECKS, SCORES, attention_node, bottlenecks, conv_and_relu, dense, graph, self_attention
from kernel_check import kinds_of, sample

import ferrule

__all__ = ["libraries"]
pytestmark = needs_plugin

PRECISIONS = ["float32", "tf32", "float16", "bf16"]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_product_with_its_epilogue(precision):
    check(dense(inner=23, columns=17), "MatMul Add Add Relu", precision=precision, n=[1, 5, 130])


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("2, 3, 5", "5, 7"),
        ("2, 3, 4, 5", "2, 3, 5, 7"),
        ("3, 5", "2, 5, 7"),
        ("5", "5, 7"),
        ("3, 5", "5"),
        ("5", "2, 5, 7"),
        ("3, 1", "1, 7"),
    ],
)
def test_matmul_of_two_inputs(left, right):
    check(graph(f"float[{left}] a, float[{right}] b", "y = MatMul(a, b)"), "MatMul")


@pytest.mark.parametrize(("first", "second"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_with_either_factor_transposed(first, second):
    body = f"y = Gemm<transA = {first}, transB = {second}>(x, w, b)"
    w = weights(7, 5) if second else weights(5, 7)
    check(graph(f"float[{'5, 3' if first else '3, 5'}] x", body, w=w, b=weights(7)), "Gemm")


def test_weights_on_the_left_and_a_bias_that_is_an_input():
    source = graph("float[2, 5, 7] x, float[1, 7] b", "p = MatMul(w, x)  y = Add(p, b)", w=weights(3, 5))
    check(source, "MatMul Add", precision="float16")


def test_weights_that_are_stored_in_half_precision():
    body = "h = Cast<to = 10>(x)  p = MatMul(h, w)  y = Cast<to = 1>(p)"
    source = graph("float[3, 40] x", body, w=weights(40, 8).astype(np.float16))
    model = load(source)
    assert_agrees(model, source, feed_for(model), "float16")
    assert offloaded(model) == ["MatMul"]


CONVOLUTIONS = [
    ("2, 3, 9, 8", (8, 3, 7, 7), "<pads = [3, 3, 3, 3], strides = [2, 2]>"),
    ("1, 4, 9, 8", (5, 4, 3, 2), "<pads = [2, 0, 2, 0], dilations = [2, 1], strides = [1, 3]>"),
    ("1, 8, 5, 5", (12, 4, 3, 3), "<group = 2>"),
    ("2, 8, 3, 5", (6, 8, 1, 1), ""),
    ("2, 4, 11", (6, 4, 3), "<pads = [1, 1], strides = [2]>"),
    ("1, 4, 4, 5, 6", (6, 4, 2, 3, 3), "<pads = [0, 1, 1, 0, 1, 1]>"),
]


def convolution(image, kernel, attributes):
    return graph(f"float[{image}] x", f"y = Conv{attributes}(x, w, b)", w=weights(*kernel), b=weights(kernel[0]))


@pytest.mark.parametrize("case", CONVOLUTIONS, ids=str)
@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_convolution(case, precision):
    check(convolution(*case), "Conv", precision=precision)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_the_real_cudnn_takes_every_kind_of_convolution(libraries, precision):
    libraries.behave("real-plans")
    for case in CONVOLUTIONS:
        check(convolution(*case), "Conv", precision=precision)


def test_a_bias_that_is_added_after_a_convolution():
    body = "c = Conv(x, w)  s = Add(c, b)  y = Relu(s)"
    check(graph("float[2, 4, 6, 6] x", body, w=weights(4, 4, 3, 3), b=weights(4, 1, 1)), "Conv Add Relu")


def test_a_scalar_is_the_bias_of_a_single_feature():
    b = np.float32(2)
    check(graph("float[3, 5] x", "p = MatMul(x, w)  y = Add(p, b)", w=weights(5, 1), b=b), "MatMul Add")
    check(graph("float[1, 4, 6, 6] x", "c = Conv(x, w)  y = Add(c, b)", w=weights(1, 4, 3, 3), b=b), "Conv Add")


def test_a_term_along_another_axis_is_no_bias():
    model = check(
        graph("float[2, 4, 6, 6] x", "c = Conv(x, w)  y = Add(c, b)", w=weights(4, 4, 3, 3), b=weights(4)), "Conv"
    )
    assert "only as the bias, residual sum or ReLU" in reasons(model)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_residual_blocks_are_one_group_with_no_transposes(precision):
    model = check(bottlenecks(), BOTTLENECKS, precision=precision, n=[1, 2], h=[7, 10])
    assert kinds_of(model).count("cudnn engine") == 1
    assert len(kinds_of(model)) <= 4, kinds_of(model)


def test_each_layer_is_one_kernel(libraries):
    """Also where the first kernels that cuBLASLt suggests are not valid, or cannot take a residual."""
    model = load(bottlenecks())
    kernels = [
        "matmul add relu",
        "conv add relu",
        "conv add",
        "matmul add add relu",
        "matmul add relu",
        "conv add add relu",
    ]
    assert libraries.kernels_in_a_run(model, feed_for(model, n=1, h=7)) == kernels


def test_a_value_that_is_also_an_output_is_not_fused_away():
    source = bottlenecks("y a c2 e1")
    model = load(source)
    assert_agrees(model, source, feed_for(model, n=2, h=7))
    assert offloaded(model).count("Relu") == 3


def test_a_long_sum_is_clipped_by_the_library_and_a_short_one_is_generated():
    def clipped(inner):
        bounds = {"low": np.float32(0), "high": np.float32(0.5)}
        return graph(f"float[3, {inner}] x", "p = MatMul(x, w)  y = Clip(p, low, high)", w=weights(inner, 9), **bounds)

    check(clipped(512), "MatMul Clip", make=one_nan)
    assert "a short sum" in reasons(check(clipped(64), ""))


@pytest.mark.parametrize(
    ("kernel", "attributes", "reason"),
    [
        ((4, 1, 3, 3), "<group = 4>", "depthwise"),
        ((4, 4, 3, 3), "<pads = [0, 0, 1, 1]>", "the same on both sides"),
    ],
)
def test_a_refused_convolution_is_generated(kernel, attributes, reason):
    source = graph("float[1, 4, 6, 6] x", f"c = Conv{attributes}(x, w)  y = Relu(c)", w=weights(*kernel))
    assert reason in reasons(check(source, ""))


def test_other_types_are_generated():
    source = graph("double[3, 3] x", "p = MatMul(x, x)  y = Cast<to = 1>(p)")
    assert "this has float64" in reasons(check(source, ""))


def one_nan(shape, dtype):
    values = sample(shape, dtype)
    values.flat[0] = np.nan
    return values


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_relu_keeps_nan(precision):
    check(dense(), "MatMul Add Add Relu", precision=precision, make=one_nan, n=[4])
    model = load(conv_and_relu(), precision=precision)
    # In half precision, Winograd may spread it further.
    assert np.isnan(model.run(feed_for(model, one_nan))["y"][0, :, :2, :2]).all()


@pytest.mark.parametrize(
    ("quirk", "kernels"),
    [
        ("loses-nan", ["conv add", "relu"]),
        ("no-fusion", ["conv", "add", "relu"]),
        ("fusion-reads-result", ["conv", "add", "relu"]),
    ],
)
def test_what_the_library_cannot_fuse_gets_its_own_kernel(libraries, quirk, kernels):
    libraries.behave(quirk)
    model = check(conv_and_relu(), "Conv Relu", make=one_nan)
    assert libraries.kernels_in_a_run(model, feed_for(model)) == kernels
    check(bottlenecks(), BOTTLENECKS, n=[2], h=[7])
    check(dense(), "MatMul Add Add Relu", make=one_nan, n=[4])


@pytest.mark.parametrize("source", [dense(64, 256, 64), conv_and_relu(32, 8)], ids=["matmul", "conv"])
def test_float32_uses_every_bit_of_its_factors(source):
    """TF32 drops the last 13 bits, and would be out by about 3e-4."""
    model = load(source)
    assert_agrees(model, source, feed_for(model))


def test_float32_passes_over_the_librarys_winograd(libraries):
    libraries.behave("winograd-first")
    check(conv_and_relu(), "Conv Relu")


def test_tf32_is_used_when_it_is_asked_for_and_not_where_it_is_kept_out(libraries):
    for source, operator in [(dense(3), "MatMul"), (conv_and_relu(), "Conv")]:
        exact = load(source)
        feed = feed_for(exact)
        assert not np.array_equal(load(source, precision="tf32").run(feed)["y"], exact.run(feed)["y"])
        kept = ferrule.load(source, target="cuda", backends=["cudnn"], precision="tf32", keep_float32=[operator])
        np.testing.assert_array_equal(kept.run(feed)["y"], exact.run(feed)["y"])


def masked_feed(model, hidden, length=9):
    """The first sequence is padded. The second has nothing to attend to."""
    feed = feed_for(model, n=3, length=length)
    feed["mask"][:] = 0
    feed["mask"][0, ..., length // 2 :] = feed["mask"][1] = hidden
    return feed


@pytest.mark.parametrize("precision", ["float16", "bf16"])
@pytest.mark.parametrize("scores", SCORES)
def test_attention_that_is_written_out(scores, precision):
    source = self_attention(scores)
    model = load(source, precision=precision)
    for length in (5, 64, 77):
        assert_agrees(model, source, feed_for(model, n=2, length=length), precision)
    assert "Softmax" in offloaded(model)


def test_attention_needs_no_kernel_to_split_or_merge_heads(libraries):
    model = load(self_attention("scaled first"), precision="float16")
    kernels = libraries.kernels_in_a_run(model, feed_for(model, n=1, length=4))
    assert kernels == ["matmul add"] * 3 + ["attention", "matmul add"]
    # One kernel rounds x, two round and spread the mask, and one widens the result.
    assert len([kind for kind in kinds_of(model) if kind != "cudnn engine"]) == 4, kinds_of(model)


def test_a_guard_against_nan_gives_zeros_to_queries_that_see_no_key():
    source = self_attention("scaled first", guarded=True)
    model = load(source, precision="float16")
    assert_agrees(model, source, masked_feed(model, -np.inf), "float16")
    assert "Softmax" in offloaded(model)


@pytest.mark.parametrize("precision", ["float16", "bf16"])
def test_the_lowest_float32_as_a_mask_stays_finite(precision):
    model = load(self_attention(), precision=precision)
    feed = masked_feed(model, np.finfo(np.float32).min)
    assert np.isfinite(model.run(feed)["y"]).all()


@pytest.mark.parametrize("attributes", ["", "<is_causal = 1, scale = 0.3>"])
@pytest.mark.parametrize("key_heads", [4, 2])
def test_an_attention_node(key_heads, attributes):
    check(attention_node(key_heads=key_heads, attributes=attributes), "Attention", precision="float16")


def test_float32_attention_is_generated_whole():
    model = check(self_attention(), "MatMul Add MatMul Add MatMul Add MatMul Add", n=[2], length=[5])
    assert 'needs the precision "float16" or "bf16"' in reasons(model)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
@pytest.mark.parametrize("scores", SCORES)
def test_queries_keys_and_values_for_generated_attention_are_one_call(libraries, scores, precision):
    model = load(self_attention(scores), precision=precision)
    assert libraries.kernels_in_a_run(model, feed_for(model, n=1, length=4)) == ["matmul add"] * 2
    # No kernel copies out a slice or transposes heads. PyTorch's factor for the queries may take one.
    assert len(kinds_of(model)) <= 2 + 3 + (scores == "scaled first"), kinds_of(model)


def projections(*tails, dtype=np.float32):
    """Of one input and of different widths, each followed by its tail and split into heads."""
    body, constants = "", {"split": [0, -1, 4]}
    for i, tail in enumerate(tails):
        body += f"f{i} = Cast<to = 1>(w{i})  p{i} = MatMul(x, f{i})  "
        body += f"t{i} = {tail.format(f'p{i}', f'b{i}')}  y{i} = Reshape(t{i}, split)  "
        constants |= {
            f"w{i}": weights(8, 4 * (i + 1)).astype(dtype if i else np.float32),
            f"b{i}": weights(4 * (i + 1)),
        }
    return graph("float[3, 8] x", body, " ".join(f"y{i}" for i in range(len(tails))), **constants)


@pytest.mark.parametrize(
    ("source", "options", "calls"),
    [
        (projections("Add({}, {})", "Identity({})", "Add({}, {})"), {}, 1),
        (projections("Identity({})", "Identity({})"), {}, 1),
        (projections("Add({}, {})", "Relu({})"), {}, 2),
        (projections("Add({}, {})", "Add({}, {})"), {"precision": "float16"}, 2),
    ],
    ids=["one without a bias", "none with a bias", "a ReLU", "half precision"],
)
def test_which_projections_merge(libraries, source, options, calls):
    model = load(source, **options)
    assert_agrees(model, source, feed_for(model), options.get("precision", "float32"))
    assert len(libraries.kernels_in_a_run(model, feed_for(model))) == calls


def test_the_report_has_each_of_many_merged_projections():
    check(projections(*["Add({}, {})"] * 12), "MatMul Add " * 12)


def test_projections_with_weights_of_different_types():
    source = projections("Identity({})", "Identity({})", dtype=np.float16)
    model = load(source)
    assert_agrees(model, source, feed_for(model))


def test_a_projection_that_is_kept_in_float32_is_not_merged_with_one_in_tf32(libraries):
    source = projections("Identity({})", "Identity({})")
    next(node for node in source.graph.node if node.output == ["p1"]).name = "exact"
    model = load(source, precision="tf32", keep_float32=["exact"])
    assert len(libraries.kernels_in_a_run(model, feed_for(model))) == 2


def test_heads_of_an_odd_size_are_generated():
    assert "multiple of 8" in reasons(load(self_attention(size=12), precision="float16"))


def test_a_product_inside_a_loop():
    body = """y = Loop(count, go, x) <body = step (int64 i, bool c, float[] v) => (bool more, float[] next) {
        more = Identity(c)  p = MatMul(v, w)  next = Add(p, x)
    }>"""
    check(graph("float[3, 8] x", body, w=weights(8, 8), count=np.int64(3), go=np.bool_(True)), "MatMul Add")
