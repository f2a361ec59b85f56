"""Runs the programs of bench/clients, as they are or under `ferrule exec`."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import catalog
from bench.clients import SENTENCES, Answer
from bench.drop_in import files
from bench.drop_in.environment import client_python, client_variables
from bench.samples import phonemes
from bench.sources import ROOT

FERRULE = ROOT / "build" / "ferrule"


@dataclass(frozen=True)
class Client:
    program: str
    arguments: Callable[[], Sequence[str | Path]]


CLIENTS = {
    "sentence-transformers": Client("sentence_transformers", lambda: [files.minilm()]),
    "optimum-gpt2": Client("optimum_gpt2", lambda: [files.from_optimum("distilbert/distilgpt2", "text-generation")]),
    "optimum-whisper": Client("optimum_whisper", lambda: [files.whisper(), files.speech()]),
    "optimum-t5": Client("optimum_t5", lambda: [files.from_optimum("google-t5/t5-small", "text2text-generation")]),
    "fastembed": Client("fastembed", lambda: [files.minilm()]),
    "fastembed-parallel": Client("fastembed", lambda: [files.minilm(), "2"]),
    "onnx-asr": Client("onnx_asr", lambda: [files.whisper(), files.speech()]),
    "kokoro-onnx": Client("kokoro_onnx", lambda: [catalog.kokoro(), files.kokoro_voices()]),
    "piper-tts": Client("piper_tts", lambda: [catalog.piper(), catalog.piper_settings()]),
    "faster-whisper": Client("faster_whisper", lambda: [files.speech()]),
    "silero-vad": Client("silero_vad", lambda: [files.speech()]),
    "rapidocr": Client("rapidocr", lambda: [files.inputs() / "page.png", files.inputs() / "upside-down.png"]),
    "rembg": Client("rembg", lambda: [files.seeded("rembg") / "model.onnx", files.portrait()]),
    "insightface": Client("insightface", lambda: [files.seeded("insightface"), files.portrait()]),
    "nudenet": Client("nudenet", lambda: [files.portrait()]),
    "ultralytics": Client("ultralytics", lambda: [files.seeded("ultralytics") / "model.onnx", files.portrait()]),
    "magika": Client("magika", lambda: [ROOT / name for name in ("bench/race.py", "CMakeLists.txt", "pyproject.toml")]),
    "sherpa-vad": Client("sherpa_vad", lambda: [catalog.silero_vad(), files.speech()]),
    "sherpa-piper": Client("sherpa_piper", lambda: [files.piper_for_sherpa(), SENTENCES[2], phonemes(SENTENCES[2])]),
    "genai": Client("genai", lambda: [files.from_genai_builder("fp32")]),
    "genai-4bit": Client("genai", lambda: [files.from_genai_builder("int4")]),
}


class ClientError(Exception):
    """A client's program failed."""


@dataclass(frozen=True)
class Outcome:
    answer: Answer
    call_seconds: list[float]  # of each call after the first
    libraries: list[str]  # that were in the process at its end
    first_answer_seconds: float  # of the whole process, less those calls
    log: str

    def models(self, verb: str) -> list[str]:
        """The models that Ferrule says it has `loaded` or `ran`, once for each session."""
        return re.findall(rf"ferrule: {verb} (.*)", self.log)


def run_client(name: str, ferrule_cache: Path | None = None, repeat_seconds: float = 0) -> Outcome:
    """Runs a client on ONNX Runtime or, if it is given a folder for its disk cache, on Ferrule."""
    client = CLIENTS[name]
    command = [client_python(), "-m", f"bench.clients.{client.program}", *client.arguments()]
    command += ["--repeat", str(repeat_seconds)]
    variables = client_variables() | {"HF_HUB_OFFLINE": "1"}
    if ferrule_cache:
        command = [FERRULE, "exec", "--verbose", "--", *command]
        variables["FERRULE_CACHE_DIR"] = str(ferrule_cache)

    began = time.perf_counter()
    process = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, errors="replace")
    seconds = time.perf_counter() - began
    if process.returncode:
        raise ClientError(f"`{' '.join(map(str, command))}` ended with status {process.returncode}:\n{process.stderr}")
    printed = json.loads(process.stdout.splitlines()[-1])
    return Outcome(**printed, first_answer_seconds=seconds - sum(printed["call_seconds"]), log=process.stderr)
