"""What happens when a backend fails."""

import random
from functools import partial

import numpy as np
import pytest
from kernel_check import assert_close
from offloading import (
    CHAIN,
    CHAIN_OPS,
    OPERATORS,
    SPECIFIC,
    builds_after,
    check_against_native,
    check_chain,
    fail,
    graph,
    groups,
    load,
    placed,
    reasons,
    sample,
    warnings_of,
)
from random_steps import random_model
from toy_backend import Toy

import ferrule

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("forget_backends")]


def load_and_run(source, **options):
    model = load(source, **options)
    builds_after(model, 2, 5, 2)
    return model


@pytest.mark.parametrize("result", [None, SPECIFIC])
def test_a_failed_build_falls_back_with_one_warning(result):
    Toy("toy", CHAIN_OPS, result).before_build = fail
    Toy("other", CHAIN_OPS)
    model, [warning] = warnings_of(lambda: load_and_run(graph(CHAIN), backends=["toy", "other"]))
    assert '"toy"' in warning and 'the group of Sin "a" and 2 more nodes' in warning and "out of widgets" in warning
    assert placed(model) == dict.fromkeys("aby", "native")
    assert reasons(model)["b"].startswith("toy: the build failed: RuntimeError: out of widgets")
    assert (groups(model), model.report()["engine_builds"]) == ([], 0)


def test_a_conversion_that_fails_for_one_shape_falls_back():
    backend = Toy("toy", "sin tanh").backend

    @backend.converter("cos")
    def convert(network, node):
        network.nodes.append(node)
        return "five is unlucky" if node.inputs[0].shape[0] == 5 else SPECIFIC

    model, [warning] = warnings_of(lambda: load_and_run(graph(CHAIN)))
    assert 'converting Cos "b": five is unlucky' in warning
    assert placed(model)["a"] == "native" and "five is unlucky" in reasons(model)["a"]
    with pytest.raises(ferrule.UnsupportedError, match="turn the option recompile on"):
        load_and_run(graph(CHAIN), recompile=False)


def test_a_fallback_copes_with_sizes_that_are_formulas():
    Toy("toy", CHAIN_OPS + " reshape", SPECIFIC).before_build = fail
    source = graph(
        "flat = Reshape(x, minus) e = Exp(flat) shape = Shape(x) a = Sin(e) b = Reshape(a, shape) y = Cos(b)",
        "float[n, m] x",
        "float[n, m] y",
        minus=np.int64([-1]),
    )
    model = load(source, passes=[])
    _, [_] = warnings_of(lambda: [check_against_native(model, source, x=sample(*shape)) for shape in [(2, 3), (4, 1)]])


@pytest.mark.parametrize("seed", range(12))
def test_any_part_of_a_random_graph_can_be_cut_out(seed):
    source, feeds = random_model(seed)
    choose = random.Random(seed)
    ops = {op for op in OPERATORS if choose.random() < 0.85}
    # Its engines are built for each shape and then decline, so every group runs natively, on its own.
    network = type("Network", (), {"__init__": lambda self, group: None, "build": lambda self: lambda *_: "no"})
    ferrule.Backend("toy", "1", network).converter(*ops)(lambda network, node: SPECIFIC)
    model = load(source, min_subgraph_size=1 + seed % 3, disable_passes=["winograd"])
    plain = load(source, backends=[], passes=[])
    for feed in feeds:
        results, caught = warnings_of(partial(model.run, feed))
        assert all("declined" in warning for warning in caught)
        for name, expected in plain.run(feed).items():
            assert_close(results[name], expected, name, 2e-4)
    assert all(node["backend"] == "toy" or node["reason"] for node in model.report()["nodes"])


@pytest.mark.parametrize(("convert", "reason"), [(fail, "out of widgets"), (lambda *_: False, "returned a bool")])
def test_a_faulty_converter_gives_one_warning(convert, reason):
    Toy("toy", "").backend.converter(*CHAIN_OPS.split())(convert)
    model, [warning] = warnings_of(lambda: load_and_run(graph(CHAIN)))
    assert reason in warning and all(reason in text for text in reasons(model).values())


def test_a_converter_may_refuse_by_raising():
    def refuse(network, node):
        raise ferrule.UnsupportedError("not today")

    Toy("toy", "").backend.converter("sin")(refuse)
    assert reasons(load_and_run(graph(CHAIN)))["a"] == "toy: not today"


def test_an_engine_may_decline_a_run():
    rows = []
    toy = Toy("toy", CHAIN_OPS)
    toy.before_run = lambda inputs, outputs, sizes: rows.extend(sizes) or (sizes == [2] and "too few rows")
    model, [warning] = warnings_of(lambda: load_and_run(graph(CHAIN)))
    assert "too few rows" in warning and rows == [2, 5, 2]
    assert (placed(model)["a"], reasons(model)["a"]) == ("toy", "toy: the engine declined a run: too few rows")


def test_an_engine_that_fails_fails_only_its_run():
    toy = Toy("toy", CHAIN_OPS)
    model = load(graph(CHAIN))
    quiet, toy.before_run = toy.before_run, fail
    with pytest.raises(ferrule.Error, match='the backend "toy": RuntimeError: out of widgets'):
        check_chain(model)
    toy.before_run = quiet
    check_chain(model)
