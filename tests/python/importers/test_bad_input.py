"""Wrong files are named for what they are, and nothing that a model computes ends the process."""

import io
import json
import pickle
import struct
import subprocess
import zipfile

import numpy as np
import onnx
import paddle_files
import pytest
from command import PACKAGE
from onnx_text import parse
from test_onnx_files import SMALL_MODEL, refuses, save_with_external_weights

import ferrule

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 90387606\n"
PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"


def archive(member):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as contents:
        contents.writestr(member, "")
    return file.getvalue()


def safetensors(header_length):
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).ljust(header_length)
    return struct.pack("<Q", header_length) + header.encode() + bytes(4)


WRONG_FILES = {
    "empty": (b"", "empty"),
    "zeros": (bytes(4096), "unfinished download"),
    "pointer": (POINTER, "Git LFS pointer"),
    "page": (PAGE, "HTML web page"),
    "padded page": (b"\xef\xbb\xbf\r\n\n<HTML lang=en>", "HTML web page"),
    "openvino": (b'<?xml version="1.0"?>\n<net name="m" version="11">\n\t<layers>', "OpenVINO"),
    "onnx syntax": (b'<\n   ir_version: 10,\n   opset_import: ["" : 21]\n>\ng () => ()', "ONNX model in a text"),
    "onnx textproto": (b"# proto-file: onnx.proto\nir_version: 10\ngraph {\n}", "ONNX model in a text"),
    "onnx json": (b'{\n  "ir_version": "10",\n  "graph": {}\n}', "ONNX model in a text"),
    "torch": (archive("model/data.pkl"), "PyTorch checkpoint"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "PyTorch checkpoint"),
    "safetensors": (safetensors(96), "safetensors checkpoint"),
    "safetensors that starts with a brace": (safetensors(ord("{")), "safetensors checkpoint"),
    "zip": (archive("model.onnx"), "zip archive"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(40), "TensorFlow Lite"),
}


@pytest.mark.parametrize("name", ["model.onnx", "inference.json", "inference.pdmodel", "model.frl"])
@pytest.mark.parametrize("kind", WRONG_FILES)
def test_a_wrong_file_is_named(tmp_path, kind, name):
    contents, words = WRONG_FILES[kind]
    (tmp_path / name).write_bytes(contents)
    refuses(tmp_path / name, ferrule.ModelError, words)


def test_a_truncated_download_is_named():
    refuses(SMALL_MODEL.SerializeToString()[:60], ferrule.ModelError, "truncated")


@pytest.mark.parametrize("kind", ["pointer", "page"])
def test_a_placeholder_is_not_taken_for_weights(tmp_path, kind):
    contents, words = WRONG_FILES[kind]
    (tmp_path / "weights").write_bytes(contents)  # It is long enough to pass for them.
    refuses(save_with_external_weights(tmp_path, location="weights"), ferrule.ModelError, words)

    operations = [("matmul", {"X": "x", "Y": "w"}, "y", {})]
    path = paddle_files.save(tmp_path / "inference.json", {"x": [1, 1]}, {"w": np.ones((1, 1))}, operations)
    path.with_suffix(".pdiparams").write_bytes(contents)
    refuses(path, ferrule.ModelError, words)


def test_missing_external_data_is_named(tmp_path):
    with pytest.raises(ferrule.ModelError, match=r"external data is missing.*model\.onnx\.data"):
        ferrule.load(save_with_external_weights(tmp_path, location="model.onnx.data"))


@pytest.mark.parametrize("argument", ["x=in.npy", "in.npz"])
def test_a_placeholder_is_not_taken_for_inputs(tmp_path, argument):
    onnx.save(SMALL_MODEL, tmp_path / "model.onnx")
    (tmp_path / argument.removeprefix("x=")).write_bytes(POINTER)
    result = subprocess.run(
        [PACKAGE / "ferrule", "run", "model.onnx", "-i", argument], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 1
    assert b"Git LFS pointer" in result.stderr


def test_paths_may_hold_spaces_and_accents(tmp_path):
    folder = tmp_path / "mes modèles 模型"
    folder.mkdir()
    (folder / "poids é.bin").write_bytes(np.float32([1, 2, 3]).tobytes())
    model = save_with_external_weights(folder, location="poids é.bin")
    np.savez_compressed(folder / "entrée = 1.npz", x=np.float32([2, 2, 2]))
    subprocess.run(
        [PACKAGE / "ferrule", "run", model, "-i", folder / "entrée = 1.npz", "-o", folder / "à .npz"], check=True
    )
    assert np.load(folder / "à .npz")["y"].tolist() == [2, 4, 6]


X = np.float32([[1, 2], [3, 4]])
PIPELINES = pytest.mark.parametrize("passes", [None, []], ids=["optimised", "plain"])


def with_integers(body, passes, **options):
    """A model of a 2x2 matrix x and two integers i."""
    return ferrule.load(parse(f"g (float[2,2] x, int64[2] i) => (float y) {{ {body} }}"), passes=passes, **options)


ROW = "row = Constant<value_ints=[1, 2]>() \n i2 = Reshape(i, row) \n x2 = Constant<value = float[1,2] {9, 9}>()"
INDEXING = {
    "Gather": "y = Gather(x, i)",
    "GatherElements": f"{ROW} \n y = GatherElements(x, i2)",
    "GatherND": "y = GatherND(x, i)",
    "ScatterElements": f"{ROW} \n y = ScatterElements(x, i2, x2)",
    "ScatterND": "one = Constant<value_float=1.0>() \n y = ScatterND(x, i, one)",
    "SequenceAt": "s = SequenceConstruct(x, x) \n k = ReduceMax<keepdims=0>(i) \n y = SequenceAt(s, k)",
    "NegativeLogLikelihoodLoss": "y = NegativeLogLikelihoodLoss(x, i)",
}


@PIPELINES
@pytest.mark.parametrize("op", INDEXING)
def test_an_index_out_of_range_is_an_error(op, passes):
    model = with_integers(INDEXING[op], passes)
    before = model.run({"x": X, "i": [0, 1]})["y"]
    for index in (2, -3, 2**32, 2**63 - 1, -(2**63)):
        with pytest.raises(ferrule.InputError, match=op):
            model.run({"x": X, "i": [index, index]})
    np.testing.assert_array_equal(model.run({"x": X, "i": [0, 1]})["y"], before)


SIZING = {
    "ConstantOfShape": "y = ConstantOfShape(i)",
    "Expand": "s = ReduceSum(x) \n y = Expand(s, i)",
    "Tile": "y = Tile(x, i)",
    "Pad": "pads = Concat<axis=0>(i, i) \n y = Pad(x, pads)",
    "Resize": 'y = Resize(x, "", "", i)',
    "Range": "a = ReduceMin<keepdims=0>(i) \n b = Div(a, a) \n n = Mul(a, a) \n m = Max(a, n) \n y = Range(b, m, b)",
    "MatMul": "s = ReduceSum(x) \n big = Expand(s, i) \n turned = Transpose(big) \n y = MatMul(big, turned)",
}


@PIPELINES
@pytest.mark.parametrize("op", SIZING)
def test_a_size_that_overflows_or_does_not_fit_is_an_error(op, passes):
    # Resize first makes tables of positions, which could fit and would then fill the machine.
    model = with_integers(SIZING[op], passes, memory_limit=2**28 if op == "Resize" else None)
    before = model.run({"x": X, "i": [2, 2]})["y"]
    for size in (300_000, 2**31, 2**32 + 2**10, 2**62, 2**63 - 1):
        with pytest.raises((ferrule.ResourceError, ferrule.InputError)):
            model.run({"x": X, "i": [size, size]})
    np.testing.assert_array_equal(model.run({"x": X, "i": [2, 2]})["y"], before)


@PIPELINES
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64", "uint64"])
def test_integer_division_never_traps(dtype, passes):
    graph = f"g ({dtype}[n] a, {dtype}[n] b) => ({dtype} q, {dtype} r, {dtype} f)"
    model = ferrule.load(parse(graph + "{ q = Div(a, b) \n r = Mod(a, b) \n f = Mod<fmod=1>(a, b) }"), passes=passes)
    least = np.iinfo(dtype).min
    outputs = model.run({"a": np.array([7, least] * 20, dtype), "b": np.array([0, -1] * 20).astype(dtype)})
    assert [y.tolist() for y in outputs.values()] == [[0, least] * 20, [0] * 40, [0] * 40]


def test_an_empty_array_may_have_huge_sizes(tmp_path):
    with (tmp_path / "x.npy").open("wb") as file:
        header = {"descr": "<f4", "fortran_order": True, "shape": (2**40, 2**40, 0)}
        np.lib.format.write_array_header_1_0(file, header)
    onnx.save(SMALL_MODEL, tmp_path / "model.onnx")
    result = subprocess.run(
        [PACKAGE / "ferrule", "run", "model.onnx", "-i", "x=x.npy"], cwd=tmp_path, capture_output=True
    )
    assert f"got float32[{2**40}, {2**40}, 0]".encode() in result.stderr


def test_a_structured_array_is_named(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros(2, [("a", "f4"), ("b", "i4")]))
    onnx.save(SMALL_MODEL, tmp_path / "model.onnx")
    result = subprocess.run(
        [PACKAGE / "ferrule", "run", "model.onnx", "-i", "x=x.npy"], cwd=tmp_path, capture_output=True
    )
    assert b"structured array" in result.stderr
