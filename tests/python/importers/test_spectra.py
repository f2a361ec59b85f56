"""The bins of a real signal's spectrum that are real, and their phase."""

import numpy as np
import pytest
from one_node import Fed, floats, normal, one_node
from onnx_text import parse

import ferrule

# As PyTorch's exporters write atan2(imag, real).
PHASE = """slope = Div(imag, real) turn = Atan(slope)
    is_above = Greater(imag, zero) up = Add(turn, pi) down = Sub(turn, pi) left = Where(is_above, up, down)
    is_left = Less(real, zero) y = Where(is_left, left, turn)"""
CONSTANTS = {"zero": floats(0), "pi": floats(np.pi)}


@pytest.mark.parametrize("length", [6, 15, 16, 20, 400])
def test_the_dc_and_nyquist_bins_of_a_real_signal_are_real(length):
    x = normal(9, length, 1)
    y = ferrule.load(one_node("DFT", [Fed(9, "n", 1)])).run({"x0": x})["y"]
    np.testing.assert_allclose(y[..., 0] + 1j * y[..., 1], np.fft.fft(x[..., 0].astype(np.float64)), atol=1e-5)
    assert not y[:, [0] if length % 2 else [0, length // 2], 1].any()


@pytest.mark.parametrize("half_turn", ["Add(turn, pi)", "Add(pi, turn)"])
@pytest.mark.parametrize("between", ["Identity(bins)", "Mul(pi, bins)", "Concat<axis = 0>(bins)"])
def test_the_phase_of_a_spectrum_is_atan2(between, half_turn):
    text = f"""g (float[1, n] x) => (float[] y) {{
        frames = STFT(x, step, window) bins = Transpose<perm = [0, 2, 1, 3]>(frames) spectrum = {between}
        real = Gather<axis = 3>(spectrum, first) imag = Gather<axis = 3>(spectrum, second)
        {PHASE.replace("Add(turn, pi)", half_turn)}
    }}"""
    window = np.hanning(13)[:-1].astype(np.float32)
    model = ferrule.load(parse(text, step=12, window=window, first=0, second=1, **CONSTANTS))
    frames = normal(30, 12)
    frames[4] = 0
    expected = np.angle(np.fft.rfft(frames.astype(np.float64) * window) + 0).T
    assert (expected == np.pi).sum() > 10
    np.testing.assert_allclose(model.run({"x": frames.reshape(1, -1)})["y"][0], expected, atol=1e-5)


def test_the_same_nodes_on_other_values_mean_what_they_say():
    model = ferrule.load(parse(f"g (float[2] real, float[2] imag) => (float[] y) {{ {PHASE} }}", **CONSTANTS))
    y = model.run({"real": floats([-1, 0]), "imag": floats([0, 0])})["y"]
    np.testing.assert_allclose(y, [-np.pi, np.nan], 1e-6)
