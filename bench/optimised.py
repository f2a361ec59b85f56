"""Races each model, as ONNX Runtime saves it after optimising, against its original. Ferrule runs both.

Run it as `python -m bench.optimised`. As in the main benchmark, a ratio is the median of the ratios within rounds.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.agreement import check_agreement, check_as_close
from bench.arrays import Array
from bench.catalog import MODELS
from bench.contestant import Contestant
from bench.engines import import_ferrule, import_onnxruntime
from bench.race import Entry, Race

GREATEST_RATIO = 1.05
ROW = "{:<18}{:>13}{:>14}{:>8}"


@contextmanager
def saved_by_onnxruntime(model: str) -> Iterator[Path]:
    """At the extended level, the highest whose result is not specific to one machine."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    with TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # errors only
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(MODELS[model].path(), options, providers=["CPUExecutionProvider"])
        yield path


def check_outputs(model: str, outputs: list[Array], reference: list[Array]) -> None:
    """A quantised model must be as close to its float model as the reference is, and any other must agree with it."""
    if (original := MODELS[model].original) is None:
        check_agreement(outputs, reference)
    else:
        check_as_close(outputs, reference, import_onnxruntime().load(original(), 1)(MODELS[model].feed()))


def run_race(model: str, threads: int, rounds: int) -> Race:
    with saved_by_onnxruntime(model) as saved, ExitStack() as processes:
        contestants = {
            form: processes.enter_context(closing(Contestant(import_ferrule, path, MODELS[model].feed(), threads)))
            for form, path in (("original", MODELS[model].path()), ("optimised", saved))
        }
        check_outputs(model, contestants["optimised"].start().outputs, contestants["original"].start().outputs)
        race = Race(model, threads, {form: Entry() for form in contestants})
        race.take_turns(contestants, rounds)
        return race


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.optimised", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=11)
    arguments = parser.parse_args()

    print(ROW.format("model", "original ms", "optimised ms", "ratio"))
    slower = []
    for model in arguments.models:
        race = run_race(model, arguments.threads, arguments.rounds)
        ratio = race.speedup("original", over="optimised")
        times = (f"{1e3 * min(entry.turn_seconds):.3f}" for entry in race.entries.values())
        print(ROW.format(model, *times, f"{ratio:.2f}"), flush=True)
        if ratio > GREATEST_RATIO:
            slower.append(model)
    if slower:
        print(f"Over {GREATEST_RATIO} times the original's time: {', '.join(slower)}", file=sys.stderr)
    return 1 if slower else 0


if __name__ == "__main__":
    sys.exit(main())
