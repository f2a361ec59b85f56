"""A plugin that has other tests compile for a GPU: pytest -p tests.cuda.by_default tests/python/importers"""

import functools

import pytest

import ferrule

from .emulation import ON_HARDWARE, Emulator

EMULATOR = None if ON_HARDWARE else Emulator()
ferrule.load = functools.partial(ferrule.load, target="cuda")


@pytest.fixture(autouse=True)
def driver_is_used_correctly():
    yield
    if EMULATOR:
        assert EMULATOR.settle() == ""
