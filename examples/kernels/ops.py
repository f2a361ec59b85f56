"""Two custom operators. Ferrule parses this file and never executes it: `--kernels ops.py`."""

from ferrule import script as T


@T.elementwise("com.example::Mish")
def mish(x):
    """x * tanh(softplus(x)), with a single exponential. From 20 on the factor rounds to 1."""
    e = T.exp(T.min(x, 20.0))
    n = e * (e + 2.0)
    return x * n / (n + 2.0)


@T.op("com.example::RowNorm")
def row_norm(X: T.Buffer(("n", "m"), "float32"), Y: T.Buffer(("n",), "float32"), epsilon: T.float32 = 0.0):
    """The Euclidean length of each row."""
    for i in T.parallel(n):
        lanes = T.float32x8(0)
        for j in range(m // 8):
            x = X[i, j * 8 : j * 8 + 8]
            lanes += x * x
        total = T.sum_lanes(lanes)
        for j in range(m // 8 * 8, m):
            total += X[i, j] * X[i, j]
        Y[i] = T.sqrt(total + epsilon)
