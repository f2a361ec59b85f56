"""RNN, GRU and LSTM at dynamic sizes, with the settings that ONNX's own tests leave out."""

import numpy as np
import pytest
from one_node import Fed, check, normal, one_node, random

import ferrule

HIDDEN = 20
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
SIZES = [{"t": 5, "n": 3}, {"t": 1, "n": 1}, {"t": 9, "n": 2}]
LENGTHS = Fed("n", dtype=np.int32, make=lambda shape, sizes: random.integers(1, sizes["t"] + 1, shape))


def parameters(op, directions):
    width = GATES[op] * HIDDEN
    return [normal(directions, width, 6), normal(directions, width, HIDDEN) / 5, normal(directions, 2 * width)]


def outputs_of(op):
    return ("y", "h", "c") if op == "LSTM" else ("y", "h")


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("RNN", {"direction": "bidirectional", "activations": ["Softsign", "Tanh"]}),
        ("GRU", {"direction": "reverse"}),
        ("GRU", {"direction": "bidirectional", "linear_before_reset": 1, "clip": 0.8}),
        ("LSTM", {"direction": "bidirectional"}),
        ("LSTM", {"input_forget": 1, "clip": 0.5}),
        (
            "LSTM",
            {
                "activations": ["HardSigmoid", "LeakyRelu", "ScaledTanh"],
                "activation_alpha": [0.3, 0.1, 0.7],
                "activation_beta": [0.4, 1.5],
            },
        ),
    ],
    ids=str,
)
@pytest.mark.parametrize("lengths", [None, LENGTHS], ids=["whole", "ragged"])
def test_agrees_with_onnx_runtime(op, settings, lengths):
    directions = 2 if settings.get("direction") == "bidirectional" else 1
    state = Fed(directions, "n", HIDDEN)
    inputs = [Fed("t", "n", 6), *parameters(op, directions), lengths, state]
    if op == "LSTM":
        inputs += [state, normal(directions, 3 * HIDDEN)]
    check(op, inputs, SIZES, outputs=outputs_of(op), hidden_size=HIDDEN, **settings)


@pytest.mark.parametrize("op", GATES)
def test_an_empty_sequence_ends_in_states_of_zeros(op):
    states = [Fed(2, 3, HIDDEN)] * (2 if op == "LSTM" else 1)
    inputs = [Fed(4, 3, 6), *parameters(op, 2), np.int32([4, 0, 1]), *states]
    check(op, inputs, outputs=outputs_of(op), hidden_size=HIDDEN, direction="bidirectional")


@pytest.mark.parametrize("op", GATES)
def test_batch_first_is_the_same_transposed(op):
    weights = parameters(op, 2)
    x, state = normal(5, 3, 6), normal(2, 3, HIDDEN)

    def run(layout, x, state):
        inputs = [Fed(*x.shape), *weights, None, Fed(*state.shape)]
        model = ferrule.load(one_node(op, inputs, outputs=outputs_of(op), direction="bidirectional", layout=layout))
        return model.run({"x0": x, "x5": state})

    expected = run(0, x, state)
    for name, actual in run(1, x.swapaxes(0, 1), state.swapaxes(0, 1)).items():
        np.testing.assert_allclose(actual, np.moveaxis(expected[name], -2, 0), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("steps", [0, "t"])
def test_no_steps_leave_the_state_as_it_was(steps):
    inputs = [Fed(steps, 2, 6), *parameters("GRU", 1), None, Fed(1, 2, HIDDEN)]
    state = normal(1, 2, HIDDEN)
    model = ferrule.load(one_node("GRU", inputs, outputs=("y", "h"), direction="reverse"))
    outputs = model.run({"x0": normal(0, 2, 6), "x5": state})
    assert outputs["y"].shape == (0, 1, 2, HIDDEN)
    np.testing.assert_array_equal(outputs["h"], state)
