"""The figures of finished races, as data for JSON and as tables."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median

from bench.catalog import MODELS, SETS
from bench.contestant import Start
from bench.engines import REFERENCE
from bench.race import Race
from bench.summary import WAYS, Data, load_growth, summarise, summarise_warm_starts


@dataclass(frozen=True)
class Figures:
    """One engine in one race. Times are medians; the ratios are to the reference's figure, and lower is better."""

    run_ms: float
    speedup_over: dict[str, float]
    load_ms: float
    load_ratio: float
    first_result_ms: float
    first_result_ratio: float
    peak_mb: float
    peak_ratio: float
    difference: float

    @classmethod
    def of(cls, race: Race, engine: str) -> "Figures":
        entry = race.entries[engine]
        starts = list(zip(entry.starts, race.entries[REFERENCE].starts, strict=True))
        return cls(
            run_ms=1e3 * median(entry.turn_seconds),
            speedup_over={rival: race.speedup(engine, rival) for rival in race.entries if rival != engine},
            load_ms=1e3 * median(start.load_seconds for start in entry.starts),
            load_ratio=median(ours.load_seconds / theirs.load_seconds for ours, theirs in starts),
            first_result_ms=1e3 * median(start.first_result_seconds for start in entry.starts),
            first_result_ratio=median(
                ours.first_result_seconds / theirs.first_result_seconds for ours, theirs in starts
            ),
            peak_mb=median(start.peak_bytes for start in entry.starts) / 1e6,
            peak_ratio=median(ours.peak_bytes / theirs.peak_bytes for ours, theirs in starts),
            difference=entry.difference,
        )


def warm_start_figures(pairs: list[tuple[Start, Start]]) -> dict[str, float]:
    """As in `Figures`, from pairs of Ferrule's start and the reference's."""
    return {
        "first_result_ms": 1e3 * median(ours.first_result_seconds for ours, _ in pairs),
        "first_result_ratio": median(ours.first_result_seconds / theirs.first_result_seconds for ours, theirs in pairs),
        "peak_mb": median(ours.peak_bytes for ours, _ in pairs) / 1e6,
        "peak_ratio": median(ours.peak_bytes / theirs.peak_bytes for ours, theirs in pairs),
    }


def as_data(races: Sequence[Race], target: str) -> Data:
    rows = [
        {
            "model": race.model,
            "description": MODELS[race.model].description,
            "set": next(name for name, models in SETS.items() if race.model in models),
            "threads": race.threads,
            "engines": {engine: asdict(Figures.of(race, engine)) for engine in race.entries},
            "warm_starts": {way: warm_start_figures(pairs) for way, pairs in race.warm_starts.items()},
            "failures": race.failures,
            "limit": _limit(race),
        }
        for race in races
    ]
    return {
        "machine": _machine(),
        "versions": {engine: entry.starts[0].version for race in races for engine, entry in race.entries.items()},
        "target": target,
        "races": rows,
        "summaries": [asdict(summary) for summary in summarise(rows)],
    }


_ROW = "{:<19}{:>8}  {:<12}{:>9}{:>8}{:>9}{:>16}{:>18}{:>14}{:>12}"
HEADING = _ROW.format(
    "model", "threads", "engine", "run ms", "vs ORT", "vs best", "load ms", "first result ms", "peak MB", "difference"
)


def as_rows(race: Race) -> str:
    rows = []
    for engine in race.entries:
        figures = Figures.of(race, engine)
        rows.append(
            _ROW.format(
                race.model,
                race.threads,
                engine,
                f"{figures.run_ms:.3f}",
                f"{figures.speedup_over.get(REFERENCE, 1):.2f}x",
                f"{min(figures.speedup_over.values(), default=1):.2f}x",
                f"{figures.load_ms:.0f} ({figures.load_ratio:.1f}x)",
                f"{figures.first_result_ms:.0f} ({figures.first_result_ratio:.1f}x)",
                f"{figures.peak_mb:.0f} ({figures.peak_ratio:.1f}x)",
                f"{figures.difference:.4f}" if MODELS[race.model].original else f"{figures.difference:.0e}",
            )
        )
    for way, pairs in race.warm_starts.items():
        warm = warm_start_figures(pairs)
        first_result = f"{warm['first_result_ms']:.0f} ({warm['first_result_ratio']:.2f}x)"
        peak = f"{warm['peak_mb']:.0f} ({warm['peak_ratio']:.1f}x)"
        rows.append(_ROW.format(race.model, race.threads, f"  from {way}", "", "", "", "", first_result, peak, ""))
    rows += [f"{race.model:<19}{race.threads:>8}  {engine:<12}failed: {why}" for engine, why in race.failures.items()]
    if limit := _limit(race):
        rows.append(f"Ferrule reaches {limit['share']:.0%} of the measured limit of {limit['gflops']:.0f} GFLOP/s")
    return "\n".join(rows)


def as_summary(data: Data) -> str:
    lines = [
        "'vs' columns are speed-ups over ONNX Runtime and over the fastest other engine: higher is better.",
        "In brackets are multiples of ONNX Runtime's figure: lower is better.",
        "'difference' is from ONNX Runtime's outputs or, for an int8 model, from those of the float model.",
        f"{data['machine']}; " + ", ".join(f"{engine} {version}" for engine, version in data["versions"].items()),
    ]
    lines += [
        f"Ferrule, {each.set} set, threads={each.threads}, geometric means of {each.models - each.failures}: "
        f"{each.lead:.2f}x the faster peer's speed (least {each.least_lead:.2f}x); "
        f"{each.first_result_ratio:.2f}x ONNX Runtime's time to first result "
        f"and {each.peak_ratio:.2f}x its peak memory (greatest {each.greatest_peak_ratio:.2f}x)"
        for each in summarise(data["races"])
    ]
    lines += [
        f"Ferrule from {WAYS[each.way]}, {each.set} set, threads={each.threads}, geometric means: "
        f"{each.first_result_ratio:.2f}x ONNX Runtime's time to first result and {each.peak_ratio:.2f}x its peak memory"
        for each in summarise_warm_starts(data["races"])
    ]
    lines += [
        f"{engine}, threads={threads}: 120 layers take {deep / shallow:.1f}x as long to load as 12"
        for engine, threads, shallow, deep in load_growth(data["races"])
    ]
    return "\n".join(lines)


def _limit(race: Race) -> dict[str, float] | None:
    """The arithmetic limit of Ferrule's target, and the share of it that Ferrule reached in the same rounds."""
    gflop = MODELS[race.model].gflop
    if not gflop or "ferrule" not in race.entries:
        return None
    rounds = zip(race.entries["ferrule"].turn_seconds, race.limits, strict=True)
    return {
        "gflops": median(race.limits) / 1e9,
        "share": median(1e9 * gflop / seconds / limit for seconds, limit in rounds),
    }


def _machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())  # Arm kernels give none
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
