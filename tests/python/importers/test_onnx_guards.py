"""What makes an ONNX model compile again, and what must not."""

import numpy as np
import pytest
from onnx_text import parse

import ferrule


def numbers(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def compiles(model):
    return model.report()["compiles"]


def test_axes_that_come_at_run_time_compile_once_for_each_value():
    model = ferrule.load(parse("g (float[n,m] x, int64[1] axes) => (float y) { y = ReduceSum<keepdims=0>(x, axes) }"))
    assert compiles(model) == 0
    for shape, axis, total in [((2, 3), 0, 1), ((5, 4), 0, 1), ((2, 3), 1, 2), ((1, 7), 0, 2)]:
        y = model.run({"x": numbers(*shape), "axes": np.int64([axis])})["y"]
        np.testing.assert_array_equal(y, numbers(*shape).sum(axis))
        assert compiles(model) == total


def test_axes_are_traced_back_to_the_inputs_that_decide_them():
    text = """g (float[n] x, int64[1] a, int64[1] unrelated) => (float y) {
        axes = Neg(a)
        tiled = Tile(x, unrelated)
        y = Unsqueeze(tiled, axes)
    }"""
    model = ferrule.load(parse(text))
    for a, repeats, shape, total in [(1, 1, (3, 1), 1), (1, 2, (6, 1), 1), (0, 2, (1, 6), 2)]:
        assert model.run({"x": numbers(3), "a": np.int64([a]), "unrelated": np.int64([repeats])})["y"].shape == shape
        assert compiles(model) == total


def test_axes_that_only_a_run_can_find_are_refused():
    text = "g (float[100] x) => (float y) { axes = ArgMin(x) \n y = Unsqueeze(x, axes) }"
    with pytest.raises(ferrule.UnsupportedError, match='Unsqueeze "y": the axes must be known when compiling'):
        ferrule.load(parse(text))


def test_a_squeeze_without_axes_assumes_only_which_sizes_are_one():
    model = ferrule.load(parse("g (float[n,m] x) => (float y) { y = Squeeze(x) }"))
    for shape, total in [((2, 3), 1), ((9, 4), 1), ((1, 4), 2), ((1, 8), 2), ((0, 1), 3)]:
        np.testing.assert_array_equal(model.run({"x": numbers(*shape)})["y"], numbers(*shape).squeeze(), strict=True)
        assert compiles(model) == total


def test_the_length_of_a_shape_decides_a_rank_and_its_values_do_not():
    model = ferrule.load(parse("g (float[12] x, int64[rank] shape) => (float y) { y = Reshape(x, shape) }"))
    for shape, total in [((3, 4), 1), ((-1, 2), 1), ((2, 2, 3), 2)]:
        y = model.run({"x": numbers(12), "shape": np.int64(shape)})["y"]
        np.testing.assert_array_equal(y, numbers(12).reshape(shape))
        assert compiles(model) == total


def test_an_input_of_unknown_rank_compiles_once_for_each_rank():
    model = ferrule.load(parse("g (float[] x) => (float y) { y = Neg(x) }"))
    for shape, total in [((3,), 1), ((8,), 1), ((2, 2), 2)]:
        np.testing.assert_array_equal(model.run({"x": numbers(*shape)})["y"], -numbers(*shape))
        assert compiles(model) == total


@pytest.mark.parametrize(("name", "total"), [("n", 2), ("?", 1), ("", 1), (-1, 1)])
def test_sizes_of_one_name_may_differ_after_all(name, total):
    source = parse("g (float[n] a, float[n] b) => (float y) { y = Concat<axis=0>(a, b) }")
    for port in source.graph.input:
        setattr(port.type.tensor_type.shape.dim[0], "dim_param" if isinstance(name, str) else "dim_value", name)
    model = ferrule.load(source)
    for a, b in [(2, 2), (2, 3), (5, 1), (4, 4)]:
        assert model.run({"a": numbers(a), "b": numbers(b)})["y"].tolist() == [*range(a), *range(b)]
    assert compiles(model) == total


@pytest.mark.parametrize("past_name", ["past", "source", "new"])
@pytest.mark.parametrize("placeholder", [0, 1])
def test_a_merged_decoder_is_compiled_once(past_name, placeholder):
    """As optimum writes one. The first step has placeholders for caches whose lengths are named after other sizes."""
    source = parse(f"""g (float[b, new, 4] x, float[b, source, 4] encoded, float[b, source, 1] mask, bool[1] has_past,
                          float[b, {past_name}, 4] own_keys, float[b, source, 4] source_keys)
                      => (float[] y, float[] present_own, float[] present_source) {{
        y, present_own, present_source = If(has_past) <
            then_branch = later () => (float[] y1, float[] own1, float[] source1) {{
                own1 = Concat<axis = -2>(own_keys, x)  source1 = Identity(source_keys)  y1 = Mul(source_keys, mask) }},
            else_branch = first () => (float[] y0, float[] own0, float[] source0) {{
                own0 = Identity(x)  source0 = Neg(encoded)  y0 = Mul(source0, mask) }}>
    }}""")
    model = ferrule.load(source, recompile=False)
    feed = {"x": numbers(2, 1, 4), "encoded": numbers(2, 5, 4), "mask": numbers(2, 5, 1)}
    own_keys = source_keys = numbers(2, placeholder, 4)
    for step in range(3):
        caches = {"own_keys": own_keys, "source_keys": source_keys, "has_past": np.array([step > 0])}
        y, own_keys, source_keys = model.run(feed | caches).values()
        np.testing.assert_array_equal(y, -feed["encoded"] * feed["mask"])
        np.testing.assert_array_equal(own_keys, feed["x"].repeat(step + 1, 1))


def test_a_cache_that_is_named_after_the_new_tokens_compiles_nothing():
    source = parse("g (float[b, n] x, float[b, n] past) => (float[] present) { present = Concat<axis = 1>(past, x) }")
    model, past = ferrule.load(source, recompile=False), numbers(2, 0)
    for count in (3, 1, 1):
        past = model.run({"x": numbers(2, count), "past": past})["present"]
    assert past.tolist() == [[0, 1, 2, 0, 0], [3, 4, 5, 1, 1]]


def test_an_initializer_that_is_also_an_input_can_be_overridden():
    model = ferrule.load(parse("g (float[2] x, float[2] w) => (float y) { y = Mul(x, w) }", w=np.float32([2, 3])))
    x = np.float32([1, 10])
    assert model.run({"x": x})["y"].tolist() == [2, 30]
    assert model.run({"x": x, "w": x})["y"].tolist() == [1, 100]
    assert model.run({"x": x, "w": -x})["y"].tolist() == [-1, -100]
    assert model.run({"x": x})["y"].tolist() == [2, 30]
    assert compiles(model) == 2


def test_shape_arithmetic_comes_out_as_the_sizes_that_went_in():
    text = """g (float[batch,length,6] x) => (float[] y)
              <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] rest = {-1}> {
        whole = Slice(x, zero, highest, one)
        shape = Shape(whole)
        leading = Slice(shape, zero, two)
        target = Concat<axis=0>(leading, rest, two)
        heads = Reshape(whole, target)
        same = Shape(heads)
        y = Expand(heads, same)
    }"""
    assert ferrule.load(parse(text, highest=[2**63 - 1])).outputs[0].shape == ("batch", "length", 3, 2)


def test_a_size_that_passes_through_int32_is_still_the_same_size():
    text = """g (float[n,m] x) => (float[] y, float[] direct) <int32[1] two = {2}, int64[1] first = {0}> {
        flat = Flatten<axis=0>(x)
        twice = Concat<axis=1>(flat, flat)
        count = Shape<start=1>(flat)
        narrow = Cast<to=6>(count)
        doubled = Mul(narrow, two)
        shape = Cast<to=7>(doubled)
        y = Reshape(twice, shape)
        direct = Squeeze(twice, first)
    }"""
    model = ferrule.load(parse(text))
    assert model.outputs[0].shape == model.outputs[1].shape
    assert model.run({"x": numbers(1, 2)})["y"].tolist() == [0, 1, 0, 1]
