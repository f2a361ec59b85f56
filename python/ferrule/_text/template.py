"""A folder's chat template, rendered as transformers renders it, in Jinja's sandbox."""

import datetime
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from ferrule._errors import InputError, ModelError
from ferrule._text.arguments import Messages
from ferrule._text.extra import importing
from ferrule._text.folder import read_json, read_text

if TYPE_CHECKING:
    import jinja2


class ChatTemplate:
    def __init__(self, folder: Path) -> None:
        config = read_json(folder / "tokenizer_config.json")
        source = _find_source(folder, config)
        environment = _environment()
        try:
            self._template = environment.from_string(source)
        except Exception as error:  # Jinja lets some of Python's own errors through, such as SyntaxError.
            raise ModelError(f'the chat template of "{folder}" is malformed: {error}') from None
        self._special_tokens = {
            name: token.get("content") if isinstance(token, dict) else token
            for settings in (read_json(folder / "special_tokens_map.json"), config)
            for name, token in settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    def render(self, messages: Messages) -> str:
        """The conversation, up to where the assistant's next answer starts."""
        from jinja2.exceptions import SecurityError

        try:
            return self._template.render(
                self._special_tokens, messages=messages, tools=None, documents=None, add_generation_prompt=True
            )
        except SecurityError as error:
            raise ModelError(f"the chat template does what the sandbox forbids: {error}") from None
        except Exception as error:  # A template is a program, and can fail in any way.
            raise InputError(f"the chat template does not accept these messages: {error}") from None


def _find_source(folder: Path, config: dict[str, Any]) -> str:
    source = (
        read_text(folder / "chat_template.jinja")
        or read_json(folder / "chat_template.json").get("chat_template")
        or config.get("chat_template")
    )
    if isinstance(source, list):
        named = (entry for entry in source if isinstance(entry, dict) and entry.get("name") == "default")
        source = next(named, {}).get("template")
    if not isinstance(source, str):
        raise InputError(
            f'"{folder}" has no chat template, in chat_template.jinja or tokenizer_config.json'
            "\n help: use a model that was tuned for chat, or give generate a str to continue"
        )
    return source


def _environment() -> "jinja2.Environment":
    with importing("jinja2", "a chat template"):
        from jinja2 import ext, nodes, parser, sandbox

    class GenerationTag(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes nothing here."""

        tags = {"generation"}  # noqa: RUF012, as the base class declares it.

        def parse(self, parser: parser.Parser) -> list[nodes.Node]:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[ext.loopcontrols, GenerationTag]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_raise_exception, strftime_now=_strftime_now)
    return environment


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter escapes HTML and sorts the keys, which is not what models were trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _raise_exception(message: str) -> NoReturn:
    raise ValueError(message)


def _strftime_now(pattern: str) -> str:
    return datetime.datetime.now().strftime(pattern)
