"""Loads the stand-in for the CUDA driver that emulator/ builds, and wraps the hooks that it has for tests."""

import ctypes
import os
from pathlib import Path

import numpy as np

ON_HARDWARE = os.environ.get("FERRULE_TEST_GPU") == "1"
FOLDER = Path(os.environ.get("FERRULE_EMULATOR_DIR", Path(__file__).parents[2] / "build" / "cuda-emulator"))

SETTINGS = ("capability", "devices", "memory", "version")
COUNTERS = (
    *("kernels_run", "overlapping_launches", "bytes_to_device", "bytes_to_host", "bytes_on_device"),
    *("live_bytes", "live_allocations", "live_pinned_allocations"),
    *("live_streams", "live_events", "live_modules", "live_graphs"),
)


class Emulator:
    """Once one is made, this process and those that it starts get the emulator when they ask for libcuda.so.1.

    A new process takes its settings from FERRULE_EMULATED_CAPABILITY, _DEVICES, _MEMORY and _VERSION.
    """

    def __init__(self):
        self.library = ctypes.CDLL(str(FOLDER / "libcuda.so.1"))
        folders = os.environ.get("LD_LIBRARY_PATH", "").split(":")
        os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys([str(FOLDER), *filter(None, folders)]))
        self.library.emulator_get.restype = ctypes.c_int64
        self.library.emulator_locate.restype = ctypes.c_void_p
        self.library.emulator_settle.restype = ctypes.c_char_p

    def __getitem__(self, name):
        """A setting, a counter, or how often a function of the driver has been called: "cuGraphLaunch"."""
        if name not in SETTINGS + COUNTERS and not hasattr(self.library, name):
            raise KeyError(name)
        return self.library.emulator_get(name.encode())

    def __setitem__(self, setting, value):
        if setting not in SETTINGS:
            raise KeyError(setting)
        self.library.emulator_set(setting.encode(), ctypes.c_int64(value))

    def change_in(self, names, action):
        """How much each of these counters grows while `action` runs."""
        before = [self[name] for name in names]
        action()
        return {name: self[name] - count for name, count in zip(names, before, strict=True)}

    def fail(self, function, code, after=0):
        """Has one call of the function return `code` and do nothing, once `after` more calls have succeeded."""
        self.library.emulator_plan_failure(
            getattr(self.library, function).__name__.encode(), code, ctypes.c_int64(after)
        )

    def view(self, address, shape, dtype=np.float32):
        """Memory of the device as an array, with no waiting. It is for the functions given to cuLaunchHostFunc."""
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if size == 0:
            return np.empty(shape, dtype)
        place = self.library.emulator_locate(ctypes.c_uint64(address), ctypes.c_int64(size))
        if place is None:
            raise ValueError(f"the device has no {size} bytes at {address:#x}")
        return np.frombuffer((ctypes.c_char * size).from_address(place), dtype).reshape(shape)

    def settle(self):
        """Does all queued work and clears any sticky error. Returns the mistakes since the last call, one a line."""
        return self.library.emulator_settle().decode()
