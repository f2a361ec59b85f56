import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule import _core
from ferrule._errors import InputError


@dataclass(frozen=True, repr=False)
class ScriptFunction:
    """What the decorators of `ferrule.script` make of a function."""

    file: str
    source: str


KernelSource = str | os.PathLike[str] | ScriptFunction


def kernel_file(source: KernelSource) -> _core.KernelFile:
    if isinstance(source, ScriptFunction):
        return _core.KernelFile.from_text(source.file, source.source)
    if isinstance(source, str) and ("\n" in source or "\r" in source):
        return _core.KernelFile.from_text("<string>", source)
    if isinstance(source, str | os.PathLike):
        return _core.KernelFile.from_file(os.fsencode(source))
    raise InputError(
        f"expected a path, a script's text, or a function decorated by ferrule.script, got {type(source).__name__}"
    )


def compile_kernel(source: KernelSource, *, name: str | None = None, threads: int | None = None) -> Callable[..., None]:
    """Compiles a kernel, given as a decorated function, as text, or as a path.

    The result takes a NumPy or DLPack array for each buffer and a number for each scalar, and writes in place.

    Args:
        name: The function to compile, if there are several.
        threads: The most threads that a call uses. By default FERRULE_THREADS, or else every usable processor.
    """
    file = kernel_file(source)
    try:
        native = _core.Kernel(file, name, threads)
    except TypeError:
        raise InputError(f"name must be a string and threads a number, not {name!r} and {threads!r}") from None
    parameters = native.parameters()

    def kernel(*arguments: Any) -> None:
        values = [_without_dlpack(argument) for argument in arguments]
        for value, (parameter, is_written) in zip(values, parameters, strict=False):
            if is_written and not (isinstance(value, np.ndarray) and value.flags.carray and value.dtype.isnative):
                raise InputError(f"{parameter} is written to, so it must be a writable, contiguous and aligned array")
        native.run(values)

    kernel.__name__ = kernel.__qualname__ = native.name()
    return kernel


def _without_dlpack(argument: Any) -> Any:
    if isinstance(argument, np.ndarray) or not hasattr(argument, "__dlpack__"):
        return argument
    try:
        return np.from_dlpack(argument)
    except (BufferError, RuntimeError) as error:
        raise InputError(f"a {type(argument).__name__} cannot be read through DLPack: {error}") from error
