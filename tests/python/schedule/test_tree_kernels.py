"""The generated code for tree ensembles gives the bits of the plain walk, whichever way it takes through the trees."""

import numpy as np
import pytest
from kernel_check import OTHER_TARGETS, fenced, kinds_of, program
from random_forest import FEATURES, MODES, Forest, ensemble, regressor, rows

import ferrule

# One row and a few are walked. Full blocks of small trees take bitvectors, and what is left over takes either.
ROW_COUNTS = [0, 1, 2, 13, 127, 128, 131, 1100]


def check(source, dtype=np.float32, features=FEATURES, counts=ROW_COUNTS):
    x = rows(max(counts), dtype, features)
    expected = ferrule.load(source, passes=[]).run({"x": x})["scores"]
    models = [ferrule.load(source, threads=threads) for threads in (1, 3)]
    models += [ferrule.load(source, target=target, threads=2) for target in OTHER_TARGETS]
    assert "trees" in kinds_of(models[0])
    for model in models:
        for count in counts:
            for side, part in ("start", slice(count)), ("end", slice(len(x) - count, None)):
                scores = model.run({"x": fenced(x[part], side)})["scores"]
                assert scores.tobytes() == expected[part].tobytes(), f"{count} rows"


@pytest.mark.parametrize("leaves", [(1, 1), (1, 3), (31, 32), (32, 33), (20, 130), (600, 900)], ids=str)
@pytest.mark.parametrize("targets", [1, 3])
def test_trees_of_any_size(leaves, targets):
    check(regressor(Forest(7, leaves, votes=lambda tree: range(targets)), targets))


@pytest.mark.parametrize("leaves", [(2, 40), (600, 700)], ids=str)
@pytest.mark.parametrize("function", ["SUM", "MIN", "MAX"])
def test_a_group_of_trees_for_each_target(function, leaves):
    check(regressor(Forest(14, leaves, votes=lambda tree: [tree % 4]), 5, aggregate_function=function))


@pytest.mark.parametrize("targets", [5, 16, 21])
def test_leaves_with_a_vector_of_values(targets):
    check(regressor(Forest(5, votes=lambda tree: range(targets)), targets))


def test_more_trees_than_a_tile_has():
    check(regressor(Forest(1030, (2, 4))), counts=[1, 3, 130])


def test_a_tree_that_is_one_long_path():
    check(regressor(Forest(3, (700, 700), skew=1)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nodes_with_several_parents(dtype):
    check(ensemble(Forest(6, (2, 6), MODES, dtype=dtype)), dtype)


@pytest.mark.parametrize("tracks_true", [0, 1])
def test_nan_always_goes_one_way(tracks_true):
    check(regressor(Forest(tracks_true=tracks_true)))


@pytest.mark.parametrize("used", [range(100), [3, 50, 99], range(0, 100, 5)], ids=["all", "few", "every-fifth"])
def test_many_features(used):
    check(regressor(Forest(30, features=used), shape=["n", 100]), features=100)


def test_links_that_need_more_than_32_bits():
    forest = Forest(1, (30_000, 30_000), features=range(70_000), skew=0)
    check(regressor(forest, shape=["n", 70_000]), features=70_000, counts=[1, 5])


@pytest.mark.parametrize("count", [1, 5, 300])
def test_a_fixed_number_of_rows(count):
    check(regressor(Forest(), shape=[count, FEATURES]), counts=[count])


def test_integers_are_widened_as_they_are_read():
    check(regressor(Forest(), dtype=np.int32), np.int32)


@pytest.mark.parametrize("split", [[0, 0, 2, 2], [9, 0, 0, 1], [0, 0, -5, 77]], ids=["cycle", "feature", "children"])
def test_tables_that_make_no_sense_are_safe(split):
    tables = [
        f'{dtype}{list(array.shape)}(hex="{array.tobytes().hex()}")'
        for dtype, array in [
            ("i32", np.int32([[2]])),
            ("i32", np.int32([split])),
            ("f32", np.float32([0])),
            ("f32", np.float32([[1], [2]])),
        ]
    ]
    model = ferrule.load(program("x: f32[n, 1]", f"tree_ensemble(x, {', '.join(tables)})"))
    assert set(model.run({"x": fenced(np.float32([[-1], [1]]), "end")})["y"].flat) <= {1, 2}
