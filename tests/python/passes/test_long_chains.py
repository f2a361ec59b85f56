"""Graphs so long that a stage which recursed would overflow its stack, and a quadratic one would never end."""

import numpy as np
import pytest
from kernel_check import sample
from random_graph import Graph, fixed

import ferrule

CHAINS = {
    "sums": (50_000, lambda g, x: g.add("Add", x, "x0"), lambda x: x * 50_001),
    "views": (10_001, lambda g, x: g.add("Transpose", g.add("Neg", g.add("Identity", x))), lambda x: -x.T),
    "slices": (200, lambda g, x: g.add("Slice", x, *map(g.constant, ([1], [2**62]))), lambda x: x[200:]),
}


@pytest.mark.parametrize("chain", CHAINS)
def test_long_chain(chain):
    length, link, expect = CHAINS[chain]
    rows = (0, 1, 7, 311)
    g = Graph(seed=0)
    y = g.input([rows, fixed(3)])
    for _ in range(length):
        y = link(g, y)
    model = ferrule.load(g.model([y]))
    for count in rows:
        x = sample((count, 3), np.dtype(np.int32)).astype(np.float32)
        np.testing.assert_array_equal(model.run({"x0": x})[y], expect(x), strict=True)
    assert model.report()["compiles"] <= 1
