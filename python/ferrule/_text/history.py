"""One text in a stream, whose start is reused by the next prompt that shares it."""

import collections
import contextlib
from collections.abc import Iterator

import numpy as np

from ferrule._errors import InputError
from ferrule._text.decoder import Decoder, Logits

# Longer chunks are no faster, and a run's memory grows with them.
CHUNK = 512


class History:
    """A stream and the tokens that it has read.

    A KeyboardInterrupt can come between any two statements. So a token is noted before the stream reads it, and
    forgotten after the stream forgets it: what the stream holds is then always a prefix of `_tokens`.
    """

    def __init__(self, decoder: Decoder) -> None:
        self.stream = decoder.model.stream()
        self._decoder = decoder
        self._tokens: list[int] = []
        self._holds_all = True

    def read(self, prompt: list[int]) -> Logits:
        """Makes the prompt the whole text, and returns the logits of the token after it."""
        # The last token is always run, for its logits.
        self._keep(_common_length(self._tokens, prompt[:-1]))
        for start in range(len(self._tokens), len(prompt), CHUNK):
            logits = self.extend(prompt[start : start + CHUNK])
        return logits

    def extend(self, tokens: list[int]) -> Logits:
        start = len(self._tokens)
        end = start + len(tokens)
        self._holds_all = False
        self._tokens += tokens
        ids, mask, positions = np.array([tokens]), np.ones((1, end), np.int64), np.arange(start, end)[None]
        logits: Logits = self._decoder.run(self.stream, ids, mask, positions, {})[0]
        self._holds_all = True
        return logits

    def _keep(self, count: int) -> None:
        """Keeps as many of the first `count` tokens as the stream can."""
        if self._holds_all and count == len(self._tokens):
            return
        self._holds_all = False
        # A stream that has dropped old positions refuses to go back, but would accept its own length.
        count = max(0, min(count, self.stream.length - 1))
        try:
            self.stream.rewind(count)
        except InputError:
            count = 0
            self.stream.reset()
        del self._tokens[count:]
        self._holds_all = True


class Histories:
    """Lends the last history to one generation at a time. Any that overlaps with it gets a new one."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self._idle: collections.deque[History] = collections.deque(maxlen=1)

    @contextlib.contextmanager
    def borrow(self) -> Iterator[History]:
        try:
            history = self._idle.pop()
        except IndexError:
            history = History(self.decoder)
        try:
            yield history
        finally:
            self._idle.append(history)

    def clear(self) -> None:
        self._idle.clear()


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
