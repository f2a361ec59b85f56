"""What the folder of an exported language model says about it."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule._errors import InputError, ModelError, ResourceError, UnsupportedError

_CONFIGS = "genai_config.json", "config.json"
_MODEL_FILES = "model.onnx", "onnx/model.onnx"
_CONTEXT_KEYS = "context_length", "max_position_embeddings", "n_positions", "max_seq_len", "seq_length"
_EXPORT = (
    "\n help: export the model with onnxruntime-genai's builder, or with optimum and --task text-generation-with-past"
)


@dataclass(frozen=True)
class Folder:
    path: Path
    model_file: Path
    context_length: int | None
    eos_tokens: frozenset[int]
    port_names: dict[str, str]
    """What the model calls "input_ids", "logits" and the like, where the folder says."""


def read_folder(given: str | os.PathLike[str]) -> Folder:
    """`given` is the folder, or one of several models in it or in its subfolder."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"expected the path of a model's folder, got {type(given).__name__}")
    path = Path(given).absolute()
    if not os.path.exists(path):  # noqa: PTH110, as pathlib raises for a name that is too long.
        raise InputError(f'there is no folder "{os.fspath(given)}"{_EXPORT}')
    places = [path] if path.is_dir() else [path.parent, path.parent.parent]
    folder = next((place for place in places if any(_is_there(place / name) for name in _CONFIGS)), None)
    if folder is None:
        raise InputError(f'"{places[0]}" has neither genai_config.json nor config.json{_EXPORT}')

    is_genai = _is_there(folder / "genai_config.json")
    config = read_json(folder / "genai_config.json" if is_genai else folder / "config.json")
    if is_genai:
        config = _section(config, "model")
    if config.get("is_encoder_decoder") or (is_genai and "encoder" in config):
        raise UnsupportedError(
            f'"{folder}" holds an encoder-decoder model, and TextGenerator runs only decoders'
            "\n help: run the encoder with ferrule.load, and the decoder with Model.stream"
        )
    decoder = _section(config, "decoder")
    config = _section(config, "text_config") | config
    names = _section(decoder, "inputs") | _section(decoder, "outputs")
    candidates = (str(decoder["filename"]),) if "filename" in decoder else _MODEL_FILES
    return Folder(
        path=folder,
        model_file=_find_model(folder, candidates) if path.is_dir() else path,
        context_length=_context_length(config),
        eos_tokens=_eos_tokens(read_json(folder / "generation_config.json"), config),
        port_names={role: name for role, name in names.items() if isinstance(name, str)},
    )


def read_text(path: Path) -> str | None:
    """Returns None if there is no such file. Editors on Windows put a BOM first, which is dropped."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        return None
    except UnicodeDecodeError as error:
        raise ModelError(f'"{path}" is not UTF-8: {error}') from None
    except OSError as error:
        raise ResourceError(f'cannot read "{path}": {error.strerror}') from None


def read_json(path: Path) -> dict[str, Any]:
    """A file that is missing counts as empty."""
    text = read_text(path)
    try:
        contents = {} if text is None else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ModelError(f'"{path}" is not JSON: {error}') from None
    if not isinstance(contents, dict):
        raise ModelError(f'"{path}" does not hold a JSON object')
    return contents


def _is_there(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError as error:
        raise ResourceError(f'cannot read "{path}": {error.strerror}') from None


def _section(config: dict[str, Any], key: str) -> dict[str, Any]:
    section = config.get(key)
    if section is not None and not isinstance(section, dict):
        raise ModelError(f'"{key}" in the model\'s config is {section!r}, not an object')
    return section or {}


def _find_model(folder: Path, candidates: tuple[str, ...]) -> Path:
    for name in candidates:
        if _is_there(folder / name):
            return folder / name
    others = sorted(str(file.relative_to(folder)) for file in (*folder.glob("*.onnx"), *folder.glob("onnx/*.onnx")))
    remedy = f"\n help: give the path of one of its models: {', '.join(others)}" if others else _EXPORT
    raise InputError(f'"{folder}" has no {" or ".join(candidates)}{remedy}')


def _context_length(config: dict[str, Any]) -> int | None:
    for key in _CONTEXT_KEYS:
        if (length := config.get(key)) is None:
            continue
        if type(length) is not int or length < 1:
            raise ModelError(f'"{key}" in the model\'s config is {length!r}, not a length')
        return length
    return None


def _eos_tokens(*configs: dict[str, Any]) -> frozenset[int]:
    """Chat models often name the end of a turn in only one of their configs, so all of them count."""
    tokens: list[Any] = []
    for config in configs:
        if (named := config.get("eos_token_id")) is not None:
            tokens += named if isinstance(named, list) else [named]
    if any(type(token) is not int for token in tokens):
        raise ModelError(f'"eos_token_id" in the model\'s config must be token ids, and has {tokens!r}')
    return frozenset(tokens)
