import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from ferrule import CancelToken
from ferrule.onnxruntime import _process
from ferrule.onnxruntime._devices import PROVIDER, OrtEpDevice
from ferrule.onnxruntime._enums import ExecutionMode, ExecutionOrder, GraphOptimizationLevel
from ferrule.onnxruntime._errors import input_error, unsupported
from ferrule.onnxruntime._values import Array, OrtValue


class _Switch:
    """A flag that stops native work while it is set. A token cannot be reset, so it is replaced."""

    def __init__(self, is_set: bool = False) -> None:
        self.token = CancelToken()
        self.set(is_set)

    def set(self, is_set: bool) -> None:
        if is_set:
            self.token.cancel()
        elif self.token.cancelled:
            self.token = CancelToken()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Switch, (self.token.cancelled,)


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise input_error(RuntimeError, f"the options have no entry named {key!r}")
    return entries[key]


def _add_entry(entries: dict[str, str], key: str, value: str) -> None:
    if not isinstance(key, str) or not isinstance(value, str):
        raise input_error(TypeError, f"a config entry's key and value are strings, not {key!r} and {value!r}")
    entries[key] = value


# With slots, a setting that is misspelt or unknown is an error, as in ONNX Runtime.
@dataclass(eq=False, slots=True, weakref_slot=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    """The `threads` of `ferrule.load`. Below 1 it is automatic."""
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str | os.PathLike[str] = ""

    # These tune machinery that Ferrule does not have.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    # The extension module reads these.
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False, repr=False)
    _initializers: dict[str, Array] = field(default_factory=dict, init=False, repr=False)
    _files: dict[str, Array] = field(default_factory=dict, init=False, repr=False)

    _load_cancelled: _Switch = field(default_factory=_Switch, init=False, repr=False)
    _has_providers: bool = field(default_factory=bool, init=False, repr=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """The key "ferrule.NAME" gives that option of `ferrule.load`, spelled as for the command."""
        _add_entry(self._entries, key, value)

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation] = int(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        if name in self._initializers:
            raise input_error(RuntimeError, f"the initializer {name!r} has already been given")
        self._initializers[name] = value.numpy()

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._files[name] = np.frombuffer(buffer, np.uint8, length)

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._load_cancelled.set(value)

    def add_provider(self, name: str, options: dict[str, str]) -> None:
        if name not in ("CPU", PROVIDER):
            raise unsupported(f"the provider {name!r}")
        self._has_providers = True

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: dict[str, str]) -> None:
        self._has_providers = True

    def set_provider_selection_policy(self, policy: object) -> None:
        self._has_providers = True

    set_provider_selection_policy_delegate = set_provider_selection_policy

    def has_providers(self) -> bool:
        return self._has_providers

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise unsupported("ONNX Runtime's custom operators\n help: give a kernel script as the entry ferrule.kernels")

    def _for_session(self) -> "SessionOptions":
        """A copy that later changes do not reach, with what was set for the whole process."""
        chosen = copy.copy(self)
        for name in ("_entries", "_sizes_by_name", "_sizes_by_denotation", "_initializers", "_files"):
            setattr(chosen, name, dict(getattr(self, name)))
        threads = self.intra_op_num_threads if self.use_per_session_threads else _process.global_threads
        chosen.intra_op_num_threads = int(threads)
        if _process.seed is not None:
            chosen._entries.setdefault("ferrule.seed", str(_process.seed % 2**63))
        return chosen


@dataclass(eq=False, slots=True, weakref_slot=True)
class RunOptions:
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)
    _terminated: _Switch = field(default_factory=_Switch, init=False, repr=False)

    @property
    def terminate(self) -> bool:
        """While this is set, the runs that are given these options stop, or do not start."""
        return self._terminated.token.cancelled

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._terminated.set(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        _add_entry(self._entries, key, value)

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: object) -> NoReturn:
        raise unsupported("LoRA adapters")
