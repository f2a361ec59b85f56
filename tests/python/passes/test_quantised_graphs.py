"""Graphs of quantize and dequantize pairs stay in bytes, and mean what they meant."""

import re
import subprocess
import sys

import numpy as np
import pytest
from kernel_check import kinds_of, program

import ferrule

random = np.random.default_rng(0)
SAME = "[1, 1], [1, 1], [1, 1], [1, 1]"
POINTWISE = "[1, 1], [1, 1], [0, 0], [0, 0]"


def literal(values, dtype):
    array = np.asarray(values).astype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    return f'{dtype}{list(array.shape)}(hex="{array.tobytes().hex()}")'


def weights(*shape, axis=0, scale=0.002):
    scales = literal(scale * random.uniform(1, 2, shape[axis]), "f32")
    codes = literal(np.clip(random.standard_normal(shape) * 30, -127, 127), "i8")
    return f"dequantize({codes}, {scales}, {literal(np.zeros(shape[axis]), 'i8')}, axis={axis})"


def rounded(x, byte, scale=0.0313, zero_point=100):
    parameters = f"f32({scale}), {byte}({zero_point - (128 if byte == 'i8' else 0)})"
    return f"dequantize(quantize({x}, {parameters}), {parameters})"


def check(parameters, body, kinds, step=0.0313):
    """Float sums put a few results on the other side of a tie, and each such result moves those after it."""
    source = program(parameters, body)
    model, plain = ferrule.load(source, cache=False), ferrule.load(source, passes=[], cache=False)
    feed = {port.name: random.standard_normal(port.shape, np.float32) for port in plain.inputs}
    for actual, expected in zip(model.run(feed).values(), plain.run(feed).values(), strict=True):
        assert len(np.unique(expected)) > 10
        np.testing.assert_allclose(actual, expected, 0, 2.01 * step)
        assert np.mean(np.abs(actual - expected) > 1e-4) < 0.02
    assert [kind for kind in kinds_of(model) if kind != "elementwise"] == kinds.split()
    return model


@pytest.fixture(params=["host", "cascadelake", "cortex-a76"])
def schedule(request, monkeypatch):
    monkeypatch.setenv("FERRULE_SCHEDULE_FOR", request.param)


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize("byte", ["u8", "i8"])
def test_a_residual_block(byte):
    bias = f"dequantize({literal(random.integers(-900, 900, 16), 'i32')}, f32(0.001), i32(0))"
    body = f"""
        a = {rounded("x", byte)}
        b = {rounded(f"max(conv(a, {weights(32, 16, 1, 1)}, {POINTWISE}), f32(0))", byte, 0.0113, 0)}
        c = {rounded(f"conv(b, {weights(32, 1, 3, 3, scale=0.008)}, {SAME}, groups=32)", byte, 0.0171, 90)}
        d = {rounded(f"conv(c, {weights(16, 32, 3, 3)}, {bias}, {SAME})", byte)}
        e = {rounded("min(add(a, d), f32(2))", byte)}
        {rounded(f"max_pool(e, {SAME}, [3, 3])", byte)}
    """
    check("x: f32[2, 16, 9, 11]", body, "integer_convolution windows integer_convolution windows")


@pytest.mark.parametrize("byte", ["u8", "i8"])
def test_concatenation_padding_and_averages(byte):
    body = f"""
        a = {rounded("x", byte)}
        b = {rounded(f"conv(a, {weights(12, 8, 1, 1, scale=0.005)}, {POINTWISE})", byte, 0.0213)}
        c = {rounded("concat(a, b, axis=1)", byte)}
        d = pad(c, f32(0), [0, 0, 1, 0], [0, 0, 2, 1])
        e = {rounded(f"conv(d, {weights(8, 20, 2, 2)}, {POINTWISE})", byte)}
        {rounded(f"average_pool(e, {SAME}, [3, 3])", byte)}
    """
    check("x: f32[1, 8, 9, 11]", body, "integer_convolution concat integer_convolution windows")


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize("byte", ["u8", "i8"])
def test_costly_functions_of_bytes_are_looked_up(byte, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    source = program(
        "x: f32[5, 203]",
        f"""
        a = {rounded("x", byte)}
        gate = {rounded("sigmoid(mul(a, f32[1, 1]([1.702])))", byte, 1 / 256, 0)}
        {rounded("mul(a, gate)", byte, 0.0171, 20)}
        """,
    )
    model = ferrule.load(source, cache=False)
    assert "sigmoid" not in max(tmp_path.rglob("*loops.py")).read_text()
    feed = {"x": np.linspace(-4, 6, 5 * 203, dtype=np.float32).reshape(5, 203)}
    np.testing.assert_array_equal(model.run(feed)["y"], ferrule.load(source, passes=[]).run(feed)["y"])


def test_a_table_between_convolutions_keeps_the_channels_last():
    body = f"""
        a = {rounded(f"conv({rounded('x', 'u8')}, {weights(16, 16, 1, 1)}, {POINTWISE})", "u8")}
        {rounded(f"conv({rounded('tanh(a)', 'u8')}, {weights(16, 16, 1, 1)}, {POINTWISE})", "u8")}
    """
    model = check("x: f32[1, 16, 9, 11]", body, "integer_convolution integer_convolution")
    assert "integer_convolution elementwise integer_convolution" in " ".join(kinds_of(model))


@pytest.mark.usefixtures("schedule")
@pytest.mark.parametrize(("byte", "expected"), [("u8", [0, 255, 0, 7, 9, 9, 0]), ("i8", [0, 127, -128, 7, 9, 9, -128])])
def test_special_values_are_quantised_alike_everywhere(byte, expected):
    x = np.array([np.nan, np.inf, -np.inf, 0.25, 0.75, 1.25, -1e7], np.float32)
    model = ferrule.load(program("x: f32[7]", f"quantize(x, f32(0.5), {byte}(7))"), cache=False)
    assert model.run({"x": x})["y"].tolist() == expected


@pytest.mark.parametrize("byte", ["u8", "i8"])
@pytest.mark.parametrize(
    "steps",
    [
        "mul(dequantize(q, f32(0.5), u8(0)), x)",
        "dequantize(q, x, u8[3]([0, 0, 0]), axis=0)",
        "add(dequantize(q, f32(1), u8(0)), f32[3]([nan, nan, 2]))",
    ],
)
def test_a_nan_that_meets_dequantised_bytes_is_quantised_to_zero(steps, byte):
    source = program("q: u8[3], x: f32[3]", f"quantize({steps}, f32(0.5), {byte}(7))")
    feed = {"q": np.uint8([4, 0, 2]), "x": np.float32([np.nan, np.inf, 3])}
    fused, plain = (ferrule.load(source, passes=passes).run(feed)["y"].tolist() for passes in (None, []))
    assert fused == plain
    assert fused[:2] == [0, 0] != fused[1:]


def test_weights_that_are_quantised_and_transposed_in_the_graph():
    parameters = f"{literal(random.uniform(0.002, 0.004, 24), 'f32')}, {literal(np.zeros(24), 'i8')}, axis=0"
    body = f"""
        w = dequantize(quantize({literal(0.1 * random.standard_normal((24, 40)), "f32")}, {parameters}), {parameters})
        y = matmul(reshape({rounded("x", "u8")}, [15, 40]), transpose(w, [1, 0]))
        return {{"y": y, "rounded": {rounded("tanh(y)", "u8")}}}
    """
    check("x: f32[3, 5, 40]", body, "integer_matmul")


def test_scales_along_the_summed_axis_stay_in_floats():
    check("x: f32[9, 40]", f"matmul({rounded('x', 'u8')}, {weights(40, 24, axis=0)})", "matmul")


def test_sums_that_could_pass_32_bits_stay_in_floats():
    ones = f"dequantize({literal(np.full((70000, 2), -128), 'i8')}, f32(1), i8(0))"
    source = program("x: u8[1, 70000]", f"matmul(dequantize(x, f32(1), u8(0)), {ones})")
    y = ferrule.load(source).run({"x": np.full((1, 70000), 255, np.uint8)})["y"]
    np.testing.assert_allclose(y, np.full((1, 2), -128.0 * 255 * 70000), 1e-3)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cascadelake", r"vpdpbusd\s+%zmm(\d+), %zmm(\d+), %zmm\d+"),
        ("znver4", r"vpdpbusd\s+%zmm(\d+), %zmm(\d+), %zmm\d+"),
        ("alderlake", r"vpdpbusd\s+%ymm(\d+), %ymm(\d+), %ymm\d+"),
    ],
)
def test_the_inner_loop_with_vnni(target, instruction, tmp_path, monkeypatch):
    """Few machines can run this code, so it is read: the unsigned operand is the input's, and nothing is spilled."""
    monkeypatch.setenv("FERRULE_DUMP", str(tmp_path))
    body = rounded(f"matmul({rounded('x', 'i8')}, {weights(256, 64, axis=1)})", "i8")
    (tmp_path / "model.txt").write_bytes(program("x: f32[120, 256]", body))
    command = ["compile", tmp_path / "model.txt", "-o", tmp_path / "model.frl", "--target", target]
    subprocess.run([sys.executable, "-m", "ferrule", *command], check=True)
    blocks = re.split(r"^\.LBB\w+:", next(tmp_path.rglob("*.s")).read_text(), flags=re.MULTILINE)
    loop = re.split(r"\n\s+j\w+\s", max(blocks, key=lambda block: block.count("vpdpbusd")))[0]

    assert len(re.findall(instruction, loop)) >= 24
    assert "%rsp" not in loop
    is_broadcast = {}
    for line in loop.splitlines():
        if product := re.search(instruction, line):
            signed, unsigned = product.groups()
            assert (is_broadcast[signed], is_broadcast[unsigned]) == (False, True)
        elif load := re.search(r"(\w+)\s+\S*\(.*\), %[yz]mm(\d+)", line):
            is_broadcast[load[2]] = "broadcast" in load[1]


@pytest.mark.usefixtures("schedule")
def test_the_padding_of_bytes_reads_nothing(tmp_path, monkeypatch):
    """Of a row's 16 lanes, the second half is never on the input, and at first lies before it."""
    monkeypatch.setenv("FERRULE_GUARD_PAGES", "start")
    body = "pad(quantize(x, f32(0.5), i8(0)), i8(0), [0, 1, 1, 0], [0, 0, 0, 2])"
    (tmp_path / "model.txt").write_bytes(program("x: f32[2, 24, 3, 7]", body))
    x = random.integers(-60, 60, (2, 24, 3, 7))
    np.savez(tmp_path / "in.npz", x=x.astype(np.float32))
    command = ["run", tmp_path / "model.txt", "-i", tmp_path / "in.npz", "-o", tmp_path / "out.npz"]
    subprocess.run([sys.executable, "-m", "ferrule", *command], check=True)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npz")["y"], np.pad(2 * x, [(0, 0), (1, 0), (1, 0), (0, 2)]))
