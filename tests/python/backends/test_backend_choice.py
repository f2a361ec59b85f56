"""`backends=["auto"]`, which chooses by the clock."""

import time
from types import SimpleNamespace

import pytest
from offloading import CHAIN, CHAIN_OPS, graph, load, placed, reasons, sample
from toy_backend import Toy

import ferrule

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("forget_backends")]


def test_auto_keeps_the_faster_and_remembers(tmp_path):
    runs = []
    Toy("toy", CHAIN_OPS).before_run = lambda *_: runs.append(time.sleep(0.01))

    def is_timed(source=None, **options):
        runs.clear()
        model = load(source or graph(CHAIN), backends=["auto", "toy"], cache=tmp_path, **options)
        assert "toy: native code is faster" in reasons(model)["y"]
        return bool(runs)

    assert [is_timed(), is_timed(), is_timed(strict=True)] == [True, False, False]
    assert is_timed(shapes={"x": ((1, 4, 8), 3)}) and is_timed(backend_options={"toy": {"mode": "fast"}})
    Toy("toy", CHAIN_OPS + " matmul", version="1.1").before_run = lambda *_: runs.append(time.sleep(0.01))
    assert is_timed()
    weights = sample(3, 300)
    for last, expected in [(0, True), (0, False), (1, True)]:
        weights[-1, -1] = last
        source = graph("a = MatMul(x, w) b = Cos(a) y = Tanh(b)", outputs="float[n, 300] y", w=weights)
        assert is_timed(source) == expected


def idle_backend(name, ops="matmul", slow_output=None):
    """Nothing beats its engines, which skip millions of multiply-adds. One of them may dawdle for a millisecond."""
    runs = []

    def network(group):
        def engine(*_):
            runs.append(group.outputs[0].name)
            if runs[-1] == slow_output:
                time.sleep(0.001)

        return SimpleNamespace(build=lambda: engine)

    ferrule.Backend(name, "1", network).converter(*ops.split())(lambda network, node: None)
    return runs


def test_auto_gives_each_group_to_the_fastest_of_all(tmp_path):
    runs = [idle_backend("first", slow_output="a"), idle_backend("other", "sin"), idle_backend("last", slow_output="y")]
    source = graph("a = MatMul(x, x) b = Exp(a) y = MatMul(b, x)", "float[600, 600] x", "float[600, 600] y")
    for is_timed in (True, False):
        model = load(source, backends=["auto", "first", "other", "last"], min_subgraph_size=1, cache=tmp_path)
        assert placed(model) == {"a": "last", "b": "native", "y": "first"}
        assert [set(names) for names in runs] == ([{"a", "y"}, set(), {"a", "y"}] if is_timed else [set()] * 3)
        for names in runs:
            names.clear()


def test_auto_offloads_to_an_engine_that_is_faster():
    idle_backend("idle")
    source = graph("y = MatMul(x, x)", "float[600, 600] x", "float[600, 600] y")
    model = load(source, backends=["auto", "idle"], min_subgraph_size=1)
    assert (placed(model), model.report()["engine_builds"]) == ({"y": "idle"}, 1)
