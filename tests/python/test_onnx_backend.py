"""ONNX's own conformance tests, judged by ONNX's own comparison at their own tolerances.

Run a few with `pytest tests/python/test_onnx_backend.py -k conv`.
"""

import fnmatch
import re
import warnings
from pathlib import Path

import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ferrule
from bench.sources import from_package
from ferrule import onnx_backend

# The cases that Ferrule refuses, by pattern, each with the words of its refusal.
REFUSALS = {
    "node/image_decoder_*": "ImageDecoder",
    "simple/gradient_of_*": "ai.onnx.preview.training.Gradient",
}

# The cases that give the expected shapes and types but other values, each with the reason.
DIFFERENCES = {
    "node/bernoulli*": "random",
    "node/training_dropout": "random",
    "node/training_dropout_default*": "random",
    "node/training_dropout_mask": "random",
    "node/attention_4d_causal_fp16_expanded": (
        "with each node rounded once to float16, 2 of the 192 results are two steps from the expected ones"
    ),
    "node/averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the part of a window beyond the padding, which the other cases and ONNX Runtime do not"
    ),
    "node/dft_inverse*": "it expects 2e-7, which is past its tolerance, where the exact result is 0",
    "node/logsoftmax_small_log_probability_*_expanded": "its nodes round a sum to 1, and it expects what that loses",
    "node/logsoftmax_small_log_probability_*_expanded_ver18": "likewise",
}

# Later releases of onnx no longer hold the two sets that came from PyTorch.
LAST_RELEASE_WITH_PYTORCH_SETS = "onnx==1.22.0"


def load_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # making the expected values overflows on purpose
        cases = load_model_tests(kind="node") + load_model_tests(kind="simple")
    older_data = str(from_package(LAST_RELEASE_WITH_PYTORCH_SETS, "onnx/backend/test/data"))
    for kind in ("pytorch-converted", "pytorch-operator"):
        cases += load_model_tests(older_data, kind)
    return {f"{case.kind}/{case.name.removeprefix('test_')}": case for case in cases}


CASES = load_cases()
REFUSED = {name: words for pattern, words in REFUSALS.items() for name in fnmatch.filter(CASES, pattern)}
DIFFERENT = [name for pattern in DIFFERENCES for name in fnmatch.filter(CASES, pattern)]
PASSING = sorted(CASES.keys() - {*REFUSED, *DIFFERENT})


def read_value(path, declared):
    if declared.type.HasField("sequence_type"):
        return numpy_helper.to_list(onnx.SequenceProto.FromString(path.read_bytes()))
    return onnx.load_tensor(path)


def model_and_data_sets(case):
    if case.model is not None:
        return case.model, case.data_sets
    model = onnx.load(Path(case.model_dir, "model.onnx"))

    def read_all(folder, side, ports):
        paths = (folder / f"{side}_{i}.pb" for i in range(len(ports)))
        return [read_value(path, port) for path, port in zip(paths, ports, strict=True) if path.exists()]

    return model, [
        (read_all(folder, "input", model.graph.input), read_all(folder, "output", model.graph.output))
        for folder in sorted(Path(case.model_dir).glob("test_data_set_*"))
    ]


def as_arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def run(case):
    """The expected and the actual outputs of each data set."""
    model, data_sets = model_and_data_sets(case)
    assert data_sets
    prepared = onnx_backend.prepare(model, seed=0)
    return [(as_arrays(expected), list(prepared.run(as_arrays(inputs)))) for inputs, expected in data_sets]


def compare(case, results):
    for expected, actual in results:
        for wanted, found in zip(expected, actual, strict=True):
            assert isinstance(found, list) == isinstance(wanted, list)
            # Given a whole sequence, ONNX's comparison overlooks missing elements and fails on scalars.
            tensors = (wanted, found) if isinstance(wanted, list) else ([wanted], [found])
            Runner.assert_similar_outputs(*tensors, case.rtol, case.atol)


@pytest.mark.parametrize("name", PASSING)
def test_passes(name):
    compare(CASES[name], run(CASES[name]))


@pytest.mark.parametrize("name", sorted(REFUSED))
def test_is_refused(name):
    with pytest.raises(ferrule.UnsupportedError, match=re.escape(REFUSED[name])):
        run(CASES[name])


@pytest.mark.parametrize("name", DIFFERENT)
def test_differs_only_in_values(name):
    results = run(CASES[name])
    for expected, actual in results:
        assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    with pytest.raises(AssertionError):
        compare(CASES[name], results)


def test_every_listed_pattern_has_a_case():
    assert [pattern for pattern in REFUSALS | DIFFERENCES if not fnmatch.filter(CASES, pattern)] == []


def test_at_least_97_percent_of_the_node_cases_pass():
    node_cases = {name for name in CASES if name.startswith("node/")}
    assert len(node_cases.intersection(PASSING)) >= 0.97 * len(node_cases)
