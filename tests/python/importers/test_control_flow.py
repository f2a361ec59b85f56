"""Branches, loops, sequences and optionals. Each model is compiled once, with and without optimisation."""

import numpy as np
import pytest
from one_node import floats, normal
from onnx_text import parse

import ferrule


@pytest.fixture(params=[None, []], ids=["optimised", "plain"])
def compiled(request):
    """Gives a function from the inputs, in order, to the outputs."""
    models = []

    def load(text, **constants):
        model = ferrule.load(parse(text, **constants), passes=request.param)
        models.append(model)

        def run(*inputs):
            values = [x if isinstance(x, list | None) else np.asarray(x) for x in inputs]
            feed = {port.name: value for port, value in zip(model.inputs, values, strict=True)}
            outputs = list(model.run(feed).values())
            return outputs[0] if len(outputs) == 1 else outputs

        return run

    yield load
    assert all(model.report()["compiles"] == 1 for model in models)


def same(actual, expected):
    if isinstance(expected, list):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected, strict=True):
            same(one, other)
    else:
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6, strict=True)


def test_branches_of_different_sizes(compiled):
    run = compiled("""m (bool c, float[n, 3] x) => (float[] y, float[] flat, int64[] shape) {
        y = If (c) <then_branch = t () => (float[] a) { a = Concat <axis = 0> (x, x) },
                    else_branch = e () => (float[] b) { b = Transpose (x) }>
        flat = Flatten <axis = 0> (y)
        shape = Shape (y)
    }""")
    for condition, rows in [(True, 2), (False, 5), (True, 0), (False, 1)]:
        x = normal(rows, 3)
        y = np.concatenate([x, x]) if condition else x.T
        same(run(condition, x), [y, y.reshape(1, -1), np.array(y.shape)])


def test_a_branch_may_return_an_outer_value_or_a_constant(compiled):
    run = compiled(
        """m (bool c, float[2] x) => (float[] y) {
            doubled = Add (x, x)
            chosen = If (c) <then_branch = t () => (float[] a) { a = Identity (doubled) },
                             else_branch = e () => (float[] b) { b = Identity (fixed) }>
            y = Add (chosen, doubled)
        }""",
        fixed=floats([10, 20]),
    )
    same(run(True, floats([1, 2])), floats([4, 8]))
    same(run(False, floats([1, 2])), floats([12, 24]))


def test_branches_of_different_ranks(compiled):
    run = compiled("""m (bool c, float[n, 3] x) => (float[] y, float[] z, int64[] shape) {
        y = If (c) <then_branch = t () => (float[] a) { a = ReduceSum <keepdims = 0> (x) },
                    else_branch = e () => (float[] b) { b = Neg (x) }>
        z = Mul (y, x)
        shape = Shape (y)
    }""")
    for condition, rows in [(True, 2), (False, 4), (True, 1)]:
        x = normal(rows, 3)
        y = np.asarray(x.sum()) if condition else -x
        same(run(condition, x), [y, y * x, np.array(y.shape, np.int64)])


def test_a_branch_that_does_not_fit_fails_only_when_taken(compiled):
    run = compiled(
        """m (bool c, float[n, 3] x) => (float[] y) {
            y = If (c) <then_branch = t () => (float[] a) { [project] a = MatMul (x, w) },
                        else_branch = e () => (float[] b) { b = Relu (x) }>
        }""",
        w=normal(4, 4),
    )
    x = normal(2, 3)
    with pytest.raises(ferrule.InputError, match=r'MatMul "project".*3 and 4'):
        run(True, x)
    same(run(False, x), np.maximum(x, 0))


def test_a_check_in_one_branch_does_not_stand_for_a_later_one(compiled):
    run = compiled("""m (bool c, float[n] x, float[k] w) => (float[] y, float[] z) {
        y = If (c) <then_branch = t () => (float[] a) { a = Add (x, w) },
                    else_branch = e () => (float[] b) { b = Neg (x) }>
        [product] z = Mul (x, w)
    }""")
    with pytest.raises(ferrule.InputError, match='Mul "product"'):
        run(False, normal(5), normal(3))


GROWING = """m (int64 count, bool start, float[n] x) => (float[] last, float[] totals) {
    last, totals = Loop (count, start, x) <body = b (int64 i, bool go, float[] so_far) => (bool on, float[] more, float[] total) {
        more = Concat <axis = 0> (so_far, x)
        total = ReduceSum (so_far)
        size = Size (more)
        twenty = Constant <value_int = 20> ()
        on = Less (size, twenty)
    }>
}"""  # noqa: E501


@pytest.mark.parametrize(
    ("count", "start", "trips"), [(3, True, 3), (0, True, 0), (-1, True, 0), (3, False, 0), (2**63 - 1, True, 6)]
)
def test_a_carried_value_grows(compiled, count, start, trips):
    x = floats([1, 2, 3])
    totals = floats(6 * np.arange(1, trips + 1)).reshape(trips, 1)
    same(compiled(GROWING)(count, start, x), [np.tile(x, trips + 1), totals])


def test_carried_values_trade_places(compiled):
    run = compiled("""m (int64 count, float[n] x, float[k] y) => (float[] p, float[] q) {
        p, q = Loop (count, , x, y) <body = b (int64 i, bool go, float[] a, float[] b) => (bool go, float[] b, float[] a) {}>
    }""")  # noqa: E501
    x, y = normal(2), normal(5000)
    same(run(3, x, y), [y, x])
    same(run(4, x, y), [x, y])


def test_a_carried_value_changes_rank(compiled):
    run = compiled("""m (int64 count, float[n, 2] x) => (float[] y) {
        y = Loop (count, , x) <body = b (int64 i, bool go, float[] a) => (bool go, float[] next) {
            total = ReduceSum <keepdims = 0> (a)
            next = Add (total, total)
        }>
    }""")
    x = floats([[1, 2], [3, 4]])
    same(run(0, x), x)
    same(run(3, x), floats(80))


def test_nested_loops_read_outer_values(compiled):
    run = compiled("""m (int64 rows, float[2] x) => (float[] y) {
        y = Loop (rows, ) <body = outer (int64 i, bool go) => (bool go, float[] sum) {
            step = Relu (x)
            sum = Loop (i, , x) <body = inner (int64 j, bool on, float[] a) => (bool on, float[] b) {
                b = Add (a, step)
            }>
        }>
    }""")
    for rows in (4, 0, 3000):
        same(run(rows, floats([1, -1])), floats([[1 + i, -1] for i in range(rows)]).reshape(rows, 2))


def test_stacked_values_must_keep_their_size(compiled):
    run = compiled("""m (int64 count) => (int64[] y) {
        [grow] y = Loop (count, ) <body = b (int64 i, bool go) => (bool go, int64[] range) {
            first = Constant <value_int = -2> ()
            one = Constant <value_int = 1> ()
            range = Range (first, i, one)
        }>
    }""")
    same(run(1), np.array([[-2, -1]]))
    with pytest.raises(ferrule.InputError, match=r'Loop "grow".*2 and 3'):
        run(2)


def test_scan_along_other_axes_and_backwards(compiled):
    run = compiled("""m (float[n] start, float[n, t] x) => (float[] total, float[] sums) {
        total, sums = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [-1], scan_input_directions = [1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = b (float[] a, float[] item) => (float[] next, float[] next) { next = Add (a, item) }>
    }""")
    for shape in [(2, 5), (3, 0), (1, 1)]:
        x = normal(*shape)
        same(run(np.zeros(shape[0], np.float32), x), [x.sum(1), x[:, ::-1].cumsum(1)[:, ::-1]])


def test_a_loop_builds_a_sequence(compiled):
    run = compiled("""m (int64 count, float[n] x) => (seq(float[]) parts, float[] joined) {
        first = SequenceConstruct (x)
        parts = Loop (count, , first) <body = b (int64 i, bool go, seq(float[]) s) => (bool go, seq(float[]) next) {
            last = SequenceAt (s, i)
            part = Add (last, x)
            next = SequenceInsert (s, part)
        }>
        joined = ConcatFromSequence <axis = 1, new_axis = 1> (parts)
    }""")
    x = floats([1, 2])
    for count in (0, 3, 2000):
        parts = [x * (i + 1) for i in range(count + 1)]
        same(run(count, x), [parts, np.stack(parts, 1)])


def test_inserting_leaves_the_original_sequence_alone(compiled):
    run = compiled("""m (float[n] x, int64 at) => (seq(float[]) a, seq(float[]) b, seq(float[]) c, seq(float[]) s) {
        s = SplitToSequence <keepdims = 0> (x)
        low = ReduceMin (x)
        high = ReduceMax (x)
        a = SequenceInsert (s, low)
        b = SequenceInsert (s, high)
        c = SequenceErase (b, at)
    }""")
    one, two, low, high = floats(1), floats(2), floats([1]), floats([2])
    same(run(floats([1, 2]), -3), [[one, two, low], [one, two, high], [two, high], [one, two]])
    with pytest.raises(ferrule.InputError, match="position 3 is out of range for a sequence of 3"):
        run(floats([1, 2]), 3)


def test_splitting_by_lengths_from_the_input(compiled):
    run = compiled("""m (float[2, n] x, int64[k] lengths) => (seq(float[]) parts, float[] joined) {
        parts = SplitToSequence <axis = 1> (x, lengths)
        joined = ConcatFromSequence <axis = -1> (parts)
    }""")
    x = normal(2, 5)
    same(run(x, np.array([2, 0, 3])), [[x[:, :2], x[:, :0], x[:, 2:]], x])
    with pytest.raises(ferrule.InputError, match="do not add up to 5"):
        run(x, np.array([2, 4]))


def test_a_sequence_of_undeclared_rank(compiled):
    run = compiled("""m (seq(float[]) s) => (seq(float[]) negated) {
        negated = SequenceMap (s) <body = b (float[] x) => (float[] y) { y = Neg (x) }>
    }""")
    for tensors in ([], [normal(3), normal(2, 0), floats(4), normal(1, 2, 3)]):
        same(run(tensors), [np.asarray(-x) for x in tensors])


def test_an_optional_input(compiled):
    run = compiled("""m (float[n] x, optional(float[k]) bias) => (float[] y, optional(float[]) kept) {
        is_given = OptionalHasElement (bias)
        y = If (is_given) <then_branch = t () => (float[] a) { b = OptionalGetElement (bias)  a = Add (x, b) },
                           else_branch = e () => (float[] c) { c = Identity (x) }>
        kept = Identity (bias)
    }""")
    x, bias = normal(3), normal(3)
    y, kept = run(x, bias)
    same([y, kept], [x + bias, bias])
    assert not np.shares_memory(kept, bias)
    y, kept = run(x, None)
    same(y, x)
    assert kept is None


def test_a_library_call_reaches_a_registered_function():
    text = """
count = symbol()

def main(x: f32[n]):
    y = library_call(x, "test.first", integers=[n - 1], results=[f32[count]], symbols=[count])
    return {"y": neg(y)}
"""
    with pytest.raises(ferrule.InputError, match=r"test\.first"):
        ferrule.load(text.encode())
    ferrule.register_func("test.first", lambda x, count: x[:count].copy())
    try:
        model = ferrule.load(text.encode())
    finally:
        ferrule.remove_func("test.first")
    same(model.run({"x": floats([1, 2, 3])})["y"], floats([-1, -2]))


def test_too_many_open_ranks_are_refused():
    step = """r{0} = If (c{0}) <then_branch = t () => (float[] a) {{ a = ReduceSum <keepdims = 0> (x) }},
                             else_branch = e () => (float[] b) {{ b = Neg (x) }}>
              v{1} = Add (v{0}, r{0})
           """
    steps = "".join(step.format(i, i + 1) for i in range(40))
    conditions = "".join(f"bool c{i}, " for i in range(40))
    with pytest.raises(ferrule.UnsupportedError, match="more than 256 cases"):
        ferrule.load(parse(f"m ({conditions} float[3] x, float[3] v0) => (float[] v40) {{ {steps} }}"))
