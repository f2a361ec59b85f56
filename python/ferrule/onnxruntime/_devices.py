"""Providers, devices and memory. There is one of each, which is the CPU's."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ferrule import InputError
from ferrule.onnxruntime._enums import OrtAllocatorType, OrtDeviceMemoryType, OrtHardwareDeviceType, OrtMemType
from ferrule.onnxruntime._errors import error_of, input_error, unsupported

PROVIDER = "CPUExecutionProvider"

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


def check_providers(
    providers: Providers | None, options: Sequence[Mapping[str, Any]] | None, *, may_fall_back: bool = False
) -> None:
    """ONNX Runtime falls back to the CPU from a malformed list, so programs that work may well have one."""
    try:
        absent = [name for name in _provider_names(providers, options) if name != PROVIDER]
    except ValueError as mistake:
        if not may_fall_back:
            raise
        warnings.warn(f"{mistake}; the model runs on the CPU", stacklevel=3)
        return
    for name in absent:
        warnings.warn(f"the provider {name!r} is not available, so the model runs on the CPU", stacklevel=3)


def _provider_names(providers: object, options: object) -> list[str]:
    if providers is None:
        return []
    if isinstance(providers, str):
        providers = [providers]
    if not isinstance(providers, Sequence):
        raise error_of((ValueError, TypeError, InputError), f"providers must be a list, not {providers!r}")
    if options is not None and not (isinstance(options, Sequence) and len(options) == len(providers)):
        raise input_error(ValueError, "provider_options must be a list with an item for each provider")
    names = [each[0] if isinstance(each, tuple | list) and each else each for each in providers]
    if not all(isinstance(name, str) for name in names):
        raise input_error(ValueError, f"each provider must be a name, or a name and its options: {providers!r}")
    return names


def require_cpu(device_type: str) -> None:
    if device_type.lower() != "cpu":
        raise unsupported(f"values on the device {device_type!r}")


@dataclass(frozen=True)
class OrtDevice:
    _id: int = 0

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> "OrtDevice":
        require_cpu(ort_device_name)
        return OrtDevice(device_id)

    def device_id(self) -> int:
        return self._id

    def device_type(self) -> int:
        return 0

    def device_vendor_id(self) -> int:
        return 0

    def device_mem_type(self) -> int:
        return 0


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT
    device_mem_type = OrtDeviceMemoryType.DEFAULT
    device_vendor_id = 0

    def __post_init__(self) -> None:
        require_cpu(self.name)


class OrtArenaCfg:
    def __init__(self, *settings: object) -> None:
        """Ferrule plans its own memory."""


@dataclass(frozen=True, eq=False)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class OrtEpDevice:
    ep_name: str = PROVIDER
    ep_vendor: str = "Ferrule"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo | None:
        return OrtMemoryInfo() if memory_type == OrtDeviceMemoryType.DEFAULT else None


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_ep_devices() -> list[OrtEpDevice]:
    return [OrtEpDevice()]
