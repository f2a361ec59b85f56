"""The error bound of float32 products, and inputs and weights that strain it."""

import numpy as np
from onnx_text import parse

import ferrule

BOUND = 1e-4


def assert_within_bound(actual, product, x, w, bias=0.0, context=""):
    """`product` is the direct sum. Where its terms are all zero, the result must be exactly the bias."""
    x, w = x.astype(np.float64), w.astype(np.float64)
    with np.errstate(invalid="ignore"):
        exact, magnitude = product(x, w) + bias, product(abs(x), abs(w))
    assert actual.shape == exact.shape
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(actual[~finite], exact[~finite], context)
    allowed = BOUND * magnitude + np.where(magnitude > 0, abs(exact) * 2.0**-23, 0)
    is_right = abs(actual[finite] - exact[finite]) <= allowed[finite]
    assert is_right.all(), f"{context}: {(~is_right).sum()} results are off"


def load(nodes, inputs, options=None, **constants):
    ports = ", ".join(f"float[{', '.join(map(str, shape))}] {name}" for name, shape in inputs.items())
    return ferrule.load(parse(f"g ({ports}) => (y) {{ {nodes} }}", **constants).SerializeToString(), **options or {})


def over_channels(bias, axes):
    return bias.astype(np.float64).reshape(-1, *[1] * axes)


class Convolution:
    """A layer that keeps its input's size but for its stride, and is large enough for Winograd."""

    def __init__(self, w, space, dilation=1, stride=1, **options):
        self.w, self.dilation, self.stride = np.float32(w), dilation, stride
        self.shape = (1, w.shape[1], *space)
        self.bias = np.linspace(-1, 1, len(w), dtype=np.float32) * (np.arange(len(w)) % 2 == 0).astype(np.float32)
        self.pads = [(taps - 1) * dilation for taps in w.shape[2:]]
        pads = [pad // 2 for pad in self.pads] + [pad - pad // 2 for pad in self.pads]
        node = f"y = Conv<pads={pads}, dilations={[dilation] * len(space)}, strides={[stride] * len(space)}>(x, w, b)"
        self.model = load(node, {"x": ("n", *self.shape[1:])}, options, w=self.w, b=self.bias)

    def directly(self, x, w):
        padded = np.pad(np.moveaxis(x, 1, -1), [(0, 0), *[(pad // 2, pad - pad // 2) for pad in self.pads], (0, 0)])
        y = 0
        for tap in np.ndindex(w.shape[2:]):
            under = [
                slice(t * self.dilation, t * self.dilation + size, self.stride)
                for t, size in zip(tap, x.shape[2:], strict=True)
            ]
            y = y + padded[(slice(None), *under)] @ w[(..., *tap)].T.copy()
        return np.moveaxis(y, -1, 1)

    def run(self, x):
        return self.model.run({"x": np.float32(x)})["y"]

    def check(self, x, context=""):
        bias = over_channels(self.bias, x.ndim - 2)
        assert_within_bound(self.run(x), self.directly, np.float32(x), self.w, bias, context)


def awkward_inputs(random, shape):
    noise = random.standard_normal(shape)
    pixels, channels = (shape[0], 1, *shape[2:]), (1, shape[1], *[1] * len(shape[2:]))
    is_left = np.arange(shape[-1]) < shape[-1] // 2 + 1

    def some(share, of=shape):
        return random.random(of) < share

    yield "activations", np.maximum(noise, 0)
    yield "zeros", np.zeros(shape)
    yield "a zero region", noise * is_left
    yield "a mask", np.ones(shape) * some(0.3, pixels)
    yield "a large mean", noise + 1e4
    yield "heavy tails", noise * np.exp(3 * random.standard_normal(shape))
    yield "pixels of all sizes", noise * np.exp(2 * random.standard_normal(pixels))
    yield "channels of all sizes", noise * np.exp(4 * random.standard_normal(channels))
    yield "a zero region in some channels", noise * (is_left | some(0.5, channels))
    yield "one channel", noise * (np.arange(shape[1]) == 3).reshape(channels)
    for share in (0.001, 0.01, 0.05):
        yield f"{share} of ones", some(share) * 1.0
    for size in (30, 1e3, 1e6):
        yield f"outliers of {size}", noise + size * some(0.0005)
        yield f"pixels of {size}", np.where(some(0.02, pixels), size, 0.7) * np.ones(shape)
        yield f"a step of {size}", noise * np.where(is_left, size, 1)
    for size in (1e-25, 1e25):
        yield f"a scale of {size}", noise * is_left * size
    yield "the lowest float for no data", np.where(some(0.0002), np.finfo(np.float32).min / 64, noise)
    for special in (np.nan, np.inf, -np.inf):
        yield f"some {special}", np.where(some(0.0002), special, noise)


def scattered(random, shape):
    return random.standard_normal(shape) / 8


def with_a_dead_tap(random, shape):
    w = scattered(random, shape)
    w.reshape(*shape[:2], -1)[1:, :, -1] = 0
    return w


def with_one_picky_feature(random, shape):
    w = scattered(random, shape)
    w[5] *= 1e-5
    w[5, 3].flat[1] = 1
    return w


def with_ignored_channels(random, shape):
    w = scattered(random, shape)
    w[::2, : shape[1] // 2] *= 1e-6
    return w


def of_all_sizes(random, shape):
    return scattered(random, shape) * np.exp(2 * random.standard_normal((*shape[:2], *[1] * len(shape[2:])))) / 1000


def mostly_positive(random, shape):
    return scattered(random, shape) + 0.15


def pruned(random, shape):
    return scattered(random, shape) * (random.random(shape) < 0.85)


def tiled_with_signs(random, shape):
    signs = np.sign(random.standard_normal((1, shape[1], *[1] * len(shape[2:]))))
    return scattered(random, (shape[0], 1, *shape[2:])) * signs


def with_a_weak_tap_in_every_channel(random, shape):
    taps = np.ones(shape[2:])
    taps.flat[-1] = 0.04
    return np.multiply.outer(random.standard_normal(shape[1]) * random.uniform(0.8, 1.2, shape[:2]), taps)


def widened(random, shape):
    return scattered(random, (shape[0], shape[1] // 8, *shape[2:])).repeat(8, axis=1)


AWKWARD_WEIGHTS = [
    *(scattered, with_a_dead_tap, with_one_picky_feature, with_ignored_channels, of_all_sizes, mostly_positive),
    *(pruned, tiled_with_signs, with_a_weak_tap_in_every_channel, widened),
]
