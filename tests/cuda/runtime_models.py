"""Small models that between them use every service of the GPU's runtime."""

import numpy as np

import ferrule
from tests.python.onnx_text import parse

RANDOM = np.random.default_rng(0)
WEIGHTS = [RANDOM.standard_normal((16, 16), np.float32) / 4 for _ in range(4)]

LAYERS = parse(
    """layers (float[n, 16] x) => (float[n, 16] y) {
        p = MatMul(x, a)  q = Relu(p)  r = MatMul(q, b)  s = Relu(r)  t = MatMul(s, c)  u = Relu(t)  y = MatMul(u, d)
    }""",
    **dict(zip("abcd", WEIGHTS, strict=True)),
)

LOOKUP = parse(
    """lookup (int64[n] rows) => (float[n, 16] y) {
        [embedding] found = Gather(table, rows)
        [rectifier] chosen = Softmax(found)
        [product] y = MatMul(chosen, table)
    }""",
    table=WEIGHTS[0],
)

# The value of `axes` decides a rank, so each value is a variant.
SUMS = parse(
    """sums (float[n, 16] x, int64[k] axes) => (float y) {
        p = MatMul(x, a)  y = ReduceSum<keepdims = 0>(p, axes)
    }""",
    a=WEIGHTS[0],
)
SUMS.graph.output[0].type.tensor_type.ClearField("shape")

STEPS = parse(
    """steps (float[n, 16] x, int64 count) => (float[n, 16] y) {
        y = Loop(count, , x) <body = step (int64 i, bool go, float[n, 16] before) => (bool go_on, float[n, 16] after) {
            go_on = Identity(go)  p = MatMul(before, a)  after = Tanh(p)
        }>
    }""",
    a=WEIGHTS[0],
)

HISTORY = parse(
    """history (float[n, 16] x, int64 count) => (float[n, 16] y, float[m, n, 16] all) {
        y, all = Loop(count, , x) <body = step (int64 i, bool go, float[n, 16] before)
                                            => (bool go_on, float[n, 16] after, float[n, 16] seen) {
            go_on = Identity(go)  p = MatMul(before, a)  after = Tanh(p)  seen = Neg(after)
        }>
    }""",
    a=WEIGHTS[0],
)

# Sorting is the host's work, so the values go there and back.
LARGEST = parse(
    """largest (float[n, 16] x) => (float[n, 16] y, int64[n, 16] order, int64[2] sizes) {
        p = Neg(x)  sorted, order = TopK(p, k)  y = Exp(sorted)  sizes = Shape(x)
    }""",
    k=[16],
)


def load(model, target="cuda", **options):
    return ferrule.load(model, target=target, **options)


def rows(count, seed=0):
    return np.random.default_rng(seed).standard_normal((count, 16), np.float32)


def layers(x):
    for weights in WEIGHTS[:-1]:
        x = np.maximum(x @ weights, 0)
    return x @ WEIGHTS[-1]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)
