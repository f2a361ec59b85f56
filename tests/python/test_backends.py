"""Offloading, with backends written in NumPy."""

import os
import pickle
import random
import re
import sys
import textwrap
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from kernel_check import assert_close
from numpy.testing import assert_allclose, assert_array_equal
from onnx_text import parse
from random_steps import random_model
from test_plugins import EXAMPLES, NATIVE, PYTHON, build, command
from toy_backend import Toy

import ferrule

pytestmark = pytest.mark.filterwarnings("error")

REPOSITORY = Path(__file__).parents[2]
SPECIFIC = ferrule.Backend.SHAPE_SPECIFIC
OPERATORS = re.findall(r"^(?:primitive|composite) +(\w+)", command(*NATIVE, "list", "ops"), re.MULTILINE)
CHAIN = "a = Sin(x) b = Cos(a) y = Tanh(b)"
CHAIN_OPS = "sin cos tanh"


@pytest.fixture(autouse=True)
def forget_backends():
    before = set(ferrule.list_funcs())
    yield
    for name in set(ferrule.list_funcs()) - before:
        if name.startswith("backend."):
            ferrule.remove_func(name)


def graph(body, inputs="float[n, 3] x", outputs="float[n, 3] y", **constants):
    """Each node is named after its first output."""
    model = parse(f"main ({inputs}) => ({outputs}) {{ {body} }}", **constants)

    def name_nodes(nodes):
        for node in nodes:
            node.name = node.output[0]
            for attribute in node.attribute:
                name_nodes(attribute.g.node)

    name_nodes(model.graph.node)
    return model


def load(source, **options):
    return ferrule.load(source, **{"backends": ["toy"], "threads": 1, "cache": False, **options})


def sample(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def chain(x):
    return np.tanh(np.cos(np.sin(x)))


def check_chain(model, rows=2):
    assert_allclose(model.run({"x": sample(rows, 3)})["y"], chain(sample(rows, 3)), atol=1e-6)


def check_against_native(model, source, **feeds):
    expected = load(source, backends=[]).run(feeds)
    for name, got in model.run(feeds).items():
        assert_allclose(got, expected[name], rtol=1e-4, atol=1e-5)


def groups(model):
    return [kernel["nodes"] for kernel in model.report()["kernels"] if kernel["kind"].endswith(" engine")]


def placed(model):
    return {node["name"]: node["backend"] for node in model.report()["nodes"]}


def reasons(model):
    return {node["name"]: node["reason"] for node in model.report()["nodes"]}


def fail(*_):
    raise RuntimeError("out of widgets")


# The registry


def chosen_range(version, ranges):
    backend = Toy("toy", "", version=version).backend
    for versions in ranges:
        backend.converter("sin", versions=versions)(lambda network, node, versions=versions: f"chose [{versions}]")
    return reasons(load(graph("y = Sin(x)")))["y"]


@pytest.mark.parametrize(
    ("versions", "inside", "outside"),
    [
        (">=8.2,<10", ["8.2", "9.99.1.7"], ["8.1.9", "10"]),
        (" > 8.2 , <= 9 ", ["8.2.0.1", "9.0.0"], ["8.2", "9.0.0.1"]),
        ("8.x", ["8", "8.10.3"], ["7.9", "9", "80"]),
        ("8.6.x", ["8.6", "8.6.1.6"], ["8.5.9", "8.60"]),
        ("==3.1", ["3.1.0.0", "3.1rc1", "3.1.dev0", "3.1.0.a0"], ["3.1.1", "3.10"]),
        ("==2026.4.1-beta", ["2026.4.1-19140-abc-releases/2026/4", "2026.4.1+cpu"], ["2026.4"]),
        ("trt_version_ge=8.2", ["8.2", "10.1"], ["8.1"]),
        ("trt_version_le=7.1", ["7.1", "6"], ["7.1.3"]),
        (None, ["0", "99.9"], []),
    ],
)
def test_which_versions_a_range_holds(versions, inside, outside):
    for version in inside:
        assert chosen_range(version, [versions]) == f"toy: chose [{versions}]"
    for version in outside:
        assert f"version {version} is installed" in chosen_range(version, [versions])


@pytest.mark.parametrize(
    ("version", "winner"),
    [("7", "<8"), ("8.1", "8.x"), ("8.6.1", "8.6.x"), ("8.7", ">=8.6"), ("11", ">=8.6")],
)
def test_the_highest_lower_bound_wins_and_then_the_lowest_upper_bound(version, winner):
    ranges = ["", "<8", ">=8,<10", "8.x", ">=8.6", "8.6.x"]
    for order in (ranges, ranges[::-1]):
        assert chosen_range(version, order) == f"toy: chose [{winner}]"


def test_a_version_that_no_range_holds_is_reported_with_those_on_offer():
    assert chosen_range("7.2.1-rc", ["8.x", ">=10"]) == (
        'toy: version 7.2.1-rc is installed, and the converters of sin are for "8.x", ">=10"'
    )


@pytest.mark.parametrize(
    "versions",
    [
        *["8", "x", ">=", ">=a", ">=8.", ">=8..1", ">=8.x", "8.x.1", "1.2.3.4.x", ">=1.2.3.4.5", ">=8,", ">=8 <9"],
        *["=8", ">=8x", "==8.x.x", ">=-1", ">=9,<8", ">=8,<8", "<0", "trt_version_gt=8", ">=99999999999999999999"],
    ],
)
def test_a_malformed_or_empty_range_is_refused_when_it_is_registered(versions):
    with pytest.raises(ferrule.InputError, match=re.escape(f'the version range "{versions}"')):
        Toy("toy", "").backend.converter("sin", versions=versions)(fail)


@pytest.mark.parametrize(
    ("first", "second"),
    [("8.x", "8.x"), ("8.x", "<9.0,>=8"), (">=8.2", "trt_version_ge=8.2.0"), (None, ""), ("==3.1", ">=3.1,<=3.1")],
)
def test_an_identical_range_is_refused_however_it_is_spelt(first, second):
    backend = Toy("toy", "").backend
    backend.converter("sin", "cos", versions=first)(fail)
    backend.converter("tanh", versions=second)(fail)
    with pytest.raises(ferrule.InputError, match="already has a converter of cos"):
        backend.converter("cos", versions=second)(fail)


def test_a_converter_for_an_operator_of_the_file_is_told_what_arrives_instead():
    with pytest.raises(ferrule.InputError, match='a Relu, say, arrives as "max"'):
        Toy("toy", "Relu")


def test_mistakes_in_registering():
    backend = ferrule.Backend("toy", "1", fail)
    for mistake, message in [
        (lambda: ferrule.Backend("toy", "2", fail), "backend.toy"),
        (lambda: ferrule.Backend("native", "1", fail), "cannot be named"),
        (lambda: ferrule.Backend("../toy", "1", fail), "cannot be named"),
        (lambda: ferrule.Backend("other", "new", fail), "is not a version"),
        (lambda: ferrule.Backend("other", "1", None), "expected a function"),
        (lambda: backend.converter("Softmax")(fail), 'no operator named "Softmax"'),
        (lambda: backend.converter(fail), "needs the names of its operators"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            mistake()


# Partitioning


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


# Engines


def builds_after(model, *rows):
    for count in rows:
        check_chain(model, count)
    return model.report()["engine_builds"]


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
    command(sys.executable, "-c", textwrap.dedent(script), path=[Path(__file__).parent])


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


# Failures


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return result, [str(warning.message) for warning in caught]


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


# Choosing by the clock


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


# Finding backends


def test_a_backend_is_loaded_from_its_file_only_when_asked_for(tmp_path, monkeypatch):
    (tmp_path / "lazy.py").write_text(f"import toy_backend\ntoy_backend.Toy('lazy', '{CHAIN_OPS}', version='4.5-x')")
    (tmp_path / "openvino.py").write_text("import no_such_library")
    monkeypatch.setenv("FERRULE_BACKEND_PATH", f"{tmp_path / 'absent'}{os.pathsep}{tmp_path}")
    load(graph(CHAIN), backends=[])
    assert ferrule.get_func("backend.lazy") is None
    assert placed(load(graph(CHAIN), backends=["lazy"]))["y"] == "lazy"
    with pytest.raises(ferrule.InputError, match=r'no backend named "lazzy".*lazy'):
        load(graph(CHAIN), backends=["lazzy"])

    listed = command(*PYTHON, "list", "backends", path=[Path(__file__).parent])
    assert re.search(r"^lazy +4\.5-x$", listed, re.MULTILINE)
    assert re.search(r"^openvino +unavailable: .*no_such_library.*\n help: pip install openvino", listed, re.MULTILINE)


@pytest.mark.parametrize(("name", "help_text"), [("onednn", "libdnnl-dev"), ("openvino", "pip install openvino")])
def test_asking_for_a_missing_library_says_how_to_install_it(tmp_path, monkeypatch, name, help_text):
    (tmp_path / f"{name}.so").write_text("It cannot be loaded.")
    monkeypatch.setenv("FERRULE_BACKEND_PATH", str(tmp_path))
    error = command(*NATIVE, "run", REPOSITORY / "examples/digits/digits.onnx", "--backends", name, status=1)
    assert f'the backend "{name}" is not installed' in error and help_text in error


# The examples


def test_the_guide_quotes_its_examples():
    guide = (REPOSITORY / "docs/write-a-backend.md").read_text()
    for language, example in [("python", "numpy_backend.py"), ("cpp", "negate_backend.cpp")]:
        blocks = re.findall(rf"```{language}\n(.*?)```", guide, re.DOTALL)
        assert blocks and all(block in (EXAMPLES / example).read_text() for block in blocks)


def test_the_python_example():
    source = graph(
        "a = Gemm(x, w, c) b = Relu(a) t = Transpose(b) r = Reshape(t, minus) y = Tanh(r)",
        outputs="float[k] y",
        w=sample(3, 4),
        c=sample(4),
        minus=np.int64([-1]),
    )
    model = load(source, plugins=[EXAMPLES / "numpy_backend.py"], backends=["numpy"], strict=True)
    for rows in (2, 5, 2):
        check_against_native(model, source, x=sample(rows, 3))
    assert (groups(model), model.report()["engine_builds"]) == ([["a", "b", "t", "r", "y"]], 2)


def test_the_guides_command_says_what_ran_where(monkeypatch):
    monkeypatch.chdir(REPOSITORY)
    [line] = re.findall(r"^python -m ferrule (.*)$", Path("docs/write-a-backend.md").read_text(), re.MULTILINE)
    shown = command(*PYTHON, *line.split())
    assert "numpy: 4 of 9 nodes, 4.1% of the arithmetic" in shown
    assert "native (numpy: no converter for conv)" in shown
    assert re.search(r'^  Gemm ".*": numpy$', shown, re.MULTILINE)


def test_the_cpp_example(tmp_path):
    plugin = build(tmp_path, "negate.cpp", (EXAMPLES / "negate_backend.cpp").read_text())
    source = graph("a = Neg(x) b = Neg(a) y = Neg(b)", outputs="float[n, 3] y, float[n, 3] b")
    model = load(source, plugins=[plugin], backends=["negate"], strict=True, passes=[])
    outputs = model.run({"x": sample(2, 3)})
    assert_array_equal(outputs["y"], -sample(2, 3))
    assert_array_equal(outputs["b"], sample(2, 3))
    assert re.search(r"^negate +1\.0$", command(*NATIVE, "list", "backends", "--plugins", plugin), re.MULTILINE)
