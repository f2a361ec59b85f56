"""Recurrent layers as one kernel, against the loops of nodes that they decompose into."""

import numpy as np
import pytest
from kernel_check import check, constant, kinds_of, program
from one_node import check as check_node, normal

import ferrule

GATES = {"rnn": 1, "gru": 3, "lstm": 4}
CELLS = [("rnn", False), ("gru", False), ("gru", True), ("lstm", False)]
RUNS = {"t": [4, 1, 0, 3, 7, 2], "n": [1, 2, 3, 0, 9, 31]}


def layer(kind, resets_last, reversed_, hidden, has_lengths=False, is_constant=True, keeps_outputs=True):
    """The parameters and body of a program that returns all the layer's results."""
    width = GATES[kind] * hidden
    parameters, inputs = [], []
    for side in range(len(reversed_)):
        states = [f"s{side}_{i}" for i in range(2 if kind == "lstm" else 1)]
        parameters += [f"x{side}: f32[t, n, {width}]", *(f"{state}: f32[n, {hidden}]" for state in states)]
        if not is_constant:
            parameters.append(f"w{side}: f32[{width}, {hidden}]")
        weights = constant(width, hidden) if is_constant else f"w{side}"
        inputs += [f"x{side}", f"mul({weights}, f32({hidden**-0.5}))", constant(width), *states]
    if has_lengths:
        parameters.append("lengths: i32[n]")
        inputs.append("lengths")
    results = ", ".join(f"r{i}" for i in range(len(states) + keeps_outputs))
    fields = f'kind="{kind}", resets_last={resets_last}, reversed={reversed_}, keeps_outputs={keeps_outputs}'
    return ", ".join(parameters), f"{results} = recurrent({', '.join(inputs)}, {fields})\nreturn {results}"


def check_fused(parameters, body, **sizes):
    kinds = kinds_of(ferrule.load(program(parameters, body)))
    assert kinds.count("recurrent") == 1 and "matmul" not in kinds
    check(parameters, body, " ".join(kinds), **(sizes or RUNS))


@pytest.mark.parametrize(("kind", "resets_last"), CELLS)
@pytest.mark.parametrize(("reversed_", "hidden"), [([0], 1), ([1], 19), ([0, 1], 48)], ids=str)
def test_cells(kind, resets_last, reversed_, hidden):
    check_fused(*layer(kind, resets_last, reversed_, hidden))


@pytest.mark.parametrize(("kind", "resets_last"), CELLS)
def test_sequences_of_different_lengths_with_weights_that_are_inputs(kind, resets_last):
    check_fused(*layer(kind, resets_last, [0, 1], 21, has_lengths=True, is_constant=False))


def test_only_the_last_states():
    check_fused(*layer("lstm", False, [0, 1], 16, keeps_outputs=False))


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_weights_that_no_cache_holds(kind):
    check_fused(*layer(kind, False, [0, 1], 371, is_constant=False), t=[3, 2], n=[1, 11])


@pytest.mark.parametrize(("kind", "resets_last"), CELLS)
def test_the_plain_loops_of_the_fused_operator(kind, resets_last):
    width = GATES[kind] * 5
    weights = [constant(2, rows, 5) for rows in ([10, 5] if kind == "gru" and not resets_last else [width])]
    parameters = f"s: f32[{2 if kind == 'lstm' else 1}, n, 2, 5], lengths: i64[n], x: f32[t, n, {width}]"
    inputs = f"s, lengths, {constant(2, width)}, {', '.join(weights)}, x, neg(x)"
    body = f'fused_recurrent({inputs}, kind="{kind}", resets_last={resets_last}, reversed=[0, 1])'
    check(parameters, body, "elementwise recurrent", tolerance=1e-4, **RUNS)


def test_a_timeout_stops_a_long_sequence():
    body = f"""x = broadcast(reshape(v, [t, 1, 1]), [t, 1, 256])
        h = recurrent(x, {constant(256, 256)}, {constant(256)}, s, kind="rnn", reversed=[0], keeps_outputs=False)
        h"""
    model = ferrule.load(program("v: f32[t], s: f32[1, 256]", body))
    with pytest.raises(ferrule.Cancelled):
        model.run({"v": np.zeros(10**8, np.float32), "s": np.zeros((1, 256), np.float32)}, timeout=0.05)


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize(("direction", "sides"), [("forward", 1), ("bidirectional", 2)])
def test_a_layer_of_constants_is_folded(kind, direction, sides):
    inputs = [normal(3, 2, 5), normal(sides, GATES[kind] * 4, 5), normal(sides, GATES[kind] * 4, 4)]
    check_node(kind.upper(), inputs, hidden_size=4, direction=direction)
