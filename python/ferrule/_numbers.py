import math
from numbers import Real

from ferrule._errors import InputError


def as_float(name: str, expected: str, number: object) -> float:
    """The argument so named. One that is too large for a float becomes an infinity."""
    if not isinstance(number, Real):
        raise InputError(f"{name} must be {expected}, not {number!r}")
    try:
        return float(number)
    except OverflowError:
        return -math.inf if number < 0 else math.inf
