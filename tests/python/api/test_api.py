"""Loading and running models through the Python package."""

import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import MappingProxyType

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper

import ferrule


def parse(graph):
    return onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)


def identity(element_type, shape=("n",)):
    x, y = (helper.make_tensor_value_info(name, element_type, shape) for name in "xy")
    return helper.make_model(helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "identity", [x], [y]))


AFFINE = parse("""
    affine (float[batch, 3] x) => (float[batch, 3] shifted, float[batch, 3] doubled) <float two = {2}> {
        [twice] doubled = Mul(x, two)
        [shift] shifted = Add(doubled, two)
    }""")
SUM = parse("sum (float[n] a, float[n] b) => (float[n] y) { y = Add(a, b) }")
UNSQUEEZE = parse("unsqueeze (float[2, 3] x, int64[1] axes) => (float[?, ?, ?] y) { y = Unsqueeze(x, axes) }")
LOOKUP = parse("lookup (int64[n] ids) => (float[n] y) <float[3] table = {5, 6, 7}> { [embed] y = Gather(table, ids) }")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def affine():
    return ferrule.load(AFFINE)


# Loading


def test_loads_from_a_path_bytes_or_a_proto(tmp_path):
    path = tmp_path / "modèle 1.onnx"
    onnx.save(AFFINE, path)
    for source in (path, str(path), path.read_bytes(), bytearray(path.read_bytes()), AFFINE):
        assert_array_equal(ferrule.load(source).run({"x": X})["doubled"], 2 * X)


def test_loads_program_text():
    model = ferrule.load(b"def main(a: f32[n], b: f32[n]):\n    y = mul(a, b)\n    return y\n")
    assert model.inputs[0] == ferrule.Port("a", np.dtype(np.float32), ("n",))
    assert_array_equal(model.run({"a": [2.0], "b": [4.0]})["y"], [8])
    with pytest.raises(ferrule.InputError, match="their sizes are 1 and 2"):
        model.run({"a": [1.0, 2.0], "b": [1.0]})


def test_describes_the_model():
    proto = onnx.ModelProto.FromString(AFFINE.SerializeToString())
    helper.set_model_props(proto, {"labels": "é\nü"})
    model = ferrule.load(proto)
    assert model.inputs == [ferrule.Port("x", np.dtype(np.float32), ("batch", 3))]
    assert [(port.name, port.shape) for port in model.outputs] == [("shifted", ("batch", 3)), ("doubled", ("batch", 3))]
    assert model.metadata == {"labels": "é\nü"}
    report = model.report()
    assert [(node["name"], node["op"]) for node in report["nodes"]] == [("twice", "Mul"), ("shift", "Add")]
    assert {name for kernel in report["kernels"] for name in kernel["nodes"]} == {"twice", "shift"}


def test_does_not_trust_a_declared_output_shape():
    model = ferrule.load(parse("wrong (float[2, 3] x) => (float[7] y) { y = Relu(x) }"))
    assert model.outputs[0].shape == (2, 3)


def test_names_a_source_that_is_no_model(tmp_path):
    with pytest.raises(ferrule.InputError, match=r"absent\.onnx.*No such file"):
        ferrule.load(tmp_path / "absent.onnx")
    with pytest.raises(ferrule.InputError, match="is a folder"):
        ferrule.load(tmp_path)
    with pytest.raises(ferrule.InputError, match="null character"):
        ferrule.load(__file__ + "\0.onnx")
    with pytest.raises(ferrule.InputError, match="got int"):
        ferrule.load(3)
    with pytest.raises(ferrule.ModelError):
        ferrule.load(AFFINE.SerializeToString()[:-20])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threads": 0}, "threads must be from 1"),
        ({"threads": "two"}, "threads cannot be 'two'"),
        ({"target": "z80"}, "z80"),
        ({"passes": ["decompse"]}, "decompose"),
        ({"disable_passes": ["decompse"]}, "decompose"),
        ({"passes": "decompose"}, "passes cannot be"),
        ({"fetch": ["absent"]}, "absent"),
        ({"fetch": []}, "no value"),
        ({"shapes": {"z": (1, 3)}}, '"z"'),
        ({"shapes": {"x": (1,)}}, '"x"'),
        ({"shapes": {"x": (1, 4)}}, "axis 1"),
        ({"shapes": {"x": ((4, 2), 3)}}, "min <= typical <= max"),
        ({"shapes": {"x": ("many", 3)}}, "shapes cannot be"),
    ],
)
def test_refuses_a_wrong_option(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(AFFINE, **options)


def test_shapes_constrain_inputs():
    assert ferrule.load(AFFINE, shapes={"x": (2, None)}).outputs[0].shape == (2, 3)
    model = ferrule.load(AFFINE, shapes={"x": ((2, 3, 4), 3)})
    assert_array_equal(model.run({"x": X})["doubled"], 2 * X)
    with pytest.raises(ferrule.InputError, match=r"axis 0 has size 1, not 2\.\.4"):
        model.run({"x": X[:1]})


def test_fetch_returns_an_intermediate_value():
    chain = parse("chain (float[2, 3] x) => (float[2, 3] y) { negated = Neg(x) y = Relu(negated) }")
    outputs = ferrule.load(chain, fetch=["negated"]).run({"x": X})
    assert list(outputs) == ["negated"]
    assert_array_equal(outputs["negated"], -X)


TWO_HALVES = parse("""
    halves (int64[n] ids, float[n, 3] x, int64[1] axes) => (float y) {
        [negate] negated = Neg(x)
        [measure] count = Shape(ids)
        [lift] lifted = Unsqueeze(ids, axes)
        [widen] y = Cast<to=1>(lifted)
    }""")


def test_fetch_asks_only_for_the_inputs_that_it_needs(tmp_path):
    model = ferrule.load(TWO_HALVES, fetch=["negated"], cache=False)
    assert [(port.name, port.is_optional) for port in model.inputs] == [("ids", True), ("x", False), ("axes", True)]
    model.save(tmp_path / "half.frl")
    for each in model, ferrule.load(tmp_path / "half.frl"):
        for others in {}, {"ids": [1, 2, 3], "axes": [0]}:
            assert_array_equal(each.run({"x": X, **others})["negated"], -X)
    assert model.report()["compiles"] == 1
    assert {node["name"] for node in model.report()["nodes"]} == {"negate", "measure", "lift", "widen"}


def test_fetch_needs_an_input_whose_shape_alone_is_read():
    model = ferrule.load(TWO_HALVES, fetch=["negated", "count"])
    assert model.run({"x": X, "ids": [1, 2, 3]})["count"] == [3]
    with pytest.raises(ferrule.InputError, match='"ids": it is missing'):
        model.run({"x": X})


def test_fetch_needs_an_input_that_only_a_branch_reads():
    graph = """g (bool c, float[n] a, float[n] b) => (float[n] y, float[n] z) {
        y = If(c) <then_branch = t () => (float[n] p) { p = Neg(a) }, else_branch = e () => (float[n] q) { q = Abs(a) }>
        z = Neg(b) }"""
    assert ferrule.load(parse(graph), fetch=["y"]).run({"c": True, "a": [2]})["y"] == [-2]


@pytest.mark.parametrize("options", [{"passes": []}, {"disable_passes": ["fuse"]}])
def test_without_fusion_each_node_is_a_kernel(options):
    chain = parse("chain (float[2, 3] x) => (float[2, 3] y) { negated = Neg(x) y = Exp(negated) }")
    fused, apart = ferrule.load(chain), ferrule.load(chain, **options)
    assert (len(fused.report()["kernels"]), len(apart.report()["kernels"])) == (1, 2)
    assert_allclose(apart.run({"x": X})["y"], np.exp(-X), rtol=1e-6)


def test_dumps_each_stage(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path / "dump"))
    ferrule.load(AFFINE, passes=["fold-constants"])
    stages = [path.name.split("-", 1)[1] for path in sorted((tmp_path / "dump").iterdir())]
    assert stages == [
        "imported.py",
        "fold-constants.py",
        "decompose.py",
        "lower-precision.py",
        "state-factor-types.py",
        "loops.py",
        "code.s",
    ]


# Running


def test_outputs_are_ordered_and_the_callers(affine):
    first = affine.run(MappingProxyType({"x": X}))
    assert list(first) == ["shifted", "doubled"]
    first["shifted"] += 1
    affine.run({"x": X + 100})
    assert_array_equal(first["shifted"], 2 * X + 3)


def test_an_output_outlives_its_model_and_is_no_view_of_an_input():
    x = np.ones(4, np.float32)
    y = ferrule.load(identity(onnx.TensorProto.FLOAT)).run({"x": x})["y"]
    gc.collect()
    x[:] = 0
    assert_array_equal(y, np.ones(4))


def test_a_run_keeps_no_reference_to_its_input(affine):
    x = X.copy()
    before = sys.getrefcount(x)
    affine.run({"x": x})
    assert sys.getrefcount(x) == before


def test_a_new_size_compiles_nothing(affine):
    for batch in (0, 1, 1000):
        x = np.ones((batch, 3), np.float32)
        assert_array_equal(affine.run({"x": x})["doubled"], 2 * x, strict=True)
    assert affine.report()["compiles"] == 1


@pytest.mark.parametrize(
    "x",
    [
        pytest.param(np.asfortranarray(X), id="fortran"),
        pytest.param(np.repeat(X, 2, axis=1)[:, ::2], id="strided"),
        pytest.param(X[::-1].copy()[::-1], id="reversed"),
        pytest.param(X.astype(">f4"), id="big-endian"),
        pytest.param(np.frombuffer(X.tobytes(), np.float32).reshape(2, 3), id="read-only"),
        pytest.param(np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(2, 3), id="unaligned"),
        pytest.param(np.ma.masked_less(X, 0), id="nothing-masked"),
        pytest.param(X.tolist(), id="list"),
        pytest.param(X.astype(np.float16), id="float16"),
        pytest.param(X.astype(np.int16), id="int16"),
        pytest.param(X.astype(np.int64), id="int64"),
        pytest.param(X.astype(np.float64), id="float64"),
        pytest.param(X.astype(int).tolist(), id="list-of-ints"),
    ],
)
def test_takes_arrays_as_users_have_them(affine, x):
    assert_array_equal(affine.run({"x": x})["doubled"], 2 * X, strict=True)


def test_rounds_pythons_own_floats(affine):
    assert affine.run({"x": [[0.1, 0, 0]]})["doubled"][0, 0] == np.float32(0.2)


@pytest.mark.parametrize("number", [2**63 + 1, 2**70 + 1])
def test_rounds_pythons_long_integers(affine, number):
    assert affine.run({"x": [[number] * 3]})["doubled"][0, 0] == np.float32(2.0 * number)


def test_a_long_integer_is_no_index():
    with pytest.raises(ferrule.InputError, match="does not fit in 64 bits"):
        ferrule.load(LOOKUP).run({"ids": [0, 2**70]})


@pytest.mark.parametrize(
    "dtype",
    [
        *(np.bool_, np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64),
        *(np.float16, np.float32, np.float64, ml_dtypes.bfloat16, ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu),
        *(ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2, ml_dtypes.float8_e5m2fnuz),
        *(ml_dtypes.int2, ml_dtypes.int4, ml_dtypes.uint2, ml_dtypes.uint4),
    ],
)
def test_carries_every_element_type(dtype):
    x = np.array([-2, -1, 0, 1]).astype(dtype)
    model = ferrule.load(identity(helper.np_dtype_to_tensor_dtype(x.dtype)))
    y = model.run({"x": x})["y"]
    assert model.inputs[0].dtype == y.dtype == x.dtype
    assert y.tobytes() == x.tobytes()


def test_narrow_integers_keep_their_sign():
    model = ferrule.load(b"def main(x: i32[n]):\n    return {'y': x}\n")
    assert_array_equal(model.run({"x": np.array([-8, 7], ml_dtypes.int4)})["y"], [-8, 7])


def test_carries_strings():
    model = ferrule.load(identity(onnx.TensorProto.STRING))
    words = ["", "naïve", "a\0b"]
    for x in (words, np.array(words), np.array(words, object), np.array([word.encode() for word in words])):
        assert_array_equal(model.run({"x": x})["y"], np.array(words, object), strict=True)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, r'input "x": it is missing; expected float32\[batch, 3\]'),
        ({"X": X}, 'no input named "X"; did you mean "x"'),
        ({"x": X, "extra": X}, r'(?s)no input named "extra".*its inputs are "x"'),
        ({0: X}, "must be a string"),
        ({"x": X[0]}, r"expected float32\[batch, 3\], got float32\[3\]: the rank is 1, not 2"),
        ({"x": X.T}, "axis 1 has size 2, not 3"),
        ({"x": X / np.float64(7)}, r"expected float32.*got float64.*would change its values"),
        ({"x": np.full((2, 3), 2**24 + 1)}, r"expected float32.*got int64"),
        ({"x": X.astype(str)}, r"got string\[2, 3\]"),
        ({"x": X.astype(complex)}, "complex128 is not supported"),
        ({"x": [[1, 2, 3], [4]]}, 'input "x": it is not an array'),
        ({"x": [[1, 2, 10**400]]}, "too large for any float"),
        ({"x": np.ma.masked_greater(X, 4)}, 'input "x": it has masked elements'),
        ({"x": object()}, "expected numbers or strings, got object"),
        (X, r"expected a dict with the keys \['x'\]"),
    ],
)
def test_says_what_was_expected(affine, inputs, message):
    with pytest.raises(ferrule.InputError, match=message):
        affine.run(inputs)


def test_carries_sequences_and_optionals():
    model = ferrule.load(
        parse("""
        append (seq(float[?]) items, float[2] x, optional(float[1]) maybe) => (seq(float[?]) longer, bool is_given) {
            longer = SequenceInsert(items, x)
            is_given = OptionalHasElement(maybe)
        }""")
    )
    first = np.ones(1, np.float32)
    outputs = model.run({"items": [first], "x": [2, 3]})
    first[:] = 0
    assert [item.tolist() for item in outputs["longer"]] == [[1], [2, 3]]
    assert not outputs["is_given"]
    assert model.run({"items": [], "x": [2, 3], "maybe": [1]})["is_given"]
    with pytest.raises(ferrule.InputError, match="expected a list of arrays"):
        model.run({"items": first, "x": [2, 3]})


def test_a_bad_index_names_its_node_and_leaves_the_model_working():
    model = ferrule.load(LOOKUP)
    with pytest.raises(ferrule.InputError, match='Gather "embed"') as caught:
        model.run({"ids": [0, 3]})
    assert pickle.loads(pickle.dumps(caught.value)).code == 1
    assert_array_equal(model.run({"ids": [2, 0]})["y"], [7, 5])


# Guards


def test_dimensions_of_one_name_may_differ():
    model = ferrule.load(SUM)
    for a, b, compiles in [([1, 2], [3, 4], 1), ([1, 2], [3], 2), ([5], [1, 2, 3], 2), ([1], [1], 2)]:
        assert_array_equal(model.run({"a": a, "b": b})["y"], np.add(a, b))
        assert model.report()["compiles"] == compiles
    with pytest.raises(ferrule.InputError):
        model.run({"a": [1, 2], "b": [1, 2, 3]})


def test_an_input_that_decides_axes_is_compiled_for_when_it_is_known():
    model = ferrule.load(UNSQUEEZE)
    assert model.report()["compiles"] == 0
    for axis, compiles in [(0, 1), (2, 2), (0, 2)]:
        assert_array_equal(model.run({"x": X, "axes": [axis]})["y"], np.expand_dims(X, axis), strict=True)
        assert model.report()["compiles"] == compiles
    with pytest.raises(ferrule.InputError):
        model.run({"x": X, "axes": [9]})


def test_an_undeclared_rank_is_compiled_for_when_it_is_known():
    model = ferrule.load(identity(onnx.TensorProto.FLOAT, shape=None))
    assert model.inputs[0].shape is None
    for x, compiles in [(X, 1), (X[0], 2), (X.T, 2)]:
        assert_array_equal(model.run({"x": x})["y"], x, strict=True)
        assert model.report()["compiles"] == compiles


def test_a_guard_keeps_its_own_copy_of_the_value():
    model = ferrule.load(UNSQUEEZE)
    axes = np.array([0])
    model.run({"x": X, "axes": axes})
    axes[0] = 1
    assert model.run({"x": X, "axes": axes})["y"].shape == (2, 1, 3)


def test_the_variant_unused_for_longest_is_unloaded_and_comes_back_without_a_compile():
    model = ferrule.load(
        parse("unsqueeze (float[1, 1, 1, 2] x, int64[1] axes) => (float[?] y) { y = Unsqueeze(x, axes) }")
    )

    def compiles_after(*axes):
        for axis in axes:
            model.run({"x": np.zeros((1, 1, 1, 2), np.float32), "axes": [axis]})
        return model.report()["compiles"]

    def loaded_code():
        gc.collect()
        return {line.split()[4] for line in Path("/proc/self/maps").read_text().splitlines() if "ferrule-model" in line}

    others = loaded_code()
    assert compiles_after(-4) == 1
    first = loaded_code() - others
    assert compiles_after(-3) == 2
    second = loaded_code() - others - first
    assert compiles_after(*range(-2, 4)) == 8
    assert compiles_after(-4, 4, -4) == 9
    assert (first | second) - loaded_code() == second
    assert compiles_after(-3) == 9
    assert len(loaded_code() - others) == 8


def test_an_initializer_that_is_an_input_can_be_overridden():
    model = ferrule.load(parse("scale (float[2, 3] x, float k) => (float[2, 3] y) <float k = {2}> { y = Mul(x, k) }"))
    assert [port.name for port in model.inputs + model.overridable_inputs] == ["x", "k"]
    for override, factor in [({}, 2), ({"k": 3.0}, 3), ({"k": 4.0}, 4), ({}, 2)]:
        assert_array_equal(model.run({"x": X, **override})["y"], factor * X)
    assert model.report()["compiles"] == 2


def test_without_recompile_a_miss_names_the_assumption():
    with pytest.raises(ferrule.InputError, match=r'(?s)axis 0 to match axis 0 of "a".*recompile'):
        ferrule.load(SUM, recompile=False).run({"a": [1, 2], "b": [3]})
    with pytest.raises(ferrule.InputError, match='"axes"'):
        ferrule.load(UNSQUEEZE, recompile=False)


def test_a_miss_survives_the_files_removal_and_refuses_its_overwriting(tmp_path):
    def load_from(path):
        onnx.save(SUM, path)
        return ferrule.load(path)

    removed, overwritten = load_from(tmp_path / "removed.onnx"), load_from(tmp_path / "overwritten.onnx")
    (tmp_path / "removed.onnx").unlink()
    (tmp_path / "overwritten.onnx").write_bytes(b"")
    assert_array_equal(removed.run({"a": [1, 2], "b": [3]})["y"], [4, 5])
    assert_array_equal(overwritten.run({"a": [1], "b": [3]})["y"], [4])
    with pytest.raises(ferrule.ModelError, match="has changed"):
        overwritten.run({"a": [1, 2], "b": [3]})


# Threads


def test_many_threads_run_one_model_and_share_a_compile():
    model = ferrule.load(SUM, threads=2)

    def check(size):
        a = np.arange(size, dtype=np.float32)
        assert_array_equal(model.run({"a": a, "b": [size]})["y"], a + size)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(2, 400_000, 4001)))
    assert model.report()["compiles"] == 2


def test_models_loaded_side_by_side_keep_their_own_code():
    def product(factor):
        text = f"def main(x: f32[()]):\n    y = mul(x, f32({factor}))\n    return y\n"
        return ferrule.load(text.encode()).run({"x": 1.0})["y"]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(product, range(2, 14))) == list(range(2, 14))


def test_a_forked_child_runs_with_threads_of_its_own(tmp_path):
    onnx.save(AFFINE, tmp_path / "affine.onnx")
    script = """
import os, sys, numpy, ferrule
one, three = (ferrule.load(sys.argv[1], threads=threads) for threads in (1, 3))
inputs = {"x": numpy.ones((1_000_000, 3), "float32")}
three.run(inputs)
if os.fork() == 0:
    for model in (one, three):
        assert (model.run(inputs)["doubled"] == 2).all()
        print(len(os.listdir("/proc/self/task")))
else:
    os.wait()
"""
    result = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "affine.onnx"], capture_output=True, text=True, timeout=120
    )
    assert result.stdout.split() == ["1", "3"], result.stderr


def test_unloading_a_model_closes_its_files():
    ferrule.load(AFFINE)
    before = os.listdir("/proc/self/fd")  # noqa: PTH208
    ferrule.load(AFFINE).run({"x": X})
    assert len(os.listdir("/proc/self/fd")) <= len(before)  # noqa: PTH208
