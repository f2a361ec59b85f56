"""A backend that runs dense layers in NumPy. docs/write-a-backend.md walks through it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import ferrule
from ferrule.graph import Group, Node

Arrays = list[np.ndarray[Any, Any]]


class Network:
    """A list of steps, each of which calls a function on some values to make another."""

    def __init__(self, group: Group) -> None:
        self.group = group
        self.steps: list[tuple[Callable[..., Any], Node]] = []

    def build(self) -> Callable[[Arrays, Arrays, list[int]], None]:
        steps = [(function, node.inputs, node.outputs[0]) for function, node in self.steps]
        constants = {x: x.constant for _, operands, _ in steps for x in operands if x.constant is not None}
        group_inputs, group_outputs = self.group.inputs, self.group.outputs

        def engine(inputs: Arrays, outputs: Arrays, sizes: list[int]) -> None:
            arrays = constants | dict(zip(group_inputs, inputs, strict=True))
            for function, operands, result in steps:
                arrays[result] = function(*[arrays[x] for x in operands])
            for value, output in zip(group_outputs, outputs, strict=True):
                output[...] = arrays[value]

        return engine


backend = ferrule.Backend("numpy", np.__version__, Network)

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "tanh": np.tanh}


@backend.converter(*ARITHMETIC)
def convert_arithmetic(network: Network, node: Node) -> None:
    network.steps.append((ARITHMETIC[node.op], node))


@backend.converter("matmul")
def convert_matmul(network: Network, node: Node) -> str | None:
    if node.outputs[0].dtype != "float32":
        return "it is not float32"
    equation = node.fields["equation"]
    network.steps.append((lambda a, b, bias=0: np.einsum(equation, a, b, optimize=True) + bias, node))
    return None


@backend.converter("reshape")
def convert_reshape(network: Network, node: Node) -> int:
    shape: list[Any] = node.fields["shape"]
    network.steps.append((lambda x: x.reshape(shape), node))
    return ferrule.Backend.SHAPE_SPECIFIC


@backend.converter("transpose", versions="<2")
def convert_transpose(network: Network, node: Node) -> None:
    network.steps.append((partial(np.transpose, axes=node.fields["permutation"]), node))


@backend.converter("transpose", versions=">=2")
def convert_permute_dims(network: Network, node: Node) -> None:
    network.steps.append((partial(np.permute_dims, axes=node.fields["permutation"]), node))
