"""Ferrule compiles trained neural networks to native code.

>>> model = ferrule.load("model.onnx")
>>> outputs = model.run({"x": array})
"""

import importlib as _importlib
import typing as _typing

from ferrule._core import CancelToken, DeviceArray, version as _version
from ferrule._errors import Cancelled, Error, InputError, InternalError, ModelError, ResourceError, UnsupportedError
from ferrule._functions import get_func, list_funcs, register_func, remove_func
from ferrule._kernels import compile_kernel
from ferrule._model import Model, Port, load
from ferrule._plugins import get_include, register_importer, register_kernels, register_op, register_pass
from ferrule._stream import Stream

if _typing.TYPE_CHECKING:
    from ferrule import graph, script
    from ferrule._backend import Backend
    from ferrule._text.generator import TextGenerator
else:
    # Few programs need these, and a process that serves a compiled model would spend much of its start on them.
    def __getattr__(name):
        if name in ("graph", "script"):
            return _importlib.import_module(f"ferrule.{name}")
        if name == "Backend":
            return _importlib.import_module("ferrule._backend").Backend
        if name == "TextGenerator":
            return _importlib.import_module("ferrule._text.generator").TextGenerator
        raise AttributeError(f"module 'ferrule' has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = _version
__all__ = [
    "Backend",
    "CancelToken",
    "Cancelled",
    "DeviceArray",
    "Error",
    "InputError",
    "InternalError",
    "Model",
    "ModelError",
    "Port",
    "ResourceError",
    "Stream",
    "TextGenerator",
    "UnsupportedError",
    "compile_kernel",
    "get_func",
    "get_include",
    "graph",
    "list_funcs",
    "load",
    "register_func",
    "register_importer",
    "register_kernels",
    "register_op",
    "register_pass",
    "remove_func",
    "script",
]
