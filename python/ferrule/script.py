"""The kernel language, for `from ferrule import script as T`. See docs/script.md.

A decorator only keeps its function's source, which Ferrule parses. Nothing in the function is executed.
"""

import inspect as _inspect
import numbers as _numbers
import re as _re
import sys as _sys
from collections.abc import Callable as _Callable
from typing import Any as _Any

from ferrule._errors import InputError as _InputError
from ferrule._kernels import ScriptFunction as _ScriptFunction

__all__ = ["elementwise", "op", "prim_func"]

_Decorator = _Callable[[_Any], _ScriptFunction]


def prim_func(function: _Any = None, **options: bool) -> _Any:
    """Marks a kernel. With `check_bounds=False`, an access that is not proved to be in bounds goes unchecked."""
    return _keep_source if function is None else _keep_source(function, depth=2)


def op(name: str, outputs: int = 1) -> _Decorator:
    """Makes a kernel the operator `name`, such as "com.example::Name". Its last buffers are the outputs."""
    return _keep_source


def elementwise(name: str) -> _Decorator:
    """Makes a function of scalars the operator `name`, on tensors of any rank."""
    return _keep_source


def _keep_source(function: _Any, depth: int = 1) -> _ScriptFunction:
    if isinstance(function, _ScriptFunction):  # The source has all its decorators already.
        return function
    try:
        lines, first = _inspect.getsourcelines(function)
    except (OSError, TypeError) as error:
        raise _InputError(f"cannot find the source of {function!r}\n help: pass the kernel as a string") from error
    # Blank lines keep the line numbers of errors right.
    source = "\n" * (first - 1) + "".join(lines) + "\n"
    frame = _sys._getframe(depth)
    visible = frame.f_globals | dict(frame.f_locals)
    for name in sorted(set(_re.findall(r"\w+", source)) & visible.keys()):
        if (text := _as_constant(visible[name])) is not None:
            source += f"{name} = {text}\n"
    return _ScriptFunction(function.__code__.co_filename, source)


def _as_constant(value: object) -> str | None:
    if type(value) is tuple or type(value) is list:
        items = [_as_constant(item) for item in value]
        return None if None in items else "(" + "".join(f"{item}, " for item in items) + ")"
    if isinstance(value, _numbers.Integral) and not isinstance(value, bool):
        return repr(int(value))
    if isinstance(value, _numbers.Real) and not isinstance(value, bool):
        return _re.sub(
            r"inf|nan", lambda word: {"inf": "(1.0 / 0.0)", "nan": "(0.0 / 0.0)"}[word[0]], repr(float(value))
        )
    return repr(value) if type(value) in (bool, str) else None


class _Notation:
    """Lets Python evaluate annotations and defaults, such as `T.Buffer(("n", 64), "float32")`, to no effect."""

    def __call__(self, *arguments: object, **options: object) -> "_Notation":
        return self

    def __getitem__(self, index: object) -> "_Notation":
        return self


def __getattr__(name: str) -> _Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return _Notation()
