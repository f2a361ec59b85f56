"""`ferrule chat`. Answers go to stdout, and everything else to stderr."""

import contextlib
import io
import re
import signal
import sys
import time
from collections.abc import Iterator
from typing import Any

from ferrule._errors import Error, InputError
from ferrule._text.chat_flags import parse_flags
from ferrule._text.generator import TextGenerator
from ferrule._text.pieces import Detokenizer

# These are the control characters other than tab and line feed, and those that reorder text.
_OBEYED = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def main(words: list[str]) -> int:
    """Returns the exit status."""
    flags, sampling, options = parse_flags(words)
    # A reader that leaves, as `head` does, should end the chat without a traceback.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    for file, errors in (sys.stdin, "replace"), (sys.stdout, "backslashreplace"):
        if isinstance(file, io.TextIOWrapper):
            file.reconfigure(errors=errors)
    try:
        with TextGenerator(flags.folder, **options) as generator:
            _converse(generator, [] if flags.system is None else [_message("system", flags.system)], sampling)
    except (Error, OSError) as error:
        _note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        _note("")
        return 128 + signal.SIGINT
    return 0


def printable(text: str) -> str:
    """Text that a terminal shows and does not obey."""
    return _OBEYED.sub(lambda match: ascii(match[0])[1:-1], text)


def _converse(generator: TextGenerator, opening: list[dict[str, str]], sampling: dict[str, Any]) -> None:
    # A missing tokenizer or template and a bad flag are reported before the user has typed anything.
    generator.generate([*opening, _message("user", "")], **sampling).close()
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        _note("/reset starts again, Ctrl-C stops an answer, and Ctrl-D ends the chat.")
    messages = opening
    for line in _typed_lines() if is_interactive else sys.stdin:
        if line.strip() == "/reset":
            messages = opening
        elif line.strip():
            asked = [*messages, _message("user", line.rstrip("\r\n"))]
            try:
                messages = [*asked, _message("assistant", _answer(generator, asked, sampling, is_interactive))]
            except InputError as error:
                if not is_interactive:
                    raise
                _note(f"error: {error}\n help: /reset starts again")


def _typed_lines() -> Iterator[str]:
    with contextlib.suppress(ImportError):
        import readline  # noqa: F401, as importing it gives `input` its line editing.
    with contextlib.suppress(EOFError):
        while True:
            if sys.stdout.isatty():
                yield input("> ")
            else:
                _note("> ", end="")
                yield input()
    _note("")


def _answer(
    generator: TextGenerator, messages: list[dict[str, str]], sampling: dict[str, Any], is_interactive: bool
) -> str:
    prompt = generator.encode(messages)
    tokens = generator.generate_tokens(prompt, **sampling)
    detokenizer = Detokenizer(generator.decode)
    pieces = []
    times = [time.perf_counter()]
    try:
        for token in tokens:
            times.append(time.perf_counter())
            pieces.append(detokenizer.add(token))
            print(printable(pieces[-1]), end="", flush=True)
    except KeyboardInterrupt:
        if not is_interactive:
            raise
    pieces.append(detokenizer.finish())
    print(printable(pieces[-1]), flush=True)

    count = len(times) - 1
    facts = [f"{count} token{'' if count == 1 else 's'}"]
    if count > 1:
        facts.append(f"{(count - 1) / (times[-1] - times[1]):.1f} tokens/s")
    if count > 0:
        facts.append(f"the first after {times[1] - times[0]:.2f} s")
    if len(prompt) + count == generator.context_length:
        facts.append("the context is full")
    _note(f"[{', '.join(facts)}]")
    return "".join(pieces)


def _message(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


def _note(text: str, end: str = "\n") -> None:
    print(printable(text), end=end, file=sys.stderr, flush=True)
