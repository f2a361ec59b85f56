"""Random graphs of a few steps on data as it is in use: large, flat in places, with zeros and outliers, or float16."""

import math

import numpy as np
import random_steps as steps
from random_graph import ONE, RUNS, Graph, Value, fixed, is_fixed


class RealisticGraph(Graph):
    most_elements = 600_000

    def __init__(self, seed):
        super().__init__(seed, steps.has_specials(seed))
        self.dtype = np.float16 if self.chance(0.25) else np.float32

    def region(self, shape):
        """A box, which spans all of some axes."""
        bounds = [sorted(self.random.randint(0, size) for _ in range(2)) for size in shape]
        return tuple(self.pick(slice(None), slice(None), slice(a), slice(a, None), slice(a, b)) for a, b in bounds)

    def input_values(self, shape):
        noise = self.numbers.standard_normal(shape)
        x = np.array(self.pick(noise, noise, abs(noise), noise > 0, np.full(shape, self.random.random())), np.float64)
        x *= self.pick(1, 1, 1, 0.001, 255)
        x += self.pick(0, 0, 0, 0.7, 1000.1)
        if self.chance():
            x[self.region(shape)] = self.pick(0.1, 0.9, 254.3)
        if self.chance():
            x[self.region(shape)] = 0
        if x.size > 0 and self.chance(0.3):
            x.flat[self.pick(0, self.random.randrange(x.size))] = self.pick(
                3e4, -3e4 if self.dtype == np.float16 else 1e7
            )
        return x

    def weight_values(self, shape, scale):
        noise = self.numbers.standard_normal(shape)
        return self.pick(noise * scale, noise * scale, abs(noise) * scale, noise > 0, np.ones(shape), np.rint(noise))

    def large_size(self, size):
        return fixed(size) if self.chance(0.65) else (size, *(self.random.randint(1, size) for _ in range(RUNS - 1)))

    def large_shape(self):
        """A signal, an image or a volume, or else a matrix that is long one way."""
        elements = self.most_elements / 10 ** self.random.uniform(0, 2)
        batch, channels = self.pick(1, 1, 2), self.pick(1, 3, 4, 16, 16, 20, 32, 64)
        if self.chance(0.3):
            return self.random.sample([fixed(channels), self.large_size(int(elements / channels))], 2)
        axes = self.pick(1, 2, 2, 2, 3)
        side = (elements / batch / channels) ** (1 / axes)
        space = [self.large_size(math.ceil(side * self.random.uniform(0.7, 1))) for _ in range(axes)]
        return [fixed(batch), fixed(channels), *space]


def normalise_channels(g, x, values):
    if x.rank < 3 or x.may_be_empty or not is_fixed(x.shape[1]):
        return None
    operands = x, g.weights([x.shape[1]]), g.weights([x.shape[1]])
    if g.chance():
        return Value(g.add("InstanceNormalization", *operands), x.shape)
    return Value(g.add("GroupNormalization", *operands, num_groups=math.gcd(x.shape[1][0], g.pick(1, 4))), x.shape)


@steps.along_an_axis
def write_out_norm(g, x, values, axis):
    if x.may_be_empty:
        return None

    def mean(value):
        return g.add("ReduceMean", value, axes, keepdims=1)

    axes = g.constant([g.pick(axis, x.rank - 1)])
    centred = g.add("Sub", x, mean(x)) if g.chance() else x
    variance = g.add("Add", mean(g.add("Mul", centred, centred)), steps.number(g, 1e-3))
    return Value(g.add("Div", centred, g.add("Sqrt", variance)), x.shape)


def convolve_densely(g, x, values):
    """The kind of layer that Winograd's formulas take, with weights that may repeat over the channels."""
    if not steps.is_image(x) or x.shape[1][0] < 16:
        return None
    channels, features = x.shape[1][0], g.pick(16, 32, 40)
    taps = [g.pick(3, 3, 5)] * 2 if x.rank == 4 else [g.pick(3, 5, 7)]
    distinct = g.pick(*[channels] * 6, channels // 2, 2)
    w = g.numbers.standard_normal((features, distinct, *taps))[:, np.arange(channels) % distinct] / channels
    ones, pads = [1] * len(taps), [count // 2 for count in taps] * 2
    y = g.add("Conv", x, g.constant(w, g.dtype), group=1, kernel_shape=taps, strides=ones, dilations=ones, pads=pads)
    return Value(y, [x.shape[0], fixed(features), *x.shape[2:]])


def pool_widely(g, x, values):
    if not 3 <= x.rank <= 5 or x.may_be_empty:
        return None
    if g.chance():
        return Value(g.add("GlobalAveragePool", x), x.shape[:2] + [ONE] * (x.rank - 2))
    most_taps = round(g.pick(250, 1000) ** (1 / (x.rank - 2)))
    taps = [min(most_taps, *size) for size in x.shape[2:]]
    window = {"kernel_shape": taps, "strides": taps, "dilations": [1] * len(taps), "pads": [0, 0] * len(taps)}
    sizes = [tuple(n // count for n in size) for size, count in zip(x.shape[2:], taps, strict=True)]
    return Value(g.add("AveragePool", x, count_include_pad=0, **window), x.shape[:2] + sizes)


STEPS = {
    steps.unary: 2, steps.binary: 2, steps.scale: 1, steps.transpose: 1.5, steps.reshape: 1, steps.cut: 0.5,
    steps.concat: 0.5, steps.pad: 0.5, steps.cumulative_sum: 1, steps.reduce: 4, steps.normalise: 2, steps.matmul: 3,
    steps.attend: 1, steps.convolve: 7, steps.pool: 1, steps.convolve_transposed: 1, steps.enlarge: 0.3,
    normalise_channels: 2, write_out_norm: 1.5, pool_widely: 2, convolve_densely: 20,
}  # fmt: skip


def realistic_model(seed):
    """The model and a feed for each run."""
    g = RealisticGraph(seed)
    return steps.grow(g, g.input(g.large_shape()), STEPS, g.random.randint(1, 4))
