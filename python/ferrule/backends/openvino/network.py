"""The OpenVINO network that converters add to, and the backend that they are registered with."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import ferrule
from ferrule.graph import Group, Node, Size, Value

from .checks import values_to_watch
from .engine import Engine, shared_tensor
from .library import Tensor, ops, ov

_LARGEST_BOUNDED_TENSOR = 2**30


class Network:
    def __init__(self, group: Group) -> None:
        self._group = group
        self._tensors: dict[Value, Tensor] = {}
        self._size_parameters: dict[Size, Tensor] = {}

    def __getitem__(self, value: Value) -> Tensor:
        if value not in self._tensors:
            elements = value.constant
            if elements is None:
                self._tensors[value] = ops.parameter(_partial_shape(value), np.dtype(value.dtype))
            else:
                self._tensors[value] = ov.op.Constant(shared_tensor(elements), shared_memory=True)
        return self._tensors[value]

    def operands(self, node: Node, dtypes: Sequence[str] = ("float32",)) -> list[Tensor]:
        """The node's inputs. Other types are refused, since OpenVINO would compute with narrower ones."""
        for value in node.inputs:
            if value.dtype not in dtypes:
                raise ferrule.UnsupportedError(f"it takes {' or '.join(dtypes)}, not {value.dtype}")
        return [self[value] for value in node.inputs]

    def define(self, node: Node, result: Tensor) -> None:
        if any(0 in value.shape for value in node.inputs + node.outputs):
            raise ferrule.UnsupportedError("it takes no empty tensors")
        self._tensors[node.outputs[0]] = result

    def sizes(self, sizes: Sequence[Size | int]) -> Tensor:
        """An int64 vector."""
        if all(isinstance(size, int) for size in sizes):
            return integers(sizes)
        return ops.concat([integers([size]) if isinstance(size, int) else self._size(size) for size in sizes], 0)

    def _size(self, size: Size) -> Tensor:
        # OpenVINO can reason about a size that it reads from a shape. Any other is one more input.
        if size in self._input_axes:
            value, axis = self._input_axes[size]
            return ops.gather(ops.shape_of(self[value]), integers([axis]), integers(0))
        if size not in self._size_parameters:
            self._size_parameters[size] = ops.parameter([1], np.int64)
        return self._size_parameters[size]

    @functools.cached_property
    def _input_axes(self) -> dict[Size | int, tuple[Value, int]]:
        return {size: (value, axis) for value in self._group.inputs for axis, size in enumerate(value.shape)}

    def build(self) -> Engine:
        group = self._group
        results = [self[value] for value in group.outputs]
        # A sum is finite only if all its terms are.
        totals = [ops.reduce_sum(self[value], integers(range(len(value.shape)))) for value in values_to_watch(group)]
        if totals:
            results.append(functools.reduce(ops.add, totals))
        parameters = [self[value] for value in group.inputs] + list(self._size_parameters.values())
        model = ov.Model([ops.result(result) for result in results], parameters)
        return Engine(model, group, [group.sizes.index(size) for size in self._size_parameters])


def integers(values: Any) -> Tensor:
    return ops.constant(np.array(values, np.int64))


def number(value: float) -> Tensor:
    return ops.constant(np.array(value, np.float32))


def _partial_shape(value: Value) -> Any:
    bounds = [(least, most) for least, _, most in value.profile]
    # OpenVINO works out the size of the largest tensors, and fails if that overflows.
    if math.prod(most or math.inf for _, most in bounds) > _LARGEST_BOUNDED_TENSOR:
        bounds = [(least, most if most == least else -1) for least, most in bounds]
    return ov.PartialShape([ov.Dimension(least, most) for least, most in bounds])


backend = ferrule.Backend("openvino", ov.__version__, Network)
