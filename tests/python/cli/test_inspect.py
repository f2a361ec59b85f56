"""`ferrule inspect`. tests/models/test_inspect_page.py opens its page in a browser."""

import json
import platform
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from command import cli, cli_json
from onnx_text import parse

import ferrule

NUMPY_BACKEND = Path(__file__).parents[3] / "examples/plugins/numpy_backend.py"
LAYERS = """g (float[batch, 64] x) => (float[batch, 16] y) {
    [first] a = MatMul(x, u) [bend] b = Erf(a) [second] y = MatMul(b, v)
}"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    onnx.save(parse(LAYERS, u=random.random((64, 32), np.float32), v=random.random((32, 16), np.float32)), "model.onnx")


def page_data(*arguments):
    cli("inspect", *arguments, "--html", "page.html")
    return json.loads(re.search('type="application/json">(.*?)</script>', Path("page.html").read_text())[1])


def test_the_figures_are_those_of_the_inputs_given():
    np.savez("in.npz", x=np.ones((100, 64), np.float32))
    found = cli_json("inspect", "model.onnx", "-i", "in.npz")
    assert [(port["name"], port["shape"]) for port in found["inputs"]] == [("x", ["batch", 64])]
    assert found["outputs"][0]["typical_shape"] == [100, 16]
    assert found["operators"] == {"MatMul": 2, "Erf": 1}
    assert found["weights"]["types"] == {"float32": {"tensors": 2, "elements": 2560, "bytes": 10240}}
    assert found["flops"] == 2 * 100 * 2560
    assert (found["planned_bytes"] >= 100 * 32 * 4, found["output_bytes"]) == (True, 100 * 16 * 4)
    assert [[node["name"] for node in kernel["nodes"]] for kernel in found["kernels"]] == [
        ["first", "bend"],
        ["second"],
    ]
    assert (found["unsupported"], found["not_compiled"]) == ([], None)


def test_the_text_has_every_part():
    text = cli("inspect", "model.onnx").stdout
    headings = [line.split(" (")[0] for line in text.splitlines() if line[:1].isalpha()]
    assert ", ".join(headings) == (
        "inputs, outputs, operators, weights, arithmetic, planned memory, kernels, placement, unsupported"
    )
    assert "x: float32[batch, 64], typically [1, 64]" in text
    assert "5.12 kFLOP" in text


def test_placement_says_why_a_backend_refused():
    flags = "--plugins", NUMPY_BACKEND, "--backends", "numpy", "--min-subgraph-size", "1"
    found = cli_json("inspect", "model.onnx", *flags)
    assert [node["backend"] for node in found["nodes"]] == ["numpy", "native", "numpy"]
    assert [kernel["backend"] for kernel in found["kernels"]] == ["numpy", "native", "numpy"]
    assert "numpy" in found["nodes"][1]["reason"]
    assert f'Erf "bend": native ({found["nodes"][1]["reason"]})' in cli("inspect", "model.onnx", *flags).stdout


def test_everything_that_is_missing_is_listed():
    chain = " ".join(f"[n{i}] v{i + 1} = local.Twist(v{i})" for i in range(9))
    branches = """then_branch = t () => (float[2] a) { [inner] a = local.Fold(v9) },
                  else_branch = e () => (float[2] v9) {}"""
    onnx.save(parse(f"g (float[2] v0, bool c) => (float[2] y) {{ {chain} y = If(c) <{branches}> }}"), "odd.onnx")
    found = cli_json("inspect", "odd.onnx")
    assert found["unsupported"] == [
        {"what": "local.Fold", "names": ["inner"]},
        {"what": "local.Twist", "names": [f"n{i}" for i in range(9)]},
    ]
    assert ([port["name"] for port in found["inputs"]], found["operators"]["If"]) == (["v0", "c"], 1)
    assert '"n7", "n8"' in cli("inspect", "odd.onnx").stdout
    assert [box["backend"] for box in page_data("odd.onnx")["boxes"]].count("unsupported") == 10


def test_a_model_that_waits_for_a_value():
    onnx.save(parse("g (float[2, 3] x, int64[n] axes) => (float y) { y = ReduceSum<keepdims=0>(x, axes) }"), "w.onnx")
    assert '"axes"' in cli_json("inspect", "w.onnx")["not_compiled"]
    np.savez("in.npz", x=np.ones((2, 3), np.float32), axes=[1])
    assert cli_json("inspect", "w.onnx", "-i", "in.npz")["outputs"][0]["shape"] == [2]


def test_a_compiled_file_is_described_as_its_model_is():
    ferrule.load("model.onnx").save("model.frl")
    model, compiled = cli_json("inspect", "model.onnx"), cli_json("inspect", "model.frl")
    assert compiled.pop("weights")["packed_bytes"] == model.pop("weights")["packed_bytes"]
    assert compiled == model
    assert all(box["ms"] > 0 for box in page_data("model.frl")["boxes"])


def test_the_page_holds_the_graph_the_times_and_the_scripts():
    data = page_data("model.onnx")
    assert [(box["inputs"], box["reads"], box["outputs"]) for box in data["boxes"]] == [
        (["x"], [], []),
        ([], [0], ["y"]),
    ]
    assert all(box["ms"] > 0 and f"def {box['kernel']}(" in data["scripts"][box["kernel"]] for box in data["boxes"])
    assert not re.search(r"https?:|src=|href=|url\(|@import", Path("page.html").read_text())


def test_code_for_another_cpu_is_described_and_not_run():
    data = page_data("model.onnx", "--target", "x86-64-v3" if "aarch64" in platform.machine() else "cortex-a76")
    assert "cannot run" in data["not_timed"]
    assert [box["ms"] for box in data["boxes"]] == [None, None]


def test_the_work_of_a_recurrent_layer_is_that_of_its_products():
    Path("layer.py").write_text("""def main(x: f32[5, 3, 32], w: f32[32, 8], b: f32[32], s: f32[3, 8]):
    h, c, y = recurrent(x, w, b, s, s, x, w, b, s, s, kind="lstm", reversed=[0, 1])
    return y
""")
    [layer] = [kernel for kernel in cli_json("inspect", "layer.py")["kernels"] if kernel["kind"] == "recurrent"]
    assert layer["flops"] == 2 * 2 * 5 * 3 * 32 * 8
