"""ONNX Runtime's Python interface, served by Ferrule.

Either write `import ferrule.onnxruntime as onnxruntime`, or call `install()` before importing packages that use it.
Settings that tune ONNX Runtime's own machinery (logs, arenas, execution mode) are kept and have no effect.
"""

import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

import ferrule
from ferrule._model import UNNAMED, ModelSource

# Packages compare this with the releases of ONNX Runtime that they need.
__version__ = "1.32.0"

_PROVIDER = "CPUExecutionProvider"
# Where ONNX's name for an element type is not NumPy's without the underscores.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}

_Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def install() -> None:
    """From now on `import onnxruntime` gives this module, everywhere in the process."""
    sys.modules["onnxruntime"] = sys.modules[__name__]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(eq=False)
class SessionOptions:
    intra_op_num_threads: int = 0
    """The `threads` of `ferrule.load`, or 0 for its default."""
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry named {key!r}")
        return self._entries[key]


@dataclass(eq=False)
class RunOptions:
    terminate: bool = False
    """While this is set, the runs that are given these options stop, or do not start."""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _token: ferrule.CancelToken = field(init=False, repr=False)

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if name != "terminate":
            return
        if not hasattr(self, "_token") or self._token.cancelled:
            self._token = ferrule.CancelToken()
        if value:
            self._token.cancel()

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"the options have no entry named {key!r}")
        return self._entries[key]


@dataclass(frozen=True, eq=False)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    custom_metadata_map: dict[str, str]


class InferenceSession:
    ferrule_model: ferrule.Model
    """The model that does the work."""

    def __init__(
        self,
        path_or_bytes: ModelSource,
        sess_options: SessionOptions | None = None,
        providers: _Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        # Subclasses choose attribute names freely, so those of this class are mangled.
        self.__options = sess_options or SessionOptions()
        _warn_of_other_providers(providers)
        self.ferrule_model = ferrule.load(path_or_bytes, threads=self.__options.intra_op_num_threads or None)
        inputs = [*self.ferrule_model.inputs, *self.ferrule_model.overridable_inputs]
        # A model may list one output twice.
        self.__output_names = [port.name for port in self.ferrule_model.outputs]
        self.__scalar_inputs = [port.name for port in inputs if port.shape == () and not port.is_sequence]

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        feed = dict(input_feed)
        for name in self.__scalar_inputs:
            if name in feed:
                feed[name] = _as_scalar(feed[name])
        outputs = self.ferrule_model.run(feed, cancel=None if run_options is None else run_options._token)
        try:
            return [outputs[name] for name in output_names or self.__output_names]
        except KeyError as name:
            raise ferrule.InputError(f"the model has no output named {name}; it has {list(outputs)}") from None

    def get_inputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.ferrule_model.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.ferrule_model.overridable_inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_node_arg(port) for port in self.ferrule_model.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(dict(self.ferrule_model.metadata))

    def get_session_options(self) -> SessionOptions:
        return self.__options

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_PROVIDER: {}}

    def set_providers(
        self, providers: _Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        _warn_of_other_providers(providers)


def get_available_providers() -> list[str]:
    return [_PROVIDER]


def get_device() -> str:
    return "CPU"


def disable_telemetry_events() -> None:
    """Ferrule has no telemetry."""


def set_default_logger_severity(severity: int) -> None:
    """Ferrule writes no log."""


def _warn_of_other_providers(providers: _Providers | None) -> None:
    for provider in providers or ():
        name = provider if isinstance(provider, str) else provider[0]
        if name != _PROVIDER:
            warnings.warn(f"the provider {name!r} is not available, so the model runs on the CPU", stacklevel=3)


def _as_scalar(value: Any) -> Any:
    """ONNX Runtime takes one element of any rank for a scalar."""
    while isinstance(value, list | tuple) and len(value) == 1:
        value = value[0]
    return value.reshape(()) if isinstance(value, np.ndarray) and value.size == 1 else value


def _node_arg(port: ferrule.Port) -> NodeArg:
    element = _ONNX_TYPE_NAMES.get(port.dtype.name, port.dtype.name.replace("_", ""))
    spelling = f"seq(tensor({element}))" if port.is_sequence else f"tensor({element})"
    shape = [] if port.is_sequence else [None if size is UNNAMED else size for size in port.shape or ()]
    return NodeArg(port.name, f"optional({spelling})" if port.is_optional else spelling, shape)
