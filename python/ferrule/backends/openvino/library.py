"""OpenVINO, imported without its telemetry."""

import functools
import importlib
import sys
from typing import Any, TypeAlias

Tensor: TypeAlias = Any  # an output of a node in an OpenVINO network, or a node that has only one


def _import_quietly() -> Any:
    # OpenVINO reports its own import to a server, unless it cannot import the package that does so.
    reporter = "openvino_telemetry"
    previous = {reporter: sys.modules[reporter]} if reporter in sys.modules else {}
    sys.modules[reporter] = None  # type: ignore[assignment]
    try:
        return importlib.import_module("openvino")
    finally:
        del sys.modules[reporter]
        sys.modules.update(previous)


ov = _import_quietly()
ops = importlib.import_module("openvino.opset15")


@functools.cache
def core() -> Any:
    return ov.Core()
