"""Races the engines on embedding and on reranking a padded batch of 32 texts of 8 to 256 tokens.

Run it as `python -m bench.padded`. As in the main benchmark, a lead is the median of the leads within rounds.
"""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from bench import quantise, samples
from bench.arrays import Array, Feed
from bench.catalog import minilm
from bench.contestant import Contestant
from bench.engines import ENGINES, REFERENCE, import_ferrule
from bench.race import Entry, Race
from bench.sources import converted, from_pytorch

TEXTS, SHORTEST, LONGEST = 32, 8, 256
TOLERANCE = 1e-4
ROW = "{:<16}{:>9}{:>12}{:>16}{:>13}{:>7}{:>10}"


# Each model, and the least value of the option `padding` with which its padding is left out.
FLOAT_CASES: dict[str, tuple[Callable[[], Path], str]] = {
    "embedding": (minilm, "skip"),
    "reranking": (partial(from_pytorch, "reranker"), "auto"),
}
CASES = [*FLOAT_CASES, *(f"{name}-int8" for name in FLOAT_CASES)]


def texts() -> Feed:
    rng = np.random.default_rng(0)
    lengths = rng.permutation(np.linspace(SHORTEST, LONGEST, TEXTS).astype(int))
    return samples.encoder_feed([[101, *rng.integers(1000, 30000, length - 2), 102] for length in lengths])


def distance(actual: Array, expected: Array, feed: Feed) -> float:
    """The greatest among the real tokens."""
    errors = np.abs(actual - expected)
    return float((errors[feed["attention_mask"] > 0] if errors.ndim == 3 else errors).max())


def run_race(case: str, threads: int, rounds: int) -> bool:
    """Prints a row, and says whether the results are right."""
    model, padding = FLOAT_CASES[case.removesuffix("-int8")]
    path, feed = model(), texts()
    if is_quantised := case not in FLOAT_CASES:
        path, padding = converted(path, case, quantise.write_dynamic), "skip"
    race = Race(case, threads, {name: Entry() for name in ENGINES})
    with ExitStack() as processes:
        contestants, outputs = {}, {}
        for name, engine in (ENGINES | {"ferrule": partial(import_ferrule, padding=padding)}).items():
            contestants[name] = processes.enter_context(closing(Contestant(engine, path, feed, threads)))
            outputs[name] = contestants[name].start().outputs[0]
        race.take_turns(contestants, rounds)
        # Quantised results differ by their rounding, so they are held to the reference's distance from float32.
        expected = contestants[REFERENCE].switch_to(model(), feed)[0] if is_quantised else outputs[REFERENCE]
    error = distance(outputs["ferrule"], expected, feed)
    lead = min(race.speedup("ferrule", over=peer) for peer in ENGINES if peer != "ferrule")
    times = (f"{1e3 * min(entry.turn_seconds):.0f}" for entry in race.entries.values())
    print(ROW.format(case, padding, *times, f"{lead:.2f}", f"{error:.1e}"), flush=True)
    return error <= (1.5 * distance(outputs[REFERENCE], expected, feed) if is_quantised else TOLERANCE)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.padded", description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(ROW.format("case", "padding", *(f"{name} ms" for name in ENGINES), "lead", "error"))
    wrong = [case for case in arguments.cases if not run_race(case, arguments.threads, arguments.rounds)]
    if wrong:
        print(f"Too far from ONNX Runtime's results: {', '.join(wrong)}", file=sys.stderr)
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
