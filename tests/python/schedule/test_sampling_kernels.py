"""GridSample that reads planes where they lie."""

import numpy as np
import pytest
from kernel_check import check, program, random, sample, with_specials

import ferrule

SETTINGS = ["", ", align_corners=True", ', padding="border"', ', padding="border", align_corners=True']


def wild_grid(shape, dtype):
    """Points on the edges and far outside, among ordinary ones."""
    grid = sample(shape, dtype)
    for value in [-1, 0, 1, 3e9, -3e9, 1e30, np.inf, -np.inf, np.nan][: grid.size // 4]:
        grid.flat[random.integers(0, grid.size)] = value
    return grid


def wild(shape, dtype):
    return (wild_grid if shape[-1] == 2 else with_specials)(shape, dtype)


@pytest.mark.parametrize("settings", SETTINGS)
def test_dynamic_sizes(settings):
    sizes = {"n": [0, 1, 2, 1, 1], "c": [3, 1, 35, 0, 70], "h": [4, 1, 12, 3, 7], "w": [5, 1, 9, 3, 1]}
    sizes["p"] = [2, 1, 101, 4, 0]
    check("x: f32[n, c, h, w], g: f32[n, p, 3, 2]", f"grid_sample(x, g{settings})", "sample_planes", make=wild, **sizes)


@pytest.mark.parametrize(("image", "points"), [("35, 11, 8", "23, 12"), ("3, 1, 9", "1, 3"), ("1, 1, 1", "2, 3")])
def test_fixed_sizes(image, points):
    check(f"x: f32[2, {image}], g: f32[2, {points}, 2]", "grid_sample(x, g)", "sample_planes", make=wild)


def test_an_empty_image_is_refused():
    model = ferrule.load(program("x: f32[1, 3, h, 4], g: f32[1, 2, 2, 2]", "grid_sample(x, g)"))
    with pytest.raises(ferrule.InputError, match="empty image"):
        model.run({"x": np.zeros((1, 3, 0, 4), np.float32), "g": np.zeros((1, 2, 2, 2), np.float32)})
