"""The emulator runs kernels as a GPU would, and refuses what a GPU would punish."""

import ctypes
import re
import subprocess
import sys
import textwrap
from ctypes import byref, c_uint64

import numpy as np
import pytest

INVALID_VALUE, OUT_OF_MEMORY, INVALID_CONTEXT, ILLEGAL_ADDRESS = 1, 2, 201, 700
GLOBAL_CAPTURE, RELAXED_CAPTURE = 0, 2


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("blocks", ctypes.c_uint * 3),
        ("threads", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", c_uint64),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class DriverError(Exception):
    pass


class Driver:
    """The driver's functions, with a context and a stream."""

    def __init__(self, emulator):
        self.library = emulator.library
        self.call("cuInit", 0)
        self.call("cuCtxPushCurrent_v2", self.make("cuDevicePrimaryCtxRetain", 0))
        self.stream = self.make("cuStreamCreate", 1)
        self.fault = self.upload(np.zeros(16, np.int64))

    def attempt(self, name, *arguments):
        return getattr(self.library, name)(*(c_uint64(x) if isinstance(x, int) else x for x in arguments))

    def call(self, name, *arguments):
        if code := self.attempt(name, *arguments):
            raise DriverError(code)

    def make(self, name, *arguments):
        result = c_uint64()
        self.call(name, byref(result), *arguments)
        return result.value

    def wait(self):
        self.call("cuStreamSynchronize", self.stream)

    def upload(self, array):
        address = self.make("cuMemAlloc_v2", array.nbytes)
        self.call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, self.stream)
        self.wait()
        return address

    def download(self, address, count, dtype=np.float32):
        array = np.empty(count, dtype)
        self.call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, self.stream)
        self.wait()
        return array

    def load(self, body, blocks=1, threads=64, parameters=4, target=90):
        """A kernel of x and y, in which `body` is run by thread t of block b."""
        loops = (
            "@T.prim_func\ndef kernel(x: T.handle, y: T.handle):\n"
            f'    for b in T.thread_binding(0, {blocks}, "blockIdx.x"):\n'
            '        s = T.allocate(256, "shared")\n'
            f'        for t in T.thread_binding(0, {threads}, "threadIdx.x"):\n'
        ) + textwrap.indent(textwrap.dedent(body).strip(), " " * 12)
        entry = (
            f".target sm_{target}\n.visible .entry kernel({'.param .u64 p, ' * parameters})\n.reqntid {threads}\n{{}}"
        )
        ptx = f"{textwrap.indent(loops, '//| ')}\n{entry}"
        self.module = self.make("cuModuleLoadDataEx", ptx.encode(), 0, None, None)
        return self.make("cuModuleGetFunction", self.module, b"kernel")

    def launch(self, kernel, x, y, blocks=1, threads=64):
        words = [c_uint64(word) for word in (self.fault, 7, x, y)]
        parameters = (ctypes.c_void_p * 4)(*map(ctypes.addressof, words))
        config = LaunchConfig((blocks, 1, 1), (threads, 1, 1), 0, self.stream)
        self.call("cuLaunchKernelEx", ctypes.byref(config), kernel, parameters, None)

    def run(self, body, x, blocks=1, threads=64):
        """Returns y, which is as large as x."""
        y = self.make("cuMemAlloc_v2", x.nbytes)
        self.launch(self.load(body, blocks, threads), self.upload(x), y, blocks, threads)
        return self.download(y, x.size, x.dtype)

    def end_capture(self):
        graph = c_uint64()
        self.call("cuStreamEndCapture", self.stream, byref(graph))
        return graph.value


@pytest.fixture
def driver(emulator):
    driver = Driver(emulator)
    yield driver
    driver.call("cuCtxPopCurrent_v2", None)


@pytest.fixture
def refused(emulator):
    def check(message, action):
        with pytest.raises(DriverError):
            action()
        assert re.search(message, emulator.settle())

    return check


def numbers(count, dtype=np.float32):
    return np.arange(count).astype(dtype)


COPY = 'T.store(y, b * 64 + t, T.load("float32", x, b * 64 + t))'
REVERSE = """
    T.store(s, t, T.load("float32", x, b * 64 + t))
    T.barrier()
    T.store(y, b * 64 + t, T.load("float32", s, 63 - t))
"""


@pytest.mark.parametrize("blocks", [1, 2, 3, 5000])
def test_threads_exchange_values_through_shared_memory(driver, blocks):
    x = numbers(blocks * 64)
    np.testing.assert_array_equal(driver.run(REVERSE, x, blocks), x.reshape(-1, 64)[:, ::-1].ravel())


def test_warps_shuffle(driver):
    body = """
        total: T.uint32 = T.load("uint32", x, t)
        for step in range(0, 5):
            other: T.uint32 = T.warp_shuffle(total, T.cast("int32", t % 32 ^ 1 << step))
            total = total + other
        T.store(y, t, total)
    """
    np.testing.assert_array_equal(driver.run(body, numbers(64, np.uint32)), np.repeat([496, 1520], 32))


def test_what_is_masked_or_not_chosen_is_not_accessed(driver):
    body = """
        lanes: T.int64x4 = T.ramp(t, 1, 4)
        some: T.float32 = T.sum_lanes(T.load("float32", x, lanes, lanes < T.splat(64, 4)))
        T.store(y, t, some + T.if_then_else(t < 60, T.load("float32", x, t + 4), T.float32(0.0)))
    """
    x = numbers(64)
    np.testing.assert_array_equal(driver.run(body, x), [x[t : t + 5].sum() for t in range(64)])


def test_fresh_memory_is_poisoned(driver):
    assert np.isnan(driver.run("T.barrier()", numbers(64))).all()
    assert np.isnan(driver.run('T.store(y, t, T.load("float32", s, t))', numbers(64))).all()
    assert np.isnan(driver.run('own = T.allocate(4)\nT.store(y, t, T.load("float32", own, 0))', numbers(64))).all()


def test_a_failed_check_is_recorded_and_ends_only_its_thread(driver):
    y = driver.run('T.check(t != 5, 1, "thread {} of {}", t, 64)\nT.barrier()\n' + COPY, numbers(64))
    assert np.flatnonzero(np.isnan(y)).tolist() == [5]
    kind, step, text, length, count, *values = driver.download(driver.fault, 7, np.int64).tolist()
    assert (kind, step, count, values) == (1, 7, 2, [5, 64])
    assert driver.download(text, length, np.uint8).tobytes() == b"thread {} of {}"


SHUFFLE = "v: T.uint32 = T.warp_shuffle(T.uint32(1), T.int32(0))"
READ_THEN_WRITE = 'v: T.int8 = T.load("int8", s, 0)\nif t == 0:\n    T.store(s, 0, v)'
WRONG_KERNELS = {
    "a race: thread .* s where thread": REVERSE.replace("T.barrier()", ""),
    "a race: thread 0 writes s where another thread read": READ_THEN_WRITE,
    "a race: thread .* writes y where thread": "T.store(y, 0, T.float32(0.0))",
    "a race: thread .* writes y where another block wrote": "T.store(y, t, T.float32(0.0))",
    "waits at barrier 1, but thread 32 waits at barrier 2": "if t < 32:\n    T.barrier()\nelse:\n    T.barrier()",
    "waits at barrier 1, but thread 63 has finished": "if t < 63:\n    T.barrier()",
    "waits at shuffle 1, but thread 63 waits at barrier 1": f"if t < 63:\n    {SHUFFLE}\nT.barrier()",
    "reads x out of bounds: 4 bytes at byte 512 of 512": COPY.replace("x, b", "x, 1 + b"),
    "writes y out of bounds: 4 bytes at byte -4 of 512": COPY.replace("(y, ", "(T.offset(y, -4), "),
    "writes s out of bounds: 4 bytes at byte 256 of 256": "T.store(s, t + 1, T.float32(0.0))",
    "writes own out of bounds": "own = T.allocate(8)\nT.store(own, t, T.float32(0.0))",
    "reads x at a misaligned address": 'v: T.float32 = T.load("float32", T.offset(x, 2), 0)',
}


@pytest.mark.parametrize("message", WRONG_KERNELS)
def test_wrong_kernels_fail(driver, refused, message):
    refused(message, lambda: driver.run(WRONG_KERNELS[message], numbers(128), blocks=2))
    np.testing.assert_array_equal(driver.run(REVERSE, numbers(64)), numbers(64)[::-1])


def test_bounds_are_checked_in_every_block_of_a_large_launch(driver, refused):
    body = COPY.replace("x, b * 64 + t", "x, T.select(b == 7777, -1, t)")
    refused(r"block \(7777, 0, 0\)", lambda: driver.run(body, numbers(64 * 50000), blocks=50000))


def test_part_of_a_warp_cannot_shuffle(driver, refused):
    refused("a warp of only 8 threads", lambda: driver.run(SHUFFLE, numbers(64), threads=40))


def test_modules_and_launches_are_checked(driver, refused):
    refused("3 parameters, and needs 4", lambda: driver.load(COPY, parameters=3))
    refused("newer GPU", lambda: driver.load(COPY, target=100))
    x = driver.upload(numbers(128))
    kernel = driver.load(COPY)
    refused("blocks of 64x1x1 threads, not 32x1x1", lambda: driver.launch(kernel, x, x, threads=32))
    refused("no grid of 0x1x1", lambda: driver.launch(kernel, x, x, blocks=0))
    refused("no block of 2048x1x1", lambda: driver.launch(driver.load(COPY, threads=2048), x, x, threads=2048))
    driver.launch(kernel, x, x, blocks=2)
    refused("a loop has 1 blocks, and the grid 2", driver.wait)


def test_a_fault_is_sticky(driver, emulator):
    host = numbers(64)
    driver.launch(driver.load(COPY), host.ctypes.data, driver.upload(host))
    assert driver.attempt("cuStreamSynchronize", driver.stream) == ILLEGAL_ADDRESS
    assert driver.attempt("cuMemAlloc_v2", byref(c_uint64()), 4) == ILLEGAL_ADDRESS
    assert "reads x, which is the host's address" in emulator.settle()


def test_work_behind_a_fault_is_never_done(driver, emulator):
    x, result = driver.upload(numbers(64)), np.zeros(64, np.float32)
    driver.launch(driver.load(COPY), result.ctypes.data, x)
    driver.call("cuMemcpyDtoHAsync_v2", result.ctypes.data, x, result.nbytes, driver.stream)
    assert driver.attempt("cuStreamSynchronize", driver.stream) == ILLEGAL_ADDRESS
    assert "the host's address" in emulator.settle()
    assert not result.any()


def test_queued_work_needs_its_memory_and_its_module(driver, refused):
    x, y = driver.upload(numbers(64)), driver.upload(numbers(64))
    kernel = driver.load(COPY)
    driver.launch(kernel, x, y)
    driver.call("cuMemFree_v2", x)
    refused("reads x, which is memory that has been freed", driver.wait)
    driver.launch(kernel, y, y)
    driver.call("cuModuleUnload", driver.module)
    refused("unloaded before it ran", driver.wait)


def test_copies_are_checked(driver, refused):
    x = driver.upload(numbers(64))
    refused("260 bytes are used at byte 0 of an allocation of 256", lambda: driver.download(x, 65))
    refused("not on the device", lambda: driver.download(numbers(1).ctypes.data, 1))
    refused("cannot free byte 4", lambda: driver.call("cuMemFree_v2", x + 4))


@pytest.mark.without_sanitizers("a sanitizer catches the signal")
def test_the_host_cannot_read_the_device(driver):
    code = f"import ctypes, resource as r; r.setrlimit(r.RLIMIT_CORE, (0, 0)); ctypes.string_at({driver.fault}, 1)"
    assert subprocess.run([sys.executable, "-c", code]).returncode < 0


def test_work_is_done_only_when_something_waits_for_it(driver, emulator):
    x = driver.upload(np.zeros(4, np.uint8))
    other, event = driver.make("cuStreamCreate", 1), driver.make("cuEventCreate", 2)
    for value in (1, 2):
        driver.call("cuMemsetD8Async", x, value, 4, other)
        if value == 1:
            driver.call("cuEventRecord", event, other)
    assert driver.download(x, 1, np.uint8) == 0
    driver.call("cuStreamWaitEvent", driver.stream, event, 0)
    assert driver.download(x, 1, np.uint8) == 1
    driver.call("cuCtxSynchronize")
    assert emulator.view(x, 1, np.uint8) == 2


def test_a_graph_replays_kernels_and_host_functions(driver, emulator):
    x, y = driver.upload(numbers(64)), driver.upload(np.zeros(64, np.float32))

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    def double_x(_):
        emulator.view(x, 64)[:] *= 2

    kernel = driver.load(COPY)
    driver.call("cuStreamBeginCapture_v2", driver.stream, GLOBAL_CAPTURE)
    driver.call("cuLaunchHostFunc", driver.stream, double_x, None)
    driver.launch(kernel, x, y)
    graph = driver.make("cuGraphInstantiateWithFlags", driver.end_capture(), 0)
    assert not driver.download(y, 64).any()
    for _ in range(3):
        driver.call("cuGraphLaunch", graph, driver.stream)
    assert emulator.change_in(["kernels_run"], driver.wait) == {"kernels_run": 3}
    np.testing.assert_array_equal(driver.download(y, 64), numbers(64) * 8)


@pytest.mark.parametrize(
    ("mode", "action"),
    [
        (GLOBAL_CAPTURE, lambda driver: driver.make("cuMemAlloc_v2", 4)),
        (RELAXED_CAPTURE, lambda driver: driver.wait()),
        (RELAXED_CAPTURE, lambda driver: driver.call("cuCtxSynchronize")),
        (RELAXED_CAPTURE, lambda driver: driver.download(driver.fault, 1)),
    ],
)
def test_some_calls_spoil_a_capture(driver, refused, mode, action):
    driver.call("cuStreamBeginCapture_v2", driver.stream, mode)
    refused("captur", lambda: action(driver))
    refused("already failed", driver.end_capture)


def test_calls_need_a_context(driver, emulator):
    context = driver.make("cuCtxPopCurrent_v2")
    assert driver.attempt("cuStreamSynchronize", driver.stream) == INVALID_CONTEXT
    driver.call("cuCtxPushCurrent_v2", context)
    assert "no context is current" in emulator.settle()


def test_failures_can_be_arranged(driver, emulator):
    emulator["memory"] = emulator["live_bytes"] + 100
    emulator.fail("cuMemAlloc_v2", INVALID_VALUE, after=1)
    codes = [driver.attempt("cuMemAlloc_v2", byref(c_uint64()), 40) for _ in range(4)]
    assert codes == [0, INVALID_VALUE, 0, OUT_OF_MEMORY]
