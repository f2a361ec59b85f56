"""The models and inputs that the packages are given, each in the form that its package expects."""

import json
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from bench import catalog, samples
from bench.drop_in.environment import client_python, client_variables, genai_builder_python
from bench.sources import ROOT, from_hub, prepared

SPOKEN = "Thank you very much for your attention.", "Hello, how are you today?"
PHOTOGRAPHS = "astronaut", "chelsea", "coffee"


def inputs() -> Path:
    """A folder with `speech.npy`, `page.png`, `upside-down.png` and the photographs."""

    def fill(folder: Path) -> None:
        np.save(folder / "speech.npy", np.concatenate([samples.speech(sentence) for sentence in SPOKEN]))
        samples.page(samples.LINES, 900, 400).save(folder / "page.png")
        samples.page(samples.LINES[1:2], 640, 300).rotate(180).save(folder / "upside-down.png")
        for name in PHOTOGRAPHS:
            samples.photograph(name, 640, 640).save(folder / f"{name}.png")

    return prepared("clients/inputs", fill)


def speech() -> Path:
    return inputs() / "speech.npy"


def portrait() -> Path:
    return inputs() / f"{PHOTOGRAPHS[0]}.png"


def minilm() -> Path:
    def fill(folder: Path) -> None:
        shutil.copy(catalog.minilm(), folder / "model.onnx")
        (folder / "1_Pooling").mkdir()
        tokenizer = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
        for file in "config.json", "modules.json", "sentence_bert_config.json", "1_Pooling/config.json", *tokenizer:
            shutil.copy(from_hub("sentence-transformers/all-MiniLM-L6-v2", file), folder / file)

    return prepared("clients/minilm", fill)


def from_optimum(repository: str, task: str) -> Path:
    """A model with a KV cache, as optimum exports it. Where there are two decoders, only their merger is kept."""

    def fill(folder: Path) -> None:
        _run(client_python(), "-m", "optimum.exporters.onnx", "-m", repository, "--task", f"{task}-with-past", folder)
        for unmerged in "decoder_model.onnx", "decoder_with_past_model.onnx":
            (folder / unmerged).unlink(missing_ok=True)

    return prepared(f"clients/{Path(repository).name}", fill)


def whisper() -> Path:
    return from_optimum("openai/whisper-tiny", "automatic-speech-recognition")


def smollm2() -> Path:
    """The folder of SmolLM2-135M-Instruct, as it is on Hugging Face."""
    files = "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"
    (folder,) = {from_hub("HuggingFaceTB/SmolLM2-135M-Instruct", file).parent for file in files}
    return folder


def from_genai_builder(precision: str, name: str = "smollm2", source: Callable[[], Path] = smollm2) -> Path:
    # PyTorch comes first because conda-forge's build needs its own libstdc++, and the builder would load the system's.
    builder = "import torch, runpy; runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"

    def fill(folder: Path) -> None:
        options = "--precision", precision, "--execution_provider", "cpu", "--extra_options", "hf_token=false"
        _run(genai_builder_python(), "-c", builder, "-i", source(), "-o", folder, "-c", folder / "scratch", *options)

    return prepared(f"clients/{name}-{precision}", fill)


def seeded(package: str) -> Path:
    """The folder of a package's models from export.py."""
    photographs = [inputs() / f"{name}.png" for name in PHOTOGRAPHS]
    return prepared(
        f"clients/{package}",
        lambda folder: _run(client_python(), "-m", "bench.drop_in.export", package, folder, *photographs),
    )


def kokoro_voices() -> Path:
    """A file with the one voice `average`. A real voice has a style for each length of text."""

    def fill(folder: Path) -> None:
        np.savez(folder / "voices.npz", average=samples.kokoro_style(catalog.kokoro())[None])

    return prepared("clients/kokoro", fill) / "voices.npz"


def piper_for_sherpa() -> Path:
    """sherpa-onnx reads a voice's settings from the model's metadata, and its phonemes from a table."""

    def fill(folder: Path) -> None:
        settings = json.loads(catalog.piper_settings().read_bytes())
        metadata = {
            "model_type": "vits",
            "comment": "piper",
            "language": settings["language"]["name_english"],
            "voice": settings["espeak"]["voice"],
            "has_espeak": 1,
            "n_speakers": settings["num_speakers"],
            "sample_rate": settings["audio"]["sample_rate"],
        }
        model = onnx.load(catalog.piper())
        onnx.helper.set_model_props(model, {key: str(value) for key, value in metadata.items()})
        onnx.save(model, folder / "model.onnx")
        rows = (f"{phoneme} {ids[0]}\n" for phoneme, ids in settings["phoneme_id_map"].items())
        (folder / "tokens.txt").write_text("".join(rows), encoding="utf-8")

    return prepared("clients/piper-for-sherpa", fill)


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, stdout=2, cwd=ROOT, env=client_variables())
