"""Stopping runs, limiting their memory, closing a model, and sharing one between threads and processes.

A run that is to be stopped would take many minutes, so no test here needs a clock.
"""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_text import parse

import ferrule
import ferrule.onnxruntime

MIB = 1 << 20
LOOP = """main (int64 trips, float[n] x) => (float[n] y) {
    y = Loop(trips, "", x) <body = trip (int64 i, bool go, float[n] a) => (bool on, float[n] b) {
        on = Identity(go)
        b = %s(a)
    }>
}"""
FOR_EVER = {"trips": 2**62, "x": np.ones(4, np.float32)}
THRICE = {"trips": 3, "x": np.ones(4, np.float32)}
# A huge window, to have one kernel do far more arithmetic than it has memory.
LONG_KERNEL = """main (float[1, 1, h, w] x, float[1, 1, 512, 512] k) => (float[1, 1, p, q] y) { y = Conv(x, k) }"""
# It holds a square of n * n numbers, between an input and an output of n.
SQUARE = """main (float[n, 1] x) => (float[n, 1] y) {
    t = Transpose(x)
    outer = MatMul(x, t)
    y = MatMul(outer, x)
}"""
SPIN = """
@T.op("local::Spin")
def spin(N: T.Buffer((), "int64"), Y: T.Buffer((1,), "float32")):
    total = 0.0
    %s
        total = total * 0.5 + 1.0
    Y[0] = total
"""


def column(n):
    return {"x": np.ones((n, 1), np.float32)}


def status(figure):
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{figure}:")[1].split()[0])


@contextmanager
def soon(action):
    timer = threading.Timer(0.05, action)
    timer.start()
    yield
    timer.join()


@pytest.fixture(scope="module")
def loop():
    return ferrule.load(parse(LOOP % "Neg"))


@pytest.fixture
def pausing():
    """Loads a model whose runs each wait in the middle, with n * n numbers in hand, until `go` is set."""
    arrived, go = threading.Semaphore(0), threading.Event()

    def pause(x):
        arrived.release()
        go.wait()
        return x

    def convert(builder, inputs, attributes, output_count):
        return builder.add("library_call", inputs[0], function="test.pause", results=[("float32", inputs[0].shape)])

    ferrule.register_func("test.pause", pause)
    ferrule.register_op("local::Pause", convert)
    proto = parse(SQUARE.replace("y = MatMul(outer, x)", "z = MatMul(outer, x) y = local.Pause(z)"))
    yield (lambda **options: ferrule.load(proto, **options)), arrived, go
    go.set()
    ferrule.remove_func("test.pause")
    ferrule.remove_func("op.local::Pause")


@pytest.mark.parametrize("body", ["Neg", "Identity"])
def test_a_timeout_stops_an_endless_loop_and_the_model_runs_again(body):
    model = ferrule.load(parse(LOOP % body))
    with pytest.raises(ferrule.Cancelled, match="timeout"):
        model.run(FOR_EVER, timeout=0.02)
    assert_array_equal(model.run(THRICE, timeout=600)["y"], -1 if body == "Neg" else 1)


def test_a_token_stops_every_run_that_has_it_and_no_other(loop):
    token = ferrule.CancelToken()
    with ThreadPoolExecutor(3) as pool, soon(token.cancel):
        runs = [pool.submit(loop.run, FOR_EVER, cancel=token) for _ in range(3)]
    assert token.cancelled and all(isinstance(run.exception(), ferrule.Cancelled) for run in runs)
    with pytest.raises(ferrule.Cancelled, match="cancelled"):
        loop.run(THRICE, cancel=token)
    assert_array_equal(loop.run(THRICE, cancel=ferrule.CancelToken())["y"], -1)


def test_ctrl_c_stops_a_run(loop):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background starts out ignoring it.
    with pytest.raises(KeyboardInterrupt), soon(lambda: os.kill(os.getpid(), signal.SIGINT)):
        loop.run(FOR_EVER)
    assert_array_equal(loop.run(THRICE)["y"], -1)


def test_a_signal_handler_that_does_not_raise_lets_the_run_go_on(loop):
    token = ferrule.CancelToken()
    before = signal.signal(signal.SIGUSR1, lambda *_: token.cancel())
    with pytest.raises(ferrule.Cancelled, match="cancelled"), soon(lambda: os.kill(os.getpid(), signal.SIGUSR1)):
        loop.run(FOR_EVER, cancel=token)
    signal.signal(signal.SIGUSR1, before)


def test_terminate_stops_a_session_until_it_is_unset():
    session, options = ferrule.onnxruntime.InferenceSession(parse(LOOP % "Neg")), ferrule.onnxruntime.RunOptions()
    with pytest.raises(ferrule.Cancelled), soon(lambda: setattr(options, "terminate", True)):
        session.run(None, FOR_EVER, options)
    options.terminate = False
    assert_array_equal(session.run(None, THRICE, options)[0], -1)


@pytest.mark.parametrize("options", [{"threads": 1}, {"threads": 2}, {"passes": []}])
@pytest.mark.without_guard_pages("the time may be up while the inputs are copied, before any node")
def test_a_timeout_stops_one_long_kernel(options):
    model = ferrule.load(parse(LONG_KERNEL), **options)
    kernel = np.ones((1, 1, 512, 512), np.float32)
    with pytest.raises(ferrule.Cancelled, match="Conv"):
        model.run({"x": np.zeros((1, 1, 8000, 600), np.float32), "k": kernel}, timeout=0.1)
    assert model.run({"x": kernel, "k": kernel})["y"].item() == 512 * 512


@pytest.mark.without_guard_pages("the time may be up while the inputs are copied, before any node")
def test_a_timeout_stops_a_reduction_that_no_threads_share():
    model = ferrule.load(parse("main (float[n, 1] a, float[m] b) => (float y) { p = Add(a, b) y = ReduceSum(p) }"))
    with pytest.raises(ferrule.Cancelled, match="ReduceSum"):
        model.run({"a": np.ones((3_000_000, 1), np.float32), "b": np.ones(90_000, np.float32)}, timeout=0.02)
    assert model.run({"a": [[1], [2]], "b": [3, 4, 5]})["y"] == 33


@pytest.mark.parametrize("header", ["for i in range(N[()]):", "while N[()] > 1 or total < 1.0:"])
def test_a_timeout_stops_a_script(header):
    model = ferrule.load(parse("main (int64 n) => (float[1] y) { y = local.Spin(n) }"), kernels=[SPIN % header])
    with pytest.raises(ferrule.Cancelled):
        model.run({"n": 2**60}, timeout=0.02)
    assert model.run({"n": 1})["y"] == 1


def test_a_timeout_stops_a_library_operator():
    graph = (
        "main (float[1, n, 4] b, float[1, 1, n] s) => (int64[k, 3] y) { y = NonMaxSuppression(b, s, most, overlap) }"
    )
    model = ferrule.load(parse(graph, most=[2**30], overlap=np.float32([0.5])))
    # The boxes lie in one column and none is suppressed, so each is compared with all before it.
    boxes = np.arange(500_000, dtype=np.float32)[None, :, None] * np.float32([1, 0, 1, 0]) + np.float32([0, 0, 1, 1])
    with pytest.raises(ferrule.Cancelled, match="NonMaxSuppression"):
        model.run({"b": boxes, "s": np.ones((1, 1, 500_000), np.float32)}, timeout=0.1)


@pytest.mark.parametrize("options", [{"timeout": -1}, {"timeout": float("nan")}, {"timeout": "1"}, {"cancel": True}])
def test_bad_run_options_are_refused(loop, options):
    with pytest.raises(ferrule.InputError, match=next(iter(options))):
        loop.run(THRICE, **options)


def test_the_ends_of_the_range_of_timeouts(loop):
    for timeout in float("inf"), 10**400:
        assert_array_equal(loop.run(THRICE, timeout=timeout)["y"], -1)
    with pytest.raises(ferrule.InputError, match="0 or more seconds"):
        loop.run(THRICE, timeout=-(10**400))
    with pytest.raises(ferrule.Cancelled):
        loop.run(THRICE, timeout=0)


def test_the_limit_refuses_a_request_whatever_ran_before():
    model = ferrule.load(parse(SQUARE), memory_limit=6 * MIB)
    for _ in range(3):
        assert_array_equal(model.run(column(1024))["y"], 1024)
        with pytest.raises(ferrule.ResourceError, match=f"memory_limit is {6 * MIB}"):
            model.run(column(1400))


def test_without_a_limit_the_machine_is_the_limit():
    with pytest.raises(ferrule.ResourceError, match="the memory of this machine"):
        ferrule.load(parse(SQUARE)).run(column(520_000))


@pytest.mark.parametrize(
    "graph",
    [
        """main (int64 trips, float[n] x) => (float[t, n] y) {
            y = Loop(trips, "") <body = trip (int64 i, bool go) => (bool on, float[n] b) {
                on = Identity(go)
                b = Neg(x)
            }>
        }""",
        """main (int64 trips, float[n] x) => (seq(float) y) {
            none = SequenceEmpty()
            y = Loop(trips, "", none) <body = trip (int64 i, bool go, seq(float) a) => (bool on, seq(float) b) {
                on = Identity(go)
                b = SequenceInsert(a, x)
            }>
        }""",
    ],
    ids=["stack", "sequence"],
)
def test_the_limit_stops_what_grows_without_end(graph):
    model = ferrule.load(parse(graph), memory_limit=MIB)
    with pytest.raises(ferrule.ResourceError, match="memory_limit"):
        model.run(FOR_EVER)
    assert len(model.run(THRICE)["y"]) == 3


def test_concurrent_runs_share_the_limit(pausing):
    load, arrived, go = pausing
    model = load(memory_limit=6 * MIB)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(model.run, column(1024))
        arrived.acquire()
        try:
            with pytest.raises(ferrule.ResourceError, match="other runs hold"):
                model.run(column(1024))
        finally:
            go.set()
    assert_array_equal(first.result()["y"], model.run(column(1024))["y"])


@pytest.mark.parametrize("limit", [0, -1, 1.5, "1G"])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(ferrule.InputError, match="memory_limit"):
        ferrule.load(parse(SQUARE), memory_limit=limit)


@pytest.mark.without_guard_pages("buffers are sized and kept in another way")
@pytest.mark.without_sanitizers("a sanitizer holds freed memory back")
def test_memory_falls_back_after_huge_inputs():
    model = ferrule.load(parse(SQUARE))
    model.run(column(64))
    before = status("VmRSS")
    model.run(column(5000))
    assert status("VmRSS") - before < 20 * MIB
    for n in (5000, 5000):
        model.run(column(n))
    assert status("VmRSS") - before > 80 * MIB, "what is needed again and again is kept"
    for _ in range(8):
        model.run(column(64))
    assert status("VmRSS") - before < 20 * MIB


def test_close_frees_memory_mappings_and_descriptors(tmp_path):
    def held():
        maps = Path("/proc/self/maps").read_text()
        return maps.count("ferrule-model"), maps.count(str(tmp_path)), len(list(Path("/proc/self/fd").iterdir()))

    weights = np.ones((3000, 3000), np.float32)
    path = tmp_path / "model.onnx"
    path.write_bytes(parse("main (float[n, 3000] x) => (float y) { y = MatMul(x, w) }", w=weights).SerializeToString())
    before = held()
    for _ in ("a miss", "a hit"):
        with ferrule.load(path, cache=tmp_path) as model:
            y = model.run({"x": weights[:1]})["y"]
            loaded = status("VmRSS")
        assert loaded - status("VmRSS") > 0.9 * weights.nbytes
        assert held() == before
        assert_array_equal(y, 3000)
    model.close()
    for use in (lambda: model.run({"x": weights[:1]}), model.report, lambda: model.save(tmp_path / "model.frl")):
        with pytest.raises(ferrule.InputError, match="closed"):
            use()


def test_close_lets_a_run_in_flight_finish(pausing):
    load, arrived, go = pausing
    model = load()
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(model.run, column(8))
        arrived.acquire()
        model.close()
        go.set()
    assert_array_equal(run.result()["y"], 8)


def test_many_threads_run_one_model():
    model = ferrule.load(parse(SQUARE), threads=2, memory_limit=64 * MIB)
    sizes = np.random.default_rng(0).integers(1, 600, 200)
    with ThreadPoolExecutor(6) as pool:
        for n, outputs in zip(sizes, pool.map(model.run, map(column, sizes)), strict=True):
            assert_array_equal(outputs["y"], n)


FORK = """
import os, sys, time, numpy, ferrule
model = ferrule.load(sys.argv[1], threads=2)
def check():
    before = set(os.listdir("/proc/self/task"))
    assert (model.run({"x": numpy.ones((700, 1), "float32")})["y"] == 700).all()
    (worker,) = set(os.listdir("/proc/self/task")) - before
    while open(f"/proc/self/task/{worker}/stat").read().split()[2] != "S":
        time.sleep(0.001)
check()
if os.fork() == 0:
    check()
    os._exit(0)
assert os.wait()[1] == 0
"""


def test_a_child_has_workers_of_its_own_and_idle_ones_sleep(tmp_path):
    (tmp_path / "model.onnx").write_bytes(parse(SQUARE).SerializeToString())
    subprocess.run([sys.executable, "-c", FORK, tmp_path / "model.onnx"], check=True, timeout=120)


STRAY = """
import sys, numpy, ferrule
x = ferrule.load(b"def main(x: f32[n]):\\n    y = neg(x)\\n    return y\\n").run({"x": numpy.ones(5, "float32")})["y"]
assert (x == -1).all()
print("ran", flush=True)
import ctypes
ctypes.string_at(x.ctypes.data + int(sys.argv[1]), 1)
"""


@pytest.mark.parametrize(("end", "offset"), [("start", -1), ("end", 20)])
@pytest.mark.without_sanitizers("a sanitizer catches the signal")
def test_a_guard_page_lies_right_against_a_buffer(monkeypatch, end, offset):
    monkeypatch.setenv("FERRULE_GUARD_PAGES", end)
    result = subprocess.run([sys.executable, "-c", STRAY, str(offset)], capture_output=True, timeout=120)
    assert (result.stdout, result.returncode) == (b"ran\n", -signal.SIGSEGV)
