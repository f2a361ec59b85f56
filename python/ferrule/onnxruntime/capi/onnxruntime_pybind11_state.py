"""Stands in for ONNX Runtime's extension module."""

import functools as _functools
import os as _os
import types as _types
import typing as _typing
from importlib.machinery import PathFinder as _PathFinder
from importlib.util import module_from_spec as _module_from_spec

from ferrule._startup import ferrule_as_onnxruntime as _hook
from ferrule.onnxruntime._api import *  # noqa: F403
from ferrule.onnxruntime._errors import (
    DeviceReset as DeviceReset,
    EngineError as EngineError,
    EPFail as EPFail,
    Fail as Fail,
    InvalidArgument as InvalidArgument,
    InvalidGraph as InvalidGraph,
    InvalidProtobuf as InvalidProtobuf,
    ModelLoadCanceled as ModelLoadCanceled,
    ModelLoaded as ModelLoaded,
    ModelRequiresCompilation as ModelRequiresCompilation,
    NoModel as NoModel,
    NoSuchFile as NoSuchFile,
    NotFound as NotFound,
    NotImplemented as NotImplemented,
    RuntimeException as RuntimeException,
)


def __getattr__(name: str) -> _typing.Any:
    """The real package's quantisers pack weights with functions of its own extension module, which run no model."""
    if name.startswith(("quantize_", "pack_")) and (module := _real_module()) is not None:
        return getattr(module, name)
    raise AttributeError(f"Ferrule's onnxruntime has no {name!r}")


@_functools.cache
def _real_module() -> _types.ModuleType | None:
    # It cannot be loaded twice.
    if loaded := _hook.forgotten.get("onnxruntime.capi.onnxruntime_pybind11_state"):
        return loaded
    folder = _hook.real_folder()
    spec = None if folder is None else _PathFinder.find_spec("onnxruntime_pybind11_state", [f"{folder}/capi"])
    if spec is None or spec.loader is None:
        return None
    _os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    _os.environ["FERRULE_LOADING_TOOLS"] = "1"  # Otherwise the preloaded library warns that the real engine is in use.
    try:
        module = _module_from_spec(spec)
        spec.loader.exec_module(module)
    finally:
        del _os.environ["FERRULE_LOADING_TOOLS"]
    return module
