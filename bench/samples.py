"""Realistic inputs, shared by the benchmark and the tests of real models."""

import io
import json
import subprocess
import wave
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from bench.arrays import Array, Feed
from bench.sources import from_package

LINES = (
    "The quick brown fox jumps over the lazy dog",
    "Invoice 20417 is due on 15 March",
    "Compilers turn networks into machine code",
    "Gate 9 is the way to Edinburgh",
)


def page(lines: Sequence[str], width: int, height: int) -> Image.Image:
    """Lines of black text spread over a white page, as large as fits."""
    image = Image.new("RGB", (width, height), "white")
    spacing = height / len(lines)
    font = ImageFont.load_default(min(0.7 * spacing, 1.8 * width / max(map(len, lines))))
    for row, line in enumerate(lines):
        ImageDraw.Draw(image).text((width / 2, (row + 0.5) * spacing), line, "black", font, anchor="mm")
    return image


def photograph(name: str, width: int, height: int) -> Image.Image:
    """One of scikit-image's samples: astronaut (NASA), chelsea (Stefan van der Walt) or coffee (Rachel Michetti)."""
    with Image.open(from_package("scikit-image==0.26.0", f"skimage/data/{name}.png")) as image:
        return ImageOps.fit(image.convert("RGB"), (width, height))


def pixels(images: Sequence[Image.Image], mean: Sequence[float] = (0.5,), deviation: Sequence[float] = (0.5,)) -> Array:
    """Images of one size as a normalised [batch, channel, height, width] tensor."""
    normalised = (np.stack([np.asarray(image) for image in images]) / 255 - mean) / deviation
    return np.ascontiguousarray(normalised.transpose(0, 3, 1, 2), np.float32)


def _espeak(text: str, *options: str) -> bytes:
    command = ["espeak-ng", "-v", "en-us", *options]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


def phonemes(text: str) -> str:
    return " ".join(_espeak(text, "-q", "--ipa").decode().split())


def speech(text: str, rate: int = 16000) -> Array:
    """The text read aloud, with half a second of silence at each end, as samples from -1 to 1."""
    with wave.open(io.BytesIO(_espeak(text, "--stdout", "-s", "140"))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        return np.pad(resample(samples, sound.getframerate(), rate), rate // 2)


def resample(samples: Array, old_rate: int, new_rate: int) -> Array:
    count = len(samples) * new_rate // old_rate
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)


def encoder_feed(rows: Sequence[Sequence[int]]) -> Feed:
    """Rows of tokens for a BERT-like encoder, padded to the longest."""
    ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
    mask = np.zeros_like(ids)
    for index, row in enumerate(rows):
        ids[index, : len(row)] = row
        mask[index, : len(row)] = 1
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


GPT2_CACHE_ENTRIES = [f"{layer}.{part}" for layer in range(12) for part in ("key", "value")]


def gpt2_feed(ids: Array, cache: Sequence[Array]) -> Feed:
    """New tokens for GPT-2, to follow those whose keys and values are in the cache."""
    batch, past = len(ids), cache[0].shape[2]
    total = past + ids.shape[1]
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, total), np.int64),
        "position_ids": np.tile(np.arange(past, total), (batch, 1)),
    } | {f"past.{entry}": tensor for entry, tensor in zip(GPT2_CACHE_ENTRIES, cache, strict=True)}


def magika_feed(contents: Sequence[bytes]) -> Feed:
    """The first and last 1,024 bytes of each file, with padding between them when it is short."""
    half, padding = 1024, 256
    features = np.full((len(contents), 2 * half), padding, np.int32)
    for row, content in zip(features, contents, strict=True):
        head, tail = content.lstrip()[:half], content.rstrip()[-half:]
        row[: len(head)] = list(head)
        row[len(row) - len(tail) :] = list(tail)
    return {"bytes": features}


def piper_feed(phonemes: str, voice_settings: Path) -> Feed:
    """IPA phonemes for a Piper voice, with both of its noises at zero so that the sound is repeatable."""
    table = json.loads(voice_settings.read_text(encoding="utf-8"))["phoneme_id_map"]
    ids = [number for symbol in "_".join(f"^{phonemes}$") for number in table[symbol]]
    return {"input": np.array([ids]), "input_lengths": np.array([len(ids)]), "scales": np.array([0, 1, 0], np.float32)}


def kokoro_style(model: Path) -> Array:
    """A style vector that gives speech, worked out from the weights so that no voice file is needed.

    A random one gives noise far past full scale. Training moves the weights W of a layer that reads the style by the
    change in its bias b times the style, so b @ W points toward the average voice. Each half has its own layers.
    """
    import onnx  # here, as no other sample needs it

    graph = onnx.load(model).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    halves = []
    for half in "/decoder/Slice_output_0", "/encoder/Slice_output_0":
        layers = [node.input[1:] for node in graph.node if node.op_type == "Gemm" and node.input[0] == half]
        arrays = [[onnx.numpy_helper.to_array(weights[name]) for name in layer] for layer in layers]
        direction = sum(bias @ matrix for matrix, bias in arrays)
        halves.append(direction / np.linalg.norm(direction))
    return np.hstack(halves)[None]
