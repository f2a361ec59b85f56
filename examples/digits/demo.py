"""Draws a digit, compiles the classifier that train.py made, and has it read the digit."""

import argparse
from pathlib import Path
from time import perf_counter
from timeit import repeat

import numpy as np
from handwriting import Array, draw

import ferrule

SHADES = " .:+#@"


def as_text(picture: Array) -> str:
    """Two characters to a pixel, which makes it about square."""
    levels = np.rint(picture * (len(SHADES) - 1)).astype(int)
    return "\n".join("".join(2 * SHADES[level] for level in row).rstrip() for row in levels)


def main() -> None:
    random = np.random.default_rng()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("digit", nargs="?", type=int, choices=range(10), default=int(random.integers(10)))
    digit = parser.parse_args().digit
    picture = draw(digit, random)
    print(as_text(picture))

    began = perf_counter()
    model = ferrule.load(Path(__file__).with_name("digits.onnx"))
    compile_seconds = perf_counter() - began

    inputs = {"image": picture[None, None]}
    (probabilities,) = model.run(inputs)["probabilities"]
    run_seconds = np.median(repeat(lambda: model.run(inputs), number=1, repeat=100))

    print(f"Drew {digit}. The model reads {probabilities.argmax()}, and is {probabilities.max():.1%} sure.")
    print(
        f"Compiled to native code in {compile_seconds * 1e3:.0f} ms; a run takes {run_seconds * 1e6:.0f} microseconds."
    )


if __name__ == "__main__":
    main()
