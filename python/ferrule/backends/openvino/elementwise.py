import math

import numpy as np

from ferrule.graph import Node

from .library import ops
from .network import Network, backend, integers, number

_SAME_NAME = "abs floor ceil sqrt exp log erf tanh sigmoid sin cos tan asin acos atan sinh cosh asinh acosh atanh mish"
_ON_FLOATS = {name: name for name in [*_SAME_NAME.split(), "add", "equal", "not_equal", "less", "less_equal"]} | {
    "neg": "negative",
    "sub": "subtract",
    "pow": "power",
    "hard_swish": "hswish",
}


@backend.converter(*_ON_FLOATS)
def on_floats(network: Network, node: Node) -> None:
    network.define(node, getattr(ops, _ON_FLOATS[node.op])(*network.operands(node)))


@backend.converter("not", "and", "or", "xor")
def on_bools(network: Network, node: Node) -> None:
    network.define(node, getattr(ops, f"logical_{node.op}")(*network.operands(node, ["bool"])))


@backend.converter("select")
def select(network: Network, node: Node) -> None:
    network.define(node, ops.select(*network.operands(node, ["float32", "bool"])))


@backend.converter("cast")
def cast(network: Network, node: Node) -> str | None:
    if node.fields["to"] != "float32":
        return "it casts only to float32"
    (x,) = network.operands(node, ["bool", "uint8", "int8", "int32", "float16"])
    network.define(node, ops.convert(x, np.float32))
    return None


@backend.converter("round")
def round_to_even(network: Network, node: Node) -> None:
    network.define(node, ops.round(*network.operands(node), "half_to_even"))


@backend.converter("gelu")
def gelu(network: Network, node: Node) -> None:
    network.define(node, ops.gelu(*network.operands(node), "tanh" if node.fields["approximate"] else "erf"))


@backend.converter("swish")
def swish(network: Network, node: Node) -> None:
    network.define(node, ops.swish(*network.operands(node), number(node.fields["slope"])))


@backend.converter("hard_sigmoid")
def hard_sigmoid(network: Network, node: Node) -> None:
    slope, offset = number(node.fields["slope"]), number(node.fields["offset"])
    network.define(node, ops.hard_sigmoid(*network.operands(node), slope, offset))


# The rest choose the spellings that OpenVINO knows how to fuse.


@backend.converter("mul")
def multiply(network: Network, node: Node) -> None:
    a, b = network.operands(node)
    network.define(node, ops.power(a, number(2)) if node.inputs[0] == node.inputs[1] else ops.multiply(a, b))


@backend.converter("div")
def divide(network: Network, node: Node) -> None:
    result = ops.divide(*network.operands(node))
    total = node.inputs[0].producer
    if total is not None and total.op == "reduce" and total.fields["combine"] == "add":
        x, axes = total.inputs[0], total.fields["axes"]
        if math.prod(x.shape[axis] for axis in axes) == _scalar_operand(node):
            result = ops.reduce_mean(network[x], integers(axes), keep_dims=True)
    network.define(node, result)


@backend.converter("max")
def maximum(network: Network, node: Node) -> None:
    a, b = network.operands(node)
    network.define(node, ops.relu(a) if _scalar_operand(node) == 0 else ops.maximum(a, b))


@backend.converter("min")
def minimum(network: Network, node: Node) -> None:
    result = ops.minimum(*network.operands(node))
    floor = node.inputs[0].producer
    if floor is not None and floor.op == "max" and (low := _scalar_operand(floor)) <= (high := _scalar_operand(node)):
        result = ops.clamp(network[floor.inputs[0]], low, high)
    network.define(node, result)


def _scalar_operand(node: Node) -> float:
    """The second input, if it is a finite constant of one element that adds no axes. Otherwise NaN."""
    x, operand = node.inputs
    elements = operand.constant
    if elements is None or elements.size != 1 or elements.ndim > len(x.shape) or not np.isfinite(elements).all():
        return math.nan
    return float(elements.item())
