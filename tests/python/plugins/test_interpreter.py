"""Living beside the interpreter's other threads. Each case is a process of its own."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import os, sys, threading, time, numpy, ferrule
text = b"def main(x: f32[n]):\\n    y = exp(x)\\n    return y\\n"
model = ferrule.load(text, threads=2)
inputs = {"x": numpy.ones(1_000_000, "float32")}
def load(): ferrule.load(text, threads=1)
def run(): model.run(inputs)
"""


def execute(script, **variables):
    result = subprocess.run(
        [sys.executable, "-c", PRELUDE + script],
        capture_output=True,
        text=True,
        timeout=120,
        env=os.environ | variables,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("work", ["load", "run"])
def test_other_threads_run_meanwhile(work):
    # The interpreter is told never to switch threads by itself, so the loop ends only if the work lets go of the GIL.
    execute(f"""
{work}()
sys.setswitchinterval(1000)
seen = []
def repeat():
    while not seen: {work}()
threading.Thread(target=repeat).start()
seen.append(True)
""")


def test_the_process_exits_cleanly_while_a_daemon_thread_runs():
    execute("""
class SlowExit:
    def __del__(self, sleep=time.sleep): sleep(0.5)
sys.modules["slow_exit"] = SlowExit()
def repeat():
    while True: run()
threading.Thread(target=repeat, daemon=True).start()
time.sleep(0.05)
""")


def test_a_bad_thread_count_in_the_environment_does_not_harm_a_later_fork():
    script = """
try:
    run()
except ferrule.InputError as error:
    print(error, flush=True)
if os.fork() == 0: os._exit(0)
assert os.wait()[1] == 0
"""
    assert "FERRULE_THREADS" in execute(script, FERRULE_THREADS="many")
