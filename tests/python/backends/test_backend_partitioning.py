"""Which nodes are offloaded, and in what groups."""

import random
import re

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose
from offloading import (
    CHAIN,
    CHAIN_OPS,
    SPECIFIC,
    chain,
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
from toy_backend import Toy

import ferrule

pytestmark = [pytest.mark.filterwarnings("error"), pytest.mark.usefixtures("forget_backends")]


def test_a_chain_is_one_group():
    Toy("toy", CHAIN_OPS)
    model = load(graph(CHAIN))
    check_chain(model)
    assert groups(model) == [["a", "b", "y"]]
    assert placed(model) == dict.fromkeys("aby", "toy")
    assert reasons(model) == dict.fromkeys("aby", "")


def test_a_diamond_is_not_merged_into_a_cycle():
    Toy("toy", "sin cos add")
    source = graph("a = Sin(x) left = Cos(a) right = Exp(a) y = Add(left, right)")
    model = load(source, min_subgraph_size=1)
    check_against_native(model, source, x=sample(2, 3))
    assert groups(model) == [["a", "left"], ["y"]]
    assert reasons(model)["right"] == "toy: no converter for exp"


def test_a_node_leaves_a_group_that_is_too_small_for_a_later_one():
    Toy("toy", "sin cos add")
    source = graph("a = Sin(x) left = Cos(a) right = Exp(a) b = Add(left, right) y = Sin(b)")
    model = load(source)
    check_against_native(model, source, x=sample(2, 3))
    assert groups(model) == [["left", "b", "y"]]
    assert reasons(model)["a"] == "toy: its group is too small: it has 1, and min_subgraph_size is 3"


def test_the_size_of_a_group_counts_the_nodes_of_the_file():
    Toy("toy", "matmul add mul sin")
    source = graph("a = Gemm<alpha = 2.0>(x, w, c) y = Sin(a)", w=sample(3, 3), c=sample(3))
    assert groups(load(source)) == []
    assert groups(load(source, min_subgraph_size=2)) == [["a", "y"]]


def test_a_node_that_is_split_runs_where_its_heaviest_part_does():
    source = graph("y = Gemm(x, w, x)", w=sample(3, 3))
    Toy("toy", "matmul")
    model = load(source, min_subgraph_size=1)
    assert (placed(model), reasons(model)["y"]) == ({"y": "toy"}, "a part of it is native: toy: no converter for add")
    Toy("toy", "add")
    assert placed(load(source, min_subgraph_size=1)) == {"y": "native"}


@pytest.mark.parametrize("seed", range(8))
def test_the_groups_of_a_random_graph_are_convex_maximal_and_repeatable(seed):
    choose = random.Random(seed)
    reads = {}
    lines = []
    for i in range(30):
        op = choose.choice(["Add", "Sub", "Max", "Min"])
        reads[f"v{i}"] = choose.sample(["x", "z", *reads][-6:], 2)
        lines.append(f"v{i} = {op}({', '.join(reads[f'v{i}'])})")
    ends = [name for name in reads if not any(name in operands for operands in reads.values())]
    source = graph(" ".join(lines), "float[3] x, float[3] z", ", ".join(f"float[3] {name}" for name in ends))
    Toy("toy", "add sub max")
    model = load(source, min_subgraph_size=1, disable_passes=["merge-common-subexpressions"])
    check_against_native(model, source, x=sample(3), z=sample(3)[::-1])
    found = groups(model)
    assert found == groups(load(source, min_subgraph_size=1, disable_passes=["merge-common-subexpressions"]))
    assert sorted(name for group in found for name in group) == sorted(
        node.name for node in source.graph.node if node.op_type != "Min"
    )

    def has_cycle(merged):
        owner = {name: group[0] for group in merged for name in group}
        needs = {}
        for name, operands in reads.items():
            needs.setdefault(owner.get(name, name), set()).update(owner.get(x, x) for x in operands if x in reads)
        while ready := [name for name, needed in needs.items() if not (needed - {name}) & needs.keys()]:
            needs = {name: needed for name, needed in needs.items() if name not in ready}
        return bool(needs)

    assert not has_cycle(found)
    for j in range(len(found)):
        for i in range(j):
            assert has_cycle([found[i] + found[j], *found[:i], *found[i + 1 : j], *found[j + 1 :]])


def test_branches_and_loops_have_groups_of_their_own():
    Toy("toy", CHAIN_OPS + " add")
    source = graph(
        """
        s = Sin(x) t = Cos(s) u = Tanh(t)
        chosen = If(c) <
            then_branch = yes () => (float[n, 3] r) { p = Sin(u) q = Add(p, s) r = Cos(q) },
            else_branch = no () => (float[n, 3] e) { e = Exp(t) }>
        looped = Loop(trips, "", chosen) <body = step (int64 i, bool go, float[n, 3] v) => (bool on, float[n, 3] w) {
            on = Identity(go) f = Cos(v) g = Add(f, u) w = Tanh(g) }>
        h = Add(looped, s) k = Sin(h) y = Cos(k)
        """,
        "float[n, 3] x, bool c, int64 trips",
    )
    model = load(source)
    assert groups(model) == [["s", "t", "u"], ["p", "q", "r"], ["f", "g", "w"], ["h", "k", "y"]]
    assert "control flow stays native" in reasons(model)["chosen"]
    for c, trips in [(True, 3), (False, 0)]:
        check_against_native(model, source, x=sample(2, 3), c=np.array(c), trips=np.array(trips))


def test_a_group_waits_for_a_size_that_depends_on_data():
    Toy("toy", CHAIN_OPS + " reshape")
    source = graph(
        "a = Sin(x) found = NonZero(a) shape = Shape(found) b = Cos(z) c = Reshape(b, shape) y = Tanh(c)",
        "float[n] x, float[m] z",
        "float[1, k] y",
    )
    model = load(source, min_subgraph_size=1)
    assert (groups(model)[0], groups(model)[-1]) == (["a", "b"], ["c", "y"])
    check_against_native(model, source, x=np.float32([1, 0, 2]), z=sample(2))
    with pytest.raises(ferrule.InputError, match=r'^Reshape "c": '):
        model.run({"x": np.float32([1, 0, 2]), "z": sample(5)})


def test_fifty_thousand_nodes():
    count = 50_000
    ops = ["Exp" if i % 5000 == 4999 else "Add" for i in range(count)]
    nodes = [onnx.helper.make_node(op, [f"v{i}", "v0"][: 1 + (op == "Add")], [f"v{i + 1}"]) for i, op in enumerate(ops)]
    source = graph("", "float[1] v0", f"float[1] v{count}")
    source.graph.node.extend(nodes)
    # An engine that does nothing, as it is the partitioner that is on trial.
    network = type("Network", (), {"__init__": lambda self, group: None, "build": lambda self: lambda *_: None})
    ferrule.Backend("toy", "1", network).converter("add")(lambda network, node: None)
    assert [len(group) for group in groups(load(source))] == [4999] * 10


def test_backends_take_their_groups_in_order():
    Toy("first", "sin cos")
    Toy("second", CHAIN_OPS)
    source = graph("a = Sin(x) b = Cos(a) c = Sin(b) d = Tanh(c) e = Sin(d) f = Tanh(e) y = Exp(f)")
    model = load(source, backends=["first", "second"])
    check_against_native(model, source, x=sample(2, 3))
    assert list(placed(model).values()) == ["first"] * 3 + ["second"] * 3 + ["native"]
    assert reasons(model)["y"] == "first: no converter for exp; second: no converter for exp"
    assert set(placed(load(source, backends=["second", "first"])).values()) == {"second", "native"}
    assert set(placed(load(source, backends=["first", "native", "second"])).values()) == {"first", "native"}


@pytest.mark.parametrize("name", ["b", "Cos", "cos"])
def test_keep_native(name):
    Toy("toy", CHAIN_OPS)
    model = load(graph(CHAIN), keep_native=[name], min_subgraph_size=1, strict=True)
    check_chain(model)
    assert placed(model) == {"a": "toy", "b": "native", "y": "toy"}
    assert reasons(model)["b"] == "toy: it is named in keep_native"


def test_keep_native_warns_of_a_name_that_matches_nothing():
    Toy("toy", CHAIN_OPS)
    model, [warning] = warnings_of(lambda: load(graph(CHAIN), keep_native=["Tanhh", "a"], min_subgraph_size=1))
    assert re.search(r'keep_native: no node .* "Tanhh"; did you mean "Tanh"', warning)
    assert placed(model) == {"a": "native", "b": "toy", "y": "toy"}


@pytest.mark.parametrize("name", ["If", "y"])
def test_keep_native_covers_what_is_inside_control_flow(name):
    Toy("toy", CHAIN_OPS)
    source = graph(
        """a = Sin(x) y = If(c) <then_branch = yes () => (float[n, 3] t) { t = Cos(a) },
                                 else_branch = no () => (float[n, 3] e) { e = Tanh(a) }>""",
        "float[n, 3] x, bool c",
    )
    assert groups(load(source, keep_native=[name], min_subgraph_size=1, strict=True)) == [["a"]]


def test_a_dump_shows_each_stage_of_the_model_once(tmp_path, monkeypatch):
    Toy("toy", CHAIN_OPS)
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path / "taken"))
    load(graph(CHAIN))
    [offloaded] = (tmp_path / "taken").glob("*-offload.py")
    assert "engine_call" in offloaded.read_text()
    # This also compiles the group alone, to time it.
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path / "timed"))
    load(graph(CHAIN), backends=["auto", "toy"])
    for folder in tmp_path.iterdir():
        numbers = sorted(int(path.name.partition("-")[0]) for path in folder.iterdir())
        assert numbers == list(range(len(numbers)))
        assert [path.name for path in folder.glob("*-imported.py")] == ["00-imported.py"]


def test_strict_makes_any_fallback_an_error():
    Toy("toy", "sin cos")
    with pytest.raises(ferrule.UnsupportedError, match=r'Tanh "y" would fall back.*no converter for tanh'):
        load(graph(CHAIN), strict=True, min_subgraph_size=1)
    toy = Toy("toy", CHAIN_OPS)
    with pytest.raises(ferrule.UnsupportedError, match=r"\(and 2 more\).*too small"):
        load(graph(CHAIN), strict=True, min_subgraph_size=4)
    toy.before_build = fail
    with pytest.raises(ferrule.UnsupportedError, match="out of widgets"):
        load(graph(CHAIN), strict=True)
    Toy("toy", CHAIN_OPS, SPECIFIC).before_build = fail
    model = load(graph(CHAIN), strict=True)
    for _ in range(2):
        with pytest.raises(ferrule.UnsupportedError, match="out of widgets"):
            check_chain(model)


def test_a_backend_sees_folded_constants_and_no_batch_norm():
    toy = Toy("toy", "conv max add")
    source = graph(
        "c = Conv(x, w) b = BatchNormalization(c, scale, bias, mean, variance) r = Relu(b) e = Exp(k) y = Add(r, e)",
        "float[n, 3, 2, 2] x",
        "float[n, 4, 2, 2] y",
        w=sample(4, 3, 1, 1),
        **dict(zip(["scale", "bias", "mean", "variance"], np.abs(sample(4, 4)), strict=True)),
        k=sample(2),
    )
    model = load(source, strict=True)
    check_against_native(model, source, x=sample(2, 3, 2, 2))
    assert [node.op for node in toy.built[0].nodes if node.op != "constant"] == ["conv", "max", "add"]
    assert placed(model) == {"c": "toy", "b": "toy", "r": "toy", "e": "native", "y": "toy"}
    assert "no work of its own" in reasons(model)["e"]
    assert placed(load(source, keep_native=["BatchNormalization"], min_subgraph_size=1))["c"] == "toy"


def test_profiles_options_and_threads_reach_a_group():
    toy = Toy("toy", CHAIN_OPS)
    source = graph(
        "twice = Concat<axis = 0>(x, x) a = Sin(twice) b = Cos(a) y = Tanh(b)", "float[n, m, 3] x", "float[k, m, 3] y"
    )
    load(source, shapes={"x": ((2, 5, 9), None, None)}, threads=2, backend_options={"toy": {"device": "abacus"}})
    [group] = toy.built
    assert group.inputs[0].profile[::2] == [(4, 10, 18), (3, 3, 3)]
    assert [(str(size), size.profile[::2]) for size in group.sizes] == [("n * 2", (4, 18)), ("m", (0, None))]
    assert (group.sizes[1] // 32).profile[2] is None
    assert (group.threads, group.options) == (2, {"device": "abacus"})
    with pytest.raises(ferrule.InputError, match='backend_options: there is no backend named "tyo"'):
        load(source, backend_options={"tyo": {}})


def test_fetched_values_leave_their_group():
    Toy("toy", CHAIN_OPS)
    outputs = load(graph(CHAIN), fetch=["y", "a"]).run({"x": sample(2, 3)})
    assert_allclose(outputs["a"], np.sin(sample(2, 3)), atol=1e-6)
    assert_allclose(outputs["y"], chain(sample(2, 3)), atol=1e-6)
