"""The library that serves ONNX Runtime's C API, called through its table. tests/models has the real headers' tests."""

import ctypes
import re
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from command import PACKAGE
from numpy.testing import assert_array_equal
from session_models import NEGATE

ROWS = re.findall(r"^([A-Z]+)\((\w+)", (Path(__file__).parents[3] / "src/ort_api/slots.def").read_text(), re.M)
SLOTS = {("Release" if kind == "RELEASE" else "") + name: slot for slot, (kind, name) in enumerate(ROWS)}
INVALID_ARGUMENT, NO_SUCH_FILE, NOT_IMPLEMENTED = 2, 3, 9
FLOAT = 1


class Api:
    def __init__(self):
        library = ctypes.CDLL(str(PACKAGE / "onnxruntime/capi/libonnxruntime.so.1"))
        library.OrtGetApiBase.restype = ctypes.POINTER(c_void_p)
        self.table = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), ctypes.c_uint32)(library.OrtGetApiBase()[0])(26)

    def call(self, slot, *arguments, result=c_void_p):
        function = ctypes.cast(self.table[SLOTS.get(slot, slot)], ctypes.CFUNCTYPE(result))
        function.argtypes = None
        return function(*(c_size_t(each) if isinstance(each, int) else each for each in arguments))

    def failure(self, slot, *arguments):
        """The status's code and message, or None."""
        status = self.call(slot, *arguments)
        if status is None:
            return None
        code = self.call("GetErrorCode", status, result=ctypes.c_int)
        message = self.call("GetErrorMessage", status, result=c_char_p).decode()
        self.call("ReleaseStatus", status)
        return code, message

    def make(self, name, *arguments):
        made = c_void_p()
        assert self.failure(name, *arguments, byref(made)) is None
        return made

    def tensor(self, array):
        memory, shape = self.make("CreateCpuMemoryInfo", 0, 0), (c_int64 * array.ndim)(*array.shape)
        value = self.make(
            "CreateTensorWithDataAsOrtValue", memory, array.ctypes.data, array.nbytes, shape, array.ndim, FLOAT
        )
        self.call("ReleaseMemoryInfo", memory)
        return value


@pytest.fixture(scope="module")
def api():
    return Api()


@pytest.fixture
def session(api):
    environment = api.make("CreateEnv", 2, b"test")
    made = api.make("CreateSessionFromArray", environment, NEGATE, len(NEGATE), None)
    yield made
    api.call("ReleaseSession", made)
    api.call("ReleaseEnv", environment)


def run(api, session, x, output, name=b"y"):
    return api.failure(
        "Run", session, None, byref(c_char_p(b"x")), byref(x), 1, byref(c_char_p(name)), 1, byref(output)
    )


def test_a_run_allocates_an_output_or_fills_the_callers(api, session):
    x, y = np.array([1, 2, 3], np.float32), np.zeros(3, np.float32)
    fresh = c_void_p()
    assert run(api, session, api.tensor(x), fresh) is None
    assert ctypes.string_at(api.make("GetTensorMutableData", fresh), 12) == (-x).tobytes()
    assert run(api, session, api.tensor(x), api.tensor(y)) is None
    assert_array_equal(y, -x)


def test_mistakes_give_a_status(api, session):
    x, output = np.ones((1, 3), np.float32), c_void_p()
    assert run(api, session, api.tensor(x), output)[0] == INVALID_ARGUMENT
    assert "no output named 'z'" in run(api, session, api.tensor(x[0]), output, b"z")[1]
    assert run(api, session, c_void_p(), output)[0] == INVALID_ARGUMENT
    assert output.value is None
    assert (
        api.failure("CreateSession", api.make("CreateEnv", 2, None), b"absent.onnx", None, byref(output))[0]
        == NO_SUCH_FILE
    )


def test_null_arguments_are_refused(api):
    for name in (name for kind, name in ROWS if kind == "SERVED"):
        code, message = api.failure(name, *[None] * 10)
        assert (code, bool(re.fullmatch(rf"{name}: argument \d is null", message))) == (INVALID_ARGUMENT, True)
    for name in (name for kind, name in ROWS if kind == "RELEASE"):
        api.call(f"Release{name}", None)


def test_every_other_slot_names_its_call(api):
    for name in (name for kind, name in ROWS if kind == "UNSERVED"):
        assert api.failure(name) == (NOT_IMPLEMENTED, f"{name} is not served by Ferrule")
    assert api.failure(500) == (NOT_IMPLEMENTED, "function number 500 of OrtApi is not served by Ferrule")
    assert all(api.call("GetCompileApi", result=ctypes.POINTER(c_void_p))[:32])
