"""Tensor operators at several sizes, in their older opsets, and with their numbers given at run time.

`check` compares with ONNX Runtime unless told otherwise, and allows one compile for all of the runs.
"""

import re

import numpy as np
import onnx
import pytest
from one_node import Fed, check, floats, normal, one_node, random
from onnx.reference import ReferenceEvaluator

import ferrule

SIZES = [{"n": 3, "m": 5}, {"n": 1, "m": 1}, {"n": 4, "m": 18}]
MATRIX = Fed("n", "m")


def ints(*values):
    return np.array(values, np.int64)


def given(name, *shape, dtype=np.int64):
    """An input whose elements each run states under `name`."""
    return Fed(*shape, dtype=dtype, make=lambda shape, run: run[name])


def below(limit, *shape, lowest=None):
    """Indices for an axis of size `limit`."""
    return Fed(
        *shape,
        dtype=np.int64,
        make=lambda shape, run: random.integers(-run[limit] if lowest is None else lowest, run[limit], shape),
    )


def onnx_reference(model):
    evaluator = ReferenceEvaluator(onnx.load_from_string(model))
    return lambda feed: evaluator.run(None, feed)


def in_numpy(function):
    return lambda model: lambda feed: [function(*feed.values())]


@pytest.mark.parametrize(
    ("op", "opset", "inputs", "attributes"),
    [
        ("ArgMax", 7, [MATRIX], {"axis": 1, "keepdims": 0}),
        ("Clip", 7, [MATRIX], {"min": -0.5}),
        ("Clip", 11, [MATRIX, None, floats(0.5)], {}),
        ("Dropout", 7, [MATRIX], {"ratio": 0.9}),
        ("Flatten", 9, [MATRIX], {"axis": 2}),
        ("Gemm", 7, [MATRIX, MATRIX, floats([1])], {"transA": 1, "alpha": 0.5, "beta": 2.0}),
        ("Mean", 8, [MATRIX, Fed("m"), floats(3)], {}),
        ("OneHot", 9, [below("m", "n", lowest=0), ints(4), floats([2, 7])], {"axis": 0}),
        ("PRelu", 9, [MATRIX, Fed("m")], {}),
        ("Pad", 7, [MATRIX], {"pads": [1, 0, 2, -1], "value": 1.5}),
        ("Pad", 10, [MATRIX], {"pads": [0, 2, 1, 3], "mode": "edge"}),
        ("ReduceL2", 7, [MATRIX], {"axes": [0]}),
        ("ReduceLogSumExp", 13, [MATRIX], {"keepdims": 0}),
        ("ReduceMax", 17, [MATRIX], {"axes": [-1], "keepdims": 0}),
        ("ReduceSum", 12, [MATRIX], {"axes": [1]}),
        ("ReduceSum", 13, [MATRIX], {"noop_with_empty_axes": 1}),
        ("Scatter", 9, [MATRIX, below("m", "n", 1, lowest=0), Fed("n", 1)], {"axis": 1}),
        ("Shape", 15, [MATRIX], {"start": -1, "end": 9}),
        ("Slice", 9, [MATRIX], {"starts": [-4], "ends": [-1], "axes": [1]}),
        ("Slice", 9, [MATRIX], {"starts": [1, 0], "ends": [1000, 2]}),
        ("Squeeze", 11, [Fed("n", 1, "m")], {"axes": [-2]}),
        ("Unsqueeze", 11, [MATRIX], {"axes": [3, 0]}),
    ],
)
def test_older_opsets(op, opset, inputs, attributes):
    check(op, inputs, SIZES, opset=opset, **attributes)


def test_older_meanings_that_onnx_runtime_does_not_keep():
    def add_to_rows(x, y):
        return x + y[:, None]

    check("Add", [MATRIX, Fed("n")], SIZES, in_numpy(add_to_rows), opset=6, broadcast=1, axis=0)
    # Until opset 11 a negative index is out of range, and until opset 10 the mask has the type of the data.
    one_hot = [given("i", 2), ints(2), floats([0, 1])]
    check("OneHot", one_hot, [{"i": [-1, 1]}], in_numpy(lambda i: floats([[0, 0], [0, 1]])), opset=9)
    check("Dropout", [MATRIX], SIZES, in_numpy(np.ones_like), opset=7, outputs=("", "mask"))


@pytest.mark.parametrize(("opset", "expected"), [(23, [np.nan, 240]), (24, [240, 240])])
def test_infinity_saturates_in_every_8_bit_float_from_opset_24(opset, expected):
    model = ferrule.load(one_node("Cast", [Fed(2)], opset, to=onnx.TensorProto.FLOAT8E4M3FNUZ))
    np.testing.assert_array_equal(model.run({"x0": floats([np.inf, 1e6])})["y"].astype(float), expected)


@pytest.mark.parametrize(("mode", "expected"), [("up", [2, 4, 4]), ("down", [2, 2, 2]), ("nearest", [2, 2, 4])])
@pytest.mark.parametrize("saturate", [0, 1])
def test_rounding_to_a_power_of_two(mode, expected, saturate):
    source = one_node("Cast", [Fed(6)], 24, to=onnx.TensorProto.FLOAT8E8M0, round_mode=mode, saturate=saturate)
    y = ferrule.load(source).run({"x0": floats([2, 2.9, 3, np.nan, 0, np.inf])})["y"]
    ends = [2.0**-127, 2.0**127] if saturate else [np.nan, np.nan]
    np.testing.assert_array_equal(y.astype(float), [*expected, np.nan, *ends])


@pytest.mark.parametrize(
    ("opset", "inputs", "attributes", "lengths"),
    [
        (11, [], {"split": [1, 2, 3]}, [6]),
        (11, [], {}, [3, 12]),
        (13, [ints(2, 0, 4)], {}, [6]),
        (18, [], {"num_outputs": 3}, [3, 7, 11]),
    ],
)
def test_split(opset, inputs, attributes, lengths):
    runs = [{"n": 2, "m": m} for m in lengths]
    check("Split", [MATRIX, *inputs], runs, opset=opset, outputs=("a", "b", "c"), axis=1, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ArgMin", [MATRIX], {"axis": -1, "select_last_index": 1}),
        ("Compress", [MATRIX, Fed("m", dtype=bool, make=lambda shape, run: normal(*shape) > 0)], {"axis": 1}),
        ("CumSum", [MATRIX, np.array(1)], {"exclusive": 1, "reverse": 1}),
        ("DepthToSpace", [Fed(2, 8, "n", "m")], {"blocksize": 2, "mode": "CRD"}),
        ("EyeLike", [MATRIX], {"k": -1}),
        ("Gather", [MATRIX, below("m", 2, "n")], {"axis": 1}),
        ("GatherElements", [MATRIX, below("n", 2, "m")], {}),
        ("GatherND", [Fed("n", "m", 2), below("m", "n", 3, 1)], {"batch_dims": 1}),
        ("NonZero", [Fed("n", 2, "m", make=lambda shape, run: normal(*shape) > 0)], {}),
        ("ReverseSequence", [MATRIX, below("n", "m", lowest=0)], {}),
        ("ScatterND", [Fed("n", "m", 2), below("n", 6, 1), Fed(6, "m", 2)], {"reduction": "add"}),
        ("Trilu", [MATRIX, np.array(1)], {"upper": 0}),
    ],
)
def test_any_size(op, inputs, attributes):
    check(op, inputs, SIZES, opset=21, **attributes)


@pytest.mark.parametrize(
    ("op", "inputs", "values"),
    [
        ("CenterCropPad", [MATRIX, given("v", 2)], [[1, 9], [7, 3], [4, 6]]),
        ("ConstantOfShape", [given("v", 2)], [[2, 3], [0, 4]]),
        ("Expand", [Fed("n", 1), given("v", 3)], [[2, 1, 5], [1, 4, 1], [0, 4, 2]]),
        ("HannWindow", [given("v")], [4, 9]),
        ("OneHot", [below("n", "m"), given("v", 1), floats([0, 1])], [[4], [9]]),
        ("Range", [np.array(7), np.array(-5), given("v")], [-1, -5, 3]),
        ("Range", [floats(0.5), given("v", dtype=np.float32), floats(0.75)], [2, 2.1, -1]),
        ("Reshape", [MATRIX, given("v", 3)], [[0, -1, 2], [-1, 0, 1], [2, 3, 4]]),
        ("Slice", [MATRIX, given("v", 2), ints(3, -1)], [[0, 0], [-2, 3], [9, -9]]),
        ("Tile", [MATRIX, given("v", 2)], [[1, 1], [3, 2], [0, 2]]),
        ("Trilu", [MATRIX, given("v")], [0, -2, 9]),
    ],
)
def test_numbers_that_come_at_run_time(op, inputs, values):
    check(op, inputs, [{"n": 4, "m": 6, "v": value} for value in values], opset=21)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_pads_that_come_at_run_time(mode):
    runs = [{"n": 4, "m": 6, "pads": pads} for pads in ([1, 2, 3, 0], [0, 0, 0, 0], [-1, 2, 1, -2])]
    check("Pad", [MATRIX, given("pads", 4)], runs, onnx_reference, mode=mode)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl->li", [("n", "m"), ("m", 2), (2, 3)]),
        ("...ij,...jk", [(2, 1, "n", "m"), (3, "m", "n")]),
        ("iji->j", [("n", "m", "n")]),
        ("iii,j->ij", [("n", "n", "n"), ("m",)]),
        ("ab,cd->", [("n", "m"), (2, 3)]),
        ("bA", [("n", "m")]),
        ("ij,ij->i", [("n", "m"), (1, "m")]),
        (",i->i", [(), ("n",)]),
    ],
)
def test_einsum(equation, shapes):
    expect = in_numpy(lambda *operands: np.einsum(equation, *operands))
    check("Einsum", [Fed(*shape) for shape in shapes], SIZES, expect, equation=equation)


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [
        *[("q1_0", 128, 18), ("q2_0", 64, 18), ("q4_0", 32, 18), ("q4_1", 32, 20), ("q5_0", 32, 22)],
        *[("q5_1", 32, 24), ("q8_0", 32, 34), ("q8_1", 32, 36), ("q2_k", 256, 84), ("q3_k", 256, 110)],
        *[("q4_k", 256, 144), ("q5_k", 256, 176), ("q6_k", 256, 210), ("q8_k", 256, 292), ("iq4_nl", 32, 18)],
        *[("iq4_xs", 256, 136), ("tq1_0", 256, 54), ("tq2_0", 256, 66), ("mxfp4", 32, 17), ("nvfp4", 64, 36)],
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # random scales are sometimes infinite
def test_gguf_blocks(name, elements, size):
    data = Fed(256 * size, dtype=np.uint8, make=lambda shape, run: random.integers(0, 256, shape))
    check("DequantizePacked", [data], reference=onnx_reference, opset=29, format=f"gguf:{name}", shape=[256, elements])


def test_dropout_drops_only_in_training_mode():
    model = ferrule.load(one_node("Dropout", [Fed("n"), floats(0.75), Fed(dtype=bool)], outputs=("y", "mask"), seed=1))
    x = normal(10_000)
    y, mask = model.run({"x0": x, "x2": np.array(True)}).values()
    assert mask.mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(y, np.where(mask, x * 4, 0))
    y, mask = model.run({"x0": x, "x2": np.array(False)}).values()
    assert mask.all()
    np.testing.assert_array_equal(y, x)
    assert model.report()["compiles"] == 1


def test_strings_are_nonzero_unless_empty():
    model = ferrule.load(one_node("NonZero", [Fed("n", dtype=object)]))
    assert model.run({"x0": np.array(["", "0", "a", ""], object)})["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize(("reduction", "expected"), [("add", [False, True, True, True]), ("mul", [False] * 3 + [True])])
def test_scattered_bools_combine_by_logic(reduction, expected):
    inputs = [Fed(4, dtype=bool), ints(0, 1, 2, 3), np.array([False, True, False, True])]
    model = ferrule.load(one_node("ScatterElements", inputs, reduction=reduction))
    assert model.run({"x0": np.array([False, False, True, True])})["y"].tolist() == expected


def test_a_scale_of_dynamic_length_may_turn_out_to_be_one_for_all():
    data = Fed("n", 5, dtype=np.int8, make=lambda shape, run: random.integers(-9, 9, shape))
    check("DequantizeLinear", [data, Fed("m")], [{"n": 2, "m": 5}, {"n": 3, "m": 1}])


def test_the_mean_of_scattered_integers_cannot_overflow():
    inputs = [given("x", 2), ints(0, 0, 1), ints(2**63 - 1, 2**63 - 2, -4)]
    model = ferrule.load(one_node("ScatterElements", inputs, 29, reduction="mean"))
    assert model.run({"x0": ints(2**63 - 3, 1)})["y"].tolist() == [2**63 - 2, -2]


@pytest.mark.parametrize("is_constant", [True, False], ids=["constant", "fed"])
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("ArgMax", [normal(0, 2)], {}, "axis 0 is empty"),
        ("Expand", [normal(3), ints(5)], {}, "the size 3 cannot be expanded to 5"),
        ("Gather", [normal(3), ints(3)], {}, "the index 3 is out of range"),
        ("GatherND", [normal(2, 3), ints(0, -4)], {}, "the index -4 is out of range"),
        ("Pad", [normal(3), ints(-2, -2)], {}, "cut more than the 3 elements"),
        ("Pad", [normal(3), ints(2**63 - 1, 2**63 - 1)], {}, "9223372036854775807"),
        ("Range", [np.array(0), np.array(5), np.array(0)], {}, "its delta is 0"),
        ("Reshape", [normal(6), ints(4, -1)], {}, "6 elements cannot be reshaped"),
        ("Reshape", [normal(1), ints(-1, -1)], {}, "the shape has -1 on 2 axes"),
        ("ReverseSequence", [normal(3, 1), ints(-1)], {}, "the index -1 is negative"),
        ("ScatterND", [normal(3), np.int64([[7]]), normal(1)], {}, "the index 7 is out of range"),
        ("Slice", [normal(3), ints(0), ints(3), None, ints(0)], {}, "the step on axis 0 is 0"),
        ("Split", [normal(3), ints(2)], {}, "the parts add up to 2, and the axis has size 3"),
    ],
)
def test_bad_numbers_are_refused(op, inputs, attributes, words, is_constant):
    fed = [x if x is None or is_constant else Fed(*x.shape, dtype=x.dtype) for x in inputs]
    feed = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(fed[i], Fed)}
    with pytest.raises((ferrule.InputError, ferrule.ModelError), match=f'{op} "y".*{re.escape(words)}'):
        ferrule.load(one_node(op, fed, **attributes)).run(feed)
