"""An engine with one model loaded, in a process of its own that is stopped whenever it is not being timed."""

import multiprocessing
import os
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from time import perf_counter
from typing import Any

from bench.arrays import Array, Feed
from bench.engines import Engine, Run

TURN_SECONDS = 0.06
LEAST_RUNS_PER_TURN = 2


class EngineError(Exception):
    """An engine refused the model, or its process died."""


@dataclass(frozen=True)
class Start:
    """What it cost a fresh process to reach its first result."""

    version: str
    load_seconds: float  # with the engine already imported
    first_result_seconds: float  # the import, the load and one run
    peak_bytes: int
    outputs: list[Array]


class Contestant:
    def __init__(self, import_engine: Callable[[], Engine], path: Path, feed: Feed, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self._connection, far_end = context.Pipe()
        self._process = context.Process(target=_serve, args=(far_end, import_engine, path, feed, threads), daemon=True)
        self._process.start()
        far_end.close()

    def start(self) -> Start:
        """Waits for the first result."""
        start: Start = self._await_reply()
        return start

    def switch_to(self, path: Path, feed: Feed) -> list[Array]:
        """Loads another model in place of this one, which spares importing the engine again, and gives its outputs."""
        return list(self._ask(("load", path, feed)))

    def take_turn(self, seconds: float = TURN_SECONDS) -> float:
        """The best time, in seconds, of a short series of runs."""
        return float(self._ask(("turn", seconds)))

    def run_once(self) -> list[Array]:
        """The outputs of one more run."""
        return list(self._ask("run"))

    def measure_limit(self) -> float:
        """The most FLOP/s that the engine's code can do at this moment."""
        return float(self._ask("limit"))

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()

    def _ask(self, request: str | tuple[Any, ...]) -> Any:
        self._signal(signal.SIGCONT)
        self._connection.send(request)
        return self._await_reply()

    def _await_reply(self) -> Any:
        try:
            reply = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise EngineError(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(reply, EngineError):
            raise reply
        self._signal(signal.SIGSTOP)  # an engine's idle threads spin, and would slow the next one
        return reply

    def _signal(self, number: signal.Signals) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)


def _serve(connection: Connection, import_engine: Callable[[], Engine], path: Path, feed: Feed, threads: int) -> None:
    try:
        began = perf_counter()
        engine = import_engine()
        imported = perf_counter()
        run = engine.load(path, threads)
        loaded = perf_counter()
        feed = {name: engine.upload(array) for name, array in feed.items()}
        outputs = list(map(engine.download, run(feed)))
        answered = perf_counter()
        connection.send(Start(engine.version, loaded - imported, answered - began, peak_bytes(), outputs))
        while True:
            match connection.recv():
                case "load", other_path, other_feed:
                    run = engine.load(other_path, threads)
                    feed = {name: engine.upload(array) for name, array in other_feed.items()}
                    connection.send(list(map(engine.download, run(feed))))
                case "turn", seconds:
                    connection.send(_best_time(run, feed, seconds))
                case "run":
                    connection.send(list(map(engine.download, run(feed))))
                case "limit":
                    assert engine.measure_limit is not None
                    connection.send(engine.measure_limit(threads))
    except Exception as error:
        connection.send(EngineError(f"{type(error).__name__}: {error}"))


def _best_time(run: Run, feed: Feed, seconds: float) -> float:
    times: list[float] = []
    deadline = perf_counter() + seconds
    while len(times) < LEAST_RUNS_PER_TURN or perf_counter() < deadline:
        began = perf_counter()
        run(feed)
        times.append(perf_counter() - began)
    return min(times)


def peak_bytes() -> int:
    # getrusage would report the parent's peak when that is higher: it survives exec.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024
