import functools
import math
import os
from collections.abc import Generator, Iterable, Sequence
from typing import Any, Self, TypedDict, Unpack, overload

from numpy.typing import NDArray

from ferrule._errors import InputError
from ferrule._model import Model
from ferrule._text import arguments
from ferrule._text.arguments import Prompt
from ferrule._text.decoder import Decoder
from ferrule._text.folder import read_folder
from ferrule._text.history import Histories
from ferrule._text.loop import Row, run_rows
from ferrule._text.pieces import Detokenizer, StopStrings
from ferrule._text.sampling import Sampler
from ferrule._text.template import ChatTemplate
from ferrule._text.tokenizer import Tokenizer

Stop = str | int | Iterable[str | int] | None


class Settings(TypedDict, total=False):
    """The keywords of `generate` and `generate_tokens`, for their overloads."""

    max_tokens: int | None
    temperature: float
    top_k: int | None
    top_p: float | None
    seed: int | None
    stop: Stop
    ignore_eos: bool


class TextGenerator:
    """Generates text with a decoder that onnxruntime-genai's builder or optimum exported.

    `folder` may also be the path of one of several models in such a folder. The options are those of `load`.
    The start that a prompt shares with the last text is not computed again. Generations may overlap, in any threads.
    """

    model: Model
    context_length: int | None
    """The most tokens that a prompt and its answer may have together. None if the folder does not say."""
    eos_tokens: frozenset[int]
    """The ids that end a text."""

    def __init__(self, folder: str | os.PathLike[str], **load_options: Any) -> None:
        self._folder = read_folder(folder)
        self._decoder = Decoder(self._folder, load_options)
        self._histories = Histories(self._decoder)
        self.model = self._decoder.model
        self.context_length = self._folder.context_length
        self.eos_tokens = self._folder.eos_tokens

    # A str is also a sequence of str, and is always taken as one prompt.
    @overload
    def generate(self, prompt_or_messages: Prompt, **settings: Unpack[Settings]) -> Generator[str, None, None]: ...  # type: ignore[overload-overlap]
    @overload
    def generate(
        self, prompt_or_messages: Sequence[Prompt], **settings: Unpack[Settings]
    ) -> Generator[tuple[int, str], None, None]: ...
    def generate(
        self,
        prompt_or_messages: Any,
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        ignore_eos: bool = False,
    ) -> Generator[Any, None, None]:
        """Yields pieces of the text that continues a str, or that answers a list of messages.

        Given a list of such prompts, it yields pairs of a prompt's index and a piece of its text.

        The text ends after `max_tokens`, at the end of the context, before any string or token id in `stop`, or,
        unless `ignore_eos`, at an end-of-text token. A `temperature` of 0 takes the likeliest token.
        """
        is_batch = arguments.is_batch_of_prompts(prompt_or_messages)
        prompts = list(prompt_or_messages) if is_batch else [prompt_or_messages]
        strings, stop_ids = arguments.split_stops(stop)
        # Special tokens are left out of the text, so they can only be found by their ids.
        stop_ids += [token for text, token in self._tokenizer.special_tokens.items() if text in strings]
        ids = [self.encode(prompt) for prompt in prompts]
        rows = self._rows(ids, max_tokens, temperature, top_k, top_p, seed, stop_ids, ignore_eos)
        # An answer is a text of its own, while a continuation may need a space after its prompt.
        detokenizers = [
            Detokenizer(self._tokenizer.decode, row.prompt if isinstance(prompt, str) else ())
            for prompt, row in zip(prompts, rows, strict=True)
        ]
        pieces = self._pieces(rows, detokenizers, strings)
        return pieces if is_batch else (piece for _, piece in pieces)

    @overload
    def generate_tokens(self, ids: Sequence[int], **settings: Unpack[Settings]) -> Generator[int, None, None]: ...
    @overload
    def generate_tokens(
        self, ids: Sequence[Sequence[int]], **settings: Unpack[Settings]
    ) -> Generator[tuple[int, int], None, None]: ...
    @overload
    def generate_tokens(self, ids: NDArray[Any], **settings: Unpack[Settings]) -> Generator[Any, None, None]: ...
    def generate_tokens(
        self,
        ids: Any,
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Stop = None,
        ignore_eos: bool = False,
    ) -> Generator[Any, None, None]:
        """As `generate`, with token ids for the prompt, for `stop` and for what is yielded. It needs no tokenizer.

        The end-of-text or stop token that ends a text is not yielded.
        """
        is_batch = arguments.is_batch_of_ids(ids)
        strings, stop_ids = arguments.split_stops(stop)
        if strings:
            raise InputError(f"generate_tokens stops at token ids, not at {strings[0]!r}\n help: use generate")
        rows = self._rows(ids if is_batch else [ids], max_tokens, temperature, top_k, top_p, seed, stop_ids, ignore_eos)
        tokens = run_rows(self._histories, rows)
        return ((index, token) if is_batch else token for index, token in tokens if token is not None)

    def encode(self, prompt_or_messages: Prompt) -> list[int]:
        """The token ids that `generate` starts from."""
        if isinstance(prompt_or_messages, str):
            return self._tokenizer.encode(prompt_or_messages, add_special_tokens=True)
        messages = arguments.checked_messages(prompt_or_messages)
        # The template writes the special tokens itself.
        return self._tokenizer.encode(self._template.render(messages), add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of these tokens, without the special ones."""
        return self._tokenizer.decode(arguments.checked_ids(ids, None))

    def reset(self) -> None:
        """Forgets the last text and frees its cache, so that the next prompt is computed in full."""
        self._histories.clear()

    def close(self) -> None:
        """Frees the cache and the model."""
        self.reset()
        self.model.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<ferrule.TextGenerator of {self._folder.model_file}>"

    @functools.cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._folder.path)

    @functools.cached_property
    def _template(self) -> ChatTemplate:
        return ChatTemplate(self._folder.path)

    def _rows(
        self,
        prompts: Sequence[Any],
        max_tokens: int | None,
        temperature: float,
        top_k: int | None,
        top_p: float | None,
        seed: int | None,
        stop_ids: list[Any],
        ignore_eos: bool,
    ) -> list[Row]:
        max_tokens = arguments.optional_count("max_tokens", max_tokens)
        seed = arguments.optional_count("seed", seed)
        stops = frozenset(arguments.checked_ids(stop_ids, None)).union(() if ignore_eos else self.eos_tokens)
        rows = []
        for index, given in enumerate(prompts):
            prompt = arguments.checked_ids(given, self._decoder.vocabulary_size)
            name = f"prompt {index}" if len(prompts) > 1 else "the prompt"
            if not prompt:
                raise InputError(f"{name} has no tokens, and the model needs at least one to continue from")
            room = (self.context_length or math.inf) - len(prompt)
            if room < 0:
                raise InputError(f"{name} has {len(prompt)} tokens, and the model's context is {self.context_length}")
            sampler = Sampler(temperature, top_k, top_p, None if seed is None else seed + index)
            rows.append(Row(prompt, sampler, stops, room if max_tokens is None else min(room, max_tokens)))
        return rows

    def _pieces(
        self, rows: list[Row], detokenizers: list[Detokenizer], stop_strings: list[str]
    ) -> Generator[tuple[int, str], None, None]:
        stops = [StopStrings(stop_strings) for _ in rows]
        for index, token in run_rows(self._histories, rows):
            row, detokenizer = rows[index], detokenizers[index]
            piece = "" if token is None else detokenizer.add(token)
            if row.room == 0:
                piece += detokenizer.finish()
            piece = stops[index].add(piece, is_last=row.room == 0)
            if stops[index].is_stopped:
                row.room = 0
            if piece:
                yield index, piece
