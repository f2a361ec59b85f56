"""Finds the GPU, and the NVIDIA libraries and tools that come with PyTorch or the toolkit."""

import ctypes
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from bench.sources import ROOT

EMULATED_DRIVER = ROOT / "build" / "cuda-emulator" / "libcuda.so.1"
EMULATED_LIBRARIES = ROOT / "build" / "cuda-libraries"


class MissingError(Exception):
    """The machine lacks something. The message says what."""


def describe_gpu(is_rehearsal: bool) -> str:
    try:
        driver = ctypes.CDLL(str(EMULATED_DRIVER) if is_rehearsal else "libcuda.so.1")
    except OSError as error:
        raise MissingError(f"this machine has no NVIDIA driver ({error})") from None
    device, version, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(device), 0)
        or driver.cuDeviceGetName(name, len(name), device)
        or driver.cuDriverGetVersion(ctypes.byref(version))
    ):
        raise MissingError(f"the NVIDIA driver finds no usable GPU (CUDA error {status})")
    return f"{name.value.decode()}, with a driver for CUDA {version.value // 1000}.{version.value % 1000 // 10}"


def prepare_environment(is_rehearsal: bool) -> None:
    """For the processes that the checks start."""
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
    # PyTorch's libraries come first: a process can have only one cuDNN, and PyTorch insists on its own.
    _extend("LD_LIBRARY_PATH", before=_in_packages("nvidia/*/lib"), after=[toolkit / "lib64"])
    _extend("PATH", after=[toolkit / "bin", *_in_packages("nvidia/*/bin"), *_in_packages("triton/backends/nvidia/bin")])
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    os.environ["PYTHONUNBUFFERED"] = "1"
    for variable in ("NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"):  # NVIDIA's containers set the second
        os.environ.pop(variable, None)
    os.environ["FERRULE_TEST_GPU"] = "1"  # in a rehearsal too: the tests then take the emulator for hardware
    if is_rehearsal:
        _extend("LD_LIBRARY_PATH", before=[EMULATED_DRIVER.parent, EMULATED_LIBRARIES])


def _in_packages(pattern: str) -> list[Path]:
    return [folder for place in sys.path for folder in sorted(Path(place).glob(pattern))]


def _extend(variable: str, before: Iterable[Path] = (), after: Iterable[Path] = ()) -> None:
    os.environ[variable] = os.pathsep.join(map(str, filter(None, [*before, os.environ.get(variable), *after])))
