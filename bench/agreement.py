"""What it means for two engines to give the same answer."""

from collections.abc import Sequence

import numpy as np

from bench.samples import Array

TOLERANCE = 1e-3


class DisagreementError(AssertionError):
    """An engine's outputs are not those of the reference."""


def check_agreement(outputs: Sequence[Array], expected: Sequence[Array]) -> float:
    """Requires each output's largest difference to be under TOLERANCE of its largest value, and returns the worst."""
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
        if not difference < TOLERANCE:  # written so that NaN fails
            raise DisagreementError(f"output {index} differs by {difference:.1e} of its largest value")
        worst = max(worst, difference)
    return worst


def _type_of(array: Array) -> str:
    return f"{array.dtype}{list(array.shape)}"
