"""What ONNX Runtime sets or tells for the whole process, and the parts of it that Ferrule refuses."""

from typing import Any, NoReturn

import ferrule
from ferrule import _core
from ferrule.onnxruntime._errors import unsupported

# What each new session takes unless its own options say otherwise.
global_threads = 0
seed: int | None = None


def set_global_thread_pool_sizes(intra_op_num_threads: int = 0, inter_op_num_threads: int = 0) -> None:
    global global_threads
    global_threads = intra_op_num_threads


def set_seed(value: int) -> None:
    global seed
    seed = value


def get_version_string() -> str:
    return _core.SERVED_RELEASE


def get_build_info() -> str:
    return f"ORT Build Info: served by Ferrule {ferrule.__version__}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def _no_effect(*arguments: object, **options: object) -> None:
    """Ferrule has no telemetry, log, arenas or CUDA libraries of ONNX Runtime's to set up."""


enable_telemetry_events = disable_telemetry_events = _no_effect
set_default_logger_severity = set_default_logger_verbosity = set_default_logger_callback = _no_effect
create_and_register_allocator = create_and_register_allocator_v2 = _no_effect
preload_dlls = unregister_execution_provider_library = _no_effect


def register_execution_provider_library(name: str, path: str) -> NoReturn:
    raise unsupported("ONNX Runtime's provider libraries")


class _Refused:
    """Programs import such a class, or name it in an annotation, without ever making one."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise unsupported(f"ONNX Runtime's {type(self).__name__}")


class SparseTensor(_Refused):
    pass


class LoraAdapter(_Refused):
    pass


class AdapterFormat(_Refused):
    pass


class ModelCompiler(_Refused):
    pass
