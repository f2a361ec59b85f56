"""The sweep of single operators makes valid models at any draw, and reports a race."""

import json

import onnx
import pytest

from bench.sweep.__main__ import main
from bench.sweep.cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_a_redrawn_case_is_a_valid_model_of_its_inputs(name):
    model, feed = CASES[name].redrawn(1).build(is_dynamic=False)
    onnx.checker.check_model(model)
    stated = {port.name: tuple(d.dim_value for d in port.type.tensor_type.shape.dim) for port in model.graph.input}
    assert stated == {name: array.shape for name, array in feed.items()}


def test_a_draw_depends_on_its_seed_and_keeps_sizes_of_one():
    case = CASES["pools/MaxPool 9x9 on 1"]
    assert case.redrawn(1).sizes == case.redrawn(1).sizes != case.redrawn(2).sizes
    assert case.redrawn(1).sizes["C"] == 1


def test_a_dynamic_model_leaves_only_the_small_letters_open():
    model, _ = CASES["norms/LRN"].build(is_dynamic=True)
    assert [d.dim_param or d.dim_value for d in model.graph.input[0].type.tensor_type.shape.dim] == ["n", 96, "h", "w"]


def test_a_race_reports_each_form_of_the_chosen_case(capsys):
    assert main(["MatMul double", "--json", "--threads", "1", "--rounds", "1"]) == 0
    results = json.loads(capsys.readouterr().out)["results"]
    assert sorted(result["shapes"] for result in results) == ["dynamic", "static"]
    assert all(set(result["seconds"]) == {"ferrule", "onnxruntime"} for result in results)
