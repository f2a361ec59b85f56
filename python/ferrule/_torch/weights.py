"""Keeps the models that a graph was compiled to, each for the weights that it holds as constants.

Dynamo passes parameters as arguments, and one graph serves every instance of a module. So each call must find the
model for the weights that it brings, as they are now.
"""

import threading
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ferrule._model import Model
from ferrule._torch import log, watching

MAX_BUILDS = 256
# A compile that serves fewer runs than this was wasted. A weight that has wasted a few is passed as an input instead,
# for a number of runs that doubles each time.
WORTHWHILE_RUNS = 10
MAX_WASTED_COMPILES = 3
FIRST_PAUSE = 100


@dataclass
class Build:
    model: Model
    input_places: list[int]
    """Of the arguments that are not its constants."""
    digests: dict[int, str]
    threads: int
    marks_made: int
    storages: list[weakref.ref[torch.UntypedStorage]]
    """Each drops the build when it dies, since another may then take its address."""
    runs: int = 0


class Builds:
    def __init__(
        self, names: Mapping[int, str], compile: Callable[[Sequence[Any], Collection[int], int], Model]
    ) -> None:
        """`names` has the places of the weights. `compile` takes the arguments, those of the constants, and threads."""
        self._names = names
        self._compile = compile
        self._constants = list(names)
        self._builds: dict[tuple[int, ...], Build] = {}
        self._lock = threading.RLock()
        self._last_wasted: dict[int, str] = {}
        self._wasted: Counter[int] = Counter()
        self._pause = FIRST_PAUSE
        self._runs_until_retry = 0

    def find(self, arguments: Sequence[Any], threads: int) -> Build:
        if self._runs_until_retry:
            self._count_down()
        weights = [arguments[place] for place in self._constants]
        build = self._builds.get(_addresses(weights))
        if not (
            build
            and build.threads == threads
            and all(map(watching.is_marked, weights))
            and build.marks_made == watching.marks_made
        ):
            with self._lock:
                build = self._refresh(arguments, threads)
        build.runs += 1
        return build

    def _refresh(self, arguments: Sequence[Any], threads: int) -> Build:
        watched = {place: watching.watch(arguments[place]) for place in self._constants}
        marks_made = watching.marks_made
        digests = {place: digest for place, digest in watched.items() if digest is not None}
        self._make_inputs(watched.keys() - digests.keys(), "NumPy or another process may write to their memory")

        key = _addresses([arguments[place] for place in self._constants])
        if (build := self._builds.get(key)) and build.digests == digests and build.threads == threads:
            build.marks_made = marks_made
            return build
        self._drop(key if build or len(self._builds) < MAX_BUILDS else next(iter(self._builds)))
        self._wasted.update(place for place, old in self._last_wasted.items() if digests.get(place, old) != old)
        self._last_wasted = {}
        if changing := [place for place in self._constants if self._wasted[place] >= MAX_WASTED_COMPILES]:
            self._make_inputs(changing, "they keep changing")
            self._runs_until_retry = self._pause
            self._pause *= 2

        digests = {place: digests[place] for place in self._constants}
        key = _addresses([arguments[place] for place in digests])
        storages = [weakref.ref(arguments[place].untyped_storage(), lambda _: self._drop(key)) for place in digests]
        inputs = [place for place in range(len(arguments)) if place not in digests]
        build = Build(self._compile(arguments, digests.keys(), threads), inputs, digests, threads, marks_made, storages)
        self._builds[key] = build
        return build

    def _drop(self, key: tuple[int, ...]) -> None:
        if (build := self._builds.pop(key, None)) and build.runs < WORTHWHILE_RUNS:
            self._last_wasted = build.digests

    def _make_inputs(self, places: Collection[int], reason: str) -> None:
        if places:
            example = self._names[min(places)]
            log.warning(
                "%d weights, such as %s, are passed on each call, which is slower: %s", len(places), example, reason
            )
            self._builds = {}
            self._constants = [place for place in self._constants if place not in places]

    def _count_down(self) -> None:
        with self._lock:
            self._runs_until_retry = max(self._runs_until_retry - 1, 0)
            if self._runs_until_retry == 0:
                self._builds = {}
                self._constants = list(self._names)
                self._wasted.clear()


def _addresses(tensors: Sequence[torch.Tensor]) -> tuple[int, ...]:
    return tuple(map(torch.Tensor.const_data_ptr, tensors))
