"""On real models, precision="auto" keeps its tolerance on inputs that it has not seen."""

import pytest

import ferrule
from bench.auto_precision import CASES, mean_error


# The last takes a bisection.
@pytest.mark.parametrize(("name", "tolerance"), [("minilm", 0.01), ("resnet50", 0.01), ("minilm", 0.0005)])
def test_unseen_inputs_are_within_the_tolerance(name, tolerance, monkeypatch):
    monkeypatch.setenv("FERRULE_ESTIMATE_TIMES", "1")

    path, inputs = CASES[name]
    seen, unseen = inputs()
    model = ferrule.load(path(), precision="auto", samples=seen, tolerance=tolerance)
    assert 0 < mean_error(model, ferrule.load(path()), unseen) <= tolerance
    assert model.report()["compiles"] == 1
