"""Reductions, softmax and normalisations."""

from collections.abc import Sequence

from ferrule.graph import Node

from .library import Tensor, ops
from .network import Network, backend, integers, number

_REDUCTIONS = {"add": ops.reduce_sum, "mul": ops.reduce_prod, "min": ops.reduce_min, "max": ops.reduce_max}


@backend.converter("reduce")
def reduce(network: Network, node: Node) -> None:
    function = _REDUCTIONS[node.fields["combine"]]
    network.define(node, function(*network.operands(node), integers(node.fields["axes"]), keep_dims=True))


@backend.converter("softmax", "log_softmax")
def softmax(network: Network, node: Node) -> None:
    network.define(node, getattr(ops, node.op)(*network.operands(node), node.fields["axis"]))


@backend.converter("batch_norm")
def batch_norm(network: Network, node: Node) -> None:
    x, *vectors = network.operands(node)
    scale, bias, mean, variance = (per_channel(vector, node) for vector in vectors)
    factor = ops.divide(scale, ops.sqrt(ops.add(variance, number(node.fields["epsilon"]))))
    network.define(node, _scale_and_shift(x, [factor, ops.subtract(bias, ops.multiply(mean, factor))]))


@backend.converter("layer_norm")
def layer_norm(network: Network, node: Node) -> None:
    x, *parameters = network.operands(node)
    network.define(node, _scale_and_shift(_standardise(x, _trailing_axes(node), node), parameters))


@backend.converter("rms_norm")
def rms_norm(network: Network, node: Node) -> None:
    x, *parameters = network.operands(node)
    mean = ops.reduce_mean(ops.power(x, number(2)), _trailing_axes(node), keep_dims=True)
    scaled = ops.divide(x, ops.sqrt(ops.add(mean, number(node.fields["epsilon"]))))
    network.define(node, _scale_and_shift(scaled, parameters))


@backend.converter("group_norm")
def group_norm(network: Network, node: Node) -> None:
    x, *parameters = network.operands(node)
    shape = node.inputs[0].shape
    groups = ops.reshape(x, network.sizes([shape[0], node.fields["groups"], -1]), special_zero=False)
    y = ops.reshape(_standardise(groups, integers([2]), node), network.sizes(shape), special_zero=False)
    network.define(node, _scale_and_shift(y, [per_channel(vector, node) for vector in parameters]))


@backend.converter("local_response_norm")
def local_response_norm(network: Network, node: Node) -> str | None:
    fields = node.fields
    if fields["size"] % 2 == 0 or len(node.inputs[0].shape) != 4:
        return "it takes only images, and an odd number of neighbouring channels"
    if not fields["bias"].is_integer():
        return "it would round the bias to a whole number"
    settings = (fields[name] for name in ("alpha", "beta", "bias", "size"))
    network.define(node, ops.lrn(*network.operands(node), integers([1]), *settings))
    return None


def per_channel(vector: Tensor, node: Node) -> Tensor:
    """Ready to broadcast along axis 1 of the node's result."""
    return ops.reshape(vector, integers([1, -1] + [1] * (len(node.outputs[0].shape) - 2)), special_zero=False)


def _trailing_axes(node: Node) -> Tensor:
    return integers(range(node.fields["axis"], len(node.inputs[0].shape)))


def _standardise(x: Tensor, axes: Tensor, node: Node) -> Tensor:
    return ops.mvn(x, axes, True, node.fields["epsilon"], "inside_sqrt")


def _scale_and_shift(x: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    for apply, parameter in zip([ops.multiply, ops.add], parameters, strict=False):
        x = apply(x, parameter)
    return x
