"""The loop that chooses a token for each prompt and feeds it back."""

from collections.abc import Iterator
from dataclasses import dataclass

from ferrule._text.batch import Batch
from ferrule._text.decoder import Logits
from ferrule._text.history import Histories
from ferrule._text.sampling import Sampler


@dataclass
class Row:
    """The generation for one prompt."""

    prompt: list[int]
    sampler: Sampler
    stop_tokens: frozenset[int]
    room: float
    """How many more tokens it may have. The reader of its tokens ends it by setting this to 0."""

    def choose(self, logits: Logits) -> int | None:
        """Returns None for a token that stops it."""
        token = self.sampler.choose(logits)
        if token in self.stop_tokens:
            self.room = 0
            return None
        self.room -= 1
        return token


def run_rows(histories: Histories, rows: list[Row]) -> Iterator[tuple[int, int | None]]:
    """Yields a row's index with each token, or with None for one that stops it. No step runs before it is needed."""
    live = {index: row for index, row in enumerate(rows) if row.room > 0}
    if len(live) > 1 and histories.decoder.can_batch([len(row.prompt) for row in live.values()]):
        yield from _together(histories, live)
    else:
        for index, row in live.items():
            yield from _alone(histories, index, row)


def _alone(histories: Histories, index: int, row: Row) -> Iterator[tuple[int, int | None]]:
    with histories.borrow() as history:
        logits = history.read(row.prompt)
        while True:
            token = row.choose(logits)
            yield index, token
            if token is None or row.room == 0:
                return
            logits = history.extend([token])


def _together(histories: Histories, rows: dict[int, Row]) -> Iterator[tuple[int, int | None]]:
    with histories.borrow() as history:
        batch = Batch(histories.decoder, history, {index: row.prompt for index, row in rows.items()})
    while True:
        chosen = {index: row.choose(batch.logits[index]) for index, row in rows.items()}
        yield from chosen.items()
        tokens = {index: token for index, token in chosen.items() if token is not None and rows[index].room > 0}
        if not tokens:
            return
        rows = {index: rows[index] for index in tokens}
        batch.extend(tokens)
