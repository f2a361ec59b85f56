"""ONNX's own conformance tests, judged by ONNX's own comparison at their own tolerances.

Run a few with `pytest tests/python/importers/test_onnx_backend.py -k conv`.
"""

import fnmatch
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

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
    "node/averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts the part of a window beyond the padding, which the other cases and ONNX Runtime do not"
    ),
    "node/dft_inverse*": "it expects 2e-7, which is past its tolerance, where the exact result is 0",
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


def test_half_attention_is_what_its_nodes_give_when_computed_exactly():
    class Softmax(OpRun):
        def _run(self, x, axis):
            powers = np.exp(x.astype(np.float64))
            return ((powers / powers.sum(axis, keepdims=True)).astype(x.dtype),)

    class MatMul(OpRun):
        def _run(self, a, b):
            return ((a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype),)

    case = CASES["node/attention_4d_causal_fp16_expanded"]
    feed = dict(zip((port.name for port in case.model.graph.input), case.data_sets[0][0], strict=True))
    exact = ReferenceEvaluator(case.model, new_ops=[Softmax, MatMul]).run(None, feed)
    [(expected, actual)] = run(case)
    compare(case, [(exact, actual)])
    with pytest.raises(AssertionError):
        compare(case, [(expected, exact)])


@pytest.mark.parametrize("name", fnmatch.filter(DIFFERENT, "node/dft_inverse*"))
def test_inverse_dft_is_the_exact_one(name):
    case = CASES[name]
    signal = case.data_sets[0][0][0].astype(np.float64)
    spectrum = np.fft.ifft(signal[..., 0] + 1j * signal[..., 1], axis=1)
    exact = [np.stack([spectrum.real, spectrum.imag], axis=-1).astype(np.float32)]
    [(expected, actual)] = run(case)
    compare(case, [(exact, actual)])
    with pytest.raises(AssertionError):
        compare(case, [(expected, exact)])


@pytest.mark.parametrize("name", fnmatch.filter(DIFFERENT, "node/averagepool*"))
def test_average_pool_agrees_with_onnx_runtime(name):
    case = CASES[name]
    session = onnxruntime.InferenceSession(case.model.SerializeToString())
    [(_, actual)] = run(case)
    np.testing.assert_allclose(actual[0], session.run(None, {"x": case.data_sets[0][0][0]})[0], rtol=1e-3, atol=1e-6)


def test_every_listed_pattern_has_a_case():
    assert [pattern for pattern in REFUSALS | DIFFERENCES if not fnmatch.filter(CASES, pattern)] == []


def test_at_least_97_percent_of_the_node_cases_pass():
    node_cases = {name for name in CASES if name.startswith("node/")}
    assert len(node_cases.intersection(PASSING)) >= 0.97 * len(node_cases)
