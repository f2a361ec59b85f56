"""A folder's tokenizer.json, through the package `tokenizers`."""

from collections.abc import Sequence
from pathlib import Path

from ferrule._errors import InputError, ModelError, UnsupportedError
from ferrule._text.extra import INSTALL_HELP, importing
from ferrule._text.folder import read_text


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        file = folder / "tokenizer.json"
        if (text := read_text(file)) is None:
            raise InputError(
                f'"{folder}" has no tokenizer.json'
                "\n help: copy it from the model's repository, or give token ids to generate_tokens"
            )
        with importing("tokenizers", "tokenising"):
            import tokenizers
        if not hasattr(tokenizers.Tokenizer, "compile"):
            raise UnsupportedError(
                f"tokenising needs tokenizers 1.0 or later, and this is {tokenizers.__version__}{INSTALL_HELP}"
            )
        try:
            definition = tokenizers.Tokenizer.from_str(text)
            # Some files keep these settings from training, and they would pad or cut a prompt without a word.
            definition.padding = definition.truncation = None
            self._compiled = definition.compile()
        except Exception as error:  # The library has no class of errors.
            raise ModelError(f'"{file}" is not a tokenizer: {error}') from None
        added = self._compiled.added_tokens
        self.special_tokens = {token.content: number for number, token in added.items() if token.special}

    def encode(self, text: str, *, add_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error}") from None
        return list(self._compiled.encode(text, add_special_tokens=add_special_tokens).ids)

    def decode(self, tokens: Sequence[int]) -> str:
        return self._compiled.decode(tokens, skip_special_tokens=True)
