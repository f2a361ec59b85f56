"""TopK and NonMaxSuppression select their best elements with no full sort, on rows of any order and on any threads."""

import numpy as np
import pytest
from kernel_check import fenced
from one_node import Fed, floats, one_node, onnx_runtime

import ferrule

random = np.random.default_rng(0)
NAN = np.float32("nan")
SPECIALS = floats([NAN, -NAN, np.inf, -np.inf, 0.0, -0.0, 1e-42, -1e-42, 1])

ORDERS = {
    "random": random.standard_normal,
    "rising": lambda shape: np.sort(random.standard_normal(shape)),
    "falling": lambda shape: -np.sort(random.standard_normal(shape)),
    "ties": lambda shape: random.integers(-2, 2, shape),
    "equal": np.ones,
    "all nan": lambda shape: np.full(shape, NAN),
    "specials": lambda shape: random.choice(SPECIALS, shape),
    # The best elements all fall into a few groups, whose minima then say little.
    "periodic": lambda shape: np.arange(shape[-1]) % 32 * 10 + np.sort(random.random(shape)),
}


def on_any_threads(source):
    """A function that runs the model, and asserts that neither the threads nor the passes change its results."""
    models = [ferrule.load(source, threads=threads) for threads in (1, 3)] + [ferrule.load(source, passes=[])]

    def run(*arrays):
        feed = {f"x{i}": fenced(x, "end") for i, x in enumerate(arrays)}
        first, *others = (list(model.run(feed).values()) for model in models)
        for other in others:
            assert [x.tobytes() for x in other] == [x.tobytes() for x in first]
        return first

    return run


def best_first(x, largest):
    """NaN is the largest, and ties go to the earlier."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if largest else ranks, kind="stable")


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.int64])
def test_top_k(largest, dtype):
    source = one_node("TopK", [Fed("r", "n", dtype=dtype), Fed(1, dtype=np.int64)], outputs=("y", "i"), largest=largest)
    run, peer = on_any_threads(source), onnx_runtime(source)
    for name, make in ORDERS.items():
        has_nan = name in ("all nan", "specials")
        if has_nan and np.dtype(dtype).kind == "i":
            continue
        for shape in [(300, 1), (300, 8), (40, 31), (40, 32), (40, 97), (17, 256), (9, 1000), (3, 4096), (2, 70001)]:
            x = make(shape).astype(dtype)
            order = best_first(x, largest)
            for k in {min(k, shape[1]) for k in (1, 2, 8, 17, 96, 300, 4096)}:
                values, positions = run(x, np.array([k]))
                np.testing.assert_array_equal(positions, order[:, :k], f"{name} {shape} {k}")
                if not has_nan:
                    np.testing.assert_array_equal(values, peer({"x0": x, "x1": np.array([k])})[0])


def suppression(**attributes):
    inputs = [Fed("b", "n", 4), Fed("b", "c", "n"), Fed(1, dtype=np.int64), Fed(1), Fed(1)]
    return one_node("NonMaxSuppression", inputs, **attributes)


def some_boxes(batch, count, centres=False):
    corner = random.uniform(0, 100, (batch, count, 2))
    size = random.uniform(1, 40, (batch, count, 2))
    return floats(np.concatenate([corner, size if centres else corner + size], axis=-1))


@pytest.mark.parametrize("centres", [0, 1])
def test_suppression_agrees_with_onnx_runtime(centres):
    source = suppression(center_point_box=centres)
    run, peer = on_any_threads(source), onnx_runtime(source)
    for batch, classes, count in [(1, 1, 1), (2, 3, 33), (1, 1, 3000), (2, 20, 700)]:
        boxes = some_boxes(batch, count, centres)
        for name in "random", "ties", "periodic":
            scores = floats(ORDERS[name]((batch, classes, count)))
            # With an overlap of 0.05 most are suppressed, so the ranking is extended several times.
            for limit, overlap, least in [(5, 0.5, 0), (40, 0.05, -9), (10**6, 0.6, -9), (100, 0.3, 2.5)]:
                arrays = boxes, scores, np.array([limit]), floats([overlap]), floats([least])
                expected = peer({f"x{i}": x for i, x in enumerate(arrays)})[0]
                np.testing.assert_array_equal(run(*arrays)[0], expected, f"{name} {count} {limit}", strict=True)


@pytest.mark.parametrize("least", [NAN, -np.inf, -0.0, 0.0, np.inf])
def test_suppression_of_special_scores(least):
    """A score must exceed the threshold, unless that is NaN. A score of NaN is never chosen."""
    scores = random.choice(SPECIALS, 200)
    apart = floats(np.arange(200)[:, None] + [0, 0, 1, 1])
    admitted = [i for i in best_first(scores, largest=True) if not np.isnan(scores[i]) and not scores[i] <= least]
    run = on_any_threads(suppression())
    for limit in 3, 200:
        (rows,) = run(apart[None], scores[None, None], np.array([limit]), floats([0]), floats([least]))
        assert rows[:, 2].tolist() == admitted[:limit]


def test_suppression_of_a_full_class_after_an_empty_one():
    source = suppression()
    scores = floats(ORDERS["rising"]((1, 6, 5000)) - 9 * (np.arange(6)[:, None] % 2))
    arrays = some_boxes(1, 5000), scores, np.array([20]), floats([0.5]), floats([-2])
    expected = onnx_runtime(source)({f"x{i}": x for i, x in enumerate(arrays)})[0]
    np.testing.assert_array_equal(on_any_threads(source)(*arrays)[0], expected)


def test_suppression_of_odd_boxes_and_of_none():
    run = on_any_threads(suppression())
    settings = np.array([9]), floats([0.5]), floats([0])
    boxes = floats([[[0, 0, 2, 2], [NAN] * 4, [2, 2, 0, 0], [1, 1, 1, 1], [1, 1, 1, 1]]])
    assert run(boxes, floats([[[5, 4, 3, 2, 1]]]), *settings)[0][:, 2].tolist() == [0, 1, 3, 4]
    for batch, classes, count in [(0, 2, 3), (2, 0, 3), (2, 3, 0)]:
        assert run(some_boxes(batch, count), np.ones((batch, classes, count), np.float32), *settings)[0].shape == (0, 3)


def test_a_timeout_and_a_memory_limit_stop_the_threads_of_a_suppression():
    count = 300_000
    feed = {"x0": floats(np.arange(count)[None, :, None] + [0, 0, 1, 1]), "x1": np.ones((1, 4, count), np.float32)}
    feed |= {"x2": np.array([count]), "x3": floats([0.5]), "x4": floats([0])}
    model = ferrule.load(suppression(), threads=3)
    with pytest.raises(ferrule.Cancelled, match="NonMaxSuppression"):
        model.run(feed, timeout=0.05)
    assert len(model.run(feed | {"x2": np.array([2])})["y"]) == 8
    with pytest.raises(ferrule.ResourceError, match="NonMaxSuppression"):
        ferrule.load(suppression(), threads=3, memory_limit=1 << 20).run(feed)


@pytest.mark.parametrize("centres", [0, 1])
@pytest.mark.parametrize("odd", [None, 1e30, -40.0])
def test_suppression_that_keeps_thousands_of_boxes(centres, odd):
    """The classes lie side by side, as torchvision moves them. An odd box is far away, or inside out."""
    source = suppression(center_point_box=centres)
    boxes = some_boxes(1, 6000, centres)
    boxes[..., : 2 if centres else 4] += 120 * random.integers(0, 40, (1, 6000, 1))
    boxes[0, 7] = [0, 0, 5000, 5000]
    if odd is not None:
        boxes[0, 9, [1, 3] if odd > 0 else 3] = odd
    arrays = boxes, floats(random.random((1, 2, 6000))), np.array([10**6]), floats([0.3]), floats([0])
    expected = onnx_runtime(source)({f"x{i}": x for i, x in enumerate(arrays)})[0]
    assert len(expected) > 2000
    np.testing.assert_array_equal(on_any_threads(source)(*arrays)[0], expected, strict=True)
