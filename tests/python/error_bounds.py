"""Float64 arithmetic that also tracks how far a float32 result may be from it, by the promises in docs/architecture.md.

The bound on a result covers the errors that its operands may have and those that the operation may add.
"""

import numpy as np

PRODUCT_ERROR = 1e-4  # Of the sum of |x * w|.
SUM_ERROR = 1e-5  # Of the sum of |x|.
FUNCTION_ERROR = 1e-6
ROUNDING = 2.0**-22  # A few roundings, since a pass may fold one step into another.
UNDERFLOW = 1e-35
NEAR_OVERFLOW = 1e32


class Bounded:
    """Each element must be within `error` of `value`. Nothing is asked of one whose `error` is infinite."""

    def __init__(self, value, error=0.0):
        self.value = np.asarray(value)
        self.magnitude = np.abs(self.value, dtype=np.float64)
        self.error = np.where(self.magnitude + error < NEAR_OVERFLOW, error, np.inf)

    def moved(self, move):
        return Bounded(move(self.value), move(self.error))

    def __neg__(self):
        return Bounded(-self.value, self.error)

    def __add__(self, other):
        error = self.error + other.error
        return Bounded(self.value + other.value, error + ROUNDING * (self.magnitude + other.magnitude + error))

    def __sub__(self, other):
        return self + -other

    def __mul__(self, other):
        error = self.error * (other.magnitude + other.error) + self.magnitude * other.error
        return rounded(self.value * other.value, error)

    def __truediv__(self, other):
        quotient = self.value / other.value
        return rounded(quotient, (self.error + abs(quotient) * other.error) / (other.magnitude - other.error).clip(0))

    def sqrt(self):
        return rounded(
            np.sqrt(self.value), np.sqrt(self.value + self.error) - np.sqrt((self.value - self.error).clip(0))
        )

    def exp(self):
        return Bounded(y := np.exp(self.value), np.exp(self.value + self.error + FUNCTION_ERROR) - y + UNDERFLOW)

    def log(self):
        return rounded(np.log(self.value), -np.log1p(-self.error / self.value) + FUNCTION_ERROR)

    def summed(self, add_up):
        return Bounded(add_up(self.value), add_up(self.error + SUM_ERROR * (self.magnitude + self.error)))

    def in_float16(self):
        most = self.magnitude + self.error
        return Bounded(self.value, np.where(most < 65520, self.error + np.maximum(most * 2.0**-11, 2.0**-25), np.inf))


def rounded(value, error):
    most = abs(value) + error
    return Bounded(value, error + ROUNDING * most + UNDERFLOW * (most > 0))


def product(multiply, x, w, bias=None):
    """`multiply` is a matmul or a convolution. Where all its terms are zero, the result is exactly the bias."""
    error = multiply(x.error + PRODUCT_ERROR * (x.magnitude + x.error), w.magnitude + w.error)
    if w.error.any():
        error = error + multiply(x.magnitude, w.error)
    bias = bias or Bounded(0.0)
    own_error = (error != 0) * (ROUNDING * bias.magnitude + UNDERFLOW)
    return Bounded(multiply(x.value, w.value) + bias.value, error + bias.error + own_error)


def standardised(x, axes, epsilon):
    """However large the mean is, taking it off must add no more error than a sum of the deviations has."""

    def mean(array):
        return array.mean(axes, keepdims=True)

    deviations = x.value - mean(x.value)
    centred = rounded(deviations, x.error + mean(x.error + SUM_ERROR * (abs(deviations) + SUM_ERROR * x.magnitude)))
    return centred / ((centred * centred).summed(mean) + Bounded(epsilon)).sqrt()


def assert_within(actual, expected, context):
    assert actual.shape == expected.value.shape, context
    difference = abs(actual.astype(np.float64) - expected.value)
    is_wrong = np.isfinite(expected.error) & ~(difference <= expected.error)
    if is_wrong.any():
        at = np.unravel_index(np.argmax(np.where(is_wrong, difference / expected.error, 0)), actual.shape)
        raise AssertionError(
            f"{context}: {is_wrong.sum()} of {actual.size} elements are wrong; at {list(map(int, at))} it is "
            f"{actual[at]}, and should be within {expected.error[at]:.3g} of {expected.value[at]}"
        )
