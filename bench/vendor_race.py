"""Races Ferrule through each vendor backend against OpenVINO on its own, and against Ferrule's native code.

Run it as `python -m bench.vendor_race`. As in the main benchmark, a ratio is the median of the ratios within rounds.
"""

import argparse
import sys

from bench.catalog import MODELS
from bench.engines import OFFLOADING
from bench.race import run_race

BASELINE = "openvino"
ENTRANTS = ("ferrule", *OFFLOADING)
ROW = "{:<14}{:>8}{:>13}" + "{:>20}" * len(ENTRANTS)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.vendor_race", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["resnet50", "mobilenet-v2", "minilm-128"])
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    print("Each engine's time, as a multiple of that of OpenVINO on its own")
    print(ROW.format("model", "threads", "OpenVINO ms", *ENTRANTS))
    for model in arguments.models:
        for threads in arguments.threads:
            race = run_race(model, (BASELINE, *ENTRANTS), threads, arguments.rounds, loads=1, target="host")
            for name, why in race.failures.items():
                print(f"{model}: {name} failed: {why}", file=sys.stderr)
            if race.failures:
                return 1
            best = f"{1e3 * min(race.entries[BASELINE].turn_seconds):.2f}"
            ratios = (f"{race.speedup(BASELINE, engine):.2f}" for engine in ENTRANTS)
            print(ROW.format(model, threads, best, *ratios), flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
