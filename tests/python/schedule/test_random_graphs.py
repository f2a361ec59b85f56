"""Each element that a random graph gives must be as close to float64 as is promised. A small graph must also give the
same through the default pipeline, the plain one and ONNX Runtime.

FERRULE_SEEDS=1000:5000 tries other seeds, and FERRULE_SEEDS=1234 only that one.
"""

import os
from contextlib import suppress
from itertools import islice

import numpy as np
import onnx
import pytest
from error_bounds import assert_within
from float64_reference import evaluate
from kernel_check import OTHER_TARGETS, assert_close, fenced, kinds_of
from one_node import onnx_runtime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from random_steps import random_model
from realistic_graph import realistic_model
from shrink import between, shrink

import ferrule

TOLERANCE = 2e-4
FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
TARGETS = ["host", "host", "x86-64-v3" if OTHER_TARGETS else "host", "host", *OTHER_TARGETS]
if "FERRULE_GRAPH_TARGET" in os.environ:
    TARGETS = [os.environ["FERRULE_GRAPH_TARGET"]]


def seeds(count, *rare_cases):
    if "FERRULE_SEEDS" not in os.environ:
        return [*range(count), *rare_cases]
    bounds = [int(bound) for bound in os.environ["FERRULE_SEEDS"].split(":")]
    return range(*bounds) if len(bounds) == 2 else bounds


def load(seed, model, **options):
    target = TARGETS[seed // 4 % len(TARGETS)]
    return ferrule.load(model.SerializeToString(), target=target, threads=2, cache=False, **options)


def runs_of(fast, feeds):
    """Each feed, with its results. One compile must serve them all."""
    for run, feed in enumerate(feeds):
        yield feed, fast.run({name: fenced(x, "end" if run % 2 else "start") for name, x in feed.items()})
    assert fast.report()["compiles"] <= 1


def shapes_in(feed):
    return {name: x.shape for name, x in feed.items()}


@np.errstate(all="ignore")
def assert_keeps_promise(model, feed, results):
    # A step that was given up may have left nodes behind, with results too large to compute.
    needed, [feed] = between(model, [feed], list(results))
    for name, expected in evaluate(needed, feed).items():
        assert_within(results[name], expected, f"{name} against float64 at {shapes_in(feed)}")


def judge(seed, model, feeds, **options):
    for feed, results in runs_of(load(seed, model, **options), feeds):
        assert_keeps_promise(model, feed, results)


def in_float64(model):
    wide = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in wide.graph.initializer:
        if tensor.data_type == FLOAT:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64), tensor.name))
    for declared in (port.type.tensor_type for port in wide.graph.input):
        declared.elem_type = DOUBLE if declared.elem_type == FLOAT else declared.elem_type
    for attribute in (attribute for node in wide.graph.node for attribute in node.attribute):
        if attribute.name == "to" and attribute.i == FLOAT:
            attribute.i = DOUBLE
    return wide


class Excuses:
    """Each says which elements of `actual` may differ from the plain pipeline's. They are slow, and seldom needed."""

    def __init__(self, model, plain, feed, name, expected):
        self.model, self.plain, self.feed, self.name, self.expected = model, plain, feed, name, expected
        self.allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=1)

    def are_close(self, a, b):
        return np.isclose(a, b, 0, self.allowed, equal_nan=True)

    def cancellation(self, actual):
        """The element moves as far when the inputs move by a few roundings, so no order of summing is more right."""
        random = np.random.default_rng(0)
        feeds = [
            {k: (x * random.normal(1, 1e-6, x.shape)).astype(x.dtype) for k, x in self.feed.items()} for _ in range(4)
        ]
        moves = [abs(self.plain.run(feed)[self.name] - self.expected) for feed in feeds]
        return abs(actual - self.expected) <= np.nan_to_num(np.max(moves, axis=0))

    def plain_rounding(self, actual):
        """The plain pipeline rounds each node's result to float32. In float64 it agrees."""
        precise = ferrule.load(in_float64(self.model), passes=[], threads=1, cache=False)
        return self.are_close(actual, precise.run(self.feed)[self.name])

    def outvoted(self, actual):
        """ONNX's reference sides with the plain pipeline."""
        [reference] = ReferenceEvaluator(self.model).run([self.name], self.feed)
        return self.are_close(reference, self.expected)


def assert_agrees(actual, expected, context, excuses):
    for excuse in excuses if actual.shape == expected.shape else []:
        with suppress(AssertionError):
            return assert_close(actual, expected, context, TOLERANCE)
        actual = np.where(excuse(actual), expected, actual)
    assert_close(actual, expected, context, TOLERANCE)


@np.errstate(invalid="ignore")
def compare(seed, model, feeds):
    source = model.SerializeToString()
    plain = ferrule.load(source, passes=[], threads=1, cache=False)
    peer = onnx_runtime(source, optimise=False)
    for feed, results in runs_of(load(seed, model), feeds):
        shapes = shapes_in(feed)
        assert_keeps_promise(model, feed, results)
        for (name, expected), theirs in zip(plain.run(feed).items(), peer(feed), strict=True):
            excuses = Excuses(model, plain, feed, name, expected)
            valid = [excuses.cancellation, excuses.plain_rounding]
            assert_agrees(results[name], expected, f"{name} against the plain pipeline at {shapes}", valid)
            if not all(np.isfinite(x).all() for x in feed.values()):
                # Some of ONNX Runtime's kernels drop a NaN or clamp an infinity, and what follows may then be finite.
                theirs = np.where(np.isfinite(expected) & (abs(theirs) < 1e30), theirs, expected)
                valid.append(excuses.outvoted)
            assert_agrees(theirs, expected, f"{name} against ONNX Runtime at {shapes}", valid)


def smallest_failure(check, seed, model, feeds):
    def fails(model, feeds):
        try:
            check(seed, model, feeds)
        except (AssertionError, ferrule.Error):
            return True
        return False

    return shrink(model, feeds, fails)


def check_or_shrink(check, seed, graph, tmp_path_factory):
    try:
        check(seed, *graph)
    except (AssertionError, ferrule.Error):
        model, feeds = smallest_failure(check, seed, *graph)
        folder = tmp_path_factory.mktemp("graph")
        onnx.save(model, folder / "model.onnx")
        for run, feed in enumerate(feeds):
            np.savez(folder / f"inputs-{run}.npz", **feed)
        print(f"FERRULE_SEEDS={seed} shrinks to {folder}:\n{onnx.printer.to_text(model)[-3000:]}")
        raise


@pytest.mark.parametrize("seed", seeds(150, 169, 796, 867, 2923, 6273, 11155))
def test_small_graph(seed, tmp_path_factory):
    check_or_shrink(compare, seed, random_model(seed), tmp_path_factory)


@pytest.mark.parametrize("seed", seeds(60, 559))
def test_realistic_graph(seed, tmp_path_factory):
    check_or_shrink(judge, seed, realistic_model(seed), tmp_path_factory)


def test_the_bounds_are_too_tight_for_float16_that_is_rounded_at_every_node():
    with pytest.raises(AssertionError, match="against float64"):
        for seed in range(60):
            model, feeds = realistic_model(seed)
            if feeds[0]["x0"].dtype == np.float16:
                judge(seed, model, feeds, disable_passes=["carry-float32"])


@pytest.mark.skipif("FERRULE_GRAPH_TARGET" in os.environ, reason="the chosen target may have no Winograd")
def test_the_default_seeds_reach_winograd():
    models = (load(seed, realistic_model(seed)[0]) for seed in range(60))
    assert len(list(islice((model for model in models if "winograd" in kinds_of(model)), 3))) == 3


def test_a_failure_shrinks_to_the_guilty_node():
    def operators(model):
        return [node.op_type for node in model.graph.node]

    def drop_tanh(builder, node):
        return node.inputs[0] if node.op == "tanh" else None

    seed = next(s for s in range(0, 999, 4) if "Tanh" in (ops := operators(random_model(s)[0]))[3:-3] and len(ops) < 14)
    ferrule.register_pass("drop-tanh", lambda program, fetch, target: program.rewrite(drop_tanh), before="decompose")
    try:
        assert operators(smallest_failure(compare, seed, *random_model(seed))[0]) == ["Tanh"]
    finally:
        ferrule.remove_func("pass.drop-tanh")
