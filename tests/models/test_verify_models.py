"""`ferrule verify` on real models: no false alarm, and a fault in one node is traced to it."""

from pathlib import Path

import numpy as np
import pytest
from onnxruntime.quantization import quantize_dynamic

from bench.catalog import MODELS
from tests.python.command import cli, cli_json, reproduce

WRONG_PASS = """
import ferrule

def rule(builder, node):
    if node.name == {name!r} and node.op == {op!r}:
        return builder.add("mul", builder.add(node.op, *node.inputs, **node.fields), 1.01)

ferrule.register_pass("careless", lambda program, fetch, target: program.rewrite(rule), before="decompose")
"""


def arguments_for(name):
    np.savez("in.npz", **MODELS[name].feed())
    return "verify", MODELS[name].path(), "-i", "in.npz"


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("model", ["resnet18", "minilm-128", "ocr-detection", "ocr-recognition", "silero-vad", "piper"])
def test_a_sound_build_agrees(model):
    cli(*arguments_for(model))


def test_the_steps_of_a_quantised_model_are_no_fault():
    _, path, *inputs = arguments_for("minilm-128")
    quantize_dynamic(path, "quantised.onnx")
    cli("verify", "quantised.onnx", *inputs)


@pytest.mark.parametrize(
    ("model", "name", "op"),
    [
        ("resnet18", "/network/layer3/layer3.0/conv2/Conv", "conv"),
        ("minilm-16", "/encoder/layer.3/attention/self/Softmax", "softmax"),
        ("ocr-detection", "p2o.Conv.30", "conv"),
    ],
)
def test_an_error_of_a_hundredth_in_one_node_is_traced(model, name, op):
    Path("careless.py").write_text(WRONG_PASS.format(name=name, op=op))
    findings = cli_json(*arguments_for(model), "--plugins", "careless.py", status=1)
    cause = findings["cause"]
    assert (cause["kind"], cause["name"], [node["name"] for node in cause["nodes"]]) == ("pass", "careless", [name])
    assert reproduce(findings)["cause"] == cause
