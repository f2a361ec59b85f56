"""The command line of `ferrule chat`."""

import argparse
import re
from collections.abc import Callable
from typing import Any

from ferrule import _core


def parse_flags(words: list[str]) -> tuple[argparse.Namespace, dict[str, Any], dict[str, Any]]:
    """Returns all the flags, the keywords for `generate_tokens` and the options of `load`. Bad usage exits with 2."""
    parser = argparse.ArgumentParser(
        prog="ferrule chat",
        description="Chat with a language model. Each line is a message, /reset starts again, and Ctrl-D ends.",
        allow_abbrev=False,
    )
    parser.add_argument("folder", metavar="FOLDER", help="An export by onnxruntime-genai's builder or by optimum")
    parser.add_argument("--system", metavar="TEXT", help="The system message, in place of the template's own")
    for title, flags in ("sampling", _SAMPLING), ("options of the model", _LOADING):
        group = parser.add_argument_group(title)
        for name, (placeholder, parse) in flags.items():
            text = _HELP.get(name) or _core.OPTIONS[name][0]
            action = "extend" if parse is _names else "store"
            group.add_argument("--" + name.replace("_", "-"), metavar=placeholder, type=parse, action=action, help=text)
    parsed = parser.parse_args(words)
    given = {name: value for name, value in vars(parsed).items() if value is not None}
    sampling, loading = ({name: given[name] for name in flags if name in given} for flags in (_SAMPLING, _LOADING))
    return parsed, sampling, loading


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a whole number, got {text!r}")
    return int(text)


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d+)([KMGT]?)", text.upper())):
        raise argparse.ArgumentTypeError(f"expected a size such as 512M, got {text!r}")
    return int(match[1]) << 10 * ("", "K", "M", "G", "T").index(match[2])


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _cache(text: str) -> bool | str:
    return {"true": True, "false": False}.get(text, text)


_Flags = dict[str, tuple[str, Callable[[str], object]]]

_SAMPLING: _Flags = {
    "max_tokens": ("N", _count),
    "temperature": ("X", float),
    "top_k": ("N", _count),
    "top_p": ("X", float),
    "seed": ("N", _count),
}
_HELP = {
    "max_tokens": "The most tokens in one answer",
    "temperature": "Above 0, tokens are drawn at random; by default the likeliest is taken",
    "top_k": "Draw among this many likeliest tokens",
    "top_p": "Draw among the likeliest tokens that together have this probability",
    "seed": "Makes the draws repeatable",
}
_LOADING: _Flags = {
    "threads": ("N", _count),
    "kv_cache": ("float32|float16", str),
    "precision": ("float32|tf32|float16|bf16", str),
    "keep_float32": ("A,B", _names),
    "target": ("NAME", str),
    "backends": ("A,B", _names),
    "disable_passes": ("A,B", _names),
    "plugins": ("A,B", _names),
    "memory_limit": ("N[K|M|G|T]", _bytes),
    "cache": ("true|false|FOLDER", _cache),
}
