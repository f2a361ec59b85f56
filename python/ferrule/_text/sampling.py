"""Chooses a token from logits, in time linear in the vocabulary."""

import math

import numpy as np
from numpy.typing import NDArray

from ferrule._errors import InputError, ModelError
from ferrule._numbers import as_float
from ferrule._text.arguments import optional_count

_BLOCK = 256
# Dividing by much less overflows float32, and this is already as good as greedy.
_LEAST_TEMPERATURE = 1e-6


class Sampler:
    """Applies the temperature, then top-k, then top-p, as transformers does. Tokens that tie at a cut all stay."""

    def __init__(self, temperature: float, top_k: int | None, top_p: float | None, seed: int | None) -> None:
        self._temperature = as_float("temperature", "a number", temperature)
        if not 0 <= self._temperature <= float(np.finfo(np.float32).max):
            raise InputError(f"temperature must be finite and at least 0, not {temperature!r}")
        self._top_k = optional_count("top_k", top_k)
        self._top_p = 1.0 if top_p is None else as_float("top_p", "a number", top_p)
        if not 0 < self._top_p <= 1:
            raise InputError(f"top_p must be above 0 and at most 1, not {top_p!r}")
        self._random = np.random.default_rng(seed)

    def choose(self, logits: NDArray[np.float32]) -> int:
        best = int(logits.argmax())
        peak = logits[best]
        if not math.isfinite(peak):
            raise ModelError(f"the model gave the logit {peak}\n help: if it runs in a narrow type, try float32")
        if self._temperature < _LEAST_TEMPERATURE or self._top_k == 1:
            return best
        if not self._top_k or self._top_k >= len(logits):
            return self._draw_from_nucleus(self._weights(logits, peak))
        tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        return int(tokens[self._draw_from_nucleus(self._weights(logits[tokens], peak))])

    def _weights(self, logits: NDArray[np.float32], peak: np.float32) -> NDArray[np.float32]:
        with np.errstate(over="ignore", under="ignore"):
            weights = logits - peak
            weights /= self._temperature
            np.exp(weights, out=weights)
        return weights

    def _draw_from_nucleus(self, weights: NDArray[np.float32]) -> int:
        """Finds top-p by rejection, which needs no sort.

        A token is in the nucleus if the likelier ones total less than top-p. If it is not, then the nucleus lies among
        those likelier ones, so each retry has fewer to draw from.
        """
        choice = self._draw(weights)
        if self._top_p == 1:
            return choice
        limit = self._top_p * float(weights.sum())
        candidates = np.flatnonzero(weights > weights[choice])
        while float((likelier := weights[candidates]).sum()) >= limit:
            choice = int(candidates[self._draw(likelier)])
            candidates = candidates[likelier > weights[choice]]
        return choice

    def _draw(self, weights: NDArray[np.float32]) -> int:
        """Draws a block and then a place in it, because a running sum over the whole vocabulary is slow."""
        start = _BLOCK * self._draw_among_few(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._draw_among_few(weights[start : start + _BLOCK])

    def _draw_among_few(self, weights: NDArray[np.float32]) -> int:
        ends = weights.cumsum(dtype=np.float64)
        return int(ends.searchsorted(self._random.random() * ends[-1], "right"))
