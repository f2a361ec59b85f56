"""Races single operators or whole models against ONNX Runtime and OpenVINO, and lists the worst losses first.

Run it as `python -m bench.sweep`. It exits with 1 if Ferrule fails a case or disagrees with ONNX Runtime.
"""

import argparse
import json
import re
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

from bench.agreement import check_agreement
from bench.arrays import Array, Feed
from bench.contestant import Contestant, EngineError
from bench.engines import ENGINES, REFERENCE, importer
from bench.race import Entry, Race
from bench.sweep.case import Case, Sizes
from bench.sweep.cases import CASES

FORMS = ["static", "dynamic"]
TURN_SECONDS = 0.01
# A shorter run mostly times the call from Python, so it does not count as a loss.
LEAST_TELLING_SECONDS = 20e-6
LOSS = 0.9
ROW = "| {} | {} | {} | {} | {} | {} | {} |"


@dataclass(frozen=True)
class Result:
    name: str
    seconds: dict[str, float]  # of each engine that finished
    speedup: float | None  # over the faster peer, unless Ferrule failed
    failures: dict[str, str]
    shapes: str = "as exported"  # or one of FORMS
    sizes: Sizes = field(default_factory=dict)


class Processes:
    """One process for each engine, which goes from model to model and is replaced only when it fails."""

    def __init__(self, threads: int, target: str) -> None:
        self.threads, self.target = threads, target
        self.contestants: dict[str, Contestant] = {}

    def load(self, engine: str, path: Path, feed: Feed) -> list[Array]:
        try:
            if engine in self.contestants:
                return self.contestants[engine].switch_to(path, feed)
            self.contestants[engine] = Contestant(importer(engine, self.target), path, feed, self.threads)
            return self.contestants[engine].start().outputs
        except EngineError:
            self.contestants.pop(engine).close()
            raise

    def close(self) -> None:
        for contestant in self.contestants.values():
            contestant.close()


def run_race(
    name: str, path: Path, feed: Feed, processes: Processes, rounds: int, engines: Iterable[str] = ENGINES
) -> Result:
    race = Race(name, processes.threads, {engine: Entry() for engine in engines})
    expected = processes.load(REFERENCE, path, feed)
    for engine in list(race.entries):
        if engine != REFERENCE:
            with race.disqualifying(engine):
                check_agreement(processes.load(engine, path, feed), expected)
    for turn in range(rounds):
        for engine in race.rotation(turn):
            race.entries[engine].turn_seconds.append(processes.contestants[engine].take_turn(TURN_SECONDS))

    seconds = {engine: median(entry.turn_seconds) for engine, entry in race.entries.items()}
    peers = [engine for engine in seconds if engine != "ferrule"]
    speedup = min(race.speedup("ferrule", peer) for peer in peers) if "ferrule" in seconds else None
    return Result(name, seconds, speedup, race.failures)


def run_case(name: str, case: Case, shapes: str, processes: Processes, rounds: int) -> Result:
    model, feed = case.build(is_dynamic=shapes == "dynamic")
    # OpenVINO computes float64 in float32, which is another job.
    engines = [engine for engine in ENGINES if engine != "openvino" or "double" not in case.tensors]
    with TemporaryDirectory() as folder:
        path = Path(folder, "case.onnx")
        path.write_bytes(model.SerializeToString())
        return replace(run_race(name, path, feed, processes, rounds, engines), shapes=shapes, sizes=case.sizes)


def print_table(results: list[Result]) -> None:
    print(ROW.format("Case", "Shapes", "Sizes", "Ferrule, us", "ONNX Runtime, us", "OpenVINO, us", "Speed-up"))
    print(ROW.format(*["---"] * 3, *["---:"] * 4))
    for result in results:
        sizes = " ".join(f"{name}={size}" for name, size in result.sizes.items())
        times = [f"{1e6 * result.seconds[engine]:.0f}" if engine in result.seconds else "-" for engine in ENGINES]
        speedup = f"{result.speedup:.2f}x" if result.speedup else "failed"
        print(ROW.format(result.name, result.shapes, sizes, *times, speedup))

    if finished := [(result.speedup, result.seconds["ferrule"]) for result in results if result.speedup]:
        losses = sum(speedup < LOSS and seconds >= LEAST_TELLING_SECONDS for speedup, seconds in finished)
        mean = geometric_mean(speedup for speedup, _ in finished)
        print(
            f"\nThe geometric mean is {mean:.2f}x the faster peer, and {losses} of {len(finished)} are under {LOSS}x."
        )
    for result in results:
        for engine, reason in result.failures.items():
            print(f"{result.name}, {result.shapes}: {engine} is left out: {' '.join(reason.split())[:200]}")


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="only cases whose family/name matches a regular expression")
    parser.add_argument("--models", action="store_true", help="race whole models in place of the operators")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--shapes", choices=FORMS, help="only this form of each case")
    parser.add_argument("--draw", type=int, metavar="SEED", help="draw fresh sizes from this seed")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--target", default="host", help="Ferrule's target")
    parser.add_argument("--json", action="store_true", help="print JSON in place of the table")
    parser.add_argument("--list", action="store_true", help="print the names of the cases")
    arguments = parser.parse_args(argv)

    if arguments.models:
        from bench.sweep.models import MODELS  # here, as `make test` does not install what their inputs need

    names = [
        name
        for name in (MODELS if arguments.models else CASES)
        if re.search("|".join(arguments.patterns), name, re.IGNORECASE)
    ]
    if not names:
        parser.error("no case matches: --list gives their names")
    if arguments.list:
        print(*names, sep="\n")
        return 0

    forms = [arguments.shapes] if arguments.shapes else FORMS
    results: list[Result] = []
    with closing(Processes(arguments.threads, arguments.target)) as processes:
        for name in names:
            if sys.stderr.isatty():
                print(name, file=sys.stderr)
            if arguments.models:
                results.append(run_race(name, *MODELS[name](), processes, arguments.rounds))
                continue
            case = CASES[name] if arguments.draw is None else CASES[name].redrawn(arguments.draw)
            results += [run_case(name, case, shapes, processes, arguments.rounds) for shapes in forms]
    results.sort(key=lambda result: result.speedup or 0)
    if arguments.json:
        settings = {"threads": arguments.threads, "target": arguments.target, "draw": arguments.draw}
        print(json.dumps({**settings, "results": list(map(asdict, results))}, indent=1))
    else:
        print_table(results)
    return int(any(result.speedup is None for result in results))


if __name__ == "__main__":
    sys.exit(main())
