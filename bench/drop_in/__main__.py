"""`python -m bench.drop_in` times unmodified packages on ONNX Runtime and under `ferrule exec`.

'First answer' is the whole of a process that imports the package, loads its models and makes one call: with Ferrule's
disk cache cold, and then warm. 'Call' is each later call, the package's own work included. The engines take turns, and
a speed-up is the median of the ratios within rounds.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median

from bench.drop_in.run import CLIENTS, ClientError, Outcome, run_client

# Importing PyTorch takes most of the others' time, so it is paid only for one.
USUAL_CLIENTS = (
    "sentence-transformers",
    "fastembed",
    "onnx-asr",
    "piper-tts",
    "faster-whisper",
    "rapidocr",
    "nudenet",
    "magika",
    "sherpa-vad",
    "genai",
)
REPEAT_SECONDS = 0.5
ROW = "{:<22}{:>13}{:>9}{:>9}{:>10}{:>17}{:>9}{:>10}"


def compare(rounds: Sequence[tuple[Outcome, Outcome]], figure: Callable[[Outcome], float]) -> tuple[str, str, str]:
    """ONNX Runtime's figure, Ferrule's, and the speed-up."""
    theirs, ours = ([figure(outcome) for outcome in outcomes] for outcomes in zip(*rounds, strict=True))
    speedup = median(their / our for their, our in zip(theirs, ours, strict=True))
    return f"{median(theirs):.2f}", f"{median(ours):.2f}", f"{speedup:.2f}x"


def race(client: str, round_count: int) -> str:
    run_client(client)  # This brings the files into memory, and lets the package fill caches of its own.
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder)
        cold = run_client(client, cache)
        if not cold.models("ran"):
            raise ClientError("no model ran on Ferrule")
        rounds = [
            (run_client(client, None, REPEAT_SECONDS), run_client(client, cache, REPEAT_SECONDS))
            for _ in range(round_count)
        ]
    usual_start, *warm_start = compare(rounds, lambda outcome: outcome.first_answer_seconds)
    calls = compare(rounds, lambda outcome: 1e3 * median(outcome.call_seconds))
    return ROW.format(client, usual_start, f"{cold.first_answer_seconds:.2f}", *warm_start, *calls)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.drop_in", description=__doc__)
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=USUAL_CLIENTS)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    print(f"{'':<23}{'first answer, s':<45}call, ms")
    print(ROW.format("client", "ONNX Runtime", "cold", "warm", "speed-up", "ONNX Runtime", "Ferrule", "speed-up"))
    status = 0
    for client in arguments.clients:
        try:
            print(race(client, arguments.rounds), flush=True)
        except ClientError as error:
            print(f"{client}: {error}", file=sys.stderr)
            status = 1
    return status


if __name__ == "__main__":
    sys.exit(main())
