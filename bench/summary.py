"""The geometric means of a run, from the data that `--json` prints."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

Data = dict[str, Any]
WAYS = {"frl": "a `.frl` file", "cache": "a cache hit"}


def lead(race: Data) -> float | None:
    """Ferrule's speed-up over the faster peer, unless it took no part or failed."""
    figures = race["engines"].get("ferrule")
    return min(figures["speedup_over"].values()) if figures else None


@dataclass(frozen=True)
class Summary:
    """Ferrule on one set of models, at one number of threads. The ratios are to ONNX Runtime's figure."""

    set: str
    threads: int
    models: int
    failures: int  # these have no part in the figures below
    lead: float
    least_lead: float
    first_result_ratio: float
    peak_ratio: float
    greatest_peak_ratio: float


def summarise(races: list[Data]) -> list[Summary]:
    summaries = []
    for group in dict.fromkeys((race["set"], race["threads"]) for race in races if race["set"] != "depth"):
        members = [race for race in races if (race["set"], race["threads"]) == group]
        finished = [race["engines"]["ferrule"] for race in members if "ferrule" in race["engines"]]
        if leads := [speedup for race in members if (speedup := lead(race))]:
            summaries.append(
                Summary(
                    *group,
                    models=len(members),
                    failures=len(members) - len(finished),
                    lead=geometric_mean(leads),
                    least_lead=min(leads),
                    first_result_ratio=geometric_mean(figures["first_result_ratio"] for figures in finished),
                    peak_ratio=geometric_mean(figures["peak_ratio"] for figures in finished),
                    greatest_peak_ratio=max(figures["peak_ratio"] for figures in finished),
                )
            )
    return summaries


@dataclass(frozen=True)
class WarmSummary:
    """The same ratios, for one of Ferrule's ways to start without compiling."""

    set: str
    threads: int
    way: str
    first_result_ratio: float
    peak_ratio: float


def summarise_warm_starts(races: list[Data]) -> list[WarmSummary]:
    groups: dict[tuple[str, int, str], list[Data]] = {}
    for race in races:
        for way, figures in race["warm_starts"].items() if race["set"] != "depth" else ():
            groups.setdefault((race["set"], race["threads"], way), []).append(figures)
    return [
        WarmSummary(
            *group,
            first_result_ratio=geometric_mean(figures["first_result_ratio"] for figures in members),
            peak_ratio=geometric_mean(figures["peak_ratio"] for figures in members),
        )
        for group, members in groups.items()
    ]


def load_growth(races: list[Data]) -> list[tuple[str, int, float, float]]:
    """For each engine and number of threads, the milliseconds to load 12 and 120 transformer layers."""
    engines = {(race["model"], race["threads"]): race["engines"] for race in races}
    return [
        (engine, threads, figures["load_ms"], deep[engine]["load_ms"])
        for (model, threads), shallow in engines.items()
        if model == "transformer-12" and (deep := engines.get(("transformer-120", threads)))
        for engine, figures in shallow.items()
        if engine in deep
    ]
