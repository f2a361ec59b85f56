"""`python -m bench.text` races text generation in 4 bits against llama.cpp and onnxruntime-genai.

Each figure is from a process of its own, which loads the model, warms up, takes a prompt and then decodes 48 tokens.
The engines take turns, and a figure is the median of the rounds. `genai-exec` is genai under `ferrule exec`.
"""

import argparse
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np

from bench.drop_in.environment import client_variables
from bench.drop_in.run import FERRULE
from bench.sources import ROOT
from bench.text import models
from bench.text.engines import LOADERS

# A model, the number of sequences, and the length of each prompt.
CASES = "smollm2:1:512", "smollm2:1:2000", "smollm2:1:6000", "smollm2:16:128", "billion:1:512"
PEERS = "genai", "llama.cpp", "llama.cpp-no-flash"

Figures = dict[str, float]


def run_engine(engine: str, name: str, sizes: list[str]) -> Figures:
    command: list[str | Path] = [models.peers_python()]
    variables: dict[str, str] | None = client_variables()
    model = models.onnx_folder(name)
    if engine.startswith("ferrule"):
        command, variables = [sys.executable], None
    elif engine == "genai-exec":
        command = [FERRULE, "exec", "--", *command]
    elif engine.startswith("llama.cpp"):
        model, variables = models.gguf_file(name), client_variables() | models.llama_cpp_variables()
    command += ["-m", "bench.text.engines", engine, model, *sizes]
    process = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True, errors="replace")
    if process.returncode:
        sys.exit(f"{engine} failed:\n{process.stderr}")
    figures: Figures = json.loads(process.stdout.splitlines()[-1])
    return figures


def read_bandwidth(threads: int) -> float:
    """In bytes a second, from arrays far larger than any cache. NumPy lets go of the GIL while it finds a maximum."""
    arrays = [np.ones((1 << 30) // threads, np.uint8) for _ in range(threads)]
    seconds = []
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(5):
            start = time.perf_counter()
            list(pool.map(np.max, arrays))
            seconds.append(time.perf_counter() - start)
    return sum(array.nbytes for array in arrays) / min(seconds)


def bytes_in_step(name: str, positions: int, cache_bytes: int) -> int:
    """The weights, whose embedding is also the last layer's, and the keys and values of all sequences."""
    folder = models.onnx_folder(name)
    decoder = json.loads((folder / "genai_config.json").read_bytes())["model"]["decoder"]
    features: int = 2 * decoder["num_hidden_layers"] * decoder["num_key_value_heads"] * decoder["head_size"]
    return (folder / "model.onnx.data").stat().st_size + positions * features * cache_bytes


def race(case: str, engines: list[str], rounds: int, threads: int, bandwidth: float) -> None:
    name, sequences, length = case.split(":")
    sizes = [sequences, length, str(threads)]
    turns = [{engine: run_engine(engine, name, sizes) for engine in engines} for _ in range(rounds)]
    print(f"\n{name}, {sequences} x {length} tokens")
    for engine in engines:
        own = {figure: median(turn[engine][figure] for turn in turns) for figure in turns[0][engine]}
        row = f"  {engine:<20}{own['prompt']:>8.0f}{own['decoding']:>10.1f}{own['peak_mb']:>9.0f}"
        rivals = [peer for peer in (["genai"] if engine == "genai-exec" else PEERS) if peer in engines]
        if engine not in PEERS and rivals:
            for figure in "prompt", "decoding":
                lead = median(turn[engine][figure] / max(turn[peer][figure] for peer in rivals) for turn in turns)
                row += f"{lead:>10.2f}x"
            step_bytes = bytes_in_step(name, int(sequences) * int(length), 2 if engine.endswith("float16") else 4)
            row += f"{step_bytes * own['decoding'] / int(sequences) / bandwidth:>11.0%}"
        print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.text", description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="MODEL:SEQUENCES:LENGTH")
    parser.add_argument("--engines", nargs="+", choices=LOADERS, default=list(LOADERS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    arguments = parser.parse_args()

    bandwidth = read_bandwidth(arguments.threads)
    print(f"Memory is read at {bandwidth / 1e9:.1f} GB/s. Speeds are in tokens a second, and leads are over the")
    print("fastest peer, or for genai-exec over genai.")
    print(f"{'':<22}{'prompt':>8}{'decoding':>10}{'peak MB':>9}{'prompt':>11}{'decoding':>11}{'bandwidth':>11}")
    for case in arguments.cases:
        race(case, arguments.engines, arguments.rounds, arguments.threads, bandwidth)


if __name__ == "__main__":
    main()
