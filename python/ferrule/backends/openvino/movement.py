"""Operators that only move elements."""

from ferrule.graph import Node

from .library import ops
from .network import Network, backend, integers

_DTYPES = ["float32", "bool"]


@backend.converter("identity", "require")
def identity(network: Network, node: Node) -> None:
    network.define(node, *network.operands(node, _DTYPES))


@backend.converter("reshape")
def reshape(network: Network, node: Node) -> None:
    (x,) = network.operands(node, _DTYPES)
    network.define(node, ops.reshape(x, network.sizes(node.outputs[0].shape), special_zero=False))


@backend.converter("broadcast")
def broadcast(network: Network, node: Node) -> None:
    (x,) = network.operands(node, _DTYPES)
    network.define(node, ops.broadcast(x, network.sizes(node.outputs[0].shape)))


@backend.converter("transpose")
def transpose(network: Network, node: Node) -> None:
    network.define(node, ops.transpose(*network.operands(node, _DTYPES), integers(node.fields["permutation"])))


@backend.converter("concat")
def concat(network: Network, node: Node) -> None:
    network.define(node, ops.concat(network.operands(node, _DTYPES), node.fields["axis"]))


@backend.converter("pad")
def pad(network: Network, node: Node) -> str | None:
    x, fill = network.operands(node)
    before, after = node.fields["before"], node.fields["after"]
    if any(not isinstance(amount, int) or amount < 0 for amount in before + after):
        return "it pads only by fixed amounts that are not negative"
    network.define(node, ops.pad(x, integers(before), integers(after), "constant", fill))
    return None


@backend.converter("slice")
def take_slice(network: Network, node: Node) -> str | None:
    (x,) = network.operands(node, _DTYPES)
    steps = node.fields["steps"]
    if not steps or any(not isinstance(step, int) or not 0 < abs(step) < 2**30 for step in steps):
        return "it slices only by fixed steps that fit its 32-bit indices"
    starts = network.sizes(node.fields["starts"])
    stops = ops.add(starts, ops.multiply(network.sizes(node.fields["sizes"]), integers(steps)))
    if min(steps) < 0:
        # Going down, a stop is counted from the end, as there is no other way to say "before the first".
        lengths = [size if step < 0 else 0 for size, step in zip(node.inputs[0].shape, steps, strict=True)]
        stops = ops.subtract(stops, network.sizes(lengths))
    network.define(node, ops.slice(x, starts, stops, integers(steps)))
    return None


@backend.converter("gather")
def gather(network: Network, node: Node) -> str | None:
    if node.inputs[0].dtype not in _DTYPES:
        return f"it gathers from {' or '.join(_DTYPES)}, not {node.inputs[0].dtype}"
    # Ferrule has checked the indices, so they survive OpenVINO's narrowing to 32 bits.
    x, indices = network.operands(node, [*_DTYPES, "int64"])
    network.define(node, ops.gather(x, indices, integers(node.fields["axis"])))
    return None
