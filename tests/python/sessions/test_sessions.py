"""`ferrule.onnxruntime`, beside the real package."""

import inspect
import pickle
import queue

import numpy as np
import onnx
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal
from session_models import BYTES, FEED, MODEL, NEGATE, model_bytes

import ferrule
import ferrule.onnxruntime as ort

X = np.array([1, 2, 3], np.float32)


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
        (None, {"x": [np.array([[0.1, 2]])], "factor": [2.5]}),
        (None, {"bias": np.array(1, np.float32)}),
    ],
)
def test_run_answers_as_onnx_runtime(sessions, names, changes):
    ours, theirs = (session.run(names, FEED | changes) for session in sessions)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    "texts", [np.array([["a", np.nan], [None, 1]], object).T, [["a", 1.5]], np.array([["é"]]), np.empty((0, 2), object)]
)
def test_any_object_is_fed_as_its_text(texts):
    model = model_bytes("main (string[n, m] x) => (string[n, m] y) { y = Identity(x) }")
    ours, theirs = (engine.InferenceSession(model).run(None, {"x": texts})[0] for engine in (ort, real))
    assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("engine", [ort, real], ids=["ferrule", "real"])
def test_a_program_may_write_to_the_shapes_and_metadata_that_it_is_given(engine):
    session = engine.InferenceSession(BYTES)
    session.get_inputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map.clear()
    assert str(session.get_inputs()[0]) == "NodeArg(name='x', type='tensor(float)', shape=['batch', None, 2])"
    assert session.get_modelmeta().custom_metadata_map == {"character": "abc"}


@pytest.mark.parametrize(
    ("providers", "options"),
    [(["CUDAExecutionProvider", "CPUExecutionProvider"], [{}]), ({"CPUExecutionProvider"}, None), ([None], None)],
)
def test_malformed_providers_fall_back_to_the_cpu(providers, options):
    with pytest.warns(UserWarning, match="runs on the CPU"):
        ours = ort.InferenceSession(NEGATE, None, providers, options)
    assert ours.get_providers() == real.InferenceSession(NEGATE, None, providers, options).get_providers()
    for engine in (ort, real):
        with pytest.raises(ValueError, match="provider"):
            engine.InferenceSession(NEGATE, None, providers, options, enable_fallback=0)


def test_the_enumerations_are_the_real_ones():
    for name, theirs in vars(real).items():
        if hasattr(theirs, "__members__") and not name.startswith("ModelPackage"):
            assert getattr(ort, name).__members__ == {key: int(each) for key, each in theirs.__members__.items()}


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


@pytest.mark.parametrize("name", ["SessionOptions", "RunOptions", "IOBinding", "OrtValue", "InferenceSession"])
def test_classes_have_the_real_ones_members(name):
    # These are for sparse tensors, training and other providers.
    absent = {
        *("clear_ep_context_data_read_func", "set_ep_context_data_read_func", "as_sparse_tensor"),
        *("ort_value_from_sparse_tensor", "get_provider_graph_assignment_info", "release_captured_graph"),
        *("run_with_ortvaluevector", "set_tuning_results"),
    }
    for member in {member for member in dir(getattr(real, name)) if not member.startswith("_")} - absent:
        ours, theirs = (getattr(getattr(engine, name), member) for engine in (ort, real))
        if inspect.isfunction(theirs):
            assert list(inspect.signature(ours).parameters) == list(inspect.signature(theirs).parameters), member


def test_metadata_reads_as_onnx_runtimes():
    model = onnx.load_from_string(BYTES)
    model.producer_name, model.domain, model.doc_string, model.model_version = "maker", "org.example", "About", 7
    model.graph.doc_string = "The graph"
    fields = ["producer_name", "graph_name", "domain", "description", "graph_description", "version"]
    for contents in (BYTES, model.SerializeToString()):
        ours, theirs = (engine.InferenceSession(contents).get_modelmeta() for engine in (ort, real))
        for field in [*fields, "custom_metadata_map"]:
            assert getattr(ours, field) == getattr(theirs, field)


@pytest.mark.parametrize(
    ("declared", "shape"),
    [("[twice, 2]", ["twice", 2]), ("[?, ?]", [None, 2]), ("[]", [None, 2]), ("[6, 2]", [6, 2]), ("[a, b]", ["a", 2])],
)
def test_an_outputs_shape_is_as_declared_and_never_a_formula(declared, shape):
    model = model_bytes(f"main (float[n, 2] x) => (float{declared} y) {{ y = Concat<axis = 0>(x, x) }}")
    session = ort.InferenceSession(model)
    assert session.get_outputs()[0].shape == shape
    assert session.run(None, {"x": np.ones((1, 2), np.float32)})[0].shape == (2, 2)


TWO_INPUTS = model_bytes("main (float[n] x, float[m] z) => (float[n] y) { y = Add(x, z) }")
GATHER = model_bytes("main (float[3] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }")
RESHAPE = model_bytes("main (float[n] x) => (float[2] y) { y = Reshape(x, shape) }", shape=[2])


def run_terminated(engine):
    options = engine.RunOptions()
    options.terminate = True
    engine.InferenceSession(NEGATE).run(None, {"x": X}, options)


def run_unbound(engine):
    session = engine.InferenceSession(NEGATE)
    binding = session.io_binding()
    binding.bind_output("y")
    session.run_with_iobinding(binding)


MISTAKES = {
    "no file": lambda engine: engine.InferenceSession("absent.onnx"),
    "not a model": lambda engine: engine.InferenceSession(b"no model at all"),
    "cut short": lambda engine: engine.InferenceSession(BYTES[:-20]),
    "not a source": lambda engine: engine.InferenceSession(5),
    "unknown operator": lambda engine: engine.InferenceSession(
        model_bytes("g (float[1] x) => (float[1] y) { y = Odd(x) }")
    ),
    "shapes": lambda engine: engine.InferenceSession(
        model_bytes("g (float[3] x, float[2] z) => (float[3] y) { y = Add(x, z) }")
    ),
    "providers": lambda engine: engine.InferenceSession(NEGATE, providers=5, enable_fallback=0),
    "ragged list": lambda engine: engine.InferenceSession(NEGATE).run(None, {"x": [[1], [2, 3]]}),
    "missing input": lambda engine: engine.InferenceSession(TWO_INPUTS).run(None, {"x": X}),
    "misnamed input": lambda engine: engine.InferenceSession(NEGATE).run(None, {"X": X}),
    "extra input": lambda engine: engine.InferenceSession(NEGATE).run(None, {"x": X, "z": X}),
    "element type": lambda engine: engine.InferenceSession(NEGATE).run(None, {"x": X.astype(np.float64)}),
    "rank": lambda engine: engine.InferenceSession(NEGATE).run(None, {"x": X[None]}),
    "unknown output": lambda engine: engine.InferenceSession(NEGATE).run(["z"], {"x": X}),
    "one name": lambda engine: engine.InferenceSession(NEGATE).run("y", {"x": X}),
    "broadcast": lambda engine: engine.InferenceSession(TWO_INPUTS).run(None, {"x": X, "z": X[:2]}),
    "index": lambda engine: engine.InferenceSession(GATHER).run(None, {"x": X, "i": np.array([3])}),
    "reshape": lambda engine: engine.InferenceSession(RESHAPE).run(None, {"x": X}),
    "terminated": run_terminated,
    "unbound": run_unbound,
    "entry": lambda engine: engine.SessionOptions().get_session_config_entry("absent"),
    "device": lambda engine: engine.OrtValue.ortvalue_from_numpy(X, "cuda", 0),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_an_error_is_caught_as_onnx_runtimes_is(mistake):
    with pytest.raises(Exception, match=r".") as theirs:
        MISTAKES[mistake](real)
    expected = getattr(ort.capi.onnxruntime_pybind11_state, theirs.type.__name__, theirs.type)
    with pytest.raises(expected) as ours:
        MISTAKES[mistake](ort)
    copy = pickle.loads(pickle.dumps(ours.value))
    assert isinstance(copy, ferrule.Error)
    assert (type(copy), str(copy)) == (ours.type, str(ours.value))


def test_a_session_pickles_with_its_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "negate.onnx").write_bytes(NEGATE)
    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("n", 3)
    pickles = [pickle.dumps(ort.InferenceSession(source, options)) for source in ("negate.onnx", NEGATE)]
    monkeypatch.chdir("/")
    copies = [pickle.loads(each) for each in pickles]
    assert [copy._model_path for copy in copies] == ["negate.onnx", None]
    for copy in copies:
        assert (copy.get_inputs()[0].shape, copy._providers) == ([3], ["CPUExecutionProvider"])
        assert_array_equal(copy.run(None, {"x": X})[0], -X)
        assert_array_equal(pickle.loads(pickle.dumps(copy.ferrule_model)).run({"x": X})["y"], -X)


def test_run_async_calls_back_with_outputs_or_an_error():
    session, answers = ort.InferenceSession(NEGATE), queue.Queue()
    session.run_async(["y"], {"x": X}, lambda *answer: answers.put(answer), "first")
    outputs, data, error = answers.get(timeout=60)
    assert_array_equal(outputs, [-X])
    assert (data, error) == ("first", "")
    session.run_async(["y"], {"x": X[None]}, lambda *answer: answers.put(answer), "second")
    outputs, data, error = answers.get(timeout=60)
    assert (outputs, data, "rank" in error) == ([], "second", True)
