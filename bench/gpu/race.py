"""Latency against PyTorch. As on the CPU, engines take turns, and a speed-up is the median of the rounds'."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

from bench.agreement import DisagreementError, check_agreement
from bench.arrays import Array
from bench.contestant import Contestant, EngineError
from bench.gpu.cases import TOLERANCES, load_cases
from bench.gpu.engines import COMPILED, EAGER, FERRULE, Importer
from bench.gpu.jobs import Check

ROUNDS = 9
WARM_UP_TURNS = 5  # in which graphs are recorded and pools fill
# Ferrule's least speed-up over the fastest of each group. The method cannot tell times apart that are within 3%.
TARGETS = {"eager PyTorch": (EAGER, 1.5), "torch.compile": (COMPILED, 0.97)}


@dataclass
class Result:
    turn_seconds: dict[str, list[float]]  # for each engine that is still in the race, one per round
    failures: dict[str, str] = field(default_factory=dict)  # the others, and why

    def speedup(self, engine: str, over: str) -> float:
        rounds = zip(self.turn_seconds[engine], self.turn_seconds[over], strict=True)
        return median(theirs / ours for ours, theirs in rounds)

    def verdicts(self, name: str) -> Iterator[Check]:
        """Whether the faster of Ferrule's configurations meets each target."""
        milliseconds = {engine: 1e3 * median(seconds) for engine, seconds in self.turn_seconds.items()}
        ours = min((engine for engine in FERRULE if engine in milliseconds), key=milliseconds.__getitem__, default=None)
        summary = ", ".join(f"{engine} {time:.3f} ms" for engine, time in milliseconds.items())
        yield Check(f"{name} times", bool(milliseconds), summary, figures={"turn_seconds": self.turn_seconds})
        for title, (rivals, least) in TARGETS.items():
            if ours is None or not all(rival in milliseconds for rival in rivals):
                yield Check(f"{name} against {title}", False, "unknown, because an engine failed")
                continue
            speedup = min(self.speedup(ours, rival) for rival in rivals)
            summary = f"{ours} is {speedup:.2f}x as fast, and the target is {least}x"
            yield Check(f"{name} against {title}", speedup >= least, summary, figures={"speedup": speedup})


class Race:
    """One model at one precision. Its engines begin to load at once, each in a process of its own."""

    def __init__(self, folder: Path, precision: str, engines: Mapping[str, Importer], device: str) -> None:
        self.name = f"{folder.name} {precision}"
        self.result = Result({engine: [] for engine in engines})
        self._tolerance = TOLERANCES[precision]
        self._case = load_cases(folder)[0]
        self._contestants = {
            engine: Contestant(partial(import_engine, precision, device), folder, self._case.feed, threads=1)
            for engine, import_engine in engines.items()
        }

    def await_starts(self) -> None:
        for engine, contestant in self._rotation(0):
            with self._disqualifying(engine):
                self._check(contestant.start().outputs)

    def run(self, rounds: int) -> None:
        for engine, contestant in self._rotation(0):
            with self._disqualifying(engine):
                for _ in range(WARM_UP_TURNS):
                    contestant.take_turn()
                self._check(contestant.run_once())
        for turn in range(rounds):
            for engine, contestant in self._rotation(turn):
                with self._disqualifying(engine):
                    self.result.turn_seconds[engine].append(contestant.take_turn())

    def close(self) -> None:
        for contestant in self._contestants.values():
            contestant.close()

    def _check(self, outputs: list[Array]) -> None:
        check_agreement(outputs, self._case.from_pytorch, self._tolerance)

    def _rotation(self, turn: int) -> list[tuple[str, Contestant]]:
        entrants = [(engine, self._contestants[engine]) for engine in self.result.turn_seconds]
        return [entrants[(turn + place) % len(entrants)] for place in range(len(entrants))]

    @contextmanager
    def _disqualifying(self, engine: str) -> Iterator[None]:
        try:
            yield
        except (EngineError, DisagreementError) as error:
            del self.result.turn_seconds[engine]
            self.result.failures[engine] = str(error)


def run_races(
    events: Sequence[tuple[Path, str]], engines: Mapping[str, Importer], processes: int, is_rehearsal: bool
) -> Iterator[Check]:
    """Races each model's folder at its precision.

    torch.compile takes most of the time, so several races load together. None is timed until all of those have stopped.
    """
    together = max(1, processes // len(engines))
    for first in range(0, len(events), together):
        with ExitStack() as stack:
            races = [
                stack.enter_context(closing(Race(folder, precision, engines, "cpu" if is_rehearsal else "cuda")))
                for folder, precision in events[first : first + together]
            ]
            for race in races:
                race.await_starts()
            for race in races:
                race.run(1 if is_rehearsal else ROUNDS)
                for engine, why in race.result.failures.items():
                    yield Check(f"{race.name} {engine}", False, why.partition("\n")[0], why)
                if is_rehearsal:
                    finished = list(race.result.turn_seconds)
                    yield Check(race.name, bool(finished), f"right answers from {', '.join(finished) or 'none'}")
                else:
                    yield from race.result.verdicts(race.name)
