"""A model pickles as its artifact, so whoever unpickles it compiles nothing.

The pickle also says where the model came from, for a machine that cannot run the artifact.
"""

import copy
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrule import _core
from ferrule._errors import Error, UnsupportedError
from ferrule._kernels import KernelSource, ScriptFunction
from ferrule._plugins import Plugin

if TYPE_CHECKING:
    from ferrule._model import Model

RUN_TIME_OPTIONS = {name for name, (_, is_for_runs) in _core.OPTIONS.items() if is_for_runs}
# In place of the digest of files that were written to after the model was loaded. No source matches it.
OVERWRITTEN = "overwritten"


@dataclass(frozen=True)
class Origin:
    """The call of `load` that made a model, in a form that means the same in another process."""

    path: str | None
    """None for a model that was given as bytes."""
    options: dict[str, Any]
    digest: str | None = None
    """Of the files that the model was compiled from. None until it is first pickled, and empty for a .frl."""

    @staticmethod
    def of(model: object, options: Mapping[str, Any]) -> "Origin":
        path = str(Path(model).absolute()) if isinstance(model, str | os.PathLike) else None
        portable = {
            "shapes": {name: list(shape) for name, shape in (options.get("shapes") or {}).items()},
            "backend_options": {name: dict(own) for name, own in (options.get("backend_options") or {}).items()},
            "plugins": [_portable_plugin(plugin) for plugin in options.get("plugins", ())],
            "kernels": [_portable_kernels(source) for source in options.get("kernels", ())],
        }
        return Origin(path, copy.deepcopy({**options, **portable}))


def reduce(model: "Model") -> tuple[Callable[[bytes, Origin], "Model"], tuple[bytes, Origin]]:
    artifact = model._native.to_bytes()
    if model._origin.digest is None:
        try:
            digest = model._native.source_digest()
        except Error:
            digest = OVERWRITTEN
        model._origin = replace(model._origin, digest=digest)
    return restore, (artifact, model._origin)


def restore(artifact: bytes, origin: Origin) -> "Model":
    """Stored pickles name this function and `Origin`, so neither may move."""
    from ferrule._model import load  # It imports this module.

    try:
        model = load(artifact, **{name: origin.options[name] for name in RUN_TIME_OPTIONS & origin.options.keys()})
    except UnsupportedError as refusal:
        model = _compile_again(origin, refusal)
    model._origin = origin
    return model


def _compile_again(origin: Origin, refusal: UnsupportedError) -> "Model":
    from ferrule._model import load

    def failure(reason: str) -> UnsupportedError:
        return UnsupportedError(
            f"the pickled model cannot run here: {_cause_of(refusal)}. It cannot be compiled again, because {reason}\n"
            " help: load it from a path that every machine can read, or with a target that every machine has"
        )

    if not origin.digest:
        raise failure("it was loaded from a .frl file") from None
    if origin.path is None:
        raise failure("it was loaded from memory and has no source path") from None
    try:
        model = load(origin.path, **{**origin.options, "target": "host"})
    except Error as error:
        raise failure(f'its source "{origin.path}" cannot be loaded here: {_cause_of(error)}') from None
    if model._native.source_digest() != origin.digest:
        raise failure(f'its source "{origin.path}" holds a different model here') from None
    return model


def _cause_of(error: Error) -> str:
    return str(error).partition("\n help: ")[0]


def _portable_plugin(plugin: Plugin) -> str:
    if isinstance(plugin, ModuleType):
        return plugin.__name__
    is_module_name = isinstance(plugin, str) and not Path(plugin).is_file()
    return os.fspath(plugin) if is_module_name else str(Path(plugin).absolute())


def _portable_kernels(source: KernelSource) -> ScriptFunction:
    """The text itself, since the file may be absent or different on another machine."""
    if isinstance(source, ScriptFunction):
        return source
    if isinstance(source, str) and ("\n" in source or "\r" in source):
        return ScriptFunction("<string>", source)
    return ScriptFunction(os.fspath(source), Path(source).read_text(encoding="utf-8", errors="replace"))
