"""Checks that run as processes of their own, several at once, so that a crash or a hang costs only one of them."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from bench.sources import ROOT

MOST_OUTPUT = 100_000  # characters kept from each end


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    summary: str
    output: str = ""
    figures: dict[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    """It passes if it exits with 0 and has printed what it must. Its last unindented line is its summary."""

    name: str
    command: Sequence[str | Path]
    must_print: str = ""  # a regular expression
    variables: dict[str, str] = field(default_factory=dict)


class _Process:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._log = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            job.command,
            cwd=ROOT,
            env=os.environ | job.variables,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            process_group=0,
        )

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def finish(self) -> Check:
        """Ends it, with all that it started."""
        status = self._process.poll()
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        with self._log:
            self._log.seek(0)
            output = self._log.read().strip()
        passed = status == 0 and re.search(self._job.must_print, output) is not None
        if status is None:
            summary = "it did not finish in the time allowed"
        elif status < 0:
            summary = f"it died: {signal.strsignal(-status)}"
        else:
            summary = next((line for line in reversed(output.splitlines()) if not line.startswith(" ")), "")
        if len(output) > 2 * MOST_OUTPUT:
            output = f"{output[:MOST_OUTPUT]}\n[...]\n{output[-MOST_OUTPUT:]}"
        return Check(self._job.name, passed, summary, output)


def run_jobs(jobs: Iterable[Job], processes: int, deadline: float) -> Iterator[Check]:
    """Gives each job's result as it ends. `deadline` is on the clock of `time.monotonic`."""
    waiting = deque(jobs)
    running: list[_Process] = []
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < processes:
                running.append(_Process(waiting.popleft()))
            time.sleep(0.05)
            for process in [each for each in running if each.has_exited()]:
                running.remove(process)
                yield process.finish()
    finally:
        unfinished = [process.finish() for process in running]
    yield from unfinished
    yield from (Check(job.name, False, "no time was left to start it") for job in waiting)
