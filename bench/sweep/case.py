"""One case of the sweep: a few lines of ONNX text, from which a model and its inputs are made at any sizes."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from string import Template
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, parser

from bench.arrays import Array, Feed

Sizes = Mapping[str, int]
Filler = Callable[[np.random.Generator, list[int], Sizes], Array]  # from a tensor's shape and the case's sizes

OPSET = 20
TENSOR = re.compile(r"(\w+)\[([^]]*)] (\w+)")


@dataclass(frozen=True)
class Case:
    """Names have a meaning by their case, in `tensors` and `sizes` alike.

    A tensor in capitals is a weight, and any other an input. A size in capitals belongs to the architecture, as
    channels do, and any other is left open in the dynamic model. `$C` in the nodes stands for the size C. The outputs
    are `y` and, if there is one, `z`.
    """

    name: str
    tensors: str  # as in "float[n,C] x, float[C] W"
    nodes: str
    sizes: Sizes
    constants: Mapping[str, Any] = field(default_factory=dict)
    fillers: Mapping[str, Filler] = field(default_factory=dict)  # for tensors that cannot hold just any numbers

    def redrawn(self, seed: int) -> "Case":
        """The case with each size but 1 multiplied by 0.5 to 1.7. A filter on the cases does not change the draw."""
        random = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        drawn = {name: max(round(size * 2 ** random.uniform(-1, 0.75)), 2) for name, size in self.sizes.items()}
        return replace(self, sizes={name: 1 if self.sizes[name] == 1 else size for name, size in drawn.items()})

    def build(self, is_dynamic: bool) -> tuple[onnx.ModelProto, Feed]:
        random = np.random.default_rng(0)
        weights = {name: _constant(value) for name, value in self.constants.items()}
        feed: Feed = {}
        inputs = []
        for element, dimensions, name in TENSOR.findall(self.tensors):
            axes = dimensions.split(",")
            shape = [int(self.sizes.get(axis, axis)) for axis in axes]
            dtype = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(element.upper()))
            filler = self.fillers.get(name)
            values = (filler(random, shape, self.sizes) if filler else _any_numbers(random, shape, dtype)).astype(dtype)
            (weights if name.isupper() else feed)[name] = values
            if not name.isupper():
                stated = [a if is_dynamic and a.islower() else str(size) for a, size in zip(axes, shape, strict=True)]
                inputs.append(f"{element}[{','.join(stated)}] {name}")

        outputs = "y, z" if re.search(r"\bz = ", self.nodes) else "y"
        nodes = Template(self.nodes).substitute(self.sizes).replace(";", "\n")
        header = f'<ir_version: 9, opset_import: ["": {OPSET}]>'
        model = parser.parse_model(f"{header} sweep ({', '.join(inputs)}) => ({outputs}) {{ {nodes} }}")
        model.graph.initializer.extend(numpy_helper.from_array(values, name) for name, values in weights.items())
        return onnx.shape_inference.infer_shapes(model, strict_mode=True), feed


def below(size: str) -> Filler:
    """Indices into an axis of that size."""
    return lambda random, shape, sizes: random.integers(0, sizes[size], shape)


def distinct_below(size: str) -> Filler:
    """Indices that do not repeat, since the winner among a scatter's repeated updates is not defined."""
    return lambda random, shape, sizes: random.permutation(sizes[size])[: np.prod(shape)].reshape(shape)


def between(low: float, high: float) -> Filler:
    return lambda random, shape, _: random.uniform(low, high, shape)


def true_for(share: float) -> Filler:
    return lambda random, shape, _: random.random(shape) < share


def boxes_within(side: float, largest: float) -> Filler:
    """Two corners of each box, along the last axis."""

    def fill(random: np.random.Generator, shape: list[int], _: Sizes) -> Array:
        corner = random.uniform(0, side - largest, [*shape[:-1], 2])
        return np.concatenate([corner, corner + random.uniform(1, largest, corner.shape)], axis=-1)

    return fill


def _any_numbers(random: np.random.Generator, shape: list[int], dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return random.standard_normal(shape, np.float32)
    return random.integers(0, 2 if dtype.kind == "b" else 100, shape)


def _constant(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(np.float32) if array.dtype == np.float64 else array
