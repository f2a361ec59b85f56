import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from ferrule import _core, _pickling, _precision
from ferrule._errors import InputError
from ferrule._kernels import KernelSource, kernel_file
from ferrule._numbers import as_float
from ferrule._plugins import load_plugins
from ferrule._stream import Stream


class Serializable(Protocol):
    """An `onnx.ModelProto`, named so that Ferrule need not import onnx."""

    def SerializeToString(self) -> bytes: ...


class Exported(Protocol):
    """A `torch.export.ExportedProgram`, named so that Ferrule need not import PyTorch."""

    @property
    def graph_signature(self) -> Any: ...


ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable | Exported | _core.Source
SizeConstraint = int | tuple[int, int] | tuple[int, int, int] | None


class _Unnamed(str):
    """Lets a size with no name be told from one that the file itself names "?"."""


UNNAMED = _Unnamed("?")


@dataclass(frozen=True)
class Port:
    """An input or output of a model."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...] | None
    """For each axis its size or its name, which is "?" if the file gives none. None when not even the rank is known."""
    is_sequence: bool = False
    """Its value is a list of arrays."""
    is_optional: bool = False
    """Its value may be None."""
    key_dtype: np.dtype[Any] | None = None
    """Set if its value is a dict, or with `is_sequence` a list of dicts. `dtype` is then the type of their values."""


class Model:
    """A compiled model, as `load` returns it. Any number of threads may run it at once."""

    inputs: list[Port]
    overridable_inputs: list[Port]
    """The inputs for which the model holds a value of its own. `run` accepts them and does not need them."""
    outputs: list[Port]
    metadata: dict[str, str]
    _origin: _pickling.Origin

    def __init__(self, native: _core.Model) -> None:
        self._native = native
        inputs = native.inputs()
        self.inputs = [_port(*row[:-1]) for row in inputs if not row[-1]]
        self.overridable_inputs = [_port(*row[:-1]) for row in inputs if row[-1]]
        self.outputs = [_port(*row[:-1]) for row in native.outputs()]
        self.metadata = native.metadata()

    def run(
        self, inputs: Mapping[str, Any], *, timeout: float | None = None, cancel: _core.CancelToken | None = None
    ) -> dict[str, Any]:
        """Returns the outputs by name, in the model's order. The arrays are fresh, writable and the caller's.

        With a GPU target, an input may be any array on the GPU that speaks DLPack. If one is, the outputs that are
        arrays of numbers stay there, as DeviceArrays.

        The run stops and raises Cancelled after `timeout` seconds, or when the CancelToken `cancel` is cancelled.
        """
        return self._native.run(*self._run_arguments(inputs, timeout, cancel))

    def _run_arguments(
        self, inputs: Mapping[str, Any], timeout: float | None, cancel: _core.CancelToken | None
    ) -> tuple[dict[str, Any], float | None, _core.CancelToken | None]:
        if timeout is not None and not isinstance(timeout, float):
            timeout = as_float("timeout", "a number of seconds", timeout)
        if cancel is not None and not isinstance(cancel, _core.CancelToken):
            raise InputError(f"cancel must be a ferrule.CancelToken, not {cancel!r}")
        if type(inputs) is not dict:
            if not isinstance(inputs, Mapping):
                names = [port.name for port in self.inputs]
                raise InputError(f"expected a dict with the keys {names}, got {type(inputs).__name__}")
            inputs = dict(inputs)
        return inputs, timeout, cancel

    def stream(self, carry: Mapping[str, str] | None = None) -> Stream:
        """Starts a series of runs in which some outputs stay inside and feed the next run.

        `carry` maps the name of each such output to that of its input. The usual names, such as "present.0.key" for
        "past_key_values.0.key", need none.
        """
        if carry is not None:
            if not isinstance(carry, Mapping) or not all(isinstance(name, str) for name in (*carry, *carry.values())):
                raise InputError(f"carry must map the names of outputs to those of inputs, and is {carry!r}")
            carry = dict(carry)
        return Stream(self, _core.Stream(self._native, carry))

    def close(self) -> None:
        """Frees the model. Runs in progress finish first, without being waited for, and later ones raise InputError."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def report(self) -> dict[str, Any]:
        """The file's "nodes", the "kernels" that they became, and the "compiles" and "engine_builds" so far.

        "padding" says whether padded tokens are "skipped" and, if not, the "reason".
        With `precision="auto"`, "precision" has what was chosen, its error and its speed-up.
        """
        return self._native.report()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .frl file with every variant compiled so far. `load` and the C runtime run it as it is.

        A path that leads to an existing file of another kind, such as the model's source, raises InputError.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"expected a path, got {type(path).__name__}")
        self._native.save(os.fsencode(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return _pickling.reduce(self)

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(port.name for port in ports) for ports in (self.inputs, self.outputs))
        return f"<ferrule.Model ({inputs}) -> ({outputs})>"


def load(model: ModelSource, **options: Any) -> Model:
    """Compiles an ONNX model or program text, given as a path, as bytes or as a ModelProto.

    A PyTorch model is given as the result of `torch.export.export`, or as the .pt2 file that it was saved to.
    A Paddle model is given as the path of its .json or .pdmodel file, or of its folder. A .frl file, or its bytes, is
    loaded with no compile.

    An axis of `shapes` is a size, (min, max), (min, typical, max) or None, as in `shapes={"x": (1, (1, 512))}`.
    `kernels` are paths, texts, or functions decorated by `ferrule.script`. Each of `samples` is a dict, as `run` takes.

    Options:
    """
    if unknown := sorted(options.keys() - _core.OPTIONS.keys()):
        raise TypeError(f"load() got an unexpected keyword argument {unknown[0]!r}")
    options["samples"] = _precision.sample_list(options.get("samples"))
    load_plugins(options.get("plugins", ()))
    loaded = Model(_core.Model(_source(model), _native_options(options)))
    loaded._origin = _pickling.Origin.of(model, options)
    return loaded


if load.__doc__ is not None:
    load.__doc__ += "".join(f"    {name}: {text}.\n    " for name, (text, _) in _core.OPTIONS.items())


def _native_options(given: Mapping[str, Any]) -> _core.Options:
    settings = {name: _CONVERTERS[name](value) if name in _CONVERTERS else value for name, value in given.items()}
    if isinstance(cache := given.get("cache", True), str | os.PathLike):
        settings["cache_folder"] = os.fsencode(cache)
    elif not isinstance(cache, bool):
        raise InputError(f"the option cache must be True, False or a folder, not {cache!r}")
    options = _core.Options()
    for name, value in settings.items():
        if not options.set(name, value):
            raise InputError(f"the option {name} cannot be {value!r}\n help: see help(ferrule.load)")
    options.set_progress(_precision.show)
    return options


def _port(name: str, dtype: np.dtype[Any], shape: tuple[int | str | None, ...] | None, *rest: Any) -> Port:
    sizes = None if shape is None else tuple(UNNAMED if size is None else size for size in shape)
    return Port(name, dtype, sizes, *rest)


def _source(model: ModelSource) -> _core.Source:
    if isinstance(model, str | os.PathLike):
        return _core.Source.from_file(os.fsencode(model))
    if isinstance(model, bytes | bytearray | memoryview):
        return _core.Source.from_bytes(bytes(model))
    if hasattr(model, "SerializeToString"):
        return _core.Source.from_bytes(model.SerializeToString())
    if isinstance(model, _core.Source):
        return model
    if (torch := sys.modules.get("torch")) and isinstance(model, torch.export.ExportedProgram):
        from ferrule._torch.exported import source_of  # It imports PyTorch.

        return source_of(model)
    if torch and isinstance(model, torch.nn.Module):
        raise InputError(
            "a torch.nn.Module must be traced first\n"
            ' help: load torch.export.export(model, arguments), or call torch.compile(model, backend="ferrule")'
        )
    raise InputError(f"expected a path, bytes or a ModelProto, got {type(model).__name__}")


def _kernel_files(kernels: Sequence[KernelSource]) -> list[_core.KernelFile]:
    if not isinstance(kernels, list | tuple):
        raise InputError(f"the option kernels must be a list, not {type(kernels).__name__}")
    return [kernel_file(source) for source in kernels]


def _size_ranges(shapes: Mapping[str, Sequence[SizeConstraint]] | None) -> dict[str, list[_core.SizeRange | None]]:
    try:
        return {name: [_size_range(constraint) for constraint in shape] for name, shape in (shapes or {}).items()}
    except (TypeError, AttributeError):
        raise InputError(
            f"the option shapes cannot be {shapes!r}\n"
            " help: map each name to a tuple with a size, (min, max), (min, typical, max) or None for each axis"
        ) from None


def _size_range(constraint: Any) -> _core.SizeRange | None:
    match constraint:
        case None:
            return None
        case (low, high):
            return _core.SizeRange(low, high, None)
        case (low, typical, high):
            return _core.SizeRange(low, high, typical)
        case size:
            return _core.SizeRange(size, size, None)


# For the options whose values in Python are not those of the native ones.
_CONVERTERS: dict[str, Callable[[Any], object]] = {
    "shapes": _size_ranges,
    "kernels": _kernel_files,
    "tolerance": _precision.as_tolerance,
}
