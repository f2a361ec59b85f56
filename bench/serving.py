"""`python -m bench.serving`: what a long life does to a process, and how promptly runs stop and workers sleep."""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

import ferrule
from bench.arrays import Feed
from bench.catalog import minilm

PRODUCT = b'def main(a: f32[n, n]):\n    y = matmul(a, a, "ab,bc->ac")\n    return y\n'


def tokens(batch: int, length: int) -> Feed:
    ones = np.ones((batch, length), np.int64)
    return {"input_ids": ones, "attention_mask": ones, "token_type_ids": ones}


def holdings() -> str:
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    mappings = len(Path("/proc/self/maps").read_text().splitlines())
    return f"{resident / 1e6:7.1f} MB {mappings:5} mappings {len(list(Path('/proc/self/fd').iterdir())):3} descriptors"


def repeat(title: str, count: int, action: Callable[[], object]) -> None:
    for done in range(1, count + 1):
        action()
        if done in (count // 10, count // 2, count):
            print(f"{title:40} after {done:6}: {holdings()}", flush=True)


def runs(count: int) -> None:
    random = np.random.default_rng(0)
    with ferrule.load(minilm(), cache=False) as model:
        repeat("runs of MiniLM, random shapes", count, lambda: model.run(tokens(*random.integers(1, (3, 33)))))


def loads(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        file, square = Path(folder, "model.frl"), {"a": np.ones((64, 64), np.float32)}
        ferrule.load(minilm(), cache=folder).save(file)
        repeat("loads of MiniLM's .frl", count, lambda: ferrule.load(file).run(tokens(1, 8)))
        repeat("loads of MiniLM from the cache", count, lambda: ferrule.load(minilm(), cache=folder).run(tokens(1, 8)))
        repeat("compiles of a matrix product", count, lambda: ferrule.load(PRODUCT, cache=False).run(square))


def lateness(model: ferrule.Model, feed: Feed, timeout: float) -> float:
    began = time.perf_counter()
    with suppress(ferrule.Cancelled):
        model.run(feed, timeout=timeout)
    return time.perf_counter() - began - timeout


def stops() -> None:
    feed = {"a": np.ones((8192, 8192), np.float32)}
    for threads in (1, 2):
        model = ferrule.load(PRODUCT, threads=threads, cache=False)
        latest = max(lateness(model, feed, timeout) for timeout in (0.1, 0.3, 0.5, 0.7, 0.9))
        print(f"a product of 8192x8192 on {threads} thread(s) stops at most {1e3 * latest:.0f} ms after its timeout")


def idling() -> None:
    model = ferrule.load(PRODUCT, threads=2, cache=False)

    def spent_after_run() -> float:
        model.run({"a": np.ones((256, 256), np.float32)})
        before = time.process_time()
        time.sleep(0.02)
        return time.process_time() - before

    print(f"an idle worker spins for at most {1e3 * median(spent_after_run() for _ in range(21)):.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.serving", description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--loads", type=int, default=1_000)
    arguments = parser.parse_args()
    runs(arguments.runs)
    loads(arguments.loads)
    stops()
    idling()


if __name__ == "__main__":
    main()
