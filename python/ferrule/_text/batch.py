"""Texts of different lengths that take their steps together in one stream."""

from typing import Any

import numpy as np

from ferrule._text.decoder import Decoder, Logits
from ferrule._text.history import History


class Batch:
    """Rows are named by the keys of `prompts`."""

    def __init__(self, decoder: Decoder, history: History, prompts: dict[int, list[int]]) -> None:
        """Reads each prompt alone and joins the caches. No pad is computed, and neighbours share a common prefix."""
        self._decoder = decoder
        self._stream = decoder.model.stream()
        self._rows = list(prompts)
        self._lengths = np.array([len(prompt) for prompt in prompts.values()])
        self._next_state: dict[str, Any] = {}
        self.logits: dict[int, Logits] = {}
        """For the next token of each row."""

        width = int(self._lengths.max())
        for place, (row, prompt) in enumerate(prompts.items()):
            self.logits[row] = history.read(prompt)
            for name, cache in history.stream.state.items():
                if place == 0:
                    _, heads, _, features = cache.shape
                    self._next_state[name] = np.zeros((len(prompts), heads, width, features), cache.dtype)
                self._next_state[name][place, :, self._columns(len(prompt))] = cache[0]

    def extend(self, tokens: dict[int, int]) -> None:
        """Adds a token to each of these rows. The other rows have ended."""
        # Dropping rows copies the caches, so a few ended rows ride along, unless one would pass the context's end.
        if 4 * len(tokens) <= 3 * len(self._rows) or self._lengths.max() == self._decoder.context_length:
            self._keep([place for place, row in enumerate(self._rows) if row in tokens])
        positions = self._lengths[:, None]
        mask = np.arange(self._lengths.max() + 1) <= positions
        if self._decoder.padded_side == "left":
            mask = mask[:, ::-1]
        ids = np.array([[tokens.get(row, 0)] for row in self._rows])
        logits = self._decoder.run(self._stream, ids, mask.astype(np.int64), positions, self._next_state)
        self._next_state = {}
        self._lengths = self._lengths + 1
        self.logits = dict(zip(self._rows, logits, strict=True))

    def _keep(self, places: list[int]) -> None:
        state = self._next_state or self._stream.state
        self._stream.reset()
        self._rows = [self._rows[place] for place in places]
        self._lengths = self._lengths[places]
        columns = self._columns(int(self._lengths.max()))
        self._next_state = {name: state.pop(name)[places, :, columns] for name in list(state)}

    def _columns(self, length: int) -> slice:
        """Where the caches hold a row of this length."""
        return slice(-length, None) if self._decoder.padded_side == "left" else slice(length)
