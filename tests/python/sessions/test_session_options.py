"""An option of a session that would change a result or write a file is honoured or refused."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as real
import pytest
from numpy.testing import assert_array_equal
from onnx_text import parse
from session_models import NEGATE, model_bytes

import ferrule
import ferrule.onnxruntime as ort

X = np.array([1, 2, 3], np.float32)
ADD = "main (float[3] x) => (float[3] y) { y = Add(x, w) }"
FOLDER_ENTRY = "session.model_external_initializers_file_folder_path"


def options_with(entries=(), **attributes):
    options = ort.SessionOptions()
    for key, value in dict(entries).items():
        options.add_session_config_entry(key, value)
    for name, value in attributes.items():
        setattr(options, name, value)
    return options


def answer(source, options=None, engine=ort):
    return engine.InferenceSession(source, options).run(None, {"x": X})[0]


def with_external_data(folder, weights):
    folder.mkdir(exist_ok=True)
    onnx.save(parse(ADD, w=weights), folder / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    return folder / "m.onnx"


@pytest.fixture(autouse=True)
def disk_cache(tmp_path, monkeypatch):
    """With it on, these tests also show that an option is part of the key."""
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("threads", [-1, 0, 1, 2, 100_000, np.float32(2)])
def test_any_thread_count_will_do(threads):
    assert_array_equal(answer(NEGATE, options_with(intra_op_num_threads=threads, inter_op_num_threads=-1)), -X)


@pytest.mark.parametrize(("by", "key"), [("name", "n"), ("denotation", "data_batch")])
def test_a_free_dimension_can_be_fixed(by, key):
    model = onnx.load_from_string(NEGATE)
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    for engine in (real, ort):
        options = engine.SessionOptions()
        getattr(options, f"add_free_dimension_override_by_{by}")(key, 3)
        options.add_free_dimension_override_by_name("unused", 5)
        session = engine.InferenceSession(model.SerializeToString(), options)
        assert (session.get_inputs()[0].shape, session.get_outputs()[0].shape) == ([3], [3])
        with pytest.raises(engine.capi.onnxruntime_pybind11_state.InvalidArgument):
            session.run(None, {"x": X[:2]})


def test_an_initializer_can_be_replaced(tmp_path):
    path = with_external_data(tmp_path, X)
    assert_array_equal(answer(path), X + X)
    for weights in (X * 10, X * 100):
        options = ort.SessionOptions()
        options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(weights))
        for source in (model_bytes(ADD, w=X), path, path.read_bytes()):
            assert_array_equal(answer(source, options), X + weights)
    options = ort.SessionOptions()
    options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(X[:2])])
    with pytest.raises(ferrule.InputError, match=r'"w" is float32\[3\], and the value given for it is float32\[2\]'):
        answer(path, options)


def test_a_model_given_as_bytes_finds_its_data(tmp_path):
    for name, weights in (("a", X * 10), ("b", X * 100)):
        contents = with_external_data(tmp_path / name, weights).read_bytes()
        assert_array_equal(answer(contents, options_with({FOLDER_ENTRY: name})), X + weights)
        options = ort.SessionOptions()
        options.add_external_initializers_from_files_in_memory(["./m.data"], [(-weights).tobytes()], [12])
        assert_array_equal(answer(contents, options), X - weights)
    (tmp_path / "a/m.data").unlink()
    (tmp_path / "a/m.data").symlink_to(tmp_path / "b/m.data")
    with pytest.raises(ferrule.ModelError, match="outside the model's folder"):
        answer(contents, options_with({FOLDER_ENTRY: "a"}))


@pytest.mark.parametrize("data_file", ["", "saved.data"])
def test_the_optimized_model_is_written_and_stands_alone(tmp_path, data_file):
    path = with_external_data(tmp_path / "source", X * 10)
    entries = {
        "session.optimized_model_external_initializers_file_name": data_file,
        "session.optimized_model_external_initializers_min_size_in_bytes": "4",
    }
    options = options_with(entries, optimized_model_filepath="saved.onnx")
    answer(path, options)
    (tmp_path / "source/m.data").unlink()
    assert_array_equal(answer("saved.onnx", engine=real), X * 11)
    assert Path("saved.data").exists() == bool(data_file)
    options.add_initializer("w", ort.OrtValue.ortvalue_from_numpy(X * 100))
    answer(path, options)
    assert_array_equal(answer("saved.onnx", engine=real), X * 101)


def test_the_optimized_model_overwrites_no_source(tmp_path):
    path = with_external_data(tmp_path, X)
    before = path.read_bytes(), (tmp_path / "m.data").read_bytes()
    answer(path, options_with(optimized_model_filepath=str(path)))
    with pytest.raises(ferrule.InputError, match="a part of the model"):
        answer(path, options_with(optimized_model_filepath="m.data"))
    assert (path.read_bytes(), (tmp_path / "m.data").read_bytes()) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (options_with({"ep.context_enable": "1"}), "ep.context_enable"),
        (options_with({"session.save_model_format": "ORT"}), "ORT format"),
        (options_with(optimized_model_filepath="model.ort"), "ORT format"),
        (options_with({"ferrule.precison": "bf16"}), 'did you mean "precision"'),
        (options_with({"ferrule.threads": "many"}), "the option threads"),
        (options_with(enable_profiling=True, profile_file_prefix="absent/trace"), "absent"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(ferrule.Error, match=cause):
        answer(NEGATE, options)


def test_other_features_are_refused():
    with pytest.raises(ferrule.UnsupportedError, match="custom operators"):
        ort.SessionOptions().register_custom_ops_library("operators.so")
    with pytest.raises(ferrule.UnsupportedError, match="LoraAdapter"):
        ort.LoraAdapter()
    with pytest.raises(AttributeError):
        ort.SessionOptions().enable_profilng = True
    with pytest.warns(RuntimeWarning, match="approximation"):
        answer(NEGATE, options_with({"optimization.enable_gelu_approximation": "1"}))


def test_an_entry_is_an_option_of_load():
    model = model_bytes("main (float[3] x) => (float[3] y) { t = Neg(x) y = Abs(t) }")
    assert_array_equal(answer(model, options_with({"ferrule.fetch": "t"})), -X)


def test_subnormal_numbers_can_be_flushed():
    model = model_bytes("main (float[n] x) => (float[n] y) { y = Mul(x, x) }")
    feed = {"x": np.full(1 << 20, 1e-20, np.float32)}
    flushing = ort.InferenceSession(model, options_with({"session.set_denormal_as_zero": "1"}, intra_op_num_threads=2))
    assert not flushing.run(None, feed)[0].any()
    assert ort.InferenceSession(model, options_with(intra_op_num_threads=2)).run(None, feed)[0].all()


def test_a_load_can_be_cancelled():
    options = ort.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.ModelLoadCanceled):
        answer(NEGATE, options)


def test_a_profile_is_written_when_it_is_ended_or_the_session_goes():
    options = options_with(enable_profiling=True, profile_file_prefix="trace")
    ended, dropped = ort.InferenceSession(NEGATE, options), ort.InferenceSession(NEGATE, options)
    for session in (ended, ended, dropped):
        session.run(None, {"x": X})
    events = json.loads(Path(ended.end_profiling()).read_text())
    assert [event["args"]["op_name"] for event in events if event["cat"] == "Node"] == ["Neg", "Neg"]
    assert (ended.end_profiling(), ort.InferenceSession(NEGATE).end_profiling()) == ("", "")
    del session, dropped
    assert sorted(file.read_text().count("model_run") for file in Path().glob("trace_*.json")) == [1, 2]
