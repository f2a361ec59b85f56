"""Building, keeping and running a backend's engines."""

import pickle
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from command import command
from offloading import CHAIN, CHAIN_OPS, SPECIFIC, builds_after, check_chain, graph, load, placed, sample
from toy_backend import Toy

import ferrule

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("forget_backends")]


@pytest.mark.parametrize(("result", "builds"), [(None, 1), (SPECIFIC, 2)])
def test_shapes_a_b_a(result, builds):
    toy = Toy("toy", CHAIN_OPS, result)
    model = load(graph(CHAIN))
    assert builds_after(model, 2, 5, 2) == builds == len(toy.built)
    assert model.report()["compiles"] == 1
    if result == SPECIFIC:
        assert [(group.inputs[0].shape, group.sizes) for group in toy.built] == [([2, 3], []), ([5, 3], [])]


def test_the_engine_that_went_unused_the_longest_is_dropped():
    Toy("toy", CHAIN_OPS, SPECIFIC)
    model = load(graph(CHAIN))
    assert builds_after(model, *range(1, 9), *range(1, 9)) == 8
    assert builds_after(model, 1, 9, 1) == 9
    assert builds_after(model, 2) == 10


def test_models_share_no_engines():
    Toy("toy", "add")
    models = [load(graph("y = Add(x, w)", w=np.float32([w])), min_subgraph_size=1) for w in (1, 2)]
    assert [model.run({"x": np.zeros((1, 3), np.float32)})["y"][0, 0] for model in models] == [1, 2]


def test_no_engine_runs_for_empty_outputs():
    Toy("toy", CHAIN_OPS, SPECIFIC)
    assert builds_after(load(graph(CHAIN)), 0) == 0


@pytest.mark.without_guard_pages("inputs are copied to guarded memory")
def test_tensors_cross_without_a_copy():
    seen = []
    Toy("toy", CHAIN_OPS).before_run = lambda inputs, outputs, sizes: seen.extend([*inputs, *outputs])
    x = sample(64, 3)
    y = load(graph(CHAIN)).run({"x": x})["y"]
    assert [array.ctypes.data for array in seen] == [x.ctypes.data, y.ctypes.data]
    assert [array.flags.writeable for array in seen] == [False, True]


def test_an_array_that_python_keeps_outlives_the_model():
    seen = []
    Toy("toy", CHAIN_OPS).before_run = lambda inputs, outputs, sizes: seen.extend([*inputs, *outputs])
    load(graph("e = Exp(x) a = Sin(e) b = Cos(a) c = Tanh(b) y = Erf(c)")).run({"x": sample(1 << 18, 3)})
    assert all(np.isfinite(array).all() for array in seen)


def test_concurrent_runs_build_once_and_never_share_an_engine():
    busy = set()

    def hold(inputs, outputs, sizes):
        assert inputs[0].shape not in busy
        busy.add(inputs[0].shape)
        time.sleep(0.001)
        busy.remove(inputs[0].shape)

    Toy("toy", CHAIN_OPS, SPECIFIC).before_run = hold
    model = load(graph(CHAIN))
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: builds_after(model, 1 + i % 3), range(60)))
    assert model.report()["engine_builds"] == 3


def test_the_interpreter_can_exit_while_engines_run():
    script = """
        import threading, time, numpy, ferrule, toy_backend
        toy_backend.Toy("toy", "sin", ferrule.Backend.SHAPE_SPECIFIC).before_run = lambda *_: time.sleep(0.001)
        text = b"def main(x: f32[n]):\\n    y = sin(x)\\n    return y\\n"
        model = ferrule.load(text, backends=["toy"], min_subgraph_size=1, strict=True)
        def work():
            for i in range(10**9):
                model.run({"x": numpy.ones(1 + i % 20, "float32")})
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        while model.report()["engine_builds"] < 20:
            time.sleep(0.01)
    """
    command(sys.executable, "-c", textwrap.dedent(script), path=[Path(__file__).parents[1]])


@pytest.mark.parametrize("stage", ["before_build", "before_run"])
def test_a_timeout_that_passes_in_the_backend_stops_the_run(stage):
    toy = Toy("toy", CHAIN_OPS, SPECIFIC)
    model = load(graph(CHAIN))
    setattr(toy, stage, lambda *_: time.sleep(0.1))
    with pytest.raises(ferrule.Cancelled):
        model.run({"x": sample(2, 3)}, timeout=0.02)
    check_chain(model)
    assert placed(model)["y"] == "toy"


def test_save_refuses_an_offloaded_model(tmp_path):
    Toy("toy", CHAIN_OPS)
    with pytest.raises(ferrule.UnsupportedError, match='offloaded to the backend "toy"'):
        load(graph(CHAIN)).save(tmp_path / "model.frl")
    with pytest.raises(ferrule.UnsupportedError, match='offloaded to the backend "toy"'):
        pickle.dumps(load(graph(CHAIN)))
    load(graph(CHAIN), min_subgraph_size=4).save(tmp_path / "model.frl")
    check_chain(ferrule.load(tmp_path / "model.frl"))
