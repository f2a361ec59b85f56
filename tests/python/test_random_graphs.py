"""Random graphs must give the same through the default pipeline, the plain one and ONNX Runtime.

FERRULE_SEEDS=1000:5000 tries other seeds, and FERRULE_SEEDS=1234 only that one.
"""

import os
from functools import partial

import numpy as np
import onnx
import pytest
from kernel_check import OTHER_TARGETS, assert_close, fenced
from one_node import onnx_runtime
from random_steps import has_specials, random_model
from shrink import shrink

import ferrule

BOUNDS = [int(bound) for bound in os.environ.get("FERRULE_SEEDS", "0:150").split(":")]
SEEDS = range(*BOUNDS) if len(BOUNDS) == 2 else BOUNDS
TOLERANCE = 2e-4
TARGETS = ["host", "host", "x86-64-v3" if OTHER_TARGETS else "host", "host", *OTHER_TARGETS]


def sensitivity(plain, feed, name):
    """How far each element of an output moves when the inputs move by a few roundings."""
    random = np.random.default_rng(0)
    nudged = ({key: (x * random.normal(1, 1e-6, x.shape)).astype(x.dtype) for key, x in feed.items()} for _ in range(4))
    return np.nan_to_num(np.max([abs(plain.run(each)[name] - plain.run(feed)[name]) for each in nudged], axis=0))


def assert_agrees(actual, expected, context, find_sensitivity):
    try:
        assert_close(actual, expected, context, TOLERANCE)
    except AssertionError:
        # Where large terms cancel, no order of summing is more right than another.
        is_explained = actual.shape == expected.shape and abs(actual - expected) <= find_sensitivity()
        assert_close(np.where(is_explained, expected, actual), expected, context, TOLERANCE)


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
            find_sensitivity = partial(sensitivity, plain, feed, name)
            assert_agrees(results[name], expected, f"{name} against the plain pipeline at {shapes}", find_sensitivity)
            if not all(np.isfinite(x).all() for x in feed.values()):
                # Some of ONNX Runtime's kernels drop a NaN or clamp an infinity.
                theirs = np.where(np.isfinite(expected) & (abs(theirs) < 1e30), theirs, expected)
            assert_agrees(theirs, expected, f"{name} against ONNX Runtime at {shapes}", find_sensitivity)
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
