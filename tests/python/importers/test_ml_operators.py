"""The operators of ai.onnx.ml that are neither trees nor about maps, against ONNX Runtime."""

import numpy as np
import pytest
from ml_node import check_ml, check_runs, ml_node, texts
from one_node import floats, normal
from onnx import numpy_helper
from onnx_text import parse

import ferrule

NAN, INF = np.nan, np.inf
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def numbers(*shape):
    return normal(*shape).ravel().tolist()


def rows_with_gaps(count, width):
    x = normal(count, width)
    x[1, 0] = x[2] = NAN
    x[3] = 0
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.int32])
@pytest.mark.parametrize("count", [1, 3])
def test_scaler(dtype, count):
    check_ml("Scaler", (normal(5, 3) * 9).astype(dtype), offset=numbers(count), scale=numbers(count))


@pytest.mark.parametrize("missing", [NAN, 0.0])
@pytest.mark.parametrize("values", [[7.0], [7.0, 8.0, 9.0]])
def test_imputer(missing, values):
    check_ml("Imputer", rows_with_gaps(5, 3), imputed_value_floats=values, replaced_value_float=missing)


def test_imputer_tells_large_integers_apart():
    x = np.array([[2**60, 2**60 + 1], [2**60 + 1, 3]])
    check_ml("Imputer", x, imputed_value_int64s=[5, 2**61 + 1], replaced_value_int64=2**60 + 1)


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
@pytest.mark.parametrize("x", [rows_with_gaps(9, 4), -np.abs(normal(3)), np.array([[3, -4], [0, 0]])])
def test_normalizer(norm, x):
    check_ml("Normalizer", x, norm=norm)


def test_binarizer():
    check_ml("Binarizer", floats([[0.25, 0.5, 0.75, -INF]]), threshold=0.5)


def test_array_feature_extractor():
    check_ml("ArrayFeatureExtractor", texts([["a", "b", "c"], ["d", "e", "f"]]), np.array([2, 0]))


def test_feature_vectorizer_cuts_and_pads():
    check_ml("FeatureVectorizer", normal(2, 3), normal(2, 2, 2), normal(2, 1), inputdimensions=[2, 4, 3])
    check_ml("FeatureVectorizer", np.array([1, 2]), np.array([3]), inputdimensions=[3, 1])


@pytest.mark.parametrize("categories", [[3, -1, 0, 3], [2**40, 0, 3, -(2**63) + 1]], ids=["close", "far"])
@pytest.mark.parametrize("x", [np.array([[0, 3, -2], [4, -1, 2**40]]), floats([3.7, -0.5, NAN, 1, -1, INF])])
def test_one_hot_encoder_of_numbers(categories, x):
    check_ml("OneHotEncoder", x, cats_int64s=categories)


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [
        ("OneHotEncoder<cats_int64s = [0, 2]>", [[1, 0], [0, 0], [0, 1]]),
        ("LabelEncoder<keys_int64s = [0, 2], values_int64s = [5, 6]>", [5, -1, 6]),
        ('CategoryMapper<cats_int64s = [0, 2], cats_strings = ["a", "b"]>', ["a", "_Unused", "b"]),
    ],
)
def test_a_nan_that_is_cast_to_an_integer_is_in_no_category(encoder, expected):
    """skl2onnx exports a column of floats so. The cast alone would make it 0."""
    text = f"g (float[n] x) => (float y) {{ whole = Cast<to = 7>(x) y = ai.onnx.ml.{encoder}(whole) }}"
    assert ferrule.load(parse(text)).run({"x": floats([0, NAN, 2])})["y"].tolist() == expected


def test_one_hot_encoder_may_refuse_unknown_categories():
    x = texts([["b", ""], ["é", "c"]])
    check_ml("OneHotEncoder", x, cats_strings=["", "b", "é"])
    source = ml_node("OneHotEncoder", [x], cats_strings=["", "b", "é"], zeros=0)
    check_runs(source, {"x0": x[:1]})
    with pytest.raises(ferrule.InputError, match="1 of the elements are in no known category"):
        ferrule.load(source).run({"x0": x})


@pytest.mark.parametrize("x", [texts([["cat", "?"], ["", "dog"]]), np.array([1, 7, -1, 2**62, -(2**63)])])
@pytest.mark.parametrize("defaults", [{}, {"default_int64": 99, "default_string": "none"}])
def test_mapping_goes_the_way_of_the_input(x, defaults):
    check_ml("CategoryMapper", x, cats_strings=["dog", "cat", ""], cats_int64s=[7, -1, 1], **defaults)
    check_ml("LabelEncoder", x, version=1, classes_strings=["dog", "cat", ""], **defaults)


LABELS = {"strings": texts(["a", "bb", "", "?"]), "int64s": np.array([5, -3, 0, 2]), "floats": floats([NAN, 0, 1.5, 2])}


@pytest.mark.parametrize("version", [2, 4])
@pytest.mark.parametrize("keys", LABELS)
@pytest.mark.parametrize("values", LABELS)
def test_label_encoder(version, keys, values):
    lists = {f"keys_{keys}": LABELS[keys][:3].tolist(), f"values_{values}": LABELS[values][:3].tolist()}
    check_ml("LabelEncoder", LABELS[keys][::-1].copy(), version=version, **lists)


def test_label_encoder_takes_tensors_and_finds_any_zero_or_nan():
    tensors = {"keys_tensor": [NAN, 0.0, 0.1], "values_tensor": [1.0, 2.0, 3.0], "default_tensor": [4.0]}
    tensors = {name: numpy_helper.from_array(np.array(values)) for name, values in tensors.items()}
    check_ml("LabelEncoder", np.array([-NAN, -0.0, 0.1, np.float32(0.1)]), version=4, **tensors)


def test_the_last_of_a_repeated_key_counts_as_the_specification_says():
    x = np.array([1])
    model = ferrule.load(ml_node("LabelEncoder", [x], version=4, keys_int64s=[1, 1], values_int64s=[5, 6]))
    assert model.run({"x0": x})["y0"].tolist() == [6]


def test_a_large_vocabulary_finds_every_word():
    words = texts([f"word {i}" for i in range(50_000)])
    check_ml("CategoryMapper", words, cats_strings=words[::2].tolist(), cats_int64s=range(25_000))
    check_ml("CategoryMapper", np.arange(50_000) << 32, cats_strings=words[:9000], cats_int64s=np.arange(9000) << 33)


@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("x", [texts(["", "a", "ab", "é€", "abcd", "seven.."]), np.int32([0, -5]), np.int64([2**40])])
def test_murmur_hash(positive, x):
    check_ml("com.microsoft:MurmurHash3", x, seed=42, positive=positive)


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_distances(metric, dtype):
    check_ml("com.microsoft:CDist", normal(7, 5).astype(dtype), normal(19, 5).astype(dtype), metric=metric)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_linear_regressor(transform, targets):
    weights = {"coefficients": (normal(targets * 4) / 20).tolist(), "intercepts": [0.5] * targets}
    check_ml("LinearRegressor", rows_with_gaps(6, 4), targets=targets, post_transform=transform, **weights)


def test_linear_regressor_takes_a_vector_and_one_zero_for_no_intercepts():
    check_ml("LinearRegressor", normal(4), targets=2, coefficients=numbers(8), intercepts=[0.0])


@pytest.mark.parametrize("transform", TRANSFORMS[:-1])
@pytest.mark.parametrize(
    ("columns", "labels"),
    [(1, [4, 9]), (2, ["no", "yes"]), (3, [7, 5, 6])],
)
def test_linear_classifier(transform, columns, labels):
    kind = "classlabels_strings" if isinstance(labels[0], str) else "classlabels_ints"
    weights = {"coefficients": numbers(columns, 4), "intercepts": numbers(columns), kind: labels}
    check_ml("LinearClassifier", rows_with_gaps(20, 4), outputs=2, post_transform=transform, **weights)


def test_ties_and_nans_choose_the_class_that_onnx_runtime_does():
    weights = {"coefficients": [0.0, 1, 1, 0, 1, 0, 1, 1], "intercepts": [0.0] * 4, "classlabels_ints": [1, 2, 3, 4]}
    check_ml("LinearClassifier", floats([[0, 0], [1, -1], [INF, 1], [1, INF], [-INF, INF]]), outputs=2, **weights)


KERNELS = [("LINEAR", 0), ("RBF", 0), ("SIGMOID", 0), ("POLY", 2), ("POLY", 3), ("POLY", 5)]


def kernel(name, degree, vectors):
    return {"kernel_type": name, "kernel_params": [0.2, 0.5, degree], "support_vectors": numbers(vectors, 4)}


@pytest.mark.parametrize(("name", "degree"), KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
def test_svm_regressor(name, degree, one_class):
    weights = {"n_supports": 9, "coefficients": numbers(9), "rho": [0.1], **kernel(name, degree, 9)}
    check_ml("SVMRegressor", rows_with_gaps(20, 4), one_class=one_class, **weights)


def svm_classifier(counts, has_probabilities=False, name="RBF", degree=0):
    classes, pairs = len(counts), len(counts) * (len(counts) - 1) // 2
    scaling = {"prob_a": (-np.abs(normal(pairs)) * 3).tolist(), "prob_b": numbers(pairs)} if has_probabilities else {}
    return {
        "outputs": 2,
        "classlabels_strings": [f"class {i}" for i in range(classes)],
        "vectors_per_class": counts,
        "coefficients": numbers(classes - 1, sum(counts)),
        "rho": (normal(pairs) / 9).tolist(),
        **kernel(name, degree, sum(counts)),
        **scaling,
    }


@pytest.mark.parametrize(("name", "degree"), KERNELS[:4])
@pytest.mark.parametrize("counts", [[3, 4], [2, 0, 5, 3]])
@pytest.mark.parametrize("has_probabilities", [False, True])
def test_svm_classifier(name, degree, counts, has_probabilities):
    x = rows_with_gaps(50, 4)
    source = ml_node("SVMClassifier", [x], **svm_classifier(counts, has_probabilities, name, degree))
    check_runs(source, {"x0": x}, {"x0": x[:1]})


@pytest.mark.parametrize("transform", TRANSFORMS[1:-1])
@pytest.mark.parametrize("counts", [[3, 4], [2, 5, 3]])
def test_svm_classifier_transforms_its_scores(transform, counts):
    check_ml("SVMClassifier", normal(9, 4), post_transform=transform, **svm_classifier(counts))


@pytest.mark.parametrize("weights", [normal(2, 4), np.abs(normal(2, 4)), normal(3, 4)])
def test_an_svm_may_have_no_support_vectors(weights):
    common = {"rho": [0.1], "kernel_params": [0.0, 0.0, 0.0]}
    labels = {"classlabels_ints": range(5, 5 + len(weights)), "outputs": 2}
    check_ml("SVMClassifier", normal(30, 4), coefficients=weights.ravel().tolist(), **labels, **common)
    check_ml("SVMRegressor", normal(30, 4), coefficients=weights[0].tolist(), **common)


def test_a_linear_svm_with_large_coefficients_keeps_its_precision():
    x, vectors = normal(9, 4), np.tile(normal(50, 4), (2, 1))
    coefficients = np.float32(np.repeat([2e5, -2e5], 50) + normal(100))
    weights = {"n_supports": 100, "coefficients": coefficients.tolist(), "support_vectors": vectors.ravel().tolist()}
    y = ferrule.load(ml_node("SVMRegressor", [x], rho=[0.0], **weights)).run({"x0": x})["y0"]
    np.testing.assert_allclose(y[:, 0], x @ (np.float64(coefficients) @ vectors), 1e-4, 1e-4)


def test_an_empty_batch_gives_empty_outputs():
    x = normal(0, 4)
    outputs = ferrule.load(ml_node("SVMClassifier", [x], **svm_classifier([2, 5, 3], True))).run({"x0": x})
    assert [y.shape for y in outputs.values()] == [(0,), (0, 3)]


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0]}, "the offsets"),
        ("Imputer", {"imputed_value_int64s": [1]}, "needs imputed_value_floats"),
        ("OneHotEncoder", {}, "either cats_strings or cats_int64s"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "looks up int64 among string"),
        ("LabelEncoder", {"keys_floats": [1.0], "values_int64s": [1, 2]}, "1 keys and 2 values"),
        ("FeatureVectorizer", {"inputdimensions": [1, 2]}, "an entry for each input"),
        ("FeatureVectorizer", {"inputdimensions": [-1]}, "the negative entry -1"),
        ("LinearRegressor", {"coefficients": numbers(7), "targets": 2}, "7 coefficients do not make 2 rows"),
        ("LinearRegressor", {"coefficients": numbers(5)}, "must have size 5, not 4"),
        ("LinearClassifier", {"coefficients": numbers(4), "classlabels_ints": [1]}, "1 labels for 2 classes"),
        ("SVMClassifier", svm_classifier([2, 3]) | {"vectors_per_class": [2, 2**62]}, "does not add up"),
        ("SVMClassifier", svm_classifier([2, 3, 1]) | {"rho": [0.0]}, "rho has 1 entries, and needs 3"),
        ("SVMClassifier", svm_classifier([2, 3]) | {"kernel_params": [1.0]}, "gamma, coef0 and degree"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(op, attributes, message):
    x = normal(2, 4)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.load(ml_node(op, [x], **attributes)).run({"x0": x})
