"""Photographs, text and speech."""

import io
import subprocess
import wave
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from bench.samples import photograph as photograph
from bench.sources import from_hub

REPOSITORY = Path(__file__).parents[2]


def tokenizer(repository):
    definition = Tokenizer.from_file(str(from_hub(repository, "tokenizer.json")))
    definition.padding = definition.truncation = None
    return definition.compile()


def espeak(text, *options):
    return subprocess.run(
        ["espeak-ng", "-v", "en-us", *options], input=text.encode(), capture_output=True, check=True
    ).stdout


def phonemes(text):
    return " ".join(espeak(text, "-q", "--ipa").decode().split())


def speech(text, rate=16000):
    """The text read aloud, with half a second of silence at each end, as samples from -1 to 1."""
    with wave.open(io.BytesIO(espeak(text, "--stdout", "-s", "140"))) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), np.int16) / 32768
        return np.pad(resample(samples, sound.getframerate(), rate), rate // 2)


def resample(samples, old_rate, new_rate):
    count = len(samples) * new_rate // old_rate
    return (np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)).astype(np.float32)
