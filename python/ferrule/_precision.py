"""The arguments of `precision="auto"`, and what it prints."""

import sys
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ferrule._errors import InputError
from ferrule._numbers import as_float


def sample_list(samples: Iterable[Mapping[str, Any]] | None) -> list[dict[str, Any]]:
    """The arrays are copied, since a generator may fill one buffer again and again."""
    if samples is None:
        return []
    if isinstance(samples, Mapping | str | bytes) or not isinstance(samples, Iterable):
        raise InputError(f"the option samples must be a list with a dict for each run, not {type(samples).__name__}")
    return [_copy_of(sample, place) for place, sample in enumerate(samples)]


def as_tolerance(tolerance: object) -> float | None:
    if tolerance is None:
        return None
    if isinstance(tolerance, bool):
        raise InputError(f"tolerance must be a number, not {tolerance!r}")
    return as_float("tolerance", "a number", tolerance)


def show(line: str) -> None:
    """A node's name may hold anything, so what could steer a terminal is escaped."""
    text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)
    if sys.stderr is not None:
        print(f"precision: {text}", file=sys.stderr, flush=True)


def _copy_of(sample: object, place: int) -> dict[str, Any]:
    if not isinstance(sample, Mapping) or not all(isinstance(name, str) for name in sample):
        raise InputError(f"samples[{place}] must be a dict from input names to arrays, not {type(sample).__name__}")
    return {name: value.copy() if isinstance(value, np.ndarray) else value for name, value in sample.items()}
