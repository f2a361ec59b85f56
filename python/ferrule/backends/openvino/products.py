"""Matrix products, and attention, which is two of them."""

import math

from ferrule.graph import Node

from .library import Tensor, ops
from .network import Network, backend, integers, number


@backend.converter("matmul")
def matmul(network: Network, node: Node) -> None:
    a, b, *bias = network.operands(node)
    y = _contract(node.fields["equation"], a, b)
    network.define(node, ops.add(y, *bias) if bias else y)


@backend.converter("attention")
def attention(network: Network, node: Node) -> str | None:
    queries, keys, values, *bias = network.operands(node)
    _, heads, _, features = node.inputs[0].shape
    if any(shared.shape[1] not in (1, heads) for shared in node.inputs[1:3]):
        return "it takes one key head, or one for each query head"
    if not isinstance(features, int):
        return "it takes only heads of a fixed size"
    scale, cap = node.fields["scale"] or 1 / math.sqrt(max(features, 1)), node.fields["cap"]
    scores = ops.multiply(ops.matmul(queries, keys, False, True), number(scale))
    if cap > 0:
        scores = ops.multiply(ops.tanh(ops.multiply(scores, number(1 / cap))), number(cap))
    weights = ops.softmax(ops.add(scores, *bias) if bias else scores, 3)
    network.define(node, ops.matmul(weights, values, False, False))
    return None


def _contract(equation: str, a: Tensor, b: Tensor) -> Tensor:
    left, right, result = equation.replace("->", ",").split(",")
    rows = [letter for letter in result if letter not in right]
    columns = [letter for letter in result if letter not in left]
    inner = [letter for letter in left if letter not in result]
    if not rows or not columns or len(inner) != 1:
        return ops.einsum([a, b], equation)
    # One row axis and one column axis make the matrices, and all the others broadcast.
    batch = "".join(letter for letter in result if letter not in (rows[-1], columns[-1]))
    a = _rearrange(a, left, batch + rows[-1] + inner[0])
    b = _rearrange(b, right, batch + inner[0] + columns[-1])
    return _rearrange(ops.matmul(a, b, False, False), batch + rows[-1] + columns[-1], result)


def _rearrange(x: Tensor, letters: str, wanted: str) -> Tensor:
    """Reorders axes that are named by letters. A missing one gets size 1, unless it would lead."""
    order = [letters.index(letter) for letter in wanted if letter in letters]
    if order != sorted(order):
        x = ops.transpose(x, integers(order))
    from_first = wanted[min(map(wanted.index, letters)) :]
    missing = [axis for axis, letter in enumerate(from_first) if letter not in letters]
    return ops.unsqueeze(x, integers(missing)) if missing else x
