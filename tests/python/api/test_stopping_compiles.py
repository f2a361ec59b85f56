"""Ctrl-C, timeouts and tokens stop a compile. A pass of the test's own says when one is under way."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from child_process import run_in_child
from onnx_text import parse

import ferrule

UNSQUEEZE = parse("g (float[2] x, int64[1] axes) => (float y) { y = Unsqueeze(x, axes) }")
FEED = {"x": [1, 2], "axes": [0]}


@pytest.fixture
def in_each_compile():
    def register(action):
        def act(program, fetch, target):
            action()
            return program

        ferrule.register_pass("act", act, before="decompose")

    yield register
    ferrule.remove_func("pass.act")


def test_a_token_stops_a_runs_compile_and_the_next_run_starts_it_again(in_each_compile):
    token = ferrule.CancelToken()
    in_each_compile(token.cancel)
    model = ferrule.load(UNSQUEEZE)
    with pytest.raises(ferrule.Cancelled, match=r"^the run was cancelled"):
        model.run(FEED, cancel=token)
    assert model.report()["compiles"] == 0
    assert model.run(FEED)["y"].tolist() == [[1, 2]]


def test_runs_whose_timeout_is_shorter_than_the_compile_succeed_in_the_end(in_each_compile):
    in_each_compile(lambda: time.sleep(0.02))
    model = ferrule.load(UNSQUEEZE)
    for _ in range(20):
        with suppress(ferrule.Cancelled):
            model.run(FEED, timeout=0.005)
    assert model.report()["compiles"] == 1


def test_a_timeout_stops_a_run_that_waits_for_anothers_compile(in_each_compile):
    arrived, go = threading.Event(), threading.Event()
    in_each_compile(lambda: (arrived.set(), go.wait(120)))
    model = ferrule.load(UNSQUEEZE)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(model.run, FEED)
        arrived.wait()
        with pytest.raises(ferrule.Cancelled, match="timeout"):
            model.run(FEED, timeout=0.02)
        assert not first.done()
        go.set()
    assert first.result()["y"].tolist() == [[1, 2]]


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_a_load(tmp_path, cache_folder, threads):
    # Each size is a kernel of its own, so the whole compile would take seconds.
    sizes = range(40, 1040)
    inputs = ", ".join(f"float[{size}] x{size}" for size in sizes)
    body = " ".join(f"y{size} = Softmax(x{size})" for size in sizes)
    path = tmp_path / "model.onnx"
    path.write_bytes(parse(f"g ({inputs}) => ({inputs.replace('x', 'y')}) {{ {body} }}").SerializeToString())
    code = f"""
    import signal
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    def interrupt_soon(program, fetch, target):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        return program
    ferrule.register_pass("interrupt", interrupt_soon, before="decompose", version=1)
    try:
        ferrule.load(sys.argv[1], threads={threads})
    except KeyboardInterrupt:
        print("interrupted")
    """
    assert run_in_child(code, path) == "interrupted\n"
    assert not list(cache_folder.rglob("*.frl"))
