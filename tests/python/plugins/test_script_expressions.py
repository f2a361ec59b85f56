"""Random expressions of the kernel script, scalar and vector, against NumPy, and the typing rules one by one."""

import operator
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import ferrule

TYPES = ["int8", "uint8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
SIZE = 32
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
ON_INTEGERS = {"//": operator.floordiv, "%": operator.mod, "&": operator.and_, "|": operator.or_, "^": operator.xor}
ORDERS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def is_float(dtype):
    return "float" in dtype.name


def promoted(a, b):
    """The documented rule, which is not NumPy's."""
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if a.itemsize != b.itemsize or a == b:
        return a if a.itemsize > b.itemsize else b
    return np.dtype("float32" if is_float(a) else f"u{a.itemsize}")


@dataclass
class Term:
    text: str
    value: object  # An array, or a Python number for a literal.


class Generator:
    def __init__(self, seed, inputs, index):
        self.random, self.inputs, self.index = random.Random(seed), inputs, index

    def pair(self, depth):
        """Two operands in either order, and their values in the common type."""
        a = self.number(depth)
        if self.random.random() < 0.6:
            b = self.number(depth)
            dtype = promoted(a.value.dtype, b.value.dtype)
        else:
            literal = self.random.choice([1, 3, 7, 100, 0.5, -2.25, 0.1])
            b = Term(f"({literal})", literal)
            dtype = np.dtype("float32") if isinstance(literal, float) and not is_float(a.value.dtype) else a.value.dtype
        terms = [Term(x.text, np.asarray(x.value).astype(dtype)) for x in (a, b)]
        self.random.shuffle(terms)
        return terms

    def number(self, depth):
        if depth == 0:
            name = self.random.choice(TYPES)
            if self.random.random() < 0.15:  # A scalar, also among vectors.
                return Term(f"{name}[3]", self.inputs[name][3:4])
            return Term(f"{name}[{self.index}]", self.inputs[name])
        a, b = self.pair(depth - 1)
        form = self.random.random()
        if form < 0.15:
            condition = self.condition(depth - 1)
            return Term(f"T.Select({condition.text}, {a.text}, {b.text})", np.where(condition.value, a.value, b.value))
        if form < 0.3:
            name, function = self.random.choice([("min", np.minimum), ("max", np.maximum)])
            return Term(f"-T.{name}({a.text}, {b.text})", -function(a.value, b.value))
        choices = ARITHMETIC | ({} if is_float(a.value.dtype) else ON_INTEGERS)
        if is_float(a.value.dtype) and np.all(b.value != 0):  # The sign of a minimum of zeros is left open.
            choices["/"] = operator.truediv
        symbol = self.random.choice(list(choices))
        return Term(f"({a.text} {symbol} {b.text})", choices[symbol](a.value, b.value))

    def condition(self, depth):
        if depth > 0 and self.random.random() < 0.5:
            a, b = self.condition(depth - 1), self.random.choice([self.condition(depth - 1), Term("True", np.True_)])
            if self.random.random() < 0.5:
                return Term(f"({b.text} and {a.text})", a.value & b.value)
            return Term(f"({a.text} or not {b.text})", a.value | ~b.value)
        a, b = self.pair(depth)
        symbol = self.random.choice(list(ORDERS))
        return Term(f"({a.text} {symbol} {b.text})", ORDERS[symbol](a.value, b.value))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    ("loop", "index"), [("range(32)", "i"), ("range(0, 32, 8)", "i:i + 8"), ("T.vectorized(32)", "i")]
)
def test_random_expressions(seed, loop, index):
    values = np.random.default_rng(seed)
    inputs = {name: values.uniform(0 if name == "uint8" else -20, 20, SIZE).astype(name) for name in TYPES}
    generator = Generator(seed, inputs, index)
    with np.errstate(all="ignore"):
        terms = [generator.condition(2) if row % 4 == 0 else generator.number(1 + row % 3) for row in range(24)]
    parameters = ", ".join(f'{name}: T.Buffer({SIZE}, "{name}")' for name in TYPES)
    body = "".join(f"        out[{row}, {index}] = {term.text}\n" for row, term in enumerate(terms))
    out = np.zeros((len(terms), SIZE))
    ferrule.compile_kernel(
        f'@T.prim_func\ndef f({parameters}, out: T.Buffer({out.shape}, "float64")):\n    for i in {loop}:\n{body}'
    )(*inputs.values(), out)
    for got, term in zip(out, terms, strict=True):
        np.testing.assert_array_equal(got, np.broadcast_to(term.value.astype("float64"), SIZE), err_msg=term.text)


def evaluate(text, dtype="int32", x=(-7, 0, 1, 5)):
    out = np.zeros(4)
    ferrule.compile_kernel(
        f'@T.prim_func\ndef f(X: T.Buffer(4, "{dtype}"), Y: T.Buffer(4, "float64")):\n'
        f"    for i in range(4):\n        x = X[i]\n        Y[i] = {text}\n"
    )(np.array(x, dtype), out)
    return out.tolist()


@pytest.mark.parametrize(
    ("text", "dtype", "expected"),
    [
        ("x < 0.5", "int32", [1, 1, 0, 0]),
        ("0.5 > x", "int32", [1, 1, 0, 0]),
        ("-8 < x <= 1 != x + 1", "int32", [1, 0, 1, 0]),
        ("x // 2 * 10 + x % -3", "int32", [-41, 0, -2, 19]),
        ("x // 2 * 10 + x % -3", "float32", [-41, 0, -2, 19]),
        ("(~x << 2) >> 1", "int8", [12, -2, -4, -12]),
        ("-x ** 2", "int32", [-49, 0, -1, -25]),
        ("x if x > 0 else 0x10", "int32", [16, 16, 1, 5]),
        ("x * 0 + 0.1", "bfloat16", [float(ml_dtypes.bfloat16(0.1))] * 4),
        ("T.Select(x > 0, 2147483647, 0) + 1", "int64", [1, 1, -(2**31), -(2**31)]),
        ("i * 2147483647", "int32", [i * (2**31 - 1) for i in range(4)]),
        ("T.max_value('uint8') + x.astype('int16')", "int32", [248, 255, 256, 260]),
        ("T.reinterpret('int32', T.cast(x, 'float32')) == 0x3F800000", "int8", [0, 0, 1, 0]),
        ("T.Shuffle([X[0:4]], [3, 2])[1] + T.max_lanes(X[:])", "int32", [6] * 4),
        ("T.isinf(1 / x) or T.isnan(T.log1p(x))", "float32", [1, 1, 0, 0]),
    ],
)
def test_rules(text, dtype, expected):
    assert evaluate(text, dtype) == expected


@pytest.mark.parametrize(
    ("text", "dtype", "message"),
    [
        ("x + 300", "int8", "the literal 300 does not fit in int8"),
        ("1e6 * x", "float16", "does not fit in float16"),
        ("x / 2", "int32", "use // to divide integers"),
        ("X[0:4] + X[0:2]", "float32", "float32x4 and float32x2 have different numbers of lanes"),
        ("x and True", "int32", "must be bool, not int32"),
        ("x & 1", "float32", "not defined on float32"),
        ("T.expp(x)", "float32", 'did you mean "exp"'),
    ],
)
def test_refusals(text, dtype, message):
    with pytest.raises(ferrule.ModelError, match=message):
        evaluate(text, dtype)
