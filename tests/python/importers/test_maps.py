"""Maps and sequences of maps: the operators that take or give them, and their way in and out of Python."""

import pickle

import numpy as np
import pytest
from ml_node import assert_agrees, check_ml, check_runs, map_type, ml_node
from one_node import normal
from onnx import helper
from onnx_text import parse

import ferrule


@pytest.mark.parametrize("labels", [{"classlabels_int64s": [9, -1, 4]}, {"classlabels_strings": ["b", "é", "a"]}])
@pytest.mark.parametrize("shape", [(5, 3), (3,), (0, 3)])
def test_zip_map(labels, shape):
    check_ml("ZipMap", normal(*shape), **labels)


def test_zip_map_needs_a_label_for_each_column():
    model = ferrule.load(ml_node("ZipMap", [normal(1, 3)], classlabels_int64s=[1, 2]))
    with pytest.raises(ferrule.InputError, match="must have size 2, not 3"):
        model.run({"x0": normal(1, 3)})


@pytest.mark.parametrize(
    ("keys", "values", "vocabulary", "given"),
    [
        (object, np.float32, ["b", "a", "c", "a"], {"a": 0.1, "other": 7.0, "b": np.nan}),
        (object, np.float64, ["b", "a"], {"a": 0.1}),
        (object, np.int64, ["b", "a"], {"a": 2**60 + 1}),
        (np.int64, np.float32, [7, 2**40, 3], {3: 1.5, 4: 2.5, 2**40: 3.5}),
        (np.int64, object, [7, 3], {3: "three"}),
    ],
)
def test_dict_vectorizer(keys, values, vocabulary, given):
    attribute = {"string_vocabulary" if keys is object else "int64_vocabulary": vocabulary}
    model = ferrule.load(ml_node("DictVectorizer", [map_type(keys, values)], **attribute))
    zero = "" if values is object else 0
    for feed in given, {}:
        assert_agrees(model.run({"x0": feed})["y0"], np.array([[feed.get(key, zero) for key in vocabulary]], values))


def vectorizer():
    return ml_node("DictVectorizer", [map_type(object, np.float32)], string_vocabulary=["b", "a"])


def test_maps_of_any_size_share_one_compile():
    check_runs(vectorizer(), {"x0": {"a": 1.5}}, {"x0": {"b": 2.5, "c": 1.0}})


@pytest.mark.parametrize("to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
def test_cast_map(to, form):
    source = ml_node("CastMap", [map_type(np.int64, np.float32)], cast_to=to, map_form=form, max_map=5)
    check_runs(source, {"x0": {3: 1.5, 0: -2.75, 9: 4.0}})


def test_cast_map_parses_strings():
    model = ferrule.load(ml_node("CastMap", [map_type(np.int64, object)]))
    assert model.run({"x0": {3: "1.5", 0: "-2"}})["y0"].tolist() == [[-2, 1.5]]


def test_a_sparse_map_may_be_empty_but_has_no_negative_keys():
    model = ferrule.load(ml_node("CastMap", [map_type(np.int64, np.float32)], map_form="SPARSE", max_map=2))
    assert model.run({"x0": {}})["y0"].tolist() == [[0, 0]]
    with pytest.raises(ferrule.InputError, match="-1 is negative"):
        model.run({"x0": {-1: 1.0}})


def passing_through(kind):
    graph = helper.make_graph([], "g", [helper.make_value_info("x", kind)], [helper.make_value_info("x", kind)])
    return ferrule.load(helper.make_model(graph))


def test_maps_pass_through_a_model():
    kind = map_type(object, np.int64)
    assert passing_through(kind).run({"x": {"b": 1, "": -2}}) == {"x": {"b": 1, "": -2}}
    maps = [{"a": 1}, {}, {"c": 3, "a": 2}]
    assert passing_through(helper.make_sequence_type_proto(kind)).run({"x": maps}) == {"x": maps}


def test_either_branch_may_make_the_maps():
    model = ferrule.load(
        parse("""g (bool c, float[n, 1] x) => (seq(map(int64, float)) y) {
            y = If<
                then_branch = a () => (seq(map(int64, float)) p) { p = ai.onnx.ml.ZipMap<classlabels_int64s = [1]>(x) },
                else_branch = b () => (seq(map(int64, float)) q) { q = ai.onnx.ml.ZipMap<classlabels_int64s = [2]>(x) }
            >(c)
        }""")
    )
    assert [model.run({"c": c, "x": [[0.5]]})["y"] for c in (True, False)] == [[{1: 0.5}], [{2: 0.5}]]


def test_ports_describe_maps_and_survive_saving(tmp_path):
    model = ferrule.load(
        parse("""g (map(string, float) x) => (seq(map(int64, float)) y) {
            row = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [10, 20]>(row)
        }""")
    )
    model.save(tmp_path / "maps.frl")
    for each in model, ferrule.load(tmp_path / "maps.frl"), pickle.loads(pickle.dumps(model)):
        assert each.inputs == [ferrule.Port("x", np.float32, None, key_dtype=object)]
        assert each.outputs == [ferrule.Port("y", np.float32, None, is_sequence=True, key_dtype=np.int64)]
        assert each.run({"x": {"b": 2}}) == {"y": [{10: 0.0, 20: 2.0}]}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "missing; expected map from string to float32"),
        (np.zeros(2), "expected a dict, got ndarray"),
        ([{"a": 1.0}, {"a": 2.0}], "expected a dict, got list"),
        ({1: 1.0}, "expected keys of type string, got 1"),
        ({"a": "1"}, "expected values of type float32, got '1'"),
        ({"a": None}, "got NoneType"),
        ({"a": [1.0, 2.0]}, "the rank is 2, not 1"),
    ],
)
def test_a_bad_map_is_refused(given, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(vectorizer()).run({"x0": given})


def test_a_map_is_neither_a_tensor_nor_a_sequence_of_them():
    with pytest.raises(ferrule.ModelError, match="needs a map"):
        ferrule.load(ml_node("DictVectorizer", [normal(2)], int64_vocabulary=[1]))
    with pytest.raises(ferrule.ModelError, match="tensor"):
        ferrule.load(parse("g (map(int64, float) x) => (float[] y) { y = Relu(x) }"))
    with pytest.raises(ferrule.ModelError, match="not of maps"):
        ferrule.load(parse("g (seq(map(int64, float)) x, int64 i) => (float[] y) { y = SequenceAt(x, i) }"))
    with pytest.raises(ferrule.UnsupportedError, match="a map of more than scalars"):
        ferrule.load(parse("g (map(int64, seq(float)) x) => (float[] y) { y = Identity(x) }"))
