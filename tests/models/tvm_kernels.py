"""Kernels that Ferrule and TVM both read from this one file. Each writes its last buffer."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def add(A: T.Buffer((37,), "float32"), B: T.Buffer((37,), "float32"), C: T.Buffer((37,), "float32")):
    for i in range(37):
        C[i] = A[i] + B[i] * 0.5


@T.prim_func(s_tir=True)
def matmul(A: T.Buffer((9, 7), "float32"), B: T.Buffer((7, 5), "float32"), C: T.Buffer((9, 5), "float32")):
    T.func_attr({"tirx.noalias": True})
    for i, j, k in T.grid(9, 5, 7):
        with T.sblock("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.reads(A[vi, vk], B[vk, vj])
            T.writes(C[vi, vj])
            with T.init():
                C[vi, vj] = T.float32(0)
            C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]


@T.prim_func(s_tir=True)
def transpose(a: T.handle, b: T.handle):
    n, m = T.int64(), T.int64()
    A = T.match_buffer(a, (n, m), "float32")
    B = T.match_buffer(b, (m, n), "float32")
    for i in T.parallel(n):
        for j in T.serial(m):
            B[j, i] = A[i, j]


@T.prim_func(s_tir=True)
def softmax(A: T.Buffer((6, 20), "float32"), B: T.Buffer((6, 20), "float32")):
    top = T.sblock_alloc_buffer((6,), "float32")
    total = T.sblock_alloc_buffer((6,), "float32")
    for i, k in T.grid(6, 20):
        with T.sblock("top"):
            vi = T.axis.spatial(6, i)
            vk = T.axis.reduce(20, k)
            with T.init():
                top[vi] = T.min_value("float32")
            top[vi] = T.max(top[vi], A[vi, vk])
    for i, k in T.grid(6, 20):
        with T.sblock("total"):
            vi, vk = T.axis.remap("SR", [i, k])
            with T.init():
                total[vi] = 0.0
            total[vi] += T.exp(A[vi, vk] - top[vi])
    for i, k in T.grid(6, 20):
        B[i, k] = T.exp(A[i, k] - top[i]) / total[i]


@T.prim_func(s_tir=True)
def padded_convolution(A: T.Buffer((30,), "float32"), W: T.Buffer((3,), "float32"), B: T.Buffer((30,), "float32")):
    for i in range(30):
        B[i] = T.float32(0)
        for k in T.unroll(3):
            B[i] += T.if_then_else(i + k >= 1 and i + k < 31, A[i + k - 1], T.float32(0)) * W[k]


@T.prim_func(s_tir=True)
def vectorized(A: T.Buffer((64,), "float32"), B: T.Buffer((64,), "float32")):
    for i in range(8):
        for j in T.vectorized(8):
            B[i * 8 + j] = T.Select(A[i * 8 + j] > 0, A[i * 8 + j], A[i * 8 + j] * 0.1)


@T.prim_func(s_tir=True)
def vectors(A: T.Buffer((32,), "float32"), B: T.Buffer((32,), "float32")):
    for i in range(4):
        B[T.Ramp(i * 8, 1, 8)] = A[T.Ramp(i, 4, 8)] * T.Broadcast(T.float32(3), 8) + A[T.Ramp(i * 8, 1, 8)]


@T.prim_func(s_tir=True)
def integers(A: T.Buffer((50,), "int32"), B: T.Buffer((50,), "int32")):
    for i in range(50):
        B[i] = A[i] // 7 + A[i] % 5 + T.truncmod(A[i], 3) + ((A[i] & 12) | (A[i] >> 2)) + (~A[i] ^ 9)


@T.prim_func(s_tir=True)
def maths(A: T.Buffer((40,), "float32"), B: T.Buffer((40,), "float32")):
    for i in range(40):
        x = A[i]
        B[i] = T.tanh(x) + T.sigmoid(x) + T.erf(x) + T.log(T.abs(x) + 1) + T.rsqrt(x * x + 1) + T.floor(x) + T.sin(x)


@T.prim_func(s_tir=True)
def quantize(A: T.Buffer((40,), "float32"), B: T.Buffer((40,), "int8")):
    for i in range(40):
        B[i] = T.Cast("int8", T.min(T.max(T.nearbyint(A[i] * 90), -128), 127))


@T.prim_func(s_tir=True)
def collatz(A: T.Buffer((30,), "int32"), B: T.Buffer((30,), "int32")):
    for i in range(30):
        x = T.alloc_buffer((1,), "int32")
        x[0] = T.abs(A[i]) + 1
        B[i] = 0
        while x[0] != 1:
            if x[0] % 2 == 0:
                x[0] = x[0] // 2
            else:
                x[0] = 3 * x[0] + 1
            B[i] += 1


@T.prim_func(s_tir=True)
def histogram(A: T.Buffer((200,), "int32"), B: T.Buffer((16,), "int32")):
    for b in range(16):
        B[b] = 0
    for i in range(200):
        B[A[i] % 16] += 1


@T.prim_func(s_tir=True)
def split_sum(A: T.Buffer((4, 21), "float64"), B: T.Buffer((4,), "float64")):
    for i, outer, inner in T.grid(4, 3, 8):
        with T.sblock("sum"):
            vi = T.axis.spatial(4, i)
            vk = T.axis.reduce(21, outer * 8 + inner)
            T.where(outer * 8 + inner < 21)
            with T.init():
                B[vi] = T.float64(0)
            B[vi] = B[vi] + A[vi, vk]
