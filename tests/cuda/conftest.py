"""These tests run on the emulator, or with FERRULE_TEST_GPU=1 on a real GPU."""

import pytest
from emulation import ON_HARDWARE, SETTINGS, Emulator

EMULATOR = None if ON_HARDWARE else Emulator()


@pytest.fixture(autouse=True)
def driver_is_used_correctly():
    """Also finds the failures that a destructor ignores, and those of work that nothing waited for."""
    yield
    if EMULATOR:
        assert EMULATOR.settle() == ""


@pytest.fixture
def emulator():
    """For a test that needs the emulator's hooks. Its settings are put back afterwards."""
    if EMULATOR is None:
        pytest.skip("it needs the emulator")
    settings = {name: EMULATOR[name] for name in SETTINGS}
    yield EMULATOR
    for name, value in settings.items():
        EMULATOR[name] = value
