"""Checks what is given to `generate` and `generate_tokens`, and tells one prompt from a batch."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from ferrule._errors import InputError

Messages = Sequence[Mapping[str, Any]]
Prompt = str | Messages


def optional_count(name: str, value: object) -> int | None:
    if value is None:
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 0:
        raise InputError(f"{name} must be a whole number of at least 0, not {value!r}")
    return int(value)


def is_batch_of_prompts(given: Any) -> bool:
    return _is_list(given) and any(isinstance(item, str) or _is_list(item) for item in given)


def is_batch_of_ids(given: Any) -> bool:
    return _is_list(given) and len(given) > 0 and _is_list(given[0])


def checked_messages(given: Any) -> Messages:
    if (
        not _is_list(given)
        or len(given) == 0
        or not all(isinstance(item, Mapping) and "role" in item for item in given)
    ):
        raise InputError(
            f"a prompt must be a str or a list of messages, not {given!r:.80}"
            '\n help: a message is a dict such as {"role": "user", "content": "Hello"}; ids go to generate_tokens'
        )
    return list(given)


def checked_ids(given: Any, vocabulary_size: int | None) -> list[int]:
    """Returns a copy, as the caller may go on to append to its own list."""
    if not _is_list(given):
        raise InputError(f"expected a list of token ids, got {type(given).__name__}")
    tokens = given.tolist() if isinstance(given, np.ndarray) else list(given)
    end = vocabulary_size or 2**31
    for token in tokens:
        if type(token) is not int and not isinstance(token, np.integer):
            raise InputError(f"a token id must be an integer, not {token!r:.80}")
        if not 0 <= token < end:
            raise InputError(f"the token id {token} is outside the vocabulary, which has the ids 0 to {end - 1}")
    return [int(token) for token in tokens]


def split_stops(stop: object) -> tuple[list[str], list[Any]]:
    """Returns the strings, and the rest, which should be token ids."""
    if stop is None:
        return [], []
    stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str | bytes) else [stop]
    strings = [item for item in stops if isinstance(item, str)]
    if "" in strings:
        raise InputError("a stop string cannot be empty")
    return strings, [item for item in stops if not isinstance(item, str)]


def _is_list(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)
