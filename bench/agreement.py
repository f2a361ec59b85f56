"""What it means for two engines to give the same answer."""

from collections.abc import Sequence

import numpy as np

from bench.arrays import Array

TOLERANCE = 1e-3
# Where a last bit decides a rounding, two exact engines soon round differently throughout. Their errors are then two
# draws of the same noise, and one may be this many times the other.
NOISE_RATIO = 1.25


class DisagreementError(AssertionError):
    """An engine's outputs are not those of the reference."""


def check_agreement(outputs: Sequence[Array], expected: Sequence[Array], tolerance: float = TOLERANCE) -> float:
    """Requires each output's largest difference to be under `tolerance` of its largest value, and gives the worst."""
    if len(outputs) != len(expected):
        raise DisagreementError(f"there are {len(outputs)} outputs, not {len(expected)}")
    worst = 0.0
    for index, (output, reference) in enumerate(zip(outputs, expected, strict=True)):
        if (output.dtype, output.shape) != (reference.dtype, reference.shape):
            raise DisagreementError(f"output {index} is {_type_of(output)}, not {_type_of(reference)}")
        if np.array_equal(output, reference):
            continue
        exact = reference.astype(np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            difference = float(np.abs(output - exact).max() / np.abs(exact).max())
        if not difference < tolerance:  # written so that NaN fails
            raise DisagreementError(f"output {index} differs by {difference:.1e} of its largest value")
        worst = max(worst, difference)
    return worst


def relative_error(outputs: Sequence[Array], exact: Sequence[Array]) -> float:
    """The length of the difference as a share of the length of the exact output, for the worst output."""
    pairs = zip(outputs, exact, strict=True)
    return float(np.max([np.linalg.norm(output - wanted) / np.linalg.norm(wanted) for output, wanted in pairs]))


def check_as_close(outputs: Sequence[Array], reference: Sequence[Array], exact: Sequence[Array]) -> float:
    """Requires quantised outputs to be as close to the float model's as the reference's are, and gives their error."""
    if (types := list(map(_type_of, outputs))) != (expected := list(map(_type_of, exact))):
        raise DisagreementError(f"the outputs are {types}, not {expected}")
    error, allowed = relative_error(outputs, exact), relative_error(reference, exact)
    if not error <= NOISE_RATIO * allowed:
        raise DisagreementError(f"it is {error:.3f} from the float model, and the reference is {allowed:.3f}")
    return error


def _type_of(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
