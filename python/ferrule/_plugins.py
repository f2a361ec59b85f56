"""Loading plugins, and what a Python plugin registers its passes, operators and importers with."""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from ferrule._errors import InputError
from ferrule._functions import call, register_func
from ferrule._kernels import KernelSource, kernel_file

if TYPE_CHECKING:
    from ferrule.graph import Builder, ModelBuilder, Program, Target, Value, _Result

Plugin = str | os.PathLike[str] | ModuleType

_GROUP = "ferrule.plugins"

_files: dict[Path, ModuleType] = {}
_running: dict[Path, int] = {}  # the files that have not finished, and the thread of each
_files_lock = threading.RLock()


def _forget_other_threads() -> None:
    """A forked child runs afresh the files that other threads were running."""
    global _files_lock
    _files_lock = threading.RLock()
    for path, thread in list(_running.items()):
        if thread != threading.get_ident():
            del _running[path]
            _files.pop(path, None)


os.register_at_fork(after_in_child=_forget_other_threads)


def register_pass(
    name: str,
    fn: Callable[[Program, list[str], Target], Program],
    *,
    before: str | None = None,
    after: str | None = None,
    override: bool = False,
    version: str | int | None = None,
) -> None:
    """Adds the pass `fn(program, fetch, target)`, whose result is verified.

    It runs when `passes=` names it. With `before` or `after`, a built-in pass, it is also in the default pipeline.
    Change `version` whenever the pass changes. Without one, the disk cache is off while the pass is registered.
    """
    from ferrule.graph import Program, Target, _unwrap

    def packed(program: object, fetch: list[str], target: object) -> object:
        return _unwrap(fn(Program(program), fetch, Target(**dict(call("target.fields", target)))))

    _require_callable(fn)
    call("plugin.add_pass", name, _versioned(packed, version), before, after, bool(override))


def register_op(
    name: str,
    convert: Callable[[Builder, list[Any], dict[str, Any], int], _Result],
    *,
    override: bool = False,
    version: str | int | None = None,
) -> None:
    """Adds the operator "domain::Name", which `convert(builder, inputs, attributes, output_count)` makes of nodes.

    Change `version` whenever `convert` changes. Without one, the disk cache is off while the operator is registered.
    """
    from ferrule.graph import Builder, Value, _unwrap

    def packed(builder: object, inputs: list[object], attributes: list[Any], output_count: int) -> object:
        values = [None if value is None else Value(value) for value in inputs]
        return _unwrap(convert(Builder(builder), values, dict(attributes), output_count))

    _require_callable(convert)
    call("plugin.add_op", name, _versioned(packed, version), bool(override))


def register_importer(
    name: str,
    probe: Callable[[str, bytes], bool],
    read: Callable[[ModelBuilder], Mapping[str, Value]],
    *,
    override: bool = False,
    version: str | int | None = None,
) -> None:
    """Adds a file format. `probe(file_name, first_bytes)` recognises it, and `read(builder)` returns its outputs.

    Change `version` whenever `read` changes. Without one, the disk cache is off while the importer is registered.
    """
    from ferrule.graph import ModelBuilder, Value, _unwrap

    def packed_probe(file_name: str, first_bytes: Any) -> bool:
        return bool(probe(file_name, bytes(first_bytes)))

    def packed_read(builder: object, file_name: str) -> None:
        outputs = read(ModelBuilder(builder, file_name))
        if not isinstance(outputs, Mapping) or not all(isinstance(value, Value) for value in outputs.values()):
            raise InputError(f'the importer "{name}" must return a dict with a Value for each output')
        for output, value in outputs.items():
            call("importing.add_output", builder, output, _unwrap(value))

    _require_callable(probe)
    _require_callable(read)
    call("plugin.add_importer", name, packed_probe, _versioned(packed_read, version), bool(override))


def register_kernels(source: KernelSource, *, override: bool = False) -> None:
    """Adds the operators of a kernel script for every model: a path, a text, or a decorated function."""
    file = kernel_file(source)
    call("plugin.add_kernels", file.name, file.text, bool(override))


def get_include() -> str:
    """The folder that a C or C++ plugin's compiler should search for headers."""
    return str(Path(__file__).with_name("include"))


def load_plugins(plugins: Sequence[Plugin]) -> None:
    """Loads the installed ones, and then these."""
    if not isinstance(plugins, list | tuple) or not all(
        isinstance(plugin, str | os.PathLike | ModuleType) for plugin in plugins
    ):
        raise InputError(f"the option plugins cannot be {plugins!r}\n help: give a list of paths or module names")
    _load_installed()
    for plugin in plugins:
        # A module has registered its parts by being imported.
        if not isinstance(plugin, ModuleType):
            call("plugin.load", os.fsencode(plugin))


@functools.cache
def _load_installed() -> None:
    if not any(map(_may_hold_plugins, sys.path)) and not _has_other_finders():
        return
    from importlib import metadata  # This takes longer than loading a small model.

    for entry in metadata.entry_points(group=_GROUP):
        call("plugin.load", entry.module)


def _may_hold_plugins(place: str) -> bool:
    """A quick look at one item of `sys.path`, which errs only towards yes."""
    try:
        names = os.listdir(place or ".")  # noqa: PTH208
    except NotADirectoryError:
        return True
    except OSError:
        return False
    for name in names:
        if name.lower().endswith((".dist-info", "egg-info")):
            with contextlib.suppress(OSError), open(f"{place or '.'}/{name}/entry_points.txt", "rb") as file:  # noqa: PTH123
                if _GROUP.encode() in file.read():
                    return True
    return False


def _has_other_finders() -> bool:
    """Whether installed packages may be found elsewhere than on `sys.path`."""
    others = (finder for finder in sys.meta_path if finder is not PathFinder and not hasattr(finder, "is_ferrules"))
    return any(hasattr(finder, "find_distributions") for finder in others)


def _load_module(name: str) -> None:
    if not name.endswith(".py"):
        importlib.import_module(name)
        return
    path = Path(name).resolve()
    with _files_lock:
        if path not in _files and not _is_imported(path):
            _run_file(path)


def _is_imported(path: Path) -> bool:
    file = getattr(sys.modules.get(path.stem), "__file__", None)
    return file is not None and Path(file).resolve() == path


def _run_file(path: Path) -> None:
    # Under a name of its own, so that a plugin called json.py hides nothing.
    name = f"ferrule_plugin_{len(_files)}_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    _running[path] = threading.get_ident()
    module = _files[path] = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del _files[path], sys.modules[name]
        raise
    finally:
        del _running[path]


def _versioned(fn: Callable[..., object], version: str | int | None) -> object:
    if not isinstance(version, str | int | None):
        raise InputError(f"a version must be a string or a whole number, not {version!r}")
    return fn if version is None else call("plugin.with_version", fn, str(version))


def _require_callable(fn: object) -> None:
    if not callable(fn):
        raise InputError(f"expected a function, got {type(fn).__name__}")


register_func("python.load_plugin", _load_module)
