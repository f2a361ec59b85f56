"""No test sees the user's disk cache, or another test's."""

import tempfile
from pathlib import Path

import pytest

import ferrule


def own_cache_folder():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FERRULE_CACHE_DIR", folder)
        patch.delenv("FERRULE_CACHE_SIZE", raising=False)
        yield Path(folder)


@pytest.fixture(scope="session", autouse=True)
def cache_folder_of_shared_fixtures():
    yield from own_cache_folder()


@pytest.fixture(autouse=True)
def cache_folder():
    yield from own_cache_folder()


@pytest.fixture
def clean_registry():
    before = set(ferrule.list_funcs())
    yield
    for name in set(ferrule.list_funcs()) - before:
        ferrule.remove_func(name)


@pytest.fixture
def forget_backends():
    before = set(ferrule.list_funcs())
    yield
    for name in set(ferrule.list_funcs()) - before:
        if name.startswith("backend."):
            ferrule.remove_func(name)
