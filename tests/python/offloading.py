"""What the tests of backends share. The backends themselves are written in NumPy."""

import re
import warnings
from pathlib import Path

import numpy as np
from command import NATIVE, command
from numpy.testing import assert_allclose
from onnx_text import parse

import ferrule

REPOSITORY = Path(__file__).parents[2]
SPECIFIC = ferrule.Backend.SHAPE_SPECIFIC
OPERATORS = re.findall(r"^(?:primitive|composite) +(\w+)", command(*NATIVE, "list", "ops"), re.MULTILINE)
CHAIN = "a = Sin(x) b = Cos(a) y = Tanh(b)"
CHAIN_OPS = "sin cos tanh"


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


def builds_after(model, *rows):
    for count in rows:
        check_chain(model, count)
    return model.report()["engine_builds"]


def warnings_of(action):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action()
    return result, [str(warning.message) for warning in caught]
