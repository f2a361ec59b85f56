"""The figures of finished races, as data for JSON and as tables."""

import os
import platform
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from bench.engines import REFERENCE
from bench.race import Race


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
            difference=entry.difference,
        )


def as_data(races: Sequence[Race]) -> dict[str, Any]:
    return {
        "machine": _machine(),
        "versions": _versions(races),
        "races": [
            {
                "model": race.model,
                "threads": race.threads,
                "engines": {engine: asdict(Figures.of(race, engine)) for engine in race.entries},
                "failures": race.failures,
            }
            for race in races
        ],
        "ferrule_speedup_over_faster_peer": {
            threads: geometric_mean(leads) for threads, leads in _leads(races).items()
        },
    }


_ROW = "{:<16}{:>8}  {:<12}{:>9}{:>8}{:>9}{:>16}{:>18}{:>9}{:>12}"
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
                f"{figures.peak_mb:.0f}",
                f"{figures.difference:.0e}",
            )
        )
    rows += [f"{race.model:<16}{race.threads:>8}  {engine:<12}failed: {why}" for engine, why in race.failures.items()]
    return "\n".join(rows)


def as_summary(races: Sequence[Race]) -> str:
    lines = [
        "'vs' columns are speed-ups over ONNX Runtime and over the fastest other engine: higher is better.",
        "In brackets are multiples of ONNX Runtime's time: lower is better.",
        f"{_machine()}; " + ", ".join(f"{engine} {version}" for engine, version in _versions(races).items()),
    ]
    lines += [
        f"Ferrule against the faster peer, threads={threads}: {geometric_mean(leads):.2f}x "
        f"(geometric mean of {len(leads)}; the least is {min(leads):.2f}x)"
        for threads, leads in _leads(races).items()
    ]
    return "\n".join(lines)


def _leads(races: Sequence[Race]) -> dict[int, list[float]]:
    """By number of threads, Ferrule's speed-up over the faster peer in each race that it finished."""
    leads: dict[int, list[float]] = {}
    for race in races:
        if "ferrule" in race.entries:
            leads.setdefault(race.threads, []).append(min(Figures.of(race, "ferrule").speedup_over.values()))
    return leads


def _versions(races: Sequence[Race]) -> dict[str, str]:
    return {engine: entry.starts[0].version for race in races for engine, entry in race.entries.items()}


def _machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())  # Arm kernels give none
    return f"{names[0] if names else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
