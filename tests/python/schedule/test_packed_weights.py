"""Weights of 2, 4 and 8 bits: MatMulNBits, DequantizeLinear in front of a matmul, and GatherBlockQuantized."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from kernel_check import OTHER_TARGETS, assert_close, fenced, kinds_of
from one_node import Fed, check, normal, one_node, onnx_runtime
from onnx import helper, numpy_helper

import ferrule

random = np.random.default_rng(0)
ROWS = (1, 2, 5, 6, 13, 0)  # Up to five are multiplied straight from the codes, and more by an unpacked panel.


def packed(codes, bits):
    per_byte = 8 // bits
    codes = np.pad(codes, [(0, 0)] * (codes.ndim - 1) + [(0, -codes.shape[-1] % per_byte)])
    return sum(codes[..., i::per_byte] << (i * bits) for i in range(per_byte)).astype(np.uint8)


class Layer:
    """A MatMulNBits node, and the same sum in float64."""

    def __init__(self, depth, columns, bits=4, block_size=32, zero_points="packed", dtype=np.float32, bias=False):
        blocks = -(-depth // block_size)
        codes = random.integers(0, 1 << bits, (columns, blocks * block_size))
        scales = (normal(columns, blocks) / (1 << bits)).astype(dtype)
        zeros = {
            "packed": random.integers(0, 1 << bits, (columns, blocks)),
            "float": random.uniform(0, 1 << bits, (columns, blocks)).astype(dtype),
            None: np.full((columns, blocks), 1 << (bits - 1)),
        }[zero_points]
        given_zeros = packed(zeros, bits) if zero_points == "packed" else zeros if zero_points else None
        self.bias = normal(columns).astype(dtype) if bias else None
        self.block_of = np.arange(depth) // block_size
        self.codes, self.scales, self.zeros = codes[:, :depth], scales.astype(float), zeros.astype(float)
        self.inputs = [Fed("rows", depth, dtype=dtype), packed(codes, bits).reshape(columns, blocks, -1), scales]
        self.inputs += [given_zeros, None, self.bias]
        self.attributes = {"K": depth, "N": columns, "bits": bits, "block_size": block_size}

    def model(self, **attributes):
        return one_node("com.microsoft:MatMulNBits", self.inputs, **self.attributes | attributes)

    def sample(self, rows):
        return self.inputs[0].sample({"rows": rows})

    def expected(self, x):
        weights = (self.codes - self.zeros[:, self.block_of]) * self.scales[:, self.block_of]
        with np.errstate(invalid="ignore"):
            y = np.einsum("...k,nk->...n", x.astype(float), weights)
        return (y if self.bias is None else y + self.bias.astype(float)).astype(x.dtype)


@pytest.mark.parametrize(
    "settings",
    [
        {"depth": 256, "columns": 64, "block_size": 128},
        {"depth": 100, "columns": 37, "block_size": 16, "bias": True},
        {"depth": 600, "columns": 130, "block_size": 256, "zero_points": None},
        {"depth": 300, "columns": 1, "block_size": 512, "zero_points": "float"},
        {"depth": 7, "columns": 20, "block_size": 32},
        {"depth": 144, "columns": 24, "block_size": 48},
        {"depth": 200, "columns": 33, "bits": 8},
        {"depth": 64, "columns": 16, "bits": 8, "zero_points": None},
        {"depth": 90, "columns": 19, "bits": 2, "block_size": 16},
        {"depth": 96, "columns": 40, "dtype": np.float16, "bias": True, "zero_points": "float"},
        {"depth": 96, "columns": 40, "dtype": ml_dtypes.bfloat16},
    ],
    ids=str,
)
def test_matmul_nbits(settings):
    layer = Layer(**settings)
    source = layer.model()
    models = [ferrule.load(source, threads=1), ferrule.load(source, threads=3), ferrule.load(source, passes=[])]
    models += [ferrule.load(source, target=target) for target in OTHER_TARGETS]
    assert kinds_of(models[0])[-1] == "packed_matmul"
    for rows in ROWS:
        x = layer.sample(rows)
        results = [model.run({"x0": fenced(x, "end")})["y"] for model in models]
        assert results[0].tobytes() == results[1].tobytes()
        for result in results:
            assert_close(result, layer.expected(x), f"{rows} rows")


@pytest.mark.parametrize("bits", [2, 4, 8])
def test_matmul_nbits_means_what_it_does_in_onnx_runtime(bits):
    layer = Layer(80, 12, bits, bias=True)
    layer.inputs[0] = Fed(2, "rows", 80)
    check("com.microsoft:MatMulNBits", layer.inputs, [{"rows": 1}, {"rows": 9}], **layer.attributes)


LEVEL_4_LAYERS = [
    (4, 300, 128, "packed"),
    (4, 100, 16, None),
    (4, 64, 32, "float"),
    (2, 130, 64, "packed"),
    (8, 70, 32, "packed"),
]


@pytest.fixture(
    params=list(itertools.product(LEVEL_4_LAYERS, [None, "alderlake", "cascadelake", "cortex-a76"])), ids=str
)
def level_4(request, monkeypatch):
    (bits, depth, block_size, zero_points), schedule = request.param
    if schedule:
        monkeypatch.setenv("FERRULE_SCHEDULE_FOR", schedule)
    layer = Layer(depth, 75, bits, block_size, zero_points, bias=True)
    model = ferrule.load(layer.model(accuracy_level=4))
    assert bits == 8 or kinds_of(model) == ["packed_integer_matmul"]
    return layer, model, depth, block_size


def test_accuracy_level_4_rounds_each_block_of_the_input(level_4):
    layer, model, depth, block_size = level_4
    for rows in ROWS:
        # Each block is a multiple of bytes whose largest is 127, so rounding it loses nothing.
        x = random.integers(-127, 128, (rows, depth))
        x[:, ::block_size] = 127
        x[:1] = 127
        x = (x * random.uniform(0.1, 2, (rows, depth))[:, layer.block_of]).astype(np.float32)
        assert_close(model.run({"x0": fenced(x, "end")})["y"], layer.expected(x), f"{rows} rows")


def test_accuracy_level_4_loses_little_on_any_input(level_4):
    layer, model, *_ = level_4
    x = layer.sample(3)
    x[0], x[1, 5] = 0, np.nan
    assert_close(model.run({"x0": x})["y"], layer.expected(x), "any input", tolerance=0.02)


@pytest.mark.parametrize("level", [0, 1, 2, 3])
def test_other_accuracy_levels_keep_the_input_in_float32(level):
    layer = Layer(64, 32)
    x = layer.sample(7)
    assert_close(ferrule.load(layer.model(accuracy_level=level)).run({"x0": x})["y"], layer.expected(x), "")


def test_an_infinite_or_huge_input_keeps_its_meaning():
    layer = Layer(64, 32)
    model = ferrule.load(layer.model())
    for special in (np.inf, np.nan, 1e36):
        x = layer.sample(2)
        x[0, 3] = special
        assert_close(model.run({"x0": x})["y"], layer.expected(x), str(special))


def test_flat_parameters_and_a_vector_input():
    layer = Layer(64, 8)
    layer.inputs[:4] = [Fed(64), *(each.ravel() for each in layer.inputs[1:4])]
    x = normal(64)
    assert_close(ferrule.load(layer.model()).run({"x0": x})["y"], layer.expected(x), "")


def test_weights_that_are_inputs_and_blocks_that_are_not_whole_words():
    fed, small = Layer(64, 8), Layer(20, 8, block_size=6)
    codes, fed.inputs[1] = fed.inputs[1], Fed(8, 2, 16, dtype=np.uint8)
    for layer, feed in ((fed, {"x1": codes}), (small, {})):
        x = layer.sample(3)
        assert_close(ferrule.load(layer.model()).run({"x0": x} | feed)["y"], layer.expected(x), "")


def test_features_listed_by_block():
    layer = Layer(64, 8, block_size=16)
    layer.inputs[4] = layer.block_of = random.permutation(layer.block_of).astype(np.int32)
    x = layer.sample(3)
    assert_close(ferrule.load(layer.model()).run({"x0": x})["y"], layer.expected(x), "")


def test_omitted_weights_leave_the_bias():
    layer = Layer(64, 8, bias=True)
    layer.inputs[1] = np.zeros((0, 2, 16), np.uint8)
    np.testing.assert_array_equal(ferrule.load(layer.model()).run({"x0": layer.sample(2)})["y"], [layer.bias] * 2)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"bits": 3}, "must be 2, 4 or 8"),
        ({"block_size": 0}, "whole bytes"),
        ({"K": 32}, "A must have the shape"),
        ({"N": 9}, "B must have the shape"),
        ({"N": -1}, "N is -1"),
        ({"weight_prepacked": 1}, "laid out for a GPU"),
    ],
)
def test_a_bad_matmul_nbits_is_refused(attributes, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(Layer(64, 8).model(**attributes))


def integers(shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return random.integers(limits.min, limits.max + 1, shape).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "shape", "parameters", "attributes", "reader", "is_packed"),
    [
        (ml_dtypes.int4, (100, 24), (4, 24), {"axis": 0, "block_size": 32}, "MatMul", True),
        (ml_dtypes.uint4, (24, 100), (24, 2), {"axis": 1, "block_size": 64}, "Transpose", True),
        (np.int8, (100, 24), (24,), {"axis": 1}, "MatMul", True),
        (np.uint8, (24, 100), (24,), {"axis": 0}, "Gemm", True),
        (np.int8, (100, 24), (), {}, "MatMul", True),
        (np.int8, (100, 24), (100,), {"axis": 0}, "MatMul", False),
        (ml_dtypes.int4, (100, 24), (100, 2), {"axis": 1, "block_size": 16}, "MatMul", False),
        (ml_dtypes.int4, (100, 24), (20, 24), {"axis": 0, "block_size": 5}, "MatMul", False),
    ],
)
def test_dequantised_weights_stay_packed(dtype, shape, parameters, attributes, reader, is_packed):
    constants = {
        "codes": integers(shape, dtype),
        "scale": np.asarray(normal(*parameters)),
        "zero": np.asarray(integers(parameters, dtype)),
        "bias": normal(24),
    }
    nodes = [helper.make_node("DequantizeLinear", ["codes", "scale", "zero"], ["w"], **attributes)]
    nodes += {
        "MatMul": [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "Transpose": [helper.make_node("Transpose", ["w"], ["t"]), helper.make_node("MatMul", ["x", "t"], ["y"])],
        "Gemm": [helper.make_node("Gemm", ["x", "w", "bias"], ["y"], transB=1)],
    }[reader]
    graph = helper.make_graph(
        nodes,
        "layer",
        [helper.make_tensor_value_info("x", 1, ["rows", 100])],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    source = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()
    model, plain = ferrule.load(source), ferrule.load(source, passes=[])
    assert (kinds_of(model) == ["packed_matmul"]) == is_packed
    for rows in ROWS:
        feed = {"x": normal(rows, 100)}
        assert_close(model.run(feed)["y"], plain.run(feed)["y"], f"{rows} rows")


def indices(size):
    return Fed(2, "count", dtype=np.int64, make=lambda shape, _: random.integers(-size, size, shape))


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_packed_bytes(bits, has_zero_points):
    zeros = packed(random.integers(0, 1 << bits, (10, 3)), bits) if has_zero_points else None
    inputs = [integers((10, 48 * bits // 8), np.uint8), indices(10), normal(10, 3), zeros]
    check("com.microsoft:GatherBlockQuantized", inputs, [{"count": 5}], bits=bits, block_size=16)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (0, 0), (1, 0), (2, 1), (-1, -1)])
def test_gather_from_4_bit_integers(dtype, gather_axis, quantize_axis):
    shape, blocks = [20, 18, 35], [20, 18, 35]
    blocks[quantize_axis] = -(-shape[quantize_axis] // 16)
    inputs = [integers(shape, dtype), indices(shape[gather_axis]), normal(*blocks), integers(blocks, dtype)]
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    check("com.microsoft:GatherBlockQuantized", inputs, [{"count": 3}], block_size=16, **axes)


def test_gather_from_8_bit_floats_with_one_scale_and_indices_out_of_range():
    table = normal(6, 20).astype(ml_dtypes.float8_e4m3fn)
    source = one_node("com.microsoft:GatherBlockQuantized", [table, Fed(4, dtype=np.int32), normal(1, 1)], block_size=0)
    feed = {"x1": np.array([5, 6, -6, -7], np.int32)}
    actual = ferrule.load(source).run(feed)["y"]
    np.testing.assert_array_equal(actual, onnx_runtime(source)(feed)[0])
    assert not actual[1::2].any()
