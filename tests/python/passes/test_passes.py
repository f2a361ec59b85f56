"""Runs the text cases in tests/passes, whose structure the C++ tests compare, and random programs."""

import ast
import itertools
from pathlib import Path

import numpy as np
import pytest
from onnx import parser

import ferrule

CASES = Path(__file__).parents[2] / "passes"
SYMBOL_SIZES = {"n": 3, "m": 2, "h": 2, "w": 5, "s": 3, "p": 2}


def read_programs(path):
    """Each function's text, after the file's symbol declarations."""
    text = path.read_text()
    statements = ast.parse(text).body
    symbols = "".join(ast.get_source_segment(text, s) + "\n" for s in statements if isinstance(s, ast.Assign))
    return {
        s.name: symbols + ast.get_source_segment(text, s) + "\n" for s in statements if isinstance(s, ast.FunctionDef)
    }


def text_cases():
    for path in sorted(CASES.glob("*.txt")):
        programs = read_programs(path)
        for name, text in programs.items():
            if not name.endswith("_after"):
                after = programs[name.removesuffix("_before") + "_after"] if name.endswith("_before") else None
                yield pytest.param(text, after, id=f"{path.stem}:{name}")


def random_input(port, rng):
    shape = [SYMBOL_SIZES.get(size, size) for size in port.shape]
    if port.dtype == np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if np.issubdtype(port.dtype, np.integer):
        limits = np.iinfo(port.dtype)
        return rng.integers(limits.min, limits.max, shape, port.dtype, endpoint=True)
    return np.asarray(rng.standard_normal(shape), port.dtype)


def assert_agree(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if np.issubdtype(wanted.dtype, np.floating):
            tolerance = 2 * np.finfo(np.float16).eps if wanted.dtype == np.float16 else 1e-5
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
            np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("before", "after"), list(text_cases()))
def test_a_case_keeps_its_meaning(before, after):
    reference = ferrule.load(before.encode(), passes=[])
    others = [ferrule.load(before.encode())] + ([ferrule.load(after.encode(), passes=[])] if after else [])
    rng = np.random.default_rng(0)
    for _ in range(4):
        inputs = {port.name: random_input(port, rng) for port in reference.inputs}
        for model in others:
            assert_agree(model.run(inputs).values(), reference.run(inputs).values())


@pytest.mark.parametrize(
    ("inputs", "nodes", "shapes", "message"),
    [
        ("float[n, 2] a, float[m, 2] b", "c = Concat<axis=1>(a, b) y = Shape(c)", [(2, 2), (3, 2)], "2 and 3"),
        ("float[n] a", "r = Reshape(a, rows) s = Shape(a) y = Reshape(r, s)", [(5,)], 'Reshape "r".* 5 elements'),
        ("float[n, 2] a", "s = Squeeze(a, first) y = Unsqueeze(s, first)", [(5, 2)], '^Squeeze "s"'),
    ],
)
def test_a_node_that_moves_no_element_still_checks_its_sizes(inputs, nodes, shapes, message):
    model = parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        g ({inputs}) => (float[?] y) <int64[2] rows = {{-1, 3}}, int64[1] first = {{0}}> {{ {nodes} }}""")
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(model).run({name: np.ones(shape, np.float32) for name, shape in zip("ab", shapes, strict=False)})


def test_heavy_constants_are_folded_by_compiled_code():
    text = b"""
def main(x: f32[400]):
    grid = cast(reshape(concat(i32[80000](4), i32[80000](16)), [400, 400]), f32)
    return add(x, reduce(sqrt(grid), add, [0]))
"""
    model = ferrule.load(text)
    x = np.arange(400, dtype=np.float32)
    assert_agree(model.run({"x": x}).values(), [x[None] + 1200])
    assert len(model.report()["kernels"]) == 1


def test_equal_random_nodes_are_neither_merged_nor_folded():
    model = parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        noise () => (float[16] a, float[16] b) {
            a = RandomUniform<shape = [16]>()
            b = RandomUniform<shape = [16]>()
        }
    """)
    compiled = ferrule.load(model, seed=1)
    first, second = compiled.run({}), compiled.run({})
    assert not np.array_equal(first["a"], first["b"])
    assert not np.array_equal(first["a"], second["a"])


class RandomProgram:
    """Program text that is thick with transposes, and NumPy's value for each of its names."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.inputs = {}
        self.values = {}
        self.lines = []
        recent = [self.operand(self.rng.choice([1, 2, 3, 4], 4), constant=False)]
        steps = [self.transpose] * 5 + [self.arithmetic] * 4
        steps += [self.reshape, self.reshape, self.reduce, self.concat, self.pad, self.slice, self.gather, self.matmul]
        for _ in range(30):
            name = self.pick(recent[-2:])
            text, value = self.pick(steps)(name, self.values[name])
            if value.size < 3000 and np.abs(value).max() < 1e4:
                recent.append(self.define(text, value))
        self.outputs = sorted({*recent[-2:], self.pick(recent[1:])})

    def text(self):
        parameters = ", ".join(f"{name}: f32{list(value.shape)}" for name, value in self.inputs.items())
        return "\n    ".join([f"def main({parameters}):", *self.lines, f"return {', '.join(self.outputs)}\n"])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def define(self, text, value):
        name = f"v{len(self.values)}"
        self.lines.append(f"{name} = {text}")
        self.values[name] = value
        return name

    def operand(self, shape, constant):
        """Small integers, so that the order of a sum hardly matters."""
        value = self.rng.integers(-2, 3, shape).astype(np.float32)
        if constant:
            return self.define(f"constant(f32({value.tolist()}))", value)
        name = f"v{len(self.values)}"
        self.inputs[name] = self.values[name] = value
        return name

    def partner(self, shape):
        """An earlier value, a constant or an input."""
        earlier = [name for name, value in self.values.items() if value.shape == tuple(shape)]
        if earlier and self.rng.random() < 0.6:
            return self.pick(earlier)
        return self.operand(shape, constant=self.rng.random() < 0.6)

    def transpose(self, name, x):
        order = self.rng.permutation(x.ndim).tolist()
        return f"transpose({name}, {order})", x.transpose(order)

    def arithmetic(self, name, x):
        thinned = [self.pick([1, size]) for size in x.shape[self.rng.integers(x.ndim) :]]
        other = self.partner(self.pick([x.shape, x.shape, x.shape[-1:], thinned]))
        op, function = self.pick([("add", np.add), ("sub", np.subtract), ("mul", np.multiply), ("max", np.maximum)])
        a, b = self.pick([(name, other), (other, name)])
        return f"{op}({a}, {b})", function(self.values[a], self.values[b])

    def reshape(self, name, x):
        shape, axis = list(x.shape), self.rng.integers(x.ndim)
        if x.ndim > 4 or (x.ndim > 2 and self.rng.random() < 0.5):
            shape[axis : axis + 2] = [int(np.prod(shape[axis : axis + 2]))]
        else:
            factor = self.pick([k for k in range(1, shape[axis] + 1) if shape[axis] % k == 0])
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return f"reshape({name}, {shape})", x.reshape(shape)

    def reduce(self, name, x):
        axis = self.rng.integers(x.ndim)
        return f"reduce({name}, add, [{axis}])", x.sum(axis, keepdims=True)

    def concat(self, name, x):
        axis, other = self.rng.integers(x.ndim), self.partner(x.shape)
        return f"concat({name}, {other}, axis={axis})", np.concatenate([x, self.values[other]], axis)

    def pad(self, name, x):
        before, after = (self.rng.random((2, x.ndim)) < 0.2).astype(int).tolist()
        return f"pad({name}, f32(1), {before}, {after})", np.pad(x, np.transpose([before, after]), constant_values=1)

    def slice(self, name, x):
        steps = [self.pick([1, 1, 2, -1]) for _ in x.shape]
        starts = [
            size - 1 if step < 0 else min(self.pick([0, 1]), size - 1)
            for size, step in zip(x.shape, steps, strict=True)
        ]
        y = x[tuple(map(slice, starts, itertools.repeat(None), steps))]
        return f"slice({name}, {starts}, {list(y.shape)}, {steps})", y

    def gather(self, name, x):
        axis = self.rng.integers(x.ndim)
        indices = self.rng.integers(0, x.shape[axis], self.pick([(3,), (2, 2)] if x.ndim < 5 else [()]))
        return f"gather({name}, i64({indices.tolist()}), axis={axis})", x.take(indices, axis)

    def matmul(self, name, x):
        weights = self.operand([x.shape[-1], self.pick([1, 2, 5])], constant=self.rng.random() < 0.8)
        rows = "abcdefgh"[: x.ndim - 1]
        return f'matmul({name}, {weights}, "{rows}k,kn->{rows}n")', x @ self.values[weights]


@pytest.mark.parametrize("seed", [*range(60), 305])  # The last nests pads and concats deeply in one kernel.
def test_a_random_program_agrees_with_numpy(seed):
    program = RandomProgram(seed)
    outputs = ferrule.load(program.text().encode()).run(program.inputs)
    assert_agree(outputs.values(), [program.values[name] for name in program.outputs])
