"""Draws digits with an unsteady pen, so that the example needs no data set."""

import numpy as np
from numpy.typing import NDArray

SIZE = 16  # pixels on a side

Array = NDArray[np.float32]

# The pen's path through each digit, as x and y on a grid from 0 to 9 with y pointing down.
PATHS = (
    "40 21 14 27 49 68 75 61 40",
    "32 50 59",
    "12 30 50 72 64 19 89",
    "21 40 61 63 44 65 77 59 39 18",
    "50 16 86 66 62 69",
    "70 20 24 54 76 68 49 18",
    "60 32 25 28 49 68 76 54 25",
    "10 80 54 39",
    "44 22 30 60 72 44 26 28 49 68 76 44",
    "73 45 23 21 40 61 73 67 49 29",
)


def draw(digit: int, random: np.random.Generator) -> Array:
    """A [SIZE, SIZE] picture of the digit, from 0 for paper to 1 for ink."""
    points = np.array([[int(x), int(y)] for x, y in map(tuple, PATHS[digit].split())]) - 4.5
    points += random.normal(0, 0.35, points.shape)
    slant_and_scale = 1.2 * np.eye(2) + random.normal(0, 0.13, (2, 2))
    points = points @ slant_and_scale + (SIZE - 1) / 2 + random.normal(0, 0.8, 2)

    # A pixel's ink falls with its distance from the nearest stroke.
    starts, strokes = points[:-1], np.diff(points, axis=0)
    offsets = np.stack(np.meshgrid(range(SIZE), range(SIZE)), axis=-1)[:, :, None] - starts
    along = np.clip((offsets * strokes).sum(-1) / (strokes * strokes).sum(-1), 0, 1)
    distance = np.linalg.norm(offsets - along[..., None] * strokes, axis=-1).min(-1)
    ink = random.uniform(1.0, 1.6) - distance + random.normal(0, 0.05, distance.shape)
    return np.asarray(ink.clip(0, 1), np.float32)
