"""Ferrule behind the interfaces of ONNX Runtime and of ONNX's backends."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
import ferrule.onnxruntime as ort
from ferrule import onnx_backend

MODEL = onnx.parser.parse_model("""
<ir_version: 10, opset_import: ["": 21], metadata_props: ["character": "abc"]>
scale (float[batch, ?, 2] x, int64 factor, double["?"] unused, float bias)
    => (float[batch, ?, 2] scaled, bool[batch, ?, 2] is_large) <float bias = {0}> {
    real_factor = Cast<to = 1>(factor)
    product = Mul(x, real_factor)
    scaled = Add(product, bias)
    is_large = Greater(scaled, real_factor)
}""")
BYTES = MODEL.SerializeToString()
FEED = {"x": np.array([[[0.5, 2]]], np.float32), "factor": np.array(3), "unused": np.zeros(1)}


@pytest.fixture(scope="module")
def sessions():
    return ort.InferenceSession(BYTES), real.InferenceSession(BYTES)


@pytest.mark.parametrize("ports", ["get_inputs", "get_outputs", "get_overridable_initializers"])
def test_ports_read_as_onnx_runtimes(sessions, ports):
    ours, theirs = ([(port.name, port.type, port.shape) for port in getattr(s, ports)()] for s in sessions)
    assert ours == theirs


@pytest.mark.parametrize(
    ("names", "changes"),
    [
        (None, {}),
        ([], {}),
        (["is_large", "scaled", "is_large"], {}),
        (None, {"x": [[[0.1, 2]]], "factor": [3]}),
        (None, {"factor": np.array([3])}),
        (None, {"bias": np.array(1, np.float32)}),
    ],
)
def test_run_answers_as_onnx_runtime(sessions, names, changes):
    ours, theirs = (session.run(names, FEED | changes) for session in sessions)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_array_equal(actual, expected, strict=True)


def test_an_output_that_is_listed_twice_is_returned_twice():
    model = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21]>
    twice (float[1] x) => (float[1] y, float[1] y, float[1] z) { y = Neg(x) z = Abs(x) }""")
    assert_array_equal(ort.InferenceSession(model.SerializeToString()).run(None, {"x": [2]}), [[-2], [-2], [2]])


def test_options_and_ports_can_be_keys_of_a_cache(sessions):
    assert len({ort.SessionOptions(), ort.SessionOptions(), ort.RunOptions(), sessions[0].get_inputs()[0]}) == 4


def test_run_refuses_an_unknown_output_and_a_terminated_run(sessions):
    with pytest.raises(ferrule.InputError, match="no output named 'absent'"):
        sessions[0].run(["absent"], FEED)
    options = ort.RunOptions()
    options.terminate = True
    with pytest.raises(ferrule.Cancelled):
        sessions[0].run(None, FEED, options)


def test_a_subclass_takes_the_usual_settings(tmp_path):
    class Session(ort.InferenceSession):
        def __call__(self, **feed):
            return self.run(["scaled"], feed)[0]

    options = ort.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    onnx.save(MODEL, tmp_path / "scale.onnx")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = Session(tmp_path / "scale.onnx", sess_options=options, providers=providers)

    assert_array_equal(session(**FEED), [[[1.5, 6]]])
    assert session.get_modelmeta().custom_metadata_map == {"character": "abc"}
    assert session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning") == "0"
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        session.set_providers(["CUDAExecutionProvider", "CPUExecutionProvider"])
    assert session.get_providers() == ort.get_available_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("before", ["", "import onnxruntime", "import sys; sys.modules['onnxruntime'] = None"])
def test_install_takes_over_the_import(before):
    script = f"""{before}
import importlib.util, ferrule.onnxruntime
ferrule.onnxruntime.install()
from onnxruntime import InferenceSession
assert InferenceSession is ferrule.onnxruntime.InferenceSession
assert importlib.util.find_spec("onnxruntime")
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def test_the_backend_takes_and_gives_values_by_place_or_name():
    prepared = onnx_backend.prepare(MODEL, threads=1)
    assert_array_equal(prepared.run(list(FEED.values()))[0], [[[1.5, 6]]])
    assert_array_equal(prepared.run(FEED)["is_large"], [[[False, True]]])
    with pytest.raises(ferrule.InputError, match="got 4 inputs"):
        prepared.run([0, 0, 0, 0])
    with pytest.raises(ferrule.UnsupportedError, match="CUDA"):
        onnx_backend.prepare(MODEL, "CUDA")


def test_the_backend_runs_one_node():
    [y] = onnx_backend.run_node(helper.make_node("Sub", ["a", "b"], ["y"]), [np.array([5, 7]), np.array(2)])
    assert_array_equal(y, np.array([3, 5]), strict=True)
