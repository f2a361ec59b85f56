"""Programs as passes and operators see them. Each member calls the packed function that C and C++ use for the same."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ferrule._functions import call as _call

__all__ = ["Builder", "Group", "ModelBuilder", "Node", "Program", "Size", "Target", "Value"]

_Result: TypeAlias = "Value | Sequence[Value] | None"
_Profile: TypeAlias = tuple[int, int, int | None]


class _Handle:
    """Only Ferrule makes these."""

    def __init__(self, native: object) -> None:
        self._native = native


class Size(_Handle):
    """A size that is not known until run time. It has `+ - * // %`, with ints and other sizes."""

    @property
    def profile(self) -> _Profile:
        """Its minimum, typical and maximum value. The last is None if there is no limit."""
        return tuple(_call("graph.profile", self._native))

    def __add__(self, other: Size | int) -> Size | int:
        return _arithmetic("add", self, other)

    def __sub__(self, other: Size | int) -> Size | int:
        return _arithmetic("sub", self, other)

    def __rsub__(self, other: int) -> Size | int:
        return _arithmetic("sub", other, self)

    def __mul__(self, other: Size | int) -> Size | int:
        return _arithmetic("mul", self, other)

    def __floordiv__(self, other: Size | int) -> Size | int:
        return _arithmetic("floor_div", self, other)

    def __rfloordiv__(self, other: int) -> Size | int:
        return _arithmetic("floor_div", other, self)

    def __mod__(self, other: Size | int) -> Size | int:
        return _arithmetic("floor_mod", self, other)

    def __rmod__(self, other: int) -> Size | int:
        return _arithmetic("floor_mod", other, self)

    __radd__ = __add__
    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return str(_call("graph.text", self._native))


class Value(_Handle):
    """A tensor of a program. Within one program or one call of a rule, `==` says whether two are the same."""

    @property
    def name(self) -> str:
        """Its name in the model, or ""."""
        return str(_call("graph.name", self._native))

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type."""
        return str(_call("graph.dtype", self._native))

    @property
    def shape(self) -> list[Size | int]:
        return [_wrap_sizes(size) for size in _call("graph.shape", self._native)]

    @property
    def profile(self) -> list[_Profile]:
        """The minimum, typical and maximum size of each axis. The last is None if there is no limit."""
        return [tuple(axis) for axis in _call("graph.profile", self._native)]

    @property
    def constant(self) -> np.ndarray[Any, Any] | None:
        """The elements, read-only, if they are known."""
        elements: np.ndarray[Any, Any] | None = _call("graph.constant", self._native)
        return elements

    @property
    def producer(self) -> Node | None:
        """None for an input."""
        node = _call("graph.producer", self._native)
        return None if node is None else Node(node)

    @property
    def uses(self) -> int:
        """How many times it is read. During a rewrite this is an estimate."""
        return int(_call("graph.uses", self._native))

    def match(self, pattern: str) -> list[Value] | None:
        """If a formula such as "mul(x, sigmoid(x))" makes this value: what its names stand for, in order."""
        found = _call("graph.match", self._native, pattern)
        return None if found is None else [Value(value) for value in found]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return int(_call("graph.id", self._native))


class _Computation(_Handle):
    @property
    def inputs(self) -> list[Value]:
        return [Value(value) for value in _call("graph.inputs", self._native)]

    @property
    def outputs(self) -> list[Value]:
        return [Value(value) for value in _call("graph.outputs", self._native)]


class Node(_Computation):
    """One use of an operator, with its `inputs` and `outputs`."""

    @property
    def op(self) -> str:
        """A primitive or composite of `ferrule list ops`."""
        return str(_call("graph.op", self._native))

    @property
    def name(self) -> str:
        """That of the node in the model that it came from, or ""."""
        return str(_call("graph.name", self._native))

    @property
    def fields(self) -> dict[str, Any]:
        return {name: _wrap_sizes(field) for name, field in _call("graph.fields", self._native)}


class Builder(_Handle):
    """Adds nodes for one call of a rule or converter. It and that call's nodes and values are of no use afterwards."""

    def add(self, op: str, /, *inputs: Value | np.ndarray[Any, Any] | float, **fields: Any) -> Any:
        """Returns the result, or a list if the node has none or several. Arrays and numbers become constants."""
        results = _call("graph.add", self._native, op, _unwrap(inputs), _unwrap(list(fields.items())))
        return Value(results[0]) if len(results) == 1 else [Value(result) for result in results]


class ModelBuilder(Builder):
    """What an importer reads a model's files with, and builds its program with."""

    file_name: str
    """That of the model's own file, without its folder. It is "" for a model that was given as bytes."""

    def __init__(self, native: object, file_name: str) -> None:
        super().__init__(native)
        self.file_name = file_name

    def read_file(self, name: str | None = None) -> bytes:
        """The model's own file, or another in its folder. Only files read this way count in the disk cache's key."""
        return bytes(_call("importing.read_file", self._native, name))

    def add_input(self, name: str, dtype: str, shape: Sequence[int | str | None]) -> Value:
        """An axis that is None or a name may have any size, which is the same wherever that name is used."""
        return Value(_call("importing.add_input", self._native, name, dtype, list(shape)))

    def start_node(self, name: str, op: str) -> None:
        """Errors, reports and profiles give this name and type to the nodes that are added from now on."""
        _call("importing.start_node", self._native, name, op)


class Program(_Computation):
    """A whole model, with its `inputs` and `outputs`. It never changes, and `str` gives it as program text."""

    @property
    def nodes(self) -> list[Node]:
        """In the order they run, with those of a branch or loop after the node that holds them."""
        return [Node(node) for node in _call("graph.nodes", self._native)]

    def rewrite(self, rule: Callable[[Builder, Node], _Result]) -> Program:
        """A copy in which each node's results are replaced by what `rule` returns for it, unless that is None."""
        return Program(_call("graph.rewrite", self._native, lambda to, node: _unwrap(rule(Builder(to), Node(node)))))

    def __str__(self) -> str:
        return str(_call("graph.text", self._native))


class Group(Program):
    """The nodes that a backend is given, as a program of their own, and what the model asks of the backend."""

    sizes: list[Size]
    """Each distinct symbolic size of its shapes and fields. The engine is passed their values, in this order."""
    threads: int
    options: dict[str, str]

    def __init__(self, native: object, sizes: list[object], threads: int, options: dict[str, str]) -> None:
        super().__init__(native)
        self.sizes = [Size(size) for size in sizes]
        self.threads = threads
        self.options = options


@dataclass(frozen=True)
class Target:
    """The machine that code is generated for."""

    name: str
    triple: str
    features: str
    """As LLVM spells them: "+avx2,+fma"."""
    vector_bytes: int


def _unwrap(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_unwrap(item) for item in value]
    return value._native if isinstance(value, _Handle) else value


def _wrap_sizes(field: Any) -> Any:
    if isinstance(field, list):
        return [_wrap_sizes(item) for item in field]
    return field if field is None or isinstance(field, int | float | str | np.ndarray) else Size(field)


def _arithmetic(operation: str, a: Size | int, b: Size | int) -> Size | int:
    result = _call("graph.size", operation, _unwrap(a), _unwrap(b))
    return result if isinstance(result, int) else Size(result)
