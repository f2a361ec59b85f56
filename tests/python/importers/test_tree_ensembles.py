"""The three tree ensemble operators, against ONNX Runtime on random forests."""

import numpy as np
import pytest
from one_node import onnx_runtime
from onnx import numpy_helper
from random_forest import MODES, Forest, classifier, ensemble, model_of, regressor, rows

import ferrule

COMPARISONS = MODES[:-1]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]


def check(source, dtype=np.float32, tolerance=0.0, expect=None):
    """Sums are taken in ONNX Runtime's type and order, so only a post-transform may round differently."""
    expect = expect or onnx_runtime(source)
    for model in ferrule.load(source), ferrule.load(source, passes=[]):
        for count in (1, 300):
            feed = {"x": rows(count, dtype)}
            *labels, scores = model.run(feed).values()
            *expected_labels, expected = expect(feed)
            assert [each.tolist() for each in labels] == [each.tolist() for each in expected_labels]
            np.testing.assert_allclose(scores, expected, tolerance, tolerance, strict=True)


def one_of(targets):
    random = np.random.default_rng(0)
    return lambda tree: [int(random.integers(targets))]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [*([mode] for mode in COMPARISONS), COMPARISONS], ids="-".join)
def test_branch_modes_and_missing_values(modes, dtype):
    check(regressor(Forest(modes=modes, dtype=dtype)), dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("modes", [["MEMBER"], MODES], ids="-".join)
def test_sets_of_members(modes, dtype):
    """ONNX Runtime takes only integers for members, so it is given chains of ==."""
    forest = Forest(leaves=(3, 12), modes=modes, votes=one_of(3), dtype=dtype)
    source = ensemble(forest, 3)
    forest.spell_out_sets()
    chains = onnx_runtime(regressor(forest, 3))
    check(source, dtype, 1e-7, lambda feed: [chains(feed)[0].astype(dtype)])
    check(regressor(forest, 3), dtype)


@pytest.mark.parametrize("mode", COMPARISONS)
def test_a_threshold_of_nan(mode):
    forest = Forest(modes=[mode])
    check(regressor(forest, nodes_values=[np.nan] * sum(map(len, forest.trees))))


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_inputs(dtype):
    check(classifier(Forest(modes=COMPARISONS, votes=lambda tree: range(3)), [5, 6, 7], dtype=dtype), dtype)


@pytest.mark.parametrize("function", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize(
    "votes",
    [lambda tree: range(3), lambda tree: [tree % 3], lambda tree: [0], None],
    ids=["all", "own", "first", "any"],
)
def test_aggregates(function, votes):
    forest, feed = Forest(trees=5, votes=votes or one_of(3)), {"x": rows(300)}
    bare = regressor(forest, 3, aggregate_function=function)
    check(bare)
    # ONNX Runtime leaves out the base value of a target that gets no vote, so they are added here.
    based = ferrule.load(regressor(forest, 3, [1, 2, 3], aggregate_function=function))
    np.testing.assert_array_equal(based.run(feed)["scores"], onnx_runtime(bare)(feed)[0] + np.float32([1, 2, 3]))


@pytest.mark.parametrize("function", range(4))
def test_aggregates_by_number(function):
    check(ensemble(Forest(trees=4, leaves=(3, 9), votes=one_of(3)), 3, aggregate_function=function))


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_post_transforms(transform):
    def forest():
        return Forest(trees=3, leaves=(3, 9), votes=one_of(4), lowest_weight=0)

    check(regressor(forest(), 4, post_transform=transform), tolerance=2e-4 if transform == "PROBIT" else 1e-6)
    check(classifier(forest(), [3, 1, 4, 2], post_transform=transform), tolerance=2e-4)
    # In TreeEnsemble, ONNX Runtime takes the number of SOFTMAX for LOGISTIC, and the other way round.
    expect = onnx_runtime(regressor(forest(), 4, post_transform=transform))
    check(ensemble(forest(), 4, post_transform=TRANSFORMS.index(transform)), tolerance=2e-4, expect=expect)


def test_a_single_target_is_transformed_too():
    """ONNX Runtime forgets to."""
    forest, feed = Forest(), {"x": rows(20)}
    (raw,) = onnx_runtime(regressor(forest))(feed)
    scores = ferrule.load(regressor(forest, post_transform="LOGISTIC")).run(feed)["scores"]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-raw)), 1e-6)


@pytest.mark.parametrize("labels", [[30, 10, 20], ["b", "", "é"]], ids=["integers", "strings"])
@pytest.mark.parametrize("base_values", [[], [0.1, -0.2, 0.05]], ids=["bare", "based"])
def test_a_class_without_votes_wins_only_with_a_base_value(labels, base_values):
    check(classifier(Forest(trees=2, votes=one_of(3)), labels, base_values))


def test_the_first_of_tied_classes_wins():
    forest = Forest(trees=6, votes=one_of(3))
    check(classifier(forest, [7, 8, 9], class_weights=[0.1] * len(forest.by_id("class")["class_ids"])))


def test_a_score_of_nan_wins_only_for_the_first_class():
    forest = Forest(trees=2, votes=lambda tree: range(3))
    weights = forest.by_id("class")["class_weights"]
    check(classifier(forest, [7, 8, 9], class_weights=[np.nan if i % 7 == 1 else x for i, x in enumerate(weights)]))


@pytest.mark.parametrize("classes", [1, 2])
def test_a_label_is_always_one_of_the_classes(classes):
    """Where every class has votes and there are under three, ONNX Runtime gives 0 or 1 whatever the labels are."""
    forest, feed = Forest(votes=lambda tree: range(classes)), {"x": rows(50)}
    outputs = ferrule.load(classifier(forest, [5, 9][:classes])).run(feed)
    expected = np.where(outputs["scores"][:, -1] > 0, 9, 5) if classes == 2 else np.full(50, 5)
    np.testing.assert_array_equal(outputs["label"], expected)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("lowest_weight", [0, -1], ids=["probabilities", "margins"])
@pytest.mark.parametrize(
    ("named", "base_values"),
    [([0], []), ([0], [0.1]), ([1], []), ([0, 1], []), ([0, 1], [0.1]), ([0, 1], [0.1, 0.1])],
    ids=str,
)
def test_two_classes(named, base_values, lowest_weight, transform):
    forest = Forest(trees=4, votes=lambda tree: named, lowest_weight=lowest_weight)
    check(classifier(forest, ["no", "yes"], base_values, post_transform=transform), tolerance=1e-6)


@pytest.mark.parametrize("trees", [10, 100])
def test_an_even_vote_falls_as_in_onnx_runtime(trees):
    """Half of the trees give 0.5 only up to rounding, which then decides the label."""
    forest = Forest(trees=trees, leaves=(2, 2))
    check(classifier(forest, [4, 2], class_weights=[0.0, 1 / trees] * trees))


def test_float64_thresholds_keep_their_precision_against_float32_rows():
    forest, x = Forest(modes=COMPARISONS, dtype=np.float64), rows(300)
    (expected,) = onnx_runtime(regressor(forest))({"x": x.astype(np.float64)})
    np.testing.assert_array_equal(ferrule.load(regressor(forest, dtype=np.float32)).run({"x": x})["scores"], expected)


def test_a_vector_is_one_row():
    forest, x = Forest(), rows(1)
    (expected,) = onnx_runtime(regressor(forest))({"x": x})
    scores = ferrule.load(regressor(forest, shape=[x.size])).run({"x": x[0]})["scores"]
    np.testing.assert_array_equal(scores, expected, strict=True)


def test_trees_that_are_only_leaves():
    check(regressor(Forest(leaves=(1, 1))))


STUMP = {
    "n_targets": 1,
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_featureids": [0, 0, 0],
    "nodes_values": [0.0, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
    "target_treeids": [0, 0],
    "target_nodeids": [1, 2],
    "target_ids": [0, 0],
    "target_weights": [1.0, 2.0],
}


def test_ids_need_no_order():
    ids = {"nodes_nodeids": [7, 99, 3], "nodes_truenodeids": [3, 0, 0], "nodes_falsenodeids": [99, 0, 0]}
    model = ferrule.load(model_of("TreeEnsembleRegressor", STUMP | ids | {"target_nodeids": [3, 99]}, shape=["n", 1]))
    assert model.run({"x": np.float32([[-1], [1]])})["scores"].tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "has a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "has a cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "names node 3 of tree 0, and there is none"),
        ({"nodes_nodeids": [0, 1, 1]}, "two nodes with the id 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "nodes_featureids has the entry -1"),
        ({"nodes_featureids": [7, 0, 0]}, "reads feature 7, and there are 7"),
        ({"nodes_modes": ["BRANCH", "LEAF", "LEAF"]}, 'unknown mode "BRANCH"'),
        ({"nodes_values": [0.0]}, "nodes_values has 1 entries, and needs 3"),
        ({"target_treeids": [0, 1]}, "names node 2 of tree 1"),
        ({"target_ids": [0, 1]}, "target_ids has the entry 1"),
        ({"base_values": [1.0, 2.0]}, "base_values has 2 entries"),
        ({"n_targets": 0}, "at least one target"),
    ],
)
def test_malformed_trees(change, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.load(model_of("TreeEnsembleRegressor", STUMP | change))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_trueleafs": [0], "nodes_truenodeids": [0]}, "has a cycle"),
        ({"nodes_truenodeids": [2]}, "nodes_truenodeids has the entry 2"),
        ({"tree_roots": [1]}, "tree_roots has the entry 1"),
        ({"nodes_modes": numpy_helper.from_array(np.uint8([6]))}, "fewer sets"),
        ({"nodes_modes": numpy_helper.from_array(np.uint8([7]))}, "unknown mode 7"),
        ({"post_transform": 5}, "no post_transform 5"),
    ],
)
def test_malformed_trees_by_position(change, message):
    with pytest.raises(ferrule.ModelError, match=message):
        ferrule.load(ensemble(Forest(trees=1, leaves=(2, 2)), **change))


def test_rows_with_too_few_features():
    model = ferrule.load(regressor(Forest(), shape=["n", "features"]))
    with pytest.raises(ferrule.InputError, match="reads feature 6, and there are 3"):
        model.run({"x": rows(2, features=3)})


def test_a_forest_of_stumps_sums_each_class():
    random = np.random.default_rng(0)
    forest = Forest(trees=6, leaves=(2, 2), votes=lambda tree: range(3), lowest_weight=0)
    x = random.standard_normal((50, 7), np.float32)
    sums = np.zeros((len(x), 3))
    for (_, feature, (threshold,), *_), if_true, if_false in forest.trees:
        sums += np.where(x[:, [feature]] <= threshold, list(if_true.values()), list(if_false.values()))
    outputs = ferrule.load(classifier(forest, [10, 20, 30])).run({"x": x})
    np.testing.assert_allclose(outputs["scores"], sums, 1e-6)
    np.testing.assert_array_equal(outputs["label"], np.int64([10, 20, 30])[sums.argmax(axis=1)], strict=True)


def test_half_precision():
    forest, x = Forest(leaves=(2, 9), modes=MODES, dtype=np.float16), rows(300, np.float16)
    scores = ferrule.load(ensemble(forest)).run({"x": x})["scores"]
    forest.spell_out_sets()
    (expected,) = onnx_runtime(regressor(forest, dtype=np.float32))({"x": x.astype(np.float32)})
    np.testing.assert_allclose(scores, expected.astype(np.float16), 0, 2e-3, strict=True)
