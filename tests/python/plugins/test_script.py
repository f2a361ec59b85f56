"""Kernels on their own and as operators."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_text import parse

import ferrule
from ferrule import _core, script as T

REPOSITORY = Path(__file__).parents[3]
OPS = REPOSITORY / "examples/kernels/ops.py"
COMMAND = Path(ferrule.__file__).with_name("ferrule")
random = np.random.default_rng(0)


def kernel_text(body, more="", options=""):
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    return f'@T.prim_func{options}\ndef f(A: T.Buffer("n"), B: T.Buffer("n"){more}):\n{lines}'


def kernel(*parts, **options):
    return ferrule.compile_kernel(kernel_text(*parts, **options))


def run(body, size=37, **options):
    b = np.zeros(size, "f")
    kernel(body, **options)(np.arange(size, dtype="f"), b)
    return b


X = np.arange(37, dtype="f")


STATEMENTS = [
    ("for i in T.vectorized(n): B[i] = A[i] * 2 + i", X * 3),
    ("for i in T.vectorized(n):\n  t = A[i]\n  t += 1\n  B[i] = t", X + 1),
    ("for i in T.vectorized(n): B[i] = A[i + 1] if i + 1 < n else -1", [*X[1:], -1]),
    ("for i in T.vectorized(n):\n  if i % 2 == 1: B[i] = 1", X % 2),
    ("for i in T.vectorized(5): B[0] += 1", [5] + [0] * 36),
    (
        "for k in range(1, 4):\n  with T.block():\n    vk = T.axis.reduce(T.Range(1, 4), k)\n"
        "    with T.init(): B[0] = 5\n    B[0] += 1",
        [8] + [0] * 36,
    ),
    ("for i in range(n): B[i] = T.log2(T.float32(1 << i))", X),
    ("B[0:4] = T.sum_lanes(A[0:8]) if A[0:4] > 1 else 0", [0, 0, 28, 28] + [0] * 33),
    ("B[0:4] = A[4:8][0] if A[0:4] > 1 else 0", [0, 0, 4, 4] + [0] * 33),
    ("B[0:4] = T.Shuffle([A[4:8]], [3, 2, 1, 0]) if A[0:4] > 1 else 0", [0, 0, 5, 4] + [0] * 33),
    ("for i in T.vectorized(7): B[i] = A[A[i].astype('int32') * 2]", [*X[:14:2]] + [0] * 30),
    ("t = 0.0\nfor i in range(n - 1, -1, -1):\n  t += A[i]; B[i] = t", X[::-1].cumsum()[::-1]),
    ("i: T.int64 = 0\nwhile i < n and A[i] < 99:\n  B[i] = 2\n  i += 1", [2] * 37),
    ("a, b = 0, 1\nfor i in T.unroll(3):\n  a, b = b, a + b\n  B[i] = b", [1, 2, 3] + [0] * 34),
    ("for i in range(n):\n  if i < 1: B[i] = 7\n  elif i < 2: B[i] = 8\n  else: pass", [7, 8] + [0] * 35),
    ("C = T.alloc_buffer((n, 2))\nfor i in range(n): C[i, 1] = A[i]\nfor i in range(n): B[i] = C[i, 1]", X),
    (
        "for i in T.parallel(n):\n  C = T.alloc_buffer(n); D = T.alloc_buffer(n)\n"
        "  for j in T.parallel(n): C[j] = i; D[j] = j\n  B[i] = C[0] + D[1]",
        X + 1,
    ),
    ("V = T.alloc_buffer(2, 'float32x4')\nV[1] = A[4:8]\nB[0:8:2] = V[1]", [4, 0, 5, 0, 6, 0, 7] + [0] * 30),
    (
        "for i, k in T.grid(n, 3):\n  with T.block('b'):\n    vi, vk = T.axis.remap('SR', [i, k])\n"
        "    with T.init(): B[vi] = 1\n    B[vi] += A[vi]",
        X * 3 + 1,
    ),
]


@pytest.mark.parametrize(("body", "expected"), STATEMENTS)
def test_statements(body, expected):
    np.testing.assert_array_equal(run(body), expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(n): B[i] = A[i + 1]", "<string>:3:31: the index 37 is out of bounds for axis 0 of A"),
        ("for i in T.parallel(n): B[i - 1] = 0", "the index -1 is out of bounds"),
        ("for i in range(0, n, 8): B[i:i + 8] = 0", "the index 39 is out of bounds"),
        ("for i in T.vectorized(n): B[i] = A[i * i]", "the index 49 is out of bounds"),
        ("B[A[36].astype('int64') * 2 ** 58] = 0", "out of bounds"),
        ("for i in range(n): B[i * 2 ** 62] = 0", "out of bounds"),
        ("for i in range(n): B[i * 2 ** 32 * 2 ** 30 % n + n] = 0", "out of bounds"),
        ("j = 0\nif j < n:\n  j = 99\n  B[j] = 0", "the index 99 is out of bounds"),
        ("assert n % 2 == 0, 'n is odd'", "assertion failed: n is odd"),
    ],
)
def test_failures_at_run_time(body, message):
    with pytest.raises(ferrule.InputError, match=message):
        run(body)


def test_a_kernel_may_opt_out_of_checks():
    text = "@T.prim_func{}\ndef f(A: T.Buffer((2, 2)), i: T.int32):\n    A[0, i] = 1\n"
    a = np.zeros((2, 2), "f")
    with pytest.raises(ferrule.InputError, match="out of bounds"):
        ferrule.compile_kernel(text.format(""))(a, 2)
    ferrule.compile_kernel(text.format("(check_bounds=False)"))(a, 2)
    assert a[1, 0] == 1


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(n): i = 0", "cannot be assigned to"),
        ("t = 0.0\nfor i in T.parallel(n): t += A[i]", "outside this parallel loop"),
        ("t = 0\nt += A[0]", "expected int32, but got float32"),
        ("t: T.float32 = 0\nfor i in range(n):\n  t: T.float32 = t + 1", "t is already defined"),
        ("if n > 0: t = 1\nB[0] = t", "t is not defined here"),
        ("for i in T.unroll(10 ** 9): pass", "too large"),
        ("B[0, 0] = 1", "takes 1 indices, not 2"),
        ("print(n)", "not a statement"),
        ("T.store(B, 0, 1.0)", "not a statement"),
        ("B[0] = __import__('os')", "only the functions of T"),
        ("B[0] = " + "-" * 5000 + "1", "nested"),
        ("while True: break", "expected an expression"),
    ],
)
def test_mistakes(body, message):
    with pytest.raises(ferrule.ModelError, match=message):
        kernel(body)


def test_an_error_has_its_file_line_column_and_caret(tmp_path):
    lines = [
        "from tvm.script import tir as S  # größe",
        "@S.prim_func",
        "def f(A: S.Buffer((4,), 'float32')):",
        '\tr"""Doc\\x."""',
        "\tgröße = 1 + \\",
        "\t\t2",
        "\tA[größe] = missing",
    ]
    file = tmp_path / "ops.py"
    file.write_bytes("\r\n".join(lines).encode())
    with pytest.raises(ferrule.ModelError) as error:
        ferrule.compile_kernel(file)
    assert str(error.value) == f"{file}:7:13: missing is not defined here\n{lines[-1]}\n\t{' ' * 11}^"


def test_a_decorated_function_sees_constants_and_takes_dlpack():
    width, dtype = 3, "int32"

    @T.prim_func
    def scale(A: T.Buffer(("n", width), dtype), B: T.Buffer(("2 * n",), dtype), factor: T.int32 = 2):
        for i in range(A.shape[0]):
            B[i * 2 : i * 2 + 2] = A[i, 1:width] * factor

    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    a, b = np.arange(6, dtype="i").reshape(2, 3), np.zeros(4, "i")
    compiled = ferrule.compile_kernel(scale)
    compiled(a, b)
    assert b.tolist() == [2, 4, 8, 10]
    compiled(Foreign(a), Foreign(b), -1)
    assert b.tolist() == [-1, -2, -4, -5]

    read_only = np.broadcast_to(b, b.shape)
    for arguments, message in [
        ((a,), "scale takes 3 arguments, not 1"),
        ((a, b[:3]), r"axis 0 of B has size 3, but it must be .* = 4"),
        ((a.astype("f"), b), "A must be int32, not float32"),
        ((a.ravel(), b), r"int32\[n, 3\]"),
        ((a, b, 0.5), "factor"),
        ((a, np.zeros(8, "i")[::2]), "B is written to"),
        ((a, read_only), "B is written to"),
        ((a, a.ravel()[:4]), "shares memory with A"),
    ]:
        with pytest.raises(ferrule.InputError, match=message):
            compiled(*arguments)


def test_packed_calls():
    seen = []
    ferrule.register_func("test.note", lambda *values: seen.append(values) or 2.5)
    ferrule.register_func("test.reverse", lambda array: array[::-1])
    try:
        body = "B[...] = T.call_packed('test.reverse', A)\nB[0] = T.call_packed('test.note', n, A[1] / 2, True)"
        np.testing.assert_array_equal(run(body), [2.5, *X[-2::-1]])
        assert seen == [(37, 0.5, True)]
    finally:
        ferrule.remove_func("test.note")
        ferrule.remove_func("test.reverse")
    with pytest.raises(ferrule.InputError, match=r"test\.note"):
        run(body.split("\n")[1])


def model_of(text, **constants):
    model = parse(text, **constants)
    model.opset_import.append(onnx.helper.make_opsetid("com.example", 1))
    return model


def mish(x):
    return x * np.tanh(np.logaddexp(0, x))


def test_the_example_fuses_mish_into_the_convolution():
    output = subprocess.run([sys.executable, OPS.with_name("run_model.py")], capture_output=True, text=True, check=True)
    assert [line for line in output.stdout.splitlines() if "mish" in line and "conv, mish" in line]
    assert "script: norm" in output.stdout


@pytest.mark.parametrize("passes", [None, []])
def test_the_example_operators(passes):
    graph = "g (float[n, m] x) => (float[n] y) { t = com.example.Mish (x) y = com.example.RowNorm <epsilon = 1.0> (t) }"
    model = ferrule.load(model_of(graph), kernels=[OPS], passes=passes)
    for shape in [(3, 21), (0, 4), (2, 0), (5, 64)]:
        x = random.standard_normal(shape, "f") * 15
        np.testing.assert_allclose(model.run({"x": x})["y"], np.sqrt((mish(x) ** 2).sum(1) + 1), rtol=1e-5)
    assert model.report()["compiles"] == 1


def test_an_operator_survives_the_program_text(tmp_path):
    onnx.save(model_of("g (float[n, 9] x) => (float[n] y) { y = com.example.RowNorm (x) }"), tmp_path / "m.onnx")
    text = subprocess.run([COMMAND, "opt", tmp_path / "m.onnx", "--kernels", OPS], capture_output=True, check=True)
    x = random.standard_normal((4, 9), "f")
    np.testing.assert_allclose(ferrule.load(text.stdout).run({"x": x})["y"], np.linalg.norm(x, axis=1), rtol=1e-5)


def test_several_outputs_sized_by_an_attribute():
    text = """
@T.op("com.example::Cut", outputs=2)
def cut(X: T.Buffer("n"), k: T.int32, Head: T.Buffer("k"), Tail: T.Buffer("n - k")):
    copy = T.alloc_buffer(n)
    for i in range(n):
        copy[i] = X[i]
        if i < k:
            Head[i] = copy[i]
        else:
            Tail[i - k] = copy[i]
"""
    graph = "g ({}[n] x) => (float[] a, float[] b) {{ a, b = com.example.Cut {} (x) }}"
    model = ferrule.load(model_of(graph.format("float", "<k = 2>")), kernels=[text])
    assert [y.tolist() for y in model.run({"x": X[:5]}).values()] == [[0, 1], [2, 3, 4]]
    with pytest.raises(ferrule.InputError, match="axis 0 of Tail would have size -1"):
        model.run({"x": X[:1]})
    for arguments, script, message in [
        (("float", ""), text, 'needs the attribute "k"'),
        (("float", "<k = 2.5>"), text, "does not fit in int32"),
        (("double", "<k = 2>"), text, "float64"),
        (("float", "<k = 2>"), text.replace("copy[i] = X[i]", "X[i] = 0"), "X is an input of the operator"),
        (("float", "<k = 2>"), text.replace("n - k", "m"), "nothing tells the size m"),
    ]:
        with pytest.raises(ferrule.ModelError, match=message):
            ferrule.load(model_of(graph.format(*arguments)), kernels=[script])


def test_an_elementwise_operator_replaces_a_built_in_and_broadcasts():
    @T.elementwise("Add")
    def add(a, b, gain=1):
        if a < 0:
            return b
        for _ in range(2):
            a += b * gain
        return a

    proto = model_of("g (float16[2, 1] a, float16[3] b) => (float16[2, 3] y) { y = Add <gain = 2.0> (a, b) }")
    feeds = {"a": np.float16([[-1], [1]]), "b": np.float16([1, 2, 3])}
    assert ferrule.load(proto, kernels=[add]).run(feeds)["y"].tolist() == [[1, 2, 3], [5, 9, 13]]
    assert ferrule.load(proto).run(feeds)["y"].tolist() == [[0, 1, 2], [2, 3, 4]]


def test_the_skeleton_of_a_missing_operator_runs():
    proto = model_of("""g (float[2, 3] x) => (float[2, 3] y) {
        y = com.example.New <alpha = 0.5, k = 1, pads = [1, 2], bias = [0.5]> (x, x) }""")
    with pytest.raises(ferrule.UnsupportedError, match="register_op") as error:
        ferrule.load(proto)
    skeleton = str(error.value).split("\n\n", 1)[1]
    assert "alpha: T.float32" in skeleton and "pads: T.List[T.int64]" in skeleton
    x = random.standard_normal((2, 3), "f")
    np.testing.assert_array_equal(ferrule.load(proto, kernels=[skeleton]).run({"x": x})["y"], x)


@pytest.mark.parametrize("model", ["digits", "custom"])
def test_loop_ir_parses_back(model, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    graph = """g (float[n, m] x, int64[k] i) => (float[] y, float16[] h, int64[] z) {
        s = Softmax (x)  t = Transpose (s)  g = Gather (t, i)  y = com.example.RowNorm (g)  h = Cast <to = 10> (g)
        z = NonZero (x) }"""
    ferrule.load(REPOSITORY / "examples/digits/digits.onnx" if model == "digits" else model_of(graph), kernels=[OPS])
    [file] = tmp_path.rglob("*loops.py")
    assert _core.reprint_loops(file.read_text()) == file.read_text()


def custom_node(function, dtype="float", attributes="", decorator="elementwise"):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 18, "c": 1]>'
        f"g ({dtype}[N] x) => ({dtype}[N] y) {{ y = c.F{attributes}(x) }}"
    )
    return ferrule.load(model.SerializeToString(), kernels=[f'@T.{decorator}("c::F")\n{function}'])


@pytest.mark.parametrize(("name", "dtype"), [("float16", "e"), ("double", "d")])
def test_returned_literals_take_the_type_of_the_input(name, dtype):
    model = custom_node("def f(x):\n  if x > 0: return 0.1\n  return 0\n", name)
    y = model.run({"x": np.array([-1, 1], dtype)})["y"]
    np.testing.assert_array_equal(y, np.array([0, 0.1], dtype), strict=True)


@pytest.mark.parametrize(
    ("decorator", "function"),
    [
        ("elementwise", "def f(x, alpha=1.0): return x * alpha"),
        ("op", "def f(X: T.Buffer('n'), Y: T.Buffer('n'), alpha: T.float32 = 1.0): Y[0] = alpha"),
    ],
)
def test_a_default_does_not_stand_in_for_an_attribute_of_another_kind(decorator, function):
    with pytest.raises(ferrule.ModelError, match='the attribute "alpha" must be a number'):
        custom_node(function, attributes="<alpha = [3.0]>", decorator=decorator)


def test_numbers_of_numpy_are_constants_too():
    size, half = np.int64(2), np.float32(0.5)

    @T.prim_func
    def fill(A: T.Buffer((size,))):
        A[1] = half

    a = np.zeros(2, "f")
    ferrule.compile_kernel(fill)(a)
    assert a.tolist() == [0, 0.5]


FILTER = """def f(X: T.Buffer("n"), taps: T.List[T.float32], Y: T.Buffer(("n + pads[0] + pads[1] - len(taps) + 1",)),
        pads: T.List[T.int64] = (0, 0)):
    for i in range(Y.shape[0]):
        Y[i] = 0.0
        for k in range(len(taps)):
            if 0 <= i + k - pads[0] < n:
                Y[i] += taps[k] * X[i + k - pads[0]]
"""


@pytest.mark.parametrize(("attribute", "pads"), [("", (0, 0)), (", pads = [2, 1]", (2, 1))])
def test_a_kernel_takes_lists_for_its_shapes_and_its_loops(attribute, pads):
    model = custom_node(FILTER, attributes=f"<taps = [1.0, -2.0, 0.5]{attribute}>", decorator="op")
    np.testing.assert_allclose(model.run({"x": X})["y"], np.correlate(np.pad(X, pads), [1, -2, 0.5]))


def test_an_elementwise_function_takes_lists():
    horner = "def f(x, c: T.List[T.float32]):\n  y = 0.0\n  for i in range(len(c)): y = y * x + c[i]\n  return y"
    y = custom_node(horner, attributes="<c = [2.0, 0.0, -1.0]>").run({"x": X})["y"]
    np.testing.assert_array_equal(y, 2 * X * X - 1)


@pytest.mark.parametrize(
    ("decorator", "body", "attributes", "message"),
    [
        ("op", "Y[0] = c[0]", "", 'it needs the attribute "c", a list of numbers'),
        ("op", "Y[0] = c[0]", "<c = 1>", 'the attribute "c" must be a list of numbers'),
        ("op", "Y[0] = c[0]", '<c = ["a"]>', 'the attribute "c" must be a list of numbers'),
        ("op", "Y[0] = c[0]", "<c = [0.5]>", "int64"),
        ("op", "c[0] = 1", "<c = [1]>", "input"),
        ("op", "Y[0] = c", "<c = [1]>", "c is a list, and needs an index"),
        ("op", "for i in range(n): Y[i] = c[i]", "<c = [1, 2]>", "the index 2 is out of bounds"),
        ("elementwise", "return x * c[2]", "<c = [1, 2]>", "the index 2 is out of bounds for c, whose length is 2"),
        ("elementwise", "return c[T.int64(x)]", "<c = [1, 2]>", "must be known when the model is compiled"),
    ],
)
def test_mistakes_with_lists(decorator, body, attributes, message):
    tensors = "X: T.Buffer('n'), Y: T.Buffer('n')" if decorator == "op" else "x"
    function = f"def f({tensors}, c: T.List[T.int64]):\n  {body}"
    with pytest.raises(ferrule.Error, match=message):
        custom_node(function, attributes=attributes, decorator=decorator).run({"x": X})


def test_a_kernel_on_its_own_takes_no_list():
    with pytest.raises(ferrule.InputError, match="declare a buffer instead"):
        kernel("B[0] = c[0]", ", c: T.List[T.int64] = (1,)")
