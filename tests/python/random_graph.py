"""Valid random ONNX graphs, each determined by its seed.

A graph is made for several runs at once. A size is a tuple with its value in each run, which is all that it takes to
tell whether an operator fits.
"""

import math
import random
from dataclasses import dataclass

import numpy as np
from onnx import helper, numpy_helper

RUNS = 4
FIXED_SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33]
MOST_ELEMENTS_IN_AN_OPERAND = 2_500_000


def fixed(size):
    return (size,) * RUNS


def is_fixed(size):
    return len(set(size)) == 1


def product(sizes):
    return tuple(math.prod(size[run] for size in sizes) for run in range(RUNS))


ONE = fixed(1)


@dataclass
class Value:
    """A tensor of the graph's float type."""

    name: str
    shape: list[tuple[int, ...]]

    @property
    def rank(self):
        return len(self.shape)

    @property
    def may_be_empty(self):
        return 0 in product(self.shape)


class TooLargeError(Exception):
    pass


class Graph:
    dtype = np.float32
    most_elements = 60_000

    def __init__(self, seed, has_specials=False):
        self.has_specials = has_specials
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.nodes, self.inputs, self.constants = [], [], []
        self.feeds = [{} for _ in range(RUNS)]
        self.symbols = {}

    def chance(self, probability=0.5):
        return self.random.random() < probability

    def pick(self, *choices):
        return self.random.choice(choices)

    def size(self):
        if self.chance(0.65):
            return fixed(self.pick(*FIXED_SIZES))
        if self.symbols and self.chance(0.3):
            return self.pick(*self.symbols)
        least = [0] if self.chance(0.3) else []
        return tuple(self.pick(*FIXED_SIZES, *least * 6) for _ in range(RUNS))

    def is_small(self, shape):
        return len(shape) <= 5 and max(product(shape)) <= self.most_elements

    def input_values(self, shape):
        return self.numbers.standard_normal(shape)

    def weight_values(self, shape, scale):
        return self.numbers.standard_normal(shape) * scale

    @property
    def element_type(self):
        return helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))

    def input(self, shape):
        name = f"x{len(self.inputs)}"
        declared = [s[0] if is_fixed(s) else self.symbols.setdefault(s, f"n{len(self.symbols)}") for s in shape]
        self.inputs.append(helper.make_tensor_value_info(name, self.element_type, declared))
        for run, feed in enumerate(self.feeds):
            feed[name] = self.input_values([size[run] for size in shape]).astype(self.dtype)
        return Value(name, list(shape))

    def constant(self, values, dtype=np.int64):
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, shape, scale=1.0):
        """A constant, or now and then an input. One whose size changes from run to run has to be."""
        if max(product(shape)) > MOST_ELEMENTS_IN_AN_OPERAND:
            raise TooLargeError
        if not all(map(is_fixed, shape)) or self.chance(0.2):
            return self.input(shape)
        values = self.weight_values([size[0] for size in shape], scale)
        return Value(self.constant(values, self.dtype), list(shape))

    def sizes(self, shape):
        """A shape as a tensor. What varies is read from another tensor, as exporters do it."""
        parts = [self.constant(s[:1]) if is_fixed(s) else self.add("Shape", self.input([s])) for s in shape]
        return self.add("Concat", *parts, axis=0) if parts else self.constant([])

    def add(self, op, *inputs, **attributes):
        names = [item.name if isinstance(item, Value) else item for item in inputs]
        self.nodes.append(helper.make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_specials(self):
        """Puts a NaN or an infinity into some inputs of the last two runs."""
        for feed in self.feeds[-2:]:
            for x in feed.values():
                if x.size > 0 and self.chance():
                    x.flat[self.random.randrange(x.size)] = self.pick(np.nan, np.inf, -np.inf)

    def model(self, outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "random", self.inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
