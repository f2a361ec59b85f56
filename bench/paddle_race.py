"""Races Paddle models in Ferrule against their ONNX twins in Ferrule, and against Paddle Inference.

Run it as `python -m bench.paddle_race`. As in the main benchmark, a ratio is the median of the ratios within rounds.
"""

import argparse
import sys
from contextlib import ExitStack, closing
from functools import partial

from bench.agreement import check_agreement
from bench.catalog import MODELS, paddle_ocr, paddle_vision
from bench.contestant import Contestant
from bench.engines import import_ferrule, import_paddle
from bench.race import Entry, Race

# By the name of the ONNX twin. The OCR twins have the same weights; the others only the same layers.
PADDLE_MODELS = {
    "ocr-detection": partial(paddle_ocr, "ch_PP-OCRv4_det"),
    "ocr-recognition": partial(paddle_ocr, "ch_PP-OCRv4_rec"),
    "resnet50": partial(paddle_vision, "resnet50"),
    "mobilenet-v3": partial(paddle_vision, "mobilenet_v3_large"),
}
# Which of these work, and which is fastest, depends on the model. The first gives the expected outputs.
PADDLE_SETTINGS = {
    "plain": partial(import_paddle, onednn=False),
    "oneDNN": partial(import_paddle, onednn=True),
    "oneDNN, old IR": partial(import_paddle, onednn=True, new_ir=False),
}
ROW = "{:<17}{:>8}{:>12}{:>18}{:>20}  {}"


def run_race(model: str, threads: int, rounds: int) -> Race:
    path, feed = PADDLE_MODELS[model](), MODELS[model].feed()
    entrants = {setting: (engine, path) for setting, engine in PADDLE_SETTINGS.items()}
    entrants |= {"ferrule": (partial(import_ferrule), path), "twin": (partial(import_ferrule), MODELS[model].path())}
    race = Race(model, threads, {name: Entry() for name in entrants})
    contestants = {}
    with ExitStack() as processes:
        for name, (engine, file) in entrants.items():
            with race.disqualifying(name):
                contestants[name] = processes.enter_context(closing(Contestant(engine, file, feed, threads)))
                race.entries[name].starts.append(start := contestants[name].start())
                if name != "twin":
                    check_agreement(start.outputs, next(iter(race.entries.values())).starts[0].outputs)
        for turn in range(rounds):
            for name in race.rotation(turn):
                with race.disqualifying(name):
                    race.entries[name].turn_seconds.append(contestants[name].take_turn())
    return race


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.paddle_race", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=PADDLE_MODELS, default=list(PADDLE_MODELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()

    print(ROW.format("model", "threads", "best ms", "time / twin's", "speed vs Paddle", "Paddle's best setting"))
    for model in arguments.models:
        for threads in arguments.threads:
            race = run_race(model, threads, arguments.rounds)
            for name, why in race.failures.items():
                print(f"{model}: {name} failed: {' '.join(why.split())[:200]}", file=sys.stderr)
            settings = race.entries.keys() & PADDLE_SETTINGS.keys()
            if not settings or not {"ferrule", "twin"} <= race.entries.keys():
                return 1
            lead, setting = min((race.speedup("ferrule", setting), setting) for setting in settings)
            best, slowdown = min(race.entries["ferrule"].turn_seconds), race.speedup("twin", "ferrule")
            print(
                ROW.format(model, threads, f"{1e3 * best:.2f}", f"{slowdown:.2f}", f"{lead:.2f}x", setting), flush=True
            )
    return 0


if __name__ == "__main__":
    sys.exit(main())
