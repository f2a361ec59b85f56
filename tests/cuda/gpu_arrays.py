"""Another library's side of DLPack, on the CUDA driver alone, so that it works wherever that or its emulator does."""

import contextlib
import ctypes
import functools
import weakref
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p

import numpy as np

TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "complex": 5, "bool": 6}
Deleter = ctypes.CFUNCTYPE(None, c_void_p)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Legacy(ctypes.Structure):
    NAME = b"dltensor"
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", Deleter))


class Versioned(ctypes.Structure):
    NAME = b"dltensor_versioned"
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", Deleter),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
capsule_name = ctypes.PYFUNCTYPE(c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


@functools.cache
def driver():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver(), name)(*arguments) == 0, name


def made_by(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


@functools.cache
def primary_context():
    call("cuInit", 0)
    return made_by("cuDevicePrimaryCtxRetain", 0)


@contextlib.contextmanager
def context():
    call("cuCtxPushCurrent_v2", primary_context())
    try:
        yield
    finally:
        made_by("cuCtxPopCurrent_v2")


@functools.cache
def own_stream():
    """It does not take turns with the default stream, so only an event orders its work."""
    with context():
        return made_by("cuStreamCreate", 1)


@context()
def free(address):
    call("cuStreamSynchronize", own_stream())
    call("cuMemFree_v2", address)


class GpuArray:
    """A copy of `array` on the GPU. As with any library, the work that fills it may still be waiting in a stream."""

    def __init__(self, array, *, offset=0, strides=None, device=(2, 0), versioned=True):
        array = np.asarray(array, order="C")
        self.shape, self.dtype = array.shape, array.dtype
        self.offset, self.strides, self.device, self.versioned = offset, strides, device, versioned
        self.capsules, self.released = [], []
        size = c_size_t(array.nbytes)
        with context():
            memory = made_by("cuMemAlloc_v2", c_size_t(offset + 2 * array.nbytes + 1))
            weakref.finalize(self, free, memory).atexit = False
            self.address = memory.value + offset
            if array.size > 0:
                source = c_void_p(self.address + array.nbytes)
                call("cuMemcpyHtoDAsync_v2", source, c_void_p(array.ctypes.data), size, own_stream())
                call("cuStreamSynchronize", own_stream())
                call("cuMemcpyDtoDAsync_v2", c_void_p(self.address), source, size, own_stream())

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream, **newer):
        if newer and not self.versioned:
            raise TypeError(f"unexpected keyword arguments: {newer}")
        with context():
            event = made_by("cuEventCreate", 2)
            call("cuEventRecord", event, own_stream())
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
            call("cuEventDestroy_v2", event)

        def sizes(numbers):
            return None if numbers is None else (c_int64 * len(numbers))(*numbers)

        code = TYPE_CODES[self.dtype.name.rstrip("0123456789")]
        element = code, 8 * self.dtype.itemsize, 1
        layout = sizes(self.shape), sizes(self.strides), self.offset
        managed = Versioned(version=(1, 0)) if self.versioned else Legacy()
        managed.tensor = DLTensor(self.address - self.offset, self.device, len(self.shape), *element, *layout)
        managed.deleter = Deleter(self.released.append)
        self.capsules.append((new_capsule(ctypes.addressof(managed), managed.NAME, None), managed))
        return self.capsules[-1][0]

    @context()
    def start_copying(self, address):
        """Fills this array from that address, some time before `numpy` returns."""
        size = c_size_t(self.dtype.itemsize * int(np.prod(self.shape)))
        call("cuMemcpyDtoDAsync_v2", c_void_p(self.address), c_void_p(address), size, own_stream())

    @context()
    def numpy(self):
        array = np.empty(self.shape, self.dtype)
        copy = c_void_p(array.ctypes.data), c_void_p(self.address), c_size_t(array.nbytes)
        call("cuMemcpyDtoHAsync_v2", *copy, own_stream())
        call("cuStreamSynchronize", own_stream())
        return array


@ctypes.PYFUNCTYPE(c_int32, ctypes.py_object, POINTER(c_void_p))
def share(array, managed):
    managed[0] = capsule_pointer(GpuArray.__dlpack__(array, stream=1), Versioned.NAME)
    return 0


@ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def current_stream(kind, device, stream):
    stream[0] = ExchangingArray.stream
    return 0


class ExchangingArray(GpuArray):
    """Its type has DLPack's table of C functions, and its method `__dlpack__` refuses."""

    stream = None
    # The version 1.3, an older table and five functions.
    _table = (c_void_p * 7)(
        1 | 3 << 32, *(ctypes.cast(entry, c_void_p) for entry in (None, None, share, None, None, current_stream))
    )
    _name = b"dlpack_exchange_api"
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(_table), _name, None)

    def __dlpack__(self, **options):
        raise BufferError("the method was called")


def look_into(capsule):
    """What the capsule holds, for as long as it lives."""
    kind = Versioned if capsule_name(capsule) == Versioned.NAME else Legacy
    return kind.from_address(capsule_pointer(capsule, kind.NAME))


def address_of(array):
    capsule = array.__dlpack__()
    return look_into(capsule).tensor.data
