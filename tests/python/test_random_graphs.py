"""Random graphs must give the same through the default pipeline, the plain one and ONNX Runtime.

FERRULE_SEEDS=1000:5000 tries other seeds, and FERRULE_SEEDS=1234 only that one.
"""

import os
from contextlib import suppress

import numpy as np
import onnx
import pytest
from kernel_check import OTHER_TARGETS, assert_close, fenced
from one_node import onnx_runtime
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from random_steps import has_specials, random_model
from shrink import shrink

import ferrule

BOUNDS = [int(bound) for bound in os.environ.get("FERRULE_SEEDS", "0:150").split(":")]
RARE_CASES = [] if "FERRULE_SEEDS" in os.environ else [2923, 6273, 11155]
SEEDS = [*(range(*BOUNDS) if len(BOUNDS) == 2 else BOUNDS), *RARE_CASES]
TOLERANCE = 2e-4
FLOAT, DOUBLE = onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE
TARGETS = ["host", "host", "x86-64-v3" if OTHER_TARGETS else "host", "host", *OTHER_TARGETS]
if "FERRULE_GRAPH_TARGET" in os.environ:
    TARGETS = [os.environ["FERRULE_GRAPH_TARGET"]]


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
        """The plain pipeline adds one term at a time, which loses most. In float64 it agrees."""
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
    target = TARGETS[seed // 4 % len(TARGETS)]
    # Winograd may spread a value that is not finite.
    disabled = ["winograd"] if has_specials(seed) else []
    fast = ferrule.load(source, target=target, disable_passes=disabled, threads=2, cache=False)
    plain = ferrule.load(source, passes=[], threads=1, cache=False)
    peer = onnx_runtime(source, optimise=False)
    for run, feed in enumerate(feeds):
        shapes = {name: x.shape for name, x in feed.items()}
        results = fast.run({name: fenced(x, "end" if run % 2 else "start") for name, x in feed.items()})
        for (name, expected), theirs in zip(plain.run(feed).items(), peer(feed), strict=True):
            excuses = Excuses(model, plain, feed, name, expected)
            valid = [excuses.cancellation, excuses.plain_rounding]
            assert_agrees(results[name], expected, f"{name} against the plain pipeline at {shapes}", valid)
            if not all(np.isfinite(x).all() for x in feed.values()):
                # Some of ONNX Runtime's kernels drop a NaN or clamp an infinity, and what follows may then be finite.
                theirs = np.where(np.isfinite(expected) & (abs(theirs) < 1e30), theirs, expected)
                valid.append(excuses.outvoted)
            assert_agrees(theirs, expected, f"{name} against ONNX Runtime at {shapes}", valid)
    assert fast.report()["compiles"] <= 1


def smallest_failure(seed):
    def fails(model, feeds):
        try:
            compare(seed, model, feeds)
        except (AssertionError, ferrule.Error):
            return True
        return False

    return shrink(*random_model(seed), fails)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tmp_path_factory):
    try:
        compare(seed, *random_model(seed))
    except (AssertionError, ferrule.Error):
        model, feeds = smallest_failure(seed)
        folder = tmp_path_factory.mktemp("graph")
        onnx.save(model, folder / "model.onnx")
        for run, feed in enumerate(feeds):
            np.savez(folder / f"inputs-{run}.npz", **feed)
        print(f"FERRULE_SEEDS={seed} shrinks to {folder}:\n{onnx.printer.to_text(model)[-3000:]}")
        raise


def test_a_failure_shrinks_to_the_guilty_node():
    def operators(model):
        return [node.op_type for node in model.graph.node]

    def drop_tanh(builder, node):
        return node.inputs[0] if node.op == "tanh" else None

    seed = next(s for s in range(0, 999, 4) if "Tanh" in (ops := operators(random_model(s)[0]))[3:-3] and len(ops) < 14)
    ferrule.register_pass("drop-tanh", lambda program, fetch, target: program.rewrite(drop_tanh), before="decompose")
    try:
        assert operators(smallest_failure(seed)[0]) == ["Tanh"]
    finally:
        ferrule.remove_func("pass.drop-tanh")
