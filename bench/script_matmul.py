"""A tiled matrix product in the kernel script, for `python -m bench.script`. Ferrule parses this file."""

from ferrule import script as T

ROWS = 6  # With two vectors to a row, the tile fills 12 of AVX2's 16 registers.


@T.op("com.example::MatMul")
def matmul(A: T.Buffer(("m", "k")), B: T.Buffer(("k", "n")), C: T.Buffer(("m", "n")), lanes: T.int64):
    width = 2 * lanes
    assert m % ROWS == 0 and n % width == 0, "the tiles must fit exactly"
    for strip in T.parallel(n // width):
        panel = T.alloc_buffer((k, 2 * lanes))
        for p in range(k):
            for j in T.vectorized(width):
                panel[p, j] = B[p, strip * width + j]
        for block in range(m // ROWS):
            tile = T.alloc_buffer((ROWS, 2 * lanes))
            for i in T.unroll(ROWS):
                tile[i, :] = 0
            for p in range(k):
                for i in T.unroll(ROWS):
                    tile[i, :] = T.fma(A[block * ROWS + i, p], panel[p, :], tile[i, :])
            for i in T.unroll(ROWS):
                C[block * ROWS + i, strip * width : (strip + 1) * width] = tile[i, :]
