"""Programs that use packages written for ONNX Runtime, as their READMEs show. They know nothing of Ferrule.

Each is run as `python -m bench.clients.NAME FILE... [--repeat SECONDS]`, by bench/drop_in/run.py.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Answer = dict[str, Any]
Call = Callable[[], Answer]

SENTENCES = [
    "The weather is lovely today.",
    "It is so sunny outside!",
    "He drove to the stadium, and watched the match from the highest row of the stand.",
]


def main(load: Callable[..., Call]) -> None:
    """Loads a package's model and calls it. The last line printed is JSON, with the answer and what a race needs."""
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="*")
    parser.add_argument("--repeat", type=float, default=0, help="time further calls for this many seconds")
    arguments = parser.parse_args()

    call = load(*arguments.files)
    answer = call()
    call_seconds: list[float] = []
    while sum(call_seconds) < arguments.repeat:
        began = time.perf_counter()
        call()
        call_seconds.append(time.perf_counter() - began)

    mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    result = {"answer": answer, "call_seconds": call_seconds, "libraries": sorted(f for f in mapped if ".so" in f)}
    print(json.dumps(result, default=lambda array: array.tolist()))
