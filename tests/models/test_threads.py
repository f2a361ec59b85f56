"""The number of threads never changes a bit of a result."""

import pytest

import ferrule
from bench.catalog import MODELS


@pytest.mark.parametrize("name", MODELS)
def test_outputs_are_the_same_bits_at_any_number_of_threads(name):
    path, feed = MODELS[name].path(), MODELS[name].feed()
    # Each is compiled afresh, since the compiler uses the threads too.
    alone, *shared = (ferrule.load(path, threads=threads, seed=0, cache=False).run(feed) for threads in (1, 2, 7))
    for outputs in shared:
        assert [key for key in alone if outputs[key].tobytes() != alone[key].tobytes()] == []
