"""Turns tokens into pieces of text that never have to be taken back."""

from collections.abc import Callable, Sequence

# What a tokenizer gives for the bytes of a character that is not whole.
_BROKEN = "\ufffd"
_MOST_CONTEXT = 8


class Detokenizer:
    """Decodes each token after the one before, on which its leading space may depend, and gives whole characters."""

    def __init__(self, decode: Callable[[Sequence[int]], str], before: Sequence[int] = ()) -> None:
        self._decode = decode
        ends = (before[-count:] for count in range(1, _MOST_CONTEXT + 1))
        self._start_after(next((end for end in ends if (text := decode(end)) and _BROKEN not in text), ()))

    def add(self, token: int) -> str:
        self._tokens.append(token)
        piece = self._decode(self._tokens)[self._shown_length :]
        if not piece or piece.endswith(_BROKEN):
            return ""
        self._start_after(self._tokens[self._shown_tokens :])
        return piece

    def finish(self) -> str:
        """The text that was waiting, without a last character that was cut short."""
        return self._decode(self._tokens)[self._shown_length :].rstrip(_BROKEN)

    def _start_after(self, tokens: Sequence[int]) -> None:
        self._tokens = list(tokens)
        self._shown_tokens = len(tokens)
        self._shown_length = len(self._decode(tokens))


class StopStrings:
    """Passes on the text before the first stop string, and holds back an end that may be the start of one."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        self.is_stopped = False

    def add(self, piece: str, *, is_last: bool) -> str:
        if not self._stops:
            return piece
        text = self._held + piece
        if found := [start for stop in self._stops if (start := text.find(stop)) >= 0]:
            self.is_stopped = True
            return text[: min(found)]
        doubtful = (i for i in range(len(text)) if any(stop.startswith(text[i:]) for stop in self._stops))
        end = len(text) if is_last else next(doubtful, len(text))
        self._held = text[end:]
        return text[:end]
