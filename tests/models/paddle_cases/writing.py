"""What the cases are written with."""

import importlib
from dataclasses import dataclass

import numpy as np

# The sizes that named axes take in each run.
SIZES = {"n": (2, 1, 3), "h": (9, 12, 7), "w": (11, 8, 15)}
CASES = {}
# Pairs of a value in the saved program, and the one that takes its place when Paddle answers.
STAND_INS = []


class LazyModule:
    """Lets the tests list the cases without loading Paddle."""

    def __init__(self, name):
        self.__name = name

    def __getattr__(self, attribute):
        return getattr(importlib.import_module(self.__name), attribute)


paddle = LazyModule("paddle")
F = LazyModule("paddle.nn.functional")


@dataclass
class Input:
    shape: tuple
    dtype: str = "float32"
    low: float = -3
    high: float = 3

    def sample(self, run, random):
        shape = [SIZES[size][run] if isinstance(size, str) else size for size in self.shape]
        return random.uniform(self.low, self.high, shape).astype(self.dtype)


def reals(*shape, low=-3, high=3):
    return Input(shape, "float32", low, high)


def integers(*shape, low=0, high, dtype="int64"):
    return Input(shape, dtype, low, high)


IMAGE = reals("n", 4, "h", "w")
ROWS = reals("n", "h", 6)


def case(*inputs, formats=("json", "pdmodel")):
    def add(function):
        CASES[function.__name__] = (function, inputs, formats)

    return add


def uniform(low=-1.0, high=1.0):
    return paddle.nn.initializer.Uniform(low, high)


def weight(*shape, low=-1.0, high=1.0):
    return paddle.static.create_parameter(shape, "float32", default_initializer=uniform(low, high))


def known(values, dtype="float32"):
    """A parameter with these values."""
    values = np.array(values, dtype)
    return paddle.static.create_parameter(values.shape, dtype, default_initializer=paddle.nn.initializer.Assign(values))


def legacy_op(name, inputs, outputs=("Out",), dtypes=None, **attributes):
    """An operator that old exports have and today's Python API does not write."""
    helper = paddle.base.layer_helper.LayerHelper(name)
    results = [helper.create_variable_for_type_inference(dtype) for dtype in dtypes or ["float32"] * len(outputs)]
    helper.append_op(type=name, inputs=inputs, outputs=dict(zip(outputs, results, strict=True)), attrs=attributes)
    return results if len(results) > 1 else results[0]


def is_json():
    return not paddle.__version__.startswith("2.")


def convert_to_static(function):
    """The function with its Python loops and branches turned into Paddle's."""
    return paddle.jit.dy2static.convert_call_func.convert_to_static(function)


def operator(name, inputs, outputs=("Out",), dtypes=None, **attributes):
    """An operator with no Python function of its own. The inputs and attributes must be in Paddle 3's order."""
    if is_json():
        return getattr(paddle._C_ops, name)(*inputs.values(), *attributes.values())
    given = {slot: value for slot, value in inputs.items() if value is not None}
    return legacy_op(name, given, outputs, dtypes, **attributes)
