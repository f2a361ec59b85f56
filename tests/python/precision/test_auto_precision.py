"""precision="auto". Its choice follows from times, which are estimated here so that no test hangs on a clock."""

import pickle
import platform

import numpy as np
import pytest
from command import cli
from onnx_text import parse

import ferrule

WIDTH = 512


@pytest.fixture(autouse=True)
def estimated_times(monkeypatch):
    monkeypatch.setenv("FERRULE_ESTIMATE_TIMES", "1")


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def named(model):
    for node in model.graph.node:
        node.name = node.output[0]
    return model.SerializeToString()


def weights(seed):
    return noise(WIDTH, WIDTH, seed=seed) / np.float32(WIDTH**0.5)


def perceptron():
    text = f"""g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        first = Gemm<transB=1>(x, a, bias)
        hidden = Relu(first)
        y = MatMul(hidden, b)
    }}"""
    return named(parse(text, a=weights(1), b=weights(2), bias=noise(WIDTH)))


def rows(count, start=100):
    return [{"x": noise(48, WIDTH, seed=seed)} for seed in range(start, start + count)]


def load(source, samples, **options):
    return ferrule.load(source, precision="auto", samples=samples, threads=1, **options)


def error_of(model, source, feed):
    a, b = (each.run(feed)["y"].astype(float).ravel() for each in (model, ferrule.load(source)))
    return 1 - a @ b / np.sqrt((a @ a) * (b @ b))


def chosen(model):
    return {layer["name"]: layer["precision"] for layer in model.report()["precision"]["layers"]}


def test_it_reports_what_it_measured(capsys):
    samples = rows(4)
    model = load(perceptron(), iter(samples), tolerance=0.01)
    facts = model.report()["precision"]
    assert chosen(model) == {"first": "int8", "y": "int8"}
    assert (facts["calibration_samples"], facts["held_aside_samples"], facts["tolerance"]) == (3, 1, 0.01)
    assert facts["held_aside_error"] == pytest.approx(error_of(model, perceptron(), samples[-1]), rel=1e-3)
    printed = capsys.readouterr()
    assert printed.out == ""
    for part in ("calibrating", 'int8     Gemm "first"', "held aside", f"{facts['speedup']:.2f}x"):
        assert part in printed.err


def test_whatever_the_clock_says_the_tolerance_holds(monkeypatch):
    monkeypatch.delenv("FERRULE_ESTIMATE_TIMES")
    model = load(perceptron(), rows(4), tolerance=0.001)
    assert error_of(model, perceptron(), rows(1, start=7)[0]) <= 0.001


def test_the_result_serves_any_size_and_saves(tmp_path):
    model = load(perceptron(), rows(4))
    model.save(tmp_path / "model.frl")
    for count in (1, 7, 130):
        feed = {"x": noise(count, WIDTH)}
        assert 0 < error_of(model, perceptron(), feed) < 0.003
        for copy in (ferrule.load(tmp_path / "model.frl"), pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(copy.run(feed)["y"], model.run(feed)["y"])
    assert model.report()["compiles"] == 1


def test_a_sensitive_layer_alone_stays_in_float32():
    # The second layer's result is small beside the two terms that it is the difference of.
    text = f"""g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{
        sturdy = MatMul(x, a)
        frail = MatMul(x, b)
        kept = MatMul(x, c)
        difference = Sub(frail, kept)
        y = Add(sturdy, difference)
    }}"""
    source = named(parse(text, a=weights(1), b=100 * weights(2) + weights(3), c=100 * weights(2)))
    model = load(source, rows(4), tolerance=0.002, keep_float32=["kept"])
    assert chosen(model) == {"sturdy": "int8", "frail": "float32", "kept": "float32"}
    assert error_of(model, source, {"x": noise(9, WIDTH)}) < 0.002


def test_a_tolerance_that_nothing_meets_gives_float32():
    model = load(perceptron(), rows(2), tolerance=1e-12)
    assert set(chosen(model).values()) == {"float32"}
    assert model.report()["precision"]["speedup"] == 1
    feed = rows(1)[0]
    np.testing.assert_array_equal(model.run(feed)["y"], ferrule.load(perceptron()).run(feed)["y"])


def test_a_channel_of_outliers_does_not_coarsen_the_rest():
    gains = np.ones(WIDTH, np.float32)
    gains[7] = 60
    text = f"g (float[n, {WIDTH}] x) => (float[n, {WIDTH}] y) {{ y = MatMul(x, w) }}"
    source = named(parse(text, w=weights(1) / gains[:, None]))
    samples = [{"x": sample["x"] * gains} for sample in rows(5)]
    model = load(source, samples[:4], tolerance=0.002)
    assert chosen(model) == {"y": "int8"}
    assert error_of(model, source, samples[4]) < 0.002


def test_convolutions_with_padding_groups_pooling_and_a_residual():
    text = """g (float[n, 128, h, w] x) => (float[n, 256, p, q] y) {
        stem = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, a, bias)
        active = Relu(stem)
        pooled = MaxPool<kernel_shape=[2, 2]>(active)
        inner = Conv<pads=[1, 0, 0, 1], group=2>(pooled, b)
        outer = Conv(inner, c)
        y = Add(outer, pooled)
    }"""
    shapes = {"a": (256, 128, 3, 3), "b": (256, 128, 2, 2), "c": (256, 256, 1, 1)}
    kernels = {name: noise(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in shapes.items()}
    source = named(parse(text, bias=noise(256), **kernels))
    model = load(source, [{"x": 1 + noise(1, 128, 24, 24, seed=seed)} for seed in range(4)])
    assert "int8" in chosen(model).values()
    assert error_of(model, source, {"x": 1 + noise(2, 128, 7, 13, seed=9)}) < 0.003


def test_a_later_variant_gets_the_same_choice():
    text = f"""g (float[n, {WIDTH}] x, float[n] other) => (float[n, {WIDTH}] y, float[n] z) {{
        y = MatMul(x, w)
        z = Neg(other)
    }}"""
    model = load(named(parse(text, w=weights(1))), [sample | {"other": noise(48)} for sample in rows(2)])
    x = noise(5, WIDTH)
    first, later = (model.run({"x": x, "other": noise(count)})["y"] for count in (5, 3))
    assert chosen(model) == {"y": "int8"}
    assert model.report()["compiles"] == 2
    np.testing.assert_array_equal(later, first)


def test_samples_may_need_variants_of_their_own():
    text = f"""g (float[n, {WIDTH}] x, int64[k] axes) => (float[] y) {{
        product = MatMul(x, w)
        y = Unsqueeze(product, axes)
    }}"""
    source = named(parse(text, w=weights(1)))
    samples = [sample | {"axes": np.arange(1 + i % 2)} for i, sample in enumerate(rows(4))]
    assert 0 < error_of(load(source, samples), source, samples[0] | {"axes": np.arange(3)}) < 0.003


def test_the_cache_tells_samples_and_tolerances_apart(capsys):
    def searches(*arguments, **options):
        model = load(perceptron(), *arguments, **options)
        printed = capsys.readouterr().err
        assert "speed-up" in printed
        return "calibrating" in printed, model.report()

    _, first = searches(rows(2))
    assert searches(rows(2)) == (False, first | {"compiles": 0})
    assert searches(rows(2, start=101))[0]
    assert searches(rows(2), tolerance=0.02)[0]


def test_a_model_with_no_products_is_left_alone():
    source = named(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    model = load(source, [{"x": noise(3)}] * 2)
    assert chosen(model) == {}
    np.testing.assert_array_equal(model.run({"x": noise(4)})["y"], -noise(4))


def test_the_commands_take_samples(tmp_path):
    path, saved = tmp_path / "model.onnx", tmp_path / "model.frl"
    path.write_bytes(perceptron())
    flags = ["--precision", "auto", "--tolerance", "0.02", "--threads", "1"]
    for i, sample in enumerate(rows(2)):
        np.savez(tmp_path / f"{i}.npz", **sample)
        flags += ["--samples", tmp_path / f"{i}.npz"]
    assert "2 in int8" in cli("compile", path, "-o", saved, *flags).stderr
    assert 0 < error_of(ferrule.load(saved), perceptron(), rows(1)[0]) < 0.02
    for command in ("run", "inspect", "verify"):
        assert "2 in int8" in cli(command, path, "-i", tmp_path / "0.npz", *flags).stderr
    assert "expected a number" in cli("run", path, "--tolerance", "small", status=2).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": None}, "at least 2 samples.* has 0"),
        ({"samples": rows(1)}, "at least 2 samples.* has 1"),
        ({"samples": rows(1)[0]}, "a list with a dict for each run"),
        ({"samples": [noise(1, WIDTH)] * 2}, r"samples\[0\] must be a dict"),
        ({"samples": [*rows(1), {"z": noise(1, WIDTH)}]}, r'samples\[1\]: .*"z"'),
        ({"samples": [*rows(1), {}]}, r'samples\[1\]: .*"x"'),
        ({"samples": [*rows(1), {"x": noise(1, 3)}]}, r'samples\[1\]: .*"x"'),
        ({"samples": [*rows(1), {"x": noise(1, WIDTH) * np.nan}]}, r'samples\[1\]: the input "x" holds a NaN'),
        ({"samples": [*rows(1), {"x": noise(1, WIDTH) * np.inf}]}, r"samples\[1\]: .*NaN even in float32"),
        *(({"tolerance": bad}, "above 0 and below 1") for bad in (0, -0.1, 1, float("nan"), float("inf"))),
        ({"tolerance": "0.01"}, "must be a number"),
        ({"precision": "float32"}, 'are for precision "auto"'),
        ({"keep_float32": ["frist"]}, "neither an operator nor a node"),
        ({"target": "host,x86-64-v2"}, "one target"),
        ({"backends": ["auto"]}, "no backends"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(perceptron(), **{"precision": "auto", "samples": rows(2), **options})


def test_a_target_that_cannot_run_here_is_refused(tmp_path):
    foreign = "cortex-a76" if platform.machine() == "x86_64" else "x86-64-v3"
    path, sample = tmp_path / "model.onnx", tmp_path / "sample.npz"
    path.write_bytes(perceptron())
    np.savez(sample, **rows(1)[0])
    flags = ["--precision", "auto", "--samples", sample, "--samples", sample, "--target", foreign]
    assert "cannot run the target" in cli("compile", path, "-o", tmp_path / "model.frl", *flags, status=1).stderr
