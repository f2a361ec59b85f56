"""Finding and reading Paddle's files, and what their declared sizes mean. The operators are tested in tests/models."""

import contextlib

import numpy as np
import pytest
from paddle_files import message, pdiparams, save

import ferrule

RANDOM = np.random.default_rng(0)
# As text, w10 comes before w2.
WEIGHTS = {"w2": RANDOM.standard_normal((3, 5), np.float32), "w10": RANDOM.standard_normal(5, np.float32)}


@pytest.fixture(params=["json", "pdmodel"])
def path(request, tmp_path):
    return tmp_path / f"inference.{request.param}"


@pytest.fixture
def layer(path):
    add = "add" if path.suffix == ".json" else "elementwise_add"
    operations = [
        ("matmul", {"X": "x", "Y": "w2"}, "product", {}),
        (add, {"X": "product", "Y": "w10"}, "sum", {}),
        ("leaky_relu", {"X": "sum"}, "y", {"negative_slope" if path.suffix == ".json" else "alpha": 0.25}),
    ]
    return save(path, {"x": [1, 4, 3]}, WEIGHTS, operations)


def check_layer(model, batch=1, rows=4):
    x = RANDOM.standard_normal((batch, rows, 3), np.float32)
    total = x @ WEIGHTS["w2"] + WEIGHTS["w10"]
    np.testing.assert_allclose(model.run({"x": x})["y"], np.maximum(total, total / 4), atol=1e-5)


def test_either_file_or_the_folder_names_the_model(layer):
    (layer.parent / "config.json").write_text("{}")
    for name in layer, layer.with_suffix(".pdiparams"), layer.parent:
        check_layer(ferrule.load(name))


def test_a_folder_must_hold_one_program(tmp_path):
    with pytest.raises(ferrule.InputError, match="no Paddle program"):
        ferrule.load(tmp_path)
    for name in "a.pdmodel", "b.pdmodel":
        (tmp_path / name).touch()
    with pytest.raises(ferrule.InputError, match=r"several programs: a\.pdmodel, b\.pdmodel"):
        ferrule.load(tmp_path)


def test_sizes_other_than_the_declared_ones_cost_one_compile_in_all(layer):
    model = ferrule.load(layer)
    check_layer(model)
    assert model.report()["compiles"] == 1
    for batch, rows in (1, 7), (3, 4), (2, 50), (1, 4):
        check_layer(model, batch, rows)
        assert model.report()["compiles"] == 2


def test_a_size_that_the_graph_fixes_is_binding(layer):
    model = ferrule.load(layer)
    assert model.inputs[0].shape[2] == 3
    with pytest.raises(ferrule.InputError, match='"x"'):
        model.run({"x": np.zeros((1, 4, 2), np.float32)})


def test_shapes_override_the_declared_sizes(layer):
    model = ferrule.load(layer, shapes={"x": (2, (5, 9), None)})
    check_layer(model, 2, 5)
    check_layer(model, 2, 9)
    assert model.report()["compiles"] == 1
    with pytest.raises(ferrule.InputError):
        check_layer(model)


def test_a_declared_size_may_decide_a_rank(path):
    squeeze = "squeeze" if path.suffix == ".json" else "squeeze2"
    operations = [(squeeze, {"X": "x"}, "same", {"axes": 1}), ("flip", {"X": "same"}, "y", {"axis": 2})]
    model = ferrule.load(save(path, {"x": [2, 3, 4]}, {}, operations))
    for shape in (2, 3, 4), (1, 2, 5):
        x = RANDOM.standard_normal(shape, np.float32)
        np.testing.assert_array_equal(model.run({"x": x})["y"], x[..., ::-1], strict=True)


def test_interpolation_copies_an_image_whose_size_stays(path):
    resize = "bilinear_interp" if path.suffix == ".json" else "bilinear_interp_v2"
    operations = [(resize, {"X": "x"}, "y", {"scale": 1.25, "align_corners": 0})]
    model = ferrule.load(save(path, {"x": [1, 1, -1, -1]}, {}, operations))
    ramp = np.arange(4, dtype=np.float32).reshape(1, 1, 1, 4)
    np.testing.assert_allclose(model.run({"x": ramp[..., :3]})["y"].ravel(), [0, 1, 2], atol=1e-6)
    np.testing.assert_allclose(model.run({"x": ramp})["y"].ravel(), [0, 0.8, 1.6, 2.4, 3], atol=1e-6)


def test_inputs_that_are_declared_alike_may_differ(path):
    multiply = "multiply" if path.suffix == ".json" else "elementwise_mul"
    model = ferrule.load(save(path, {"a": [-1], "b": [-1]}, {}, [(multiply, {"X": "a", "Y": "b"}, "y", {})]))
    a = np.arange(3, dtype=np.float32)
    np.testing.assert_array_equal(model.run({"a": a, "b": a})["y"], [0, 1, 4])
    np.testing.assert_array_equal(model.run({"a": a, "b": a[2:]})["y"], [0, 2, 4])


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (None, r'"w10" from .*inference\.pdiparams'),
        (b"", r'"w10" from .*inference\.pdiparams: the file is cut short'),
        (pdiparams(WEIGHTS)[:-1], r'"w2" from .*inference\.pdiparams: the file is cut short'),
        (pdiparams(WEIGHTS | {"w2": WEIGHTS["w2"].T}), r'"w2" from .*pdiparams: .*float32\[5, 3\] .*float32\[3, 5\]'),
        (pdiparams(WEIGHTS | {"w3": np.zeros(1)}), r'inference\.pdiparams has 28 bytes after .*"w2"'),
        (b"text that is no tensor at all", r'"w10" from .*inference\.pdiparams: the file holds no tensor'),
    ],
    ids=["missing", "empty", "truncated", "mismatched", "longer", "text"],
)
def test_a_bad_weights_file_is_named_with_the_parameter(layer, contents, complaint):
    weights = layer.with_suffix(".pdiparams")
    weights.unlink()
    if contents is not None:
        weights.write_bytes(contents)
    with pytest.raises(ferrule.ModelError, match=complaint):
        ferrule.load(layer)


def test_unsupported_operators_are_reported_together(path):
    operations = [("warp", {"X": "x"}, "a", {}), ("relu", {"X": "a"}, "b", {}), ("weft", {"X": "b"}, "y", {})]
    with pytest.raises(ferrule.UnsupportedError, match=r"\n  warp: .*\n  weft: "):
        ferrule.load(save(path, {"x": [2]}, {}, operations))


@pytest.fixture
def two_branches(path):
    operations = [
        ("relu", {"X": "a"}, "left", {}),
        ("exp", {"X": "b"}, "right", {}),
        ("matmul", {"X": "left", "Y": "right"}, "y", {}),
    ]
    return save(path, {"a": [2, 2], "b": [2, 2]}, {}, operations)


@pytest.mark.parametrize(("needed", "unneeded", "function"), [("a", "b", lambda x: x.clip(0)), ("b", "a", np.exp)])
def test_fetch_makes_unneeded_inputs_optional(two_branches, tmp_path, needed, unneeded, function):
    names = {"a": "value_3", "b": "value_4"} if two_branches.suffix == ".json" else {"a": "left", "b": "right"}
    model = ferrule.load(two_branches, fetch=[names[needed]], shapes={unneeded: (2, 2)})
    assert [port.name for port in model.inputs] == ["a", "b"]
    model.save(tmp_path / "model.frl")
    x = RANDOM.standard_normal((2, 2), np.float32)
    for each in model, ferrule.load(tmp_path / "model.frl"):
        for feed in {needed: x}, {needed: x, unneeded: x}:
            np.testing.assert_allclose(each.run(feed)[names[needed]], function(x), 1e-6)
        with pytest.raises(ferrule.InputError, match=f'"{needed}"'):
            each.run({unneeded: x})
    np.testing.assert_allclose(model.run({needed: x[:1]})[names[needed]], function(x[:1]), 1e-6)


def test_fetching_an_output_keeps_the_inputs_that_it_needs(two_branches):
    with pytest.raises(ferrule.InputError, match='"b"'):
        ferrule.load(two_branches, fetch=["y"]).run({"a": np.ones((2, 2), np.float32)})
    with pytest.raises(ferrule.InputError, match='no value named "z"'):
        ferrule.load(two_branches, fetch=["z"])


def test_an_error_names_its_operator(path):
    with pytest.raises(ferrule.ModelError, match=r'softmax "\w+": .*axis'):
        ferrule.load(save(path, {"x": [2]}, {}, [("softmax", {"X": "x"}, "y", {"axis": 3})]))


def test_a_block_cannot_contain_itself(tmp_path):
    loop = message((3, "while"), (4, message((1, "sub_block"), (12, 0))))
    (tmp_path / "loop.pdmodel").write_bytes(message((1, message((4, loop)))))
    with pytest.raises(ferrule.ModelError, match="block 0"):
        ferrule.load(tmp_path)


def test_a_truncated_program_is_named(layer):
    whole = layer.read_bytes()
    for length in range(0, len(whole), 7):
        layer.write_bytes(whole[:length])
        with pytest.raises(ferrule.ModelError, match=layer.name):
            ferrule.load(layer)


def test_a_damaged_program_loads_or_is_refused(layer):
    whole = layer.read_bytes()
    for position in range(0, len(whole), 5):
        layer.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        with contextlib.suppress(ferrule.ModelError, ferrule.UnsupportedError):
            assert len(ferrule.load(layer, passes=[]).outputs) == 1
