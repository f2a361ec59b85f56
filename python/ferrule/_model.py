import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from ferrule import _core, _pickling, _precision
from ferrule._errors import InputError
from ferrule._kernels import KernelSource, kernel_file
from ferrule._numbers import as_float
from ferrule._plugins import Plugin, load_plugins


class Serializable(Protocol):
    """An `onnx.ModelProto`, named so that Ferrule need not import onnx."""

    def SerializeToString(self) -> bytes: ...


ModelSource = str | os.PathLike[str] | bytes | bytearray | memoryview | Serializable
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
        if timeout is not None and not isinstance(timeout, float):
            timeout = as_float("timeout", "a number of seconds", timeout)
        if cancel is not None and not isinstance(cancel, _core.CancelToken):
            raise InputError(f"cancel must be a ferrule.CancelToken, not {cancel!r}")
        if type(inputs) is not dict:
            if not isinstance(inputs, Mapping):
                names = [port.name for port in self.inputs]
                raise InputError(f"expected a dict with the keys {names}, got {type(inputs).__name__}")
            inputs = dict(inputs)
        return self._native.run(inputs, timeout, cancel)

    def close(self) -> None:
        """Frees the model. Runs in progress finish first, without being waited for, and later ones raise InputError."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def report(self) -> dict[str, Any]:
        """The file's "nodes", the "kernels" that they became, and the "compiles" and "engine_builds" so far.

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


def load(
    model: ModelSource,
    *,
    shapes: Mapping[str, Sequence[SizeConstraint]] | None = None,
    fetch: Sequence[str] | None = None,
    target: str = "host",
    passes: Sequence[str] | None = None,
    disable_passes: Sequence[str] = (),
    plugins: Sequence[Plugin] = (),
    kernels: Sequence[KernelSource] = (),
    threads: int | None = None,
    recompile: bool = True,
    seed: int | None = None,
    precision: str = "float32",
    keep_float32: Sequence[str] = (),
    samples: Iterable[Mapping[str, Any]] | None = None,
    tolerance: float | None = None,
    backends: Sequence[str] = (),
    min_subgraph_size: int = 3,
    keep_native: Sequence[str] = (),
    strict: bool = False,
    backend_options: Mapping[str, Mapping[str, str]] | None = None,
    cache: bool | str | os.PathLike[str] = True,
    memory_limit: int | None = None,
    map_weights: bool = False,
) -> Model:
    """Compiles an ONNX model or program text, given as a path, as bytes or as a ModelProto.

    A Paddle model is given as the path of its .json or .pdmodel file, or of its folder.
    A .frl file, or its bytes, is loaded with no compile and takes only threads, memory_limit, map_weights, recompile
    and plugins.

    Args:
        shapes: For an input, a constraint on each axis: a size, (min, max), (min, typical, max), or None for any.
        fetch: The values to return in place of the model's outputs. Intermediate values may be named.
        target: The CPU to generate code for, or "cuda" for an NVIDIA GPU.
        passes: The passes to run in place of the usual ones. With `[]` the code is plain and slow.
        disable_passes: Passes to leave out.
        plugins: Shared libraries (.so), Python files (.py) or module names to load first. They stay in the process.
        kernels: Custom operators in the kernel script: paths, texts, or functions decorated by `ferrule.script`.
        threads: The most threads that one run uses. By default FERRULE_THREADS, or else every usable processor.
        recompile: Whether `run` may compile again for inputs that break an assumption. If not, it raises InputError.
        seed: For random operators that have no seed of their own.
        precision: "float32", "bf16" for matrix products and convolutions in bfloat16, or "auto" to give each of them
            the fastest of int8, bf16 and float32 that the tolerance allows. It prints what it finds to stderr.
            On a GPU, the backend "cudnn" takes "tf32", "float16" and "bf16".
        keep_float32: Operator types and node names that a lower precision leaves alone.
        samples: For "auto": real inputs, each as `run` takes them. Some tens are best, and 2 are the fewest.
        tolerance: For "auto": the most that one minus the cosine similarity to float32 may average. By default 0.01.
        backends: Vendor libraries to offload to, in order of preference, or ["auto"] to keep whichever is faster.
        min_subgraph_size: The fewest nodes that are worth offloading as a group.
        keep_native: Operator types and node names that are never offloaded.
        strict: Whether a fallback from a backend to native code is an error.
        backend_options: For a backend, its own options, such as {"openvino": {"device": "GPU"}}.
        cache: Whether to keep compiled models on disk, or the folder to keep them in.
        memory_limit: The most bytes that the model's runs may hold at once. Past it a run raises ResourceError.
        map_weights: Whether to map the weights of a .frl file or of an entry of the cache instead of copying them.
            Processes then share them, and the file must not be overwritten in place while the model is loaded.
    """
    samples = _precision.sample_list(samples)
    arguments = {name: value for name, value in locals().items() if name != "model"}
    if not isinstance(cache, bool | str | os.PathLike):
        raise InputError(f"the option cache must be True, False or a folder, not {cache!r}")
    load_plugins(plugins)
    options = _core.Options()
    settings = {
        "shapes": _size_ranges(shapes or {}),
        "fetch": fetch,
        "target": target,
        "passes": passes,
        "disable_passes": disable_passes,
        "kernels": _kernel_files(kernels),
        "threads": threads,
        "recompile": bool(recompile),
        "seed": seed,
        "precision": precision,
        "keep_float32": keep_float32,
        "tolerance": _precision.as_tolerance(tolerance),
        "backends": backends,
        "min_subgraph_size": min_subgraph_size,
        "keep_native": keep_native,
        "strict": bool(strict),
        "backend_options": backend_options,
        "cache": bool(cache),
        "cache_folder": os.fsencode(cache) if isinstance(cache, str | os.PathLike) else None,
        "memory_limit": memory_limit,
        "map_weights": bool(map_weights),
    }
    for name, value in settings.items():
        try:
            if value is not None:
                setattr(options, name, value)
        except TypeError:
            raise InputError(f"the option {name} cannot be {value!r}\n help: see help(ferrule.load)") from None
    for sample in samples:
        options.add_sample(sample)
    options.set_progress(_precision.show)
    loaded = Model(_core.Model(_source(model), options))
    loaded._origin = _pickling.Origin.of(model, arguments)
    return loaded


def _port(name: str, dtype: np.dtype[Any], shape: tuple[int | str | None, ...] | None, *flags: bool) -> Port:
    sizes = None if shape is None else tuple(UNNAMED if size is None else size for size in shape)
    return Port(name, dtype, sizes, *flags)


def _source(model: ModelSource) -> _core.Source:
    if isinstance(model, str | os.PathLike):
        return _core.Source.from_file(os.fsencode(model))
    if isinstance(model, bytes | bytearray | memoryview):
        return _core.Source.from_bytes(bytes(model))
    if hasattr(model, "SerializeToString"):
        return _core.Source.from_bytes(model.SerializeToString())
    raise InputError(f"expected a path, bytes or a ModelProto, got {type(model).__name__}")


def _kernel_files(kernels: Sequence[KernelSource]) -> list[_core.KernelFile]:
    if not isinstance(kernels, list | tuple):
        raise InputError(f"the option kernels must be a list, not {type(kernels).__name__}")
    return [kernel_file(source) for source in kernels]


def _size_ranges(shapes: Mapping[str, Sequence[SizeConstraint]]) -> dict[str, list[_core.SizeRange | None]]:
    try:
        return {name: [_size_range(constraint) for constraint in shape] for name, shape in shapes.items()}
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
