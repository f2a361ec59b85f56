"""Convolution and pooling."""

from typing import Any

import ferrule
from ferrule.graph import Node

from .library import Tensor, ops
from .network import Network, backend, integers, number
from .norms import per_channel


@backend.converter("conv")
def conv(network: Network, node: Node) -> None:
    x, weights, *bias = _window_operands(network, node)
    fields = node.fields
    before, after = fields["before"], fields["after"]
    if not _is_fixed(before + after) or min(before + after) < 0:
        x = ops.pad(x, network.sizes([0, 0, *before]), network.sizes([0, 0, *after]), "constant", number(0))
        before = after = [0] * len(before)
    convolve = ops.convolution if fields["groups"] == 1 else ops.group_convolution
    y = convolve(x, _stacked(weights, node), fields["strides"], before, after, fields["dilations"])
    network.define(node, ops.add(y, per_channel(bias[0], node)) if bias else y)


@backend.converter("conv_transpose")
def conv_transpose(network: Network, node: Node) -> int | str | None:
    x, weights, *bias = _window_operands(network, node)
    fields = node.fields
    if not _is_fixed(fields["before"] + fields["after"]):
        return ferrule.Backend.SHAPE_SPECIFIC
    # What is cut from the end is negative where the model asks for output padding.
    after = [max(amount, 0) for amount in fields["after"]]
    extension = [max(-amount, 0) for amount in fields["after"]]
    _require_modest_padding(node, node.inputs[1].shape[2:], after)
    if any(amount >= stride for amount, stride in zip(extension, fields["strides"], strict=True)):
        return "it takes no output padding as wide as the stride"
    convolve = ops.convolution_backprop_data if fields["groups"] == 1 else ops.group_convolution_backprop_data
    y = convolve(
        x,
        _stacked(weights, node),
        fields["strides"],
        pads_begin=fields["before"],
        pads_end=after,
        dilations=fields["dilations"],
        output_padding=extension,
    )
    network.define(node, ops.add(y, per_channel(bias[0], node)) if bias else y)
    return None


@backend.converter("max_pool", "average_pool")
def pool(network: Network, node: Node) -> int | str | None:
    (x,) = _window_operands(network, node)
    fields = node.fields
    before, after = fields["before"], fields["after"]
    if max(fields["dilations"]) > 1:
        return "it pools only without dilation"
    if not _is_fixed(before + after):
        return ferrule.Backend.SHAPE_SPECIFIC
    _require_modest_padding(node, fields["window"], after)
    counts_padding = fields.get("count_padding", False) and any(before + after)
    if fields["ceil_mode"]:
        if counts_padding:
            return "it cannot count the padding without counting what ceil_mode adds"
        # OpenVINO's own rounding up may keep a window that starts after the input.
        axes = zip(after, fields["strides"], fields["window"], strict=True)
        after = [min(amount + stride - 1, taps - 1) for amount, stride, taps in axes]
    if node.op == "max_pool":
        y = ops.max_pool(x, fields["strides"], fields["dilations"], before, after, fields["window"]).output(0)
    else:
        y = ops.avg_pool(x, fields["strides"], before, after, fields["window"], exclude_pad=not counts_padding)
    network.define(node, y)
    return None


def _is_fixed(sizes: list[Any]) -> bool:
    return all(isinstance(size, int) for size in sizes)


def _window_operands(network: Network, node: Node) -> list[Tensor]:
    if not 1 <= len(node.fields["strides"]) <= 3:
        raise ferrule.UnsupportedError("it takes 1 to 3 spatial axes")
    if not all(_is_fixed(value.shape) for value in node.inputs[1:]) or not _is_fixed(node.inputs[0].shape[1:2]):
        raise ferrule.UnsupportedError("it takes only channels and weights of a fixed size")
    return network.operands(node)


def _require_modest_padding(node: Node, taps: list[Any], after: list[int]) -> None:
    for count, dilation, *amounts in zip(taps, node.fields["dilations"], node.fields["before"], after, strict=True):
        if not all(0 <= amount <= (count - 1) * dilation for amount in amounts):
            raise ferrule.UnsupportedError("it takes no padding that is negative or as wide as the window")


def _stacked(weights: Tensor, node: Node) -> Tensor:
    """With the first axis split into groups."""
    groups = node.fields["groups"]
    if groups == 1:
        return weights
    return ops.reshape(weights, integers([groups, -1, *node.inputs[1].shape[1:]]), special_zero=False)
