"""Random graphs must give the same through the default pipeline, the plain one and ONNX Runtime.

FERRULE_SEEDS=1000:5000 tries other seeds, and FERRULE_SEEDS=1234 only that one.
"""

import os

import onnx
import pytest
from kernel_check import OTHER_TARGETS, assert_close, fenced
from one_node import onnx_runtime
from random_steps import random_model

import ferrule

BOUNDS = [int(bound) for bound in os.environ.get("FERRULE_SEEDS", "0:150").split(":")]
SEEDS = range(*BOUNDS) if len(BOUNDS) == 2 else BOUNDS


def compare(seed, model, feeds):
    source = model.SerializeToString()
    targets = ["host", "host", *OTHER_TARGETS]
    fast = ferrule.load(source, target=targets[seed % len(targets)], threads=2)
    plain = ferrule.load(source, passes=[], threads=1)
    peer = onnx_runtime(source)
    for run, feed in enumerate(feeds):
        shapes = {name: x.shape for name, x in feed.items()}
        results = fast.run({name: fenced(x, "end" if run % 2 else "start") for name, x in feed.items()})
        expected = plain.run(feed)
        for name in expected:
            assert_close(results[name], expected[name], f"{name} against the plain pipeline at {shapes}", 2e-4)
        for name, theirs in zip(expected, peer(feed), strict=True):
            assert_close(expected[name], theirs, f"{name} against ONNX Runtime at {shapes}", 2e-4)
    assert fast.report()["compiles"] <= 1


def shortest_failure(seed):
    for steps in range(1, 100):
        model, feeds = random_model(seed, steps)
        try:
            compare(seed, model, feeds)
        except Exception:
            break
    return model


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, tmp_path_factory):
    try:
        compare(seed, *random_model(seed))
    except Exception:
        model = shortest_failure(seed)
        path = tmp_path_factory.mktemp("graph") / "model.onnx"
        onnx.save(model, path)
        print(f"FERRULE_SEEDS={seed} first fails on {path}:\n{onnx.printer.to_text(model)[-3000:]}")
        raise
