"""Maps in the command's files."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from command import cli, cli_json
from onnx import numpy_helper
from onnx_text import parse

BOTH_WAYS = """g (map(string, float) x) => (seq(map(int64, float)) y) {
    row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
    y = ai.onnx.ml.ZipMap<classlabels_int64s = [10, 20]>(row)
}"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(path):
    return {name: array.tolist() for name, array in np.load(path).items()}


def test_a_map_is_two_arrays():
    onnx.save(parse(BOTH_WAYS), "model.onnx")
    np.savez("in.npz", **{"x.keys": ["b", "c"], "x.values": np.float32([2, 3])})
    cli("compile", "model.onnx", "-o", "model.frl")
    assert "y.values: float32[1, 2]" in cli("run", "model.frl", "-i", "in.npz", "-o", "out.npz").stdout
    assert saved("out.npz") == {"y.keys": [10, 20], "y.values": [[0, 2]]}
    cli("verify", "model.onnx", "-i", "in.npz", "--expected", "out.npz")
    np.savez("wrong.npz", **{"y.keys": [10, 21], "y.values": np.float32([[0, 2]])})
    cli("verify", "model.onnx", "-i", "in.npz", "--expected", "wrong.npz", status=1)
    np.savez("half.npz", **{"x.keys": ["b"]})
    assert "both x.keys and x.values" in cli("run", "model.onnx", "-i", "half.npz", status=1).stderr


def test_maps_with_different_keys_are_numbered():
    onnx.save(parse("g (seq(map(int64, float)) x) => (seq(map(int64, float)) y) { y = Identity(x) }"), "model.onnx")
    arrays = {"0.keys": [1], "0.values": [0.5], "1.keys": [2, 3], "1.values": [1.5, 2.5]}
    np.savez("in.npz", **{f"x.{name}": array for name, array in arrays.items()})
    cli("run", "model.onnx", "-i", "in.npz", "-o", "out.npz")
    assert saved("out.npz") == {f"y.{name}": array for name, array in arrays.items()}


def test_commands_make_a_sample_map():
    onnx.save(parse(BOTH_WAYS), "model.onnx")
    for command in ["run"], ["verify"], ["bench", "--runs", "1"], ["profile"]:
        assert "x: map from string to float32" in cli(*command, "model.onnx").stderr
    assert "sequence of map from int64 to float32" in cli("inspect", "model.onnx").stdout


def test_a_test_folder_may_hold_maps():
    folder = Path("case/test_data_set_0")
    folder.mkdir(parents=True)
    onnx.save(parse(BOTH_WAYS), "case/model.onnx")
    one, zero = np.array(1, np.float32), np.array(0, np.float32)
    (folder / "input_0.pb").write_bytes(numpy_helper.from_dict({"a": one}).SerializeToString())
    (folder / "output_0.pb").write_bytes(numpy_helper.from_list([{10: one, 20: zero}]).SerializeToString())
    assert [output["elements"] for output in cli_json("verify", "case")["outputs"]] == [4]
