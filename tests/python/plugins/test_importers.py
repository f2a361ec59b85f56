"""File formats that plugins add."""

import runpy

import numpy as np
import pytest
from command import EXAMPLES, NATIVE, PYTHON, build, command
from numpy.testing import assert_allclose, assert_array_equal

import ferrule

X = np.array([[-1, 2, 0.5], [4, -5, 6]], np.float32)

CPP_IMPORTER = r"""
#include <ferrule/cpp_api.h>
using namespace ferrule::api;

FERRULE_PLUGIN(result) {
  return guarded(result, [] {
    const auto probe = [](const std::string& name, const Value&) { return name == "model.neg"; };
    const auto read = [](const Value& builder, const std::string&) {
      const Value x = get_function("importing.add_input")(builder, "x", "float32", std::vector<Value>{"n", 3});
      const Value y = get_function("graph.add")(builder, "neg", std::vector<Value>{x}, std::vector<Value>());
      get_function("importing.add_output")(builder, "negated", y.as<std::vector<Value>>().at(0));
    };
    get_function("plugin.add_importer")("neg", probe, read, false);
  });
}
"""

pytestmark = pytest.mark.usefixtures("clean_registry")


@pytest.fixture
def perceptron(tmp_path):
    random = np.random.default_rng(0)
    shapes = {"w0": (3, 20), "b0": 20, "w1": (20, 4), "b1": 4}
    arrays = {name: random.standard_normal(shape) for name, shape in shapes.items()}
    np.savez(tmp_path / "model.npz", **arrays)
    return tmp_path / "model.npz", np.maximum(X @ arrays["w0"] + arrays["b0"], 0) @ arrays["w1"] + arrays["b1"]


def register(read, **options):
    ferrule.register_importer("toy", lambda name, first_bytes: first_bytes.startswith(b"toy"), read, **options)


def scaled(builder):
    """The file is "toy NAME", where the file NAME holds a float32."""
    factor = np.frombuffer(builder.read_file(builder.read_file().decode().split()[1]), np.float32)
    return {"y": builder.add("mul", builder.add_input("x", "float32", ["n", 3]), factor)}


def test_the_example(perceptron, tmp_path):
    path, expected = perceptron
    with pytest.raises(ferrule.ModelError, match="zip"):
        ferrule.load(path)
    runpy.run_path(EXAMPLES / "npz_importer.py")
    model = ferrule.load(path)
    assert [(port.name, port.shape) for port in model.inputs + model.outputs] == [
        ("x", ("batch", 3)),
        ("y", ("batch", 4)),
    ]
    assert [(node["name"], node["op"]) for node in model.report()["nodes"]] == [
        ("layer 0", "Dense"),
        ("layer 1", "Dense"),
    ]
    assert_allclose(model.run({"x": X})["y"], expected, 1e-5, 1e-5)
    model.save(tmp_path / "model.frl")
    assert_array_equal(ferrule.load(tmp_path / "model.frl").run({"x": X})["y"], model.run({"x": X})["y"])
    assert ferrule.load(path, shapes={"x": (2, 3)}).outputs[0].shape == (2, 4)


def test_the_commands_take_the_format(perceptron):
    plugin = ["--plugins", EXAMPLES / "npz_importer.py"]
    assert "agrees" in command(*PYTHON, "verify", perceptron[0], *plugin)
    assert "Dense" in command(*PYTHON, "inspect", perceptron[0], *plugin)


def test_an_importer_in_cpp(tmp_path):
    (tmp_path / "model.neg").write_bytes(b"anything")
    assert "negated" in command(
        *NATIVE, "run", tmp_path / "model.neg", "--plugins", build(tmp_path, "a.cpp", CPP_IMPORTER)
    )


def test_other_formats_still_load():
    register(scaled)
    assert_array_equal(ferrule.load(b"def main(x: f32[2, 3]):\n    y = neg(x)\n    return y").run({"x": X})["y"], -X)


def test_the_cache_sees_every_file_that_is_read(tmp_path):
    register(scaled, version=1)
    (tmp_path / "model").write_text("toy factor")
    for factor, compiles in (2, 1), (2, 0), (3, 1):
        (tmp_path / "factor").write_bytes(np.float32(factor).tobytes())
        model = ferrule.load(tmp_path / "model")
        assert_array_equal(model.run({"x": X})["y"], factor * X)
        assert model.report()["compiles"] == compiles
    register(scaled, version=2, override=True)
    assert ferrule.load(tmp_path / "model").report()["compiles"] == 1


def test_the_cache_sees_an_optional_file_appear(tmp_path):
    def read(builder):
        x = builder.add_input("x", "float32", [None, 3])
        try:
            return {"y": builder.add("mul", x, np.frombuffer(builder.read_file("factor"), np.float32))}
        except ferrule.InputError:
            return {"y": builder.add("neg", x)}

    register(read, version=1)
    (tmp_path / "model").write_text("toy")
    assert_array_equal(ferrule.load(tmp_path / "model").run({"x": X})["y"], -X)
    (tmp_path / "factor").write_bytes(np.float32(2).tobytes())
    assert_array_equal(ferrule.load(tmp_path / "model").run({"x": X})["y"], 2 * X)


def test_an_importer_is_a_packed_function_that_can_be_wrapped():
    original, calls = ferrule.get_func("importer.text"), []
    ferrule.register_func("importer.unrelated", lambda a, b: None)
    ferrule.register_func("importer.text", lambda *given: calls.append(1) or original(*given), override=True)
    try:
        model = ferrule.load(b"def main(x: f32[2, 3]):\n    y = neg(x)\n    return y")
    finally:
        ferrule.register_func("importer.text", original, override=True)
    assert calls == [1]
    assert_array_equal(model.run({"x": X})["y"], -X)


def test_a_probe_that_fails_is_named():
    ferrule.register_importer("toy", lambda name, first_bytes: 1 // 0, scaled)
    with pytest.raises(ferrule.InputError, match='the probe of the importer "toy"'):
        ferrule.load(b"anything")


@pytest.mark.parametrize("name", ["../factor", "{outside}", "link"])
def test_files_outside_the_folder_are_refused(tmp_path, name):
    register(scaled)
    (tmp_path / "factor").write_bytes(np.float32(2).tobytes())
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "link").symlink_to(tmp_path / "factor")
    (tmp_path / "inner" / "model").write_text("toy " + name.format(outside=tmp_path / "factor"))
    with pytest.raises(ferrule.ModelError, match="folder"):
        ferrule.load(tmp_path / "inner" / "model")


@pytest.mark.parametrize(
    ("read", "words"),
    [
        (lambda builder: {}, "no outputs"),
        (lambda builder: None, "must return a dict"),
        (lambda builder: {"y": 1}, "Value"),
        (lambda builder: builder.add_input("x", "real", []), "not an element type"),
        (lambda builder: builder.add_input("x", "float32", [-1]), "cannot have the size -1"),
        (lambda builder: [builder.add_input("x", "float32", []) for _ in range(2)], "a name of its own"),
        (lambda builder: builder.read_file("weights"), "given as bytes"),
    ],
)
def test_a_faulty_importer_gets_an_error(read, words):
    register(read)
    with pytest.raises(ferrule.Error, match=words):
        ferrule.load(b"toy")


def test_a_builder_is_of_no_use_afterwards():
    kept = []
    register(lambda builder: kept.append(builder) or {"y": builder.add("neg", builder.add_input("x", "float32", []))})
    ferrule.load(b"toy")
    with pytest.raises(ferrule.InputError, match="has returned"):
        kept[0].read_file()
