"""The process's registry of packed functions, which C, C++ and Python share."""

from collections.abc import Callable
from typing import Any

from ferrule import _core
from ferrule._errors import InputError


def register_func(name: str, fn: Callable[..., Any], override: bool = False) -> None:
    """Gives `fn` a name. A name that is taken is an InputError, unless `override` is set."""
    _core.register_func(name, fn, bool(override))


def get_func(name: str) -> Callable[..., Any] | None:
    """The function with this name, or None. It stays valid after the name is removed or overridden."""
    return _core.get_func(name)


def remove_func(name: str) -> bool:
    """Frees the name, and returns whether a function had it."""
    return _core.remove_func(name)


def list_funcs() -> list[str]:
    """Every name, sorted."""
    return _core.list_funcs()


def call(name: str, *arguments: object) -> Any:
    """Calls one of Ferrule's own functions."""
    function = get_func(name)
    if function is None:
        raise InputError(f'the function "{name}" has been removed from the registry')
    return function(*arguments)
