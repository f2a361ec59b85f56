"""Prints the text in a picture, using PaddleOCR's models as Paddle saves them. It needs NumPy and Pillow, not Paddle.

    python examples/ocr/read_text.py PICTURE DETECTOR RECOGNISER ALPHABET

DETECTOR and RECOGNISER are the folders of two PP-OCR inference models, and ALPHABET is the recogniser's dictionary,
with one character on each line. Lines of text are taken to be about level.
"""

import argparse
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import ferrule

Box = tuple[float, float, float, float]  # left, top, right, bottom

LONGEST_SIDE = 960
LINE_HEIGHT = 48


def run(model: ferrule.Model, picture: Image.Image, width: int, height: int) -> NDArray[np.float32]:
    """Both models take blue, green and red planes between -1 and 1, at any size."""
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)[:, :, ::-1] / 127.5 - 1
    (output,) = model.run({"x": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])}).values()
    return np.asarray(output)[0]  # type: ignore[no-any-return]


def runs_of(flags: NDArray[np.bool_]) -> list[list[int]]:
    """Where each run of true flags starts and ends."""
    edges: list[list[int]] = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    return edges


def regions(mask: NDArray[np.bool_], left: int = 0, top: int = 0) -> Iterator[Box]:
    """Cuts along empty rows and columns until no cut is left, which gives the regions in reading order."""
    for y0, y1 in runs_of(np.any(mask, axis=1)):
        for x0, x1 in runs_of(np.any(mask[y0:y1], axis=0)):
            if (y1 - y0, x1 - x0) == mask.shape:
                yield left, top, left + x1, top + y1
            else:
                yield from regions(mask[y0:y1, x0:x1], left + x0, top + y0)


def find_lines(detector: ferrule.Model, picture: Image.Image) -> Iterator[Box]:
    shrink = min(1, LONGEST_SIDE / max(picture.size))
    width, height = (32 * max(1, round(side * shrink / 32)) for side in picture.size)
    x_scale, y_scale = picture.width / width, picture.height / height
    for left, top, right, bottom in regions(run(detector, picture, width, height)[0] > 0.3):
        if min(right - left, bottom - top) < 3:
            continue
        # The detector marks only the core of each line.
        margin = 0.75 * (right - left) * (bottom - top) / (right - left + bottom - top)
        yield (
            max(0, left - margin) * x_scale,
            max(0, top - margin) * y_scale,
            min(width, right + margin) * x_scale,
            min(height, bottom + margin) * y_scale,
        )


def read_line(recogniser: ferrule.Model, line: Image.Image, alphabet: list[str]) -> str:
    scores = run(recogniser, line, max(16, round(line.width * LINE_HEIGHT / line.height)), LINE_HEIGHT)
    # A character may last several steps. The first class is a blank between characters, and the last is a space.
    classes = ["", *alphabet, " "]
    if len(classes) != scores.shape[1]:
        raise SystemExit(f"the alphabet has {len(alphabet)} characters, and the recogniser {scores.shape[1] - 2}")
    return "".join(classes[index] for index, _ in groupby(scores.argmax(1)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in "picture", "detector", "recogniser", "alphabet":
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    picture = Image.open(arguments.picture).convert("RGB")
    alphabet = arguments.alphabet.read_text(encoding="utf-8").splitlines()
    detector, recogniser = ferrule.load(arguments.detector), ferrule.load(arguments.recogniser)
    for box in find_lines(detector, picture):
        print(read_line(recogniser, picture.crop(box), alphabet))


if __name__ == "__main__":
    main()
