"""Every other test here, and the benchmark, trusts this comparison."""

import numpy as np
import pytest

from bench.agreement import DisagreementError, check_agreement

EXPECTED = np.array([100, 0], np.float32)


def test_the_difference_is_a_share_of_the_largest_value():
    assert check_agreement([np.array([100, 0.05], np.float32)], [EXPECTED]) == pytest.approx(5e-4)


@pytest.mark.parametrize(
    "outputs",
    [
        [np.array([100, 0.2], np.float32)],
        [np.array([100, np.nan], np.float32)],
        [EXPECTED[None]],
        [EXPECTED.astype(np.float64)],
        [EXPECTED, EXPECTED],
    ],
    ids=["value", "nan", "shape", "type", "count"],
)
def test_a_wrong_output_is_caught(outputs):
    with pytest.raises(DisagreementError):
        check_agreement(outputs, [EXPECTED])


def test_a_large_output_does_not_hide_an_error_in_a_small_one():
    with pytest.raises(DisagreementError, match="output 1"):
        check_agreement([EXPECTED, np.array([0.01], np.float32)], [EXPECTED, np.array([0.02], np.float32)])
