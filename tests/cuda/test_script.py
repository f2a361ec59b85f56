"""Scripts with thread bindings give the same results on a GPU and on the host."""

import random
import re
import shutil
import subprocess
import textwrap

import numpy as np
import onnx
import pytest

import ferrule

on_both = pytest.mark.parametrize("target", ["cuda", "host"])
SIGNATURE = 'X: T.Buffer(("n", 64)), Y: T.Buffer(("n", 64))'


def script(body, signature=SIGNATURE):
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f'@T.op("com.example::Kernel")\ndef kernel({signature}):\n{lines}\n'


def load(text, target, inputs=("x",), **options):
    graph = f"""
        <ir_version: 10, opset_import: ["": 21, "com.example": 1]>
        g ({", ".join(f"float[?, ?] {name}" for name in inputs)}) => (float[] y) {{
            y = com.example.Kernel ({", ".join(inputs)})
        }}"""
    return ferrule.load(onnx.parser.parse_model(graph), kernels=[text], target=target, cache=False, **options)


def sample(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)


def in_blocks(body):
    return 'for i in T.thread_binding(n, thread="blockIdx.x"):\n' + textwrap.indent(textwrap.dedent(body), "    ")


def in_threads(body):
    loop = 'for t in T.thread_binding(64, thread="threadIdx.x"):\n'
    return in_blocks(loop + textwrap.indent(textwrap.dedent(body), "    "))


def spread(column):
    return np.repeat(column[:, None], 64, 1)


# Each has a body, and what it computes.
KERNELS = {
    "a ragged last block": (
        """
        for b in T.thread_binding(T.ceildiv(n * 64, 100), "blockIdx.x"):
            for t in T.thread_binding(1, 101, "threadIdx.x"):
                at = b * 100 + t - 1
                if at < n * 64:
                    Y[at // 64, at % 64] = X[at // 64, at % 64] * 2
        """,
        lambda x: x * 2,
    ),
    "every axis": (
        """
        for a in T.thread_binding(2, "blockIdx.z"):
          for x in T.thread_binding(2, "threadIdx.x"):
            for i in T.thread_binding(n, "blockIdx.y"):
              for b in T.thread_binding(2, "blockIdx.x"):
                for v in T.thread_binding(2, "vthread.x"):
                  for z in T.thread_binding(2, "threadIdx.z"):
                    for y in T.thread_binding(2, "threadIdx.y"):
                        j = a * 32 + x * 16 + b * 8 + v * 4 + z * 2 + y
                        Y[i, j] = X[i, j] + j
        """,
        lambda x: x + np.arange(64),
    ),
    "threads with no blocks, and vectors": (
        """
        for t in T.thread_binding(8, "threadIdx.x"):
            for i in T.parallel(n):
                part = X[i, t * 8 : t * 8 + 8]
                T.tvm_storage_sync("shared")
                Y[i, t * 8 : t * 8 + 8] = part
                for j in T.vectorized(8):
                    Y[i, t * 8 + j] += 1
        """,
        lambda x: x + 1,
    ),
    "loops over threads in a row": (
        in_blocks("""
            S = T.alloc_buffer(64)
            for t in T.thread_binding(64, "threadIdx.x"):
                S[t] = X[i, t]
            for t in T.thread_binding(64, "threadIdx.x"):
                Y[i, t] = S[63 - t]
            for t in T.thread_binding(32, "threadIdx.x"):
                Y[i, 2 * t] += Y[i, 2 * t + 1]
        """),
        lambda x: x[:, ::-1] + np.roll(x[:, ::-1], -1, 1) * (np.arange(64) % 2 == 0),
    ),
    "a serial loop around threads": (
        in_blocks("""
            for t in T.thread_binding(64, "threadIdx.x"):
                Y[i, t] = X[i, t]
            half = 32
            while half > 0:
                for t in T.thread_binding(32, "threadIdx.x"):
                    if t < half:
                        Y[i, t] += Y[i, t + half]
                half = half // 2
            total = Y[i, 0]
            for t in T.thread_binding(64, "threadIdx.x"):
                Y[i, t] = total
        """),
        lambda x: spread(x.sum(1)),
    ),
    "stores outside the loops over threads": (
        in_blocks("""
            for y in T.thread_binding(4, "threadIdx.y"):
                for x in T.thread_binding(16, "threadIdx.x"):
                    Y[i, y * 16 + x] = X[i, y * 16 + x]
                old = Y[i, y * 16]
                Y[i, y * 16] = old + 1
            if Y[i, 1] < 1000:
                Y[i, 1] += 5000
        """),
        lambda x: x + (np.arange(64) % 16 == 0) + 5000 * (np.arange(64) == 1),
    ),
    "barriers that are written": (
        in_threads("""
            S = T.alloc_buffer(64, scope="shared")
            S[t] = X[i, t]
            for k in range(6):
                T.evaluate(T.tvm_storage_sync("shared"))
                if t < 32 >> k:
                    S[t] = T.max(S[t], S[t + (32 >> k)])
            T.tvm_storage_sync("shared")
            Y[i, t] = S[0]
        """),
        lambda x: spread(x.max(1)),
    ),
    "barriers that are left out": (
        in_threads("""
            S = T.alloc_buffer(64, scope="shared")
            total = X[i, t]
            for k in range(6):
                S[t] = total
                if t >= 1 << k:
                    total += S[t - (1 << k)]
            Y[i, t] = total
        """),
        lambda x: x.cumsum(1),
    ),
    "a barrier under a condition that all threads share": (
        in_threads("""
            S = T.alloc_buffer(64, scope="shared")
            count = T.alloc_local(1, "int64")
            count[0] = i % 3
            value = X[i, t]
            if X[i, 0] > 0:
                for k in range(count[0]):
                    S[t] = value
                    value = S[(t + 1) % 64]
            Y[i, t] = value
        """),
        lambda x: np.reshape([np.roll(row, -(i % 3) * (row[0] > 0)) for i, row in enumerate(x)], x.shape),
    ),
    "local buffers outlive a loop": (
        'own = T.alloc_buffer(2, scope="local")\nS = T.alloc_buffer(64, scope="shared")\n'
        + in_blocks("""
            for t in T.thread_binding(64, "threadIdx.x"):
                own[t % 2] = X[i, t]
                S[t] = X[i, t]
            for t in T.thread_binding(64, "threadIdx.x"):
                Y[i, t] = own[t % 2] - S[63 - t]
        """),
        lambda x: x - x[:, ::-1],
    ),
    "several launches, and code around them": (
        """
        totals = T.alloc_buffer(64)
        grand = T.alloc_buffer(1)
        for j in T.thread_binding(64, "blockIdx.x"):
            totals[j] = 0
            for i in range(n):
                totals[j] += X[i, j]
        total = 0.0
        scale = 1.0
        for j in range(64):
            total += totals[j]
        grand[0] = total
        for i in range(n):
            scale *= 2
            for j in T.thread_binding(64, "threadIdx.x"):
                Y[i, j] = grand[0] * scale
            grand[0] += 1
        """,
        lambda x: spread((x.sum() + np.arange(len(x))) * 2.0 ** np.arange(1, len(x) + 1)),
    ),
}


@on_both
@pytest.mark.parametrize("name", KERNELS)
def test_kernels(name, target):
    body, expected = KERNELS[name]
    model = load(script(body), target)
    for x in (sample(7, 64), sample(1, 64), sample(0, 64)):
        np.testing.assert_array_equal(model.run({"x": x})["y"], expected(x))


class RandomBody:
    """A block's statements, in which the iterations of each loop over threads are independent."""

    BUFFERS = ("S[{}]", "R[{}]", "Y[i, {}]")

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = (f"v{number}" for number in range(1000))

    def element(self, buffers, values):
        return self.random.choice(buffers).format(
            f"({self.random.choice(values)} * {self.random.randint(1, 9)} + 1) % 64"
        )

    def nest(self, head, lines):
        return [head, *("    " + line for line in lines)]

    def threads(self, values):
        own, *others = self.random.sample(self.BUFFERS, 3)
        heads, place = [], "0"
        for axis in self.random.sample("xy", self.random.randint(1, 2)):
            name = next(self.names)
            heads.append(f'for {name} in T.thread_binding({self.random.choice([8, 8, 5])}, "threadIdx.{axis}"):')
            place = f"({place} * 8 + {name})"
        value = f"T.int32({own.format(place)} + {self.element(others, [*values, place])}) % 101"
        lines = self.random.choice(
            [
                [f"{own.format(place)} = {value}"],
                [f"new = {value}", f"{own.format(place)} = new"],
                self.nest(f"if T.int32({self.element(others, [place])}) % 2 == 0:", [f"{own.format(place)} = {value}"]),
            ]
        )
        for head in reversed(heads):
            lines = self.nest(head, lines)
        return lines

    def block(self, values, depth):
        lines, values = [], list(values)
        for _ in range(self.random.randint(1, 4)):
            name, read = next(self.names), self.element(self.BUFFERS, values)
            match self.random.randrange(6 if depth else 4):
                case 0:
                    lines.append(f"{self.element(self.BUFFERS, values)} = {read} + 1")
                case 1:
                    lines.append(f"{name} = T.int64({read})")
                    values.append(name)
                case 2 | 3:
                    lines += self.threads(values)
                case 4:
                    lines += self.nest(
                        f"for {name} in range(T.int64({read}) % 3):", self.block([*values, name], depth - 1)
                    )
                case 5:
                    lines += self.nest(f"if T.int32({read}) % 2 == 0:", self.block(values, depth - 1))
                    lines += self.nest("else:", self.block(values, depth - 1))
        return lines


@pytest.mark.parametrize("seed", range(20))
def test_bound_loops_do_what_serial_ones_would(seed):
    each = 'for t in T.thread_binding(8, "threadIdx.x"):\n  for j in range(t, 64, 8):\n    '
    start = "S = T.alloc_buffer(64)\nR = T.alloc_buffer(64)\n" + each + "S[j], R[j], Y[i, j] = X[i, j], j, 1\n"
    middle = "\n".join(RandomBody(seed).block(["i"], depth=2))
    bound = script(in_blocks(f"{start}{middle}\n{each}Y[i, j] += S[j] * 128 + R[j] * 16384"))
    serial = re.sub(r"T.thread_binding\((\w+), .*\)", r"range(\1)", bound)
    feed = {"x": sample(5, 64)}
    expected = load(serial, "host").run(feed)["y"]
    for target in ("cuda", "host"):
        np.testing.assert_array_equal(load(bound, target).run(feed)["y"], expected)


LANE = np.arange(64)


@on_both
@pytest.mark.parametrize(
    ("kind", "operand", "width", "source"),
    [
        ("", "t + 3", 8, LANE // 8 * 8 + (LANE + 3) % 8),
        ("_up", 3, 16, np.where(LANE % 16 >= 3, LANE - 3, LANE)),
        ("_down", 5, 32, np.where(LANE % 32 < 27, LANE + 5, LANE)),
        ("_xor", 9, 8, np.where(LANE & 8, LANE ^ 9, LANE)),
    ],
)
def test_shuffles(kind, operand, width, source, target):
    shuffle = f"T.tvm_warp_shuffle{kind}(T.tvm_warp_activemask(), {{}}, {operand}, {width}, 32)"
    values = ("X[i, t]", "T.float64(X[i, t])", "T.int8(X[i, t])")
    body = in_threads("Y[i, t] = " + " + ".join(map(shuffle.format, values)))
    x = sample(3, 64)
    np.testing.assert_array_equal(load(script(body), target).run({"x": x})["y"], 3 * x[:, source])


MATMUL = script(
    """
    a = T.alloc_buffer((8, 8), scope="shared")
    b = T.alloc_buffer((8, 8), scope="shared")
    total = T.alloc_buffer(1, scope="local")
    for by in T.thread_binding(T.ceildiv(n, 8), thread="blockIdx.y"):
      for bx in T.thread_binding(T.ceildiv(m, 8), thread="blockIdx.x"):
        for ty in T.thread_binding(8, thread="threadIdx.y"):
          for tx in T.thread_binding(8, thread="threadIdx.x"):
            total[0] = 0
            for step in range(T.ceildiv(k, 8)):
                for y in T.thread_binding(8, thread="threadIdx.y"):
                    for x in T.thread_binding(8, thread="threadIdx.x"):
                        a[y, x] = A[by * 8 + y, step * 8 + x] if by * 8 + y < n and step * 8 + x < k else 0.0
                        b[y, x] = B[step * 8 + y, bx * 8 + x] if step * 8 + y < k and bx * 8 + x < m else 0.0
                for j in range(8):
                    total[0] += a[ty, j] * b[j, tx]
            with T.block("C"):
                T.where(by * 8 + ty < n and bx * 8 + tx < m)
                C[by * 8 + ty, bx * 8 + tx] = total[0]
    """,
    'A: T.Buffer(("n", "k")), B: T.Buffer(("k", "m")), C: T.Buffer(("n", "m"))',
)


@pytest.mark.parametrize("options", [{"target": "cuda"}, {"target": "cuda", "passes": []}, {"target": "host"}])
def test_a_product_with_cooperative_fetches(options):
    a, b = sample(19, 21), sample(21, 10)
    np.testing.assert_array_equal(load(MATMUL, inputs="ab", **options).run({"a": a, "b": b})["y"], a @ b)


def test_a_bound_kernel_compiles_on_its_own():
    a, b, c = sample(90, 21), sample(21, 70), np.empty((90, 70), np.float32)
    ferrule.compile_kernel(MATMUL, threads=2)(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


@on_both
def test_the_example_in_the_manual(target):
    example = """
        for i in T.thread_binding(n, thread="blockIdx.x"):
            partial = T.alloc_buffer(4, "float32", scope="shared")
            for t in T.thread_binding(128, thread="threadIdx.x"):
                total = 0.0
                for j in range(t, m, 128):
                    total += X[i, j]
                for k in T.unroll(5):
                    total += T.tvm_warp_shuffle_down(T.tvm_warp_activemask(), total, 16 >> k, 32, 32)
                if t % 32 == 0:
                    partial[t // 32] = total
            Y[i] = partial[0] + partial[1] + partial[2] + partial[3]
    """
    x = sample(5, 300)
    model = load(script(example, 'X: T.Buffer(("n", "m")), Y: T.Buffer("n")'), target)
    np.testing.assert_array_equal(model.run({"x": x})["y"], x.sum(1))


def test_ptxas_accepts_every_kernel(tmp_path, monkeypatch):
    for number, text in enumerate(script(body) for body, _ in KERNELS.values()):
        monkeypatch.setenv("FERRULE_DUMP", str(tmp_path / str(number)))
        load(text, "sm_80")
    files = list(tmp_path.rglob("*.ptx"))
    assert len(files) > len(KERNELS)
    for file in files:
        subprocess.run([shutil.which("ptxas"), "-arch=sm_80", file, "-o", file.with_suffix(".o")], check=True)


def test_only_a_script_with_bindings_runs_on_the_gpu(emulator):
    serial = "for i, j in T.grid(n, 64):\n    Y[i, j] = X[i, j]"
    for body, kernels in [(serial, 0), (in_threads("Y[i, t] = X[i, t]"), 1)]:
        model = load(script(body), "cuda")
        before = emulator["kernels_run"]
        np.testing.assert_array_equal(model.run({"x": sample(2, 64)})["y"], sample(2, 64))
        assert emulator["kernels_run"] - before == kernels


@on_both
def test_bounds_are_checked(target):
    body = in_threads('j = T.int64(X[i, t])\nT.tvm_storage_sync("shared")\nv = X[i, j]\nT.tvm_storage_sync("shared")')
    model = load(script(body + "\n        Y[i, t] = v"), target)
    x = np.zeros((2, 64), np.float32)
    x[1, 40] = 64
    with pytest.raises(ferrule.InputError, match=r":7:\d+: the index 64 is out of bounds for axis 1 of X"):
        model.run({"x": x})
    assert not model.run({"x": x * 0})["y"].any()


@on_both
def test_the_number_of_blocks_is_checked(target):
    model = load(script('for i in T.thread_binding(n * 40000, "blockIdx.y"):\n    T.evaluate(0)'), target)
    with pytest.raises(ferrule.InputError, match="at most 65535 blocks, not 80000"):
        model.run({"x": sample(2, 64)})


SYNC = 'T.tvm_storage_sync("shared")'
SHUFFLE = "T.tvm_warp_shuffle(T.tvm_warp_activemask(), 1.0, 0, 32, 32)"


def loop(extent, axis, body="pass", name="u", mark=""):
    return f'for {name} in T.thread_binding({extent}, "{axis}"):{mark}\n' + textwrap.indent(body, "    ")


# Each is marked with "#!" on the line that is blamed.
MISTAKES = [
    (in_threads(f"if t < 5:\n    {SYNC} #!"), "every thread of the block must get here"),
    (in_threads(f"for k in range(t):\n    {SYNC} #!"), "every thread"),
    (
        in_threads(f"a = 0\nb = 0\nwhile b < 9:\n    {SYNC} #!\n    b += a\n    if t > 3:\n        a = 1"),
        "every thread",
    ),
    (in_threads(f"L = T.alloc_buffer(1)\nL[0] = t\nif L[0] > 0:\n    {SYNC} #!"), "every thread"),
    (loop(8, "threadIdx.x", loop(4, "threadIdx.x", f"{SYNC} #!", "v")), "every thread"),
    (in_threads(f"Y[i, t] = {SHUFFLE} if t > 0 else 0.0 #!"), "every thread"),
    (loop(48, "threadIdx.x", f"v = {SHUFFLE} #!"), "whole warps of 32 threads, but the block has 48"),
    (in_threads("v = T.tvm_warp_shuffle(1, 1.0, 0, 32, 32) #!"), "the mask must be"),
    (in_threads('if t > 0:\n    for u in T.thread_binding(64, "threadIdx.x"): pass #!'), "shares its work"),
    (
        loop(
            8,
            "threadIdx.x",
            "if u > 0:\n    Y[0, u] = 0\n    " + loop(2, "threadIdx.y", "    Y[v, u] = 1", "v"),
            mark=" #!",
        ),
        "must wait for each other here",
    ),
    (f"{SYNC} #!", "a barrier belongs in"),
    (f"v = {SHUFFLE} #!", "a shuffle belongs in"),
    (in_threads('T.tvm_storage_sync("global") #!'), "only the threads of one block"),
    (in_threads('for u in T.thread_binding(17, "threadIdx.y"): pass #!'), "at most 1024 threads, not 1088"),
    ('for u in T.thread_binding(65, "threadIdx.z"): pass #!', "at most 64 threads"),
    ('for u in T.thread_binding(n, "threadIdx.x"): pass #!', "number of threads must be known"),
    ('for u in T.thread_binding(4, "threadIdx.w"): pass #!', "expected an axis"),
    ("for u in T.thread_binding(4): pass #!", "expected an axis"),
    (in_blocks('for u in T.thread_binding(i, "blockIdx.y"): pass #!'), "known before the launch"),
    (in_blocks('for u in T.thread_binding(2, "blockIdx.x"): pass #!'), "only one loop over each axis"),
    (loop(2, "blockIdx.x", "Y[u, 0] = 0\n" + loop(2, "blockIdx.y"), mark=" #!"), "Y is written, and used outside"),
    (loop(2, "blockIdx.x", "for k in range(2):\n  " + loop(2, "blockIdx.y"), mark=" #!"), "serial loop lies around"),
    (in_blocks('S = T.alloc_buffer(12289, scope="shared") #!'), "49168 bytes of shared memory"),
    (in_threads("L = T.alloc_buffer(20000) #!"), "80000 bytes of local memory"),
    (in_blocks("S = T.alloc_buffer(n) #!"), "size of this buffer must be known"),
    (in_blocks('S = T.alloc_buffer(4, scope="texture") #!'), 'expected "global"'),
    ('S = T.alloc_buffer(4, scope="shared") #!\nS[0] = 1\n' + in_blocks("pass"), "S exists only inside"),
    (in_threads("L = T.alloc_buffer(2)\n" + loop(2, "threadIdx.y", "L[u] = 0 #!")), "needs the scope"),
    (in_blocks("total = 0.0\n" + loop(2, "threadIdx.x", "total += 1 #!")), "cannot be assigned to"),
    (in_blocks('T.call_packed("f") #!'), "cannot be used in a parallel loop"),
]


def assert_refused(body, message, target):
    text = script(body)
    line = text[: text.index("#!")].count("\n") + 1
    with pytest.raises(ferrule.Error, match=rf":{line}:\d+: .*{re.escape(message)}"):
        load(text, target)


@on_both
@pytest.mark.parametrize(("body", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_mistakes(body, message, target):
    assert_refused(body, message, target)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('v = X[0, 0]\nfor i in T.thread_binding(n, "blockIdx.x"): Y[i, 0] = v #!', "v comes from a buffer"),
        ('if X[0, 0] > 0:\n    for i in T.thread_binding(n, "blockIdx.x"): pass #!', "whether it runs"),
        ('for i in T.thread_binding(T.int64(X[0, 0]), "blockIdx.x"): pass #!', "decide its size"),
        ('T.call_packed("f") #!\n' + in_blocks("pass"), "runs on a GPU"),
    ],
)
def test_the_host_cannot_read_a_gpus_buffers(body, message):
    assert_refused(body, message, "cuda")
