"""The models of the race, in each engine's format, and llama.cpp itself."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from bench.drop_in import files
from bench.drop_in.environment import GENAI, ONNXRUNTIME, client_variables
from bench.sources import ROOT, environment_over_pytorch, prepared, unpack_source_package

LLAMA_CPP = "llama-cpp-python==0.3.38"

# TinyLlama's sizes. With SmolLM2's vocabulary, they make 1.07 billion parameters.
BILLION = {
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
}

_SEED = """
import sys, torch, transformers
torch.manual_seed(0)
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(sys.argv[1])
"""
_QUANTISE = """
import sys, llama_cpp
settings = llama_cpp.llama_model_quantize_default_params()
settings.ftype, settings.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, True
sys.exit(llama_cpp.llama_model_quantize(sys.argv[1].encode(), sys.argv[2].encode(), settings))
"""


def peers_python() -> Path:
    return environment_over_pytorch("text-peers", ONNXRUNTIME, GENAI, "diskcache", "sentencepiece")


def llama_cpp() -> Path:
    """Its source and its Python package, built for this processor. Ready-made builds have been seen to lack AVX."""

    def fill(folder: Path) -> None:
        unpack_source_package(LLAMA_CPP, folder)
        settings = "-DGGML_NATIVE=ON", "-DBUILD_SHARED_LIBS=ON", "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON"
        parts = [f"-DLLAMA_BUILD_{part}=OFF" for part in ("COMMON", "TESTS", "TOOLS", "EXAMPLES", "SERVER", "APP")]
        _run("cmake", "-S", folder / "vendor/llama.cpp", "-B", folder / "build", "-G", "Ninja", *settings, *parts)
        _run("cmake", "--build", folder / "build", "--target", "llama", "--parallel", str(os.cpu_count()))

    return prepared(f"text/{LLAMA_CPP.replace('==', '-')}", fill)


def llama_cpp_variables() -> dict[str, str]:
    return {"PYTHONPATH": str(llama_cpp()), "LLAMA_CPP_LIB_PATH": str(llama_cpp() / "build" / "bin")}


def seeded_billion() -> Path:
    def fill(folder: Path) -> None:
        for file in "generation_config.json", "tokenizer.json", "tokenizer_config.json":
            shutil.copy(files.smollm2() / file, folder)
        config = json.loads((files.smollm2() / "config.json").read_bytes()) | BILLION
        (folder / "config.json").write_text(json.dumps(config))
        _run(peers_python(), "-c", _SEED, folder)

    return prepared("text/billion", fill)


SOURCES: dict[str, Callable[[], Path]] = {"smollm2": files.smollm2, "billion": seeded_billion}


def onnx_folder(name: str) -> Path:
    return files.from_genai_builder("int4", name, SOURCES[name])


def gguf_file(name: str) -> Path:
    """In Q4_0, whose blocks of 32 match the builder's, and which is llama.cpp's fastest format of 4 bits on a CPU."""

    def fill(folder: Path) -> None:
        wide = folder / "bf16.gguf"
        converter = llama_cpp() / "vendor/llama.cpp/convert_hf_to_gguf.py"
        _run(peers_python(), converter, SOURCES[name](), "--outtype", "bf16", "--outfile", wide)
        _run(peers_python(), "-c", _QUANTISE, wide, folder / "model.gguf", **llama_cpp_variables())
        wide.unlink()

    return prepared(f"text/{name}-q4_0", fill) / "model.gguf"


def _run(*command: str | Path, **variables: str) -> None:
    subprocess.run(command, check=True, stdout=2, cwd=ROOT, env=client_variables() | variables)
