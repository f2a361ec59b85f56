"""What a backend that is written in Python registers itself with. docs/backends.md describes it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeVar

import numpy as np

from ferrule import _core
from ferrule._errors import InputError
from ferrule._functions import call
from ferrule._plugins import _require_callable
from ferrule.graph import Group, Node

_Arrays = list[np.ndarray[Any, Any]]
_Converter = TypeVar("_Converter", bound=Callable[[Any, Node], int | str | None])


@dataclass(frozen=True)
class _Held:
    """Carries a network through native code as it is, even if it is a list or can be called."""

    network: Any


class Backend:
    """Registers a library that can run parts of a model, for `load(..., backends=[name])`.

    `version` is the library's. `network(group)` makes an empty network for the converters to add to. Its method
    `build()` returns the engine, a function `engine(inputs, outputs, sizes)` that fills the output arrays.
    """

    SHAPE_SPECIFIC: Final = 1
    """What a converter returns if its work must be done again when the shapes of the inputs change."""

    def __init__(self, name: str, version: str, network: Callable[[Group], Any], *, override: bool = False) -> None:
        def start(group: object, sizes: list[object], threads: int, options: list[Any]) -> _Held:
            return _Held(network(Group(group, sizes, threads, dict(options))))

        _require_callable(network)
        call("plugin.add_backend", name, version, start, _build, bool(override))
        self.name: Final = name
        self.version: Final = version

    def converter(self, *ops: str, versions: str | None = None) -> Callable[[_Converter], _Converter]:
        """Decorates `convert(network, node)` for these operators, and these versions of the library or any.

        It returns None or `SHAPE_SPECIFIC` once it has added the node, or else a string that says why it cannot.
        """
        if not ops or not all(isinstance(op, str) for op in ops):
            raise InputError('a converter needs the names of its operators\n help: write @backend.converter("add")')

        def register(convert: _Converter) -> _Converter:
            _require_callable(convert)
            for op in ops:
                call(
                    "plugin.add_converter",
                    self.name,
                    op,
                    versions,
                    lambda held, node: convert(held.network, Node(node)),
                )
            return convert

        return register


def _build(held: _Held) -> Callable[[_Arrays, _Arrays, list[int]], object]:
    engine = held.network.build()
    _require_callable(engine)
    return lambda inputs, outputs, sizes: engine(inputs, [_core.writable(output) for output in outputs], sizes)
