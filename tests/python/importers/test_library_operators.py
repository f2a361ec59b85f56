"""The operators that call the runtime's library, and the random ones."""

import numpy as np
import pytest
from one_node import Fed, check, floats, normal, one_node, random
from onnx import TensorProto
from onnx_text import parse

import ferrule


def number(name):
    return Fed(1, dtype=np.int64, make=lambda shape, sizes: sizes[name])


def few_values(*shape, dtype=np.float32):
    return Fed(*shape, dtype=dtype, make=lambda shape, sizes: random.integers(-2, 2, shape))


def strings(values):
    return np.array(values, object)


def run_once(op, *arrays, **options):
    inputs = [Fed(*x.shape, dtype=x.dtype) for x in arrays]
    outputs = ferrule.load(one_node(op, inputs, **options)).run({f"x{i}": x for i, x in enumerate(arrays)})
    return outputs["y"] if len(outputs) == 1 else list(outputs.values())


@pytest.mark.parametrize(("largest", "dtype"), [(1, np.float32), (0, np.int64)])
def test_top_k_breaks_ties_by_position(largest, dtype):
    sizes = [{"n": 300, "k": 3}, {"n": 9, "k": 9}, {"n": 20, "k": 0}, {"n": 20, "k": 11}]
    check("TopK", [few_values(2, "n", 3, dtype=dtype), number("k")], sizes, outputs=("y", "i"), axis=1, largest=largest)


def test_top_k_counts_nan_as_largest_and_refuses_too_many():
    x = floats([1, np.nan, -np.inf, -0.0, 0.0, np.inf])
    assert run_once("TopK", x, np.array([6]), outputs=("y", "i"))[1].tolist() == [1, 5, 0, 3, 4, 2]
    with pytest.raises(ferrule.InputError, match="k is 7, and the axis has 6"):
        run_once("TopK", x, np.array([7]), outputs=("y", "i"))


@pytest.mark.parametrize("settings", [{}, {"sorted": 0}, {"axis": 0}, {"axis": -1, "sorted": 0}], ids=str)
def test_unique(settings):
    check("Unique", [few_values("n", 2)], [{"n": 30}, {"n": 1}], outputs=("y", "i", "inverse", "counts"), **settings)


@pytest.mark.parametrize("centres", [0, 1])
def test_non_max_suppression(centres):
    boxes = Fed(2, "n", 4, make=lambda shape, sizes: random.random(shape))
    inputs = [boxes, Fed(2, 3, "n"), number("limit"), floats([0.3]), floats([-0.5])]
    sizes = [{"n": 50, "limit": 4}, {"n": 80, "limit": 2**62}, {"n": 5, "limit": 0}]
    check("NonMaxSuppression", inputs, sizes, center_point_box=centres)


def test_determinants():
    model = ferrule.load(one_node("Det", [Fed("b", "n", "n", dtype=np.float64)]))
    for x in (random.standard_normal((3, 7, 7)), np.ones((1, 3, 3)), np.ones((2, 0, 0)), np.eye(4)[None, ::-1]):
        np.testing.assert_allclose(model.run({"x0": x})["y"], np.linalg.det(x), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("parts", "settings", "transform"),
    [
        (2, {}, np.fft.fft),
        (2, {"inverse": 1}, np.fft.ifft),
        (1, {"onesided": 1}, np.fft.rfft),
        (2, {"inverse": 1, "onesided": 1}, np.fft.irfft),
    ],
    ids=["fft", "ifft", "rfft", "irfft"],
)
def test_fourier_transforms_of_any_length(parts, settings, transform):
    model = ferrule.load(one_node("DFT", [Fed(2, "n", parts, dtype=np.float64), Fed(dtype=np.int64)], **settings))
    for given, length in [(1, 1), (8, 8), (10, 7), (5, 12), (400, 400), (65537, 65537)]:
        x = random.standard_normal((2, given, parts))
        y = model.run({"x0": x, "x1": np.array(length)})["y"]
        expected = transform(x @ [1, 1j] if parts == 2 else x[..., 0], length)
        np.testing.assert_allclose(y @ [1, 1j][: y.shape[-1]], expected, atol=1e-9)
    assert model.report()["compiles"] == 1


def test_short_time_fourier_transform():
    """Against NumPy in float64, because ONNX Runtime's own error can pass the tolerance."""
    window = normal(20)

    def transform(feed):
        frames = np.lib.stride_tricks.sliding_window_view(feed["x0"][..., 0].astype(np.float64), 20, axis=1)[:, ::5]
        spectra = np.fft.rfft(frames * window)
        return [floats(np.stack([spectra.real, spectra.imag], axis=-1))]

    check("STFT", [Fed(2, "n", 1), np.array(5), window], [{"n": 20}, {"n": 64}], reference=lambda model: transform)


def test_strings_pass_through_kernels_and_loops():
    model = parse(
        """m (string[n] words, int64 count) => (string[] last, string[] seen) {
            last, seen = Loop (count, , words) <body = b (int64 i, bool go, string[] a) => (bool go, string[] b, string[] c) {
                b = StringConcat (a, suffix)
                c = Gather (a, i)
            }>
        }""",  # noqa: E501
        suffix=strings("é"),
    )
    outputs = ferrule.load(model).run({"words": strings(["a", "", "c"]), "count": np.array(3)})
    assert outputs["last"].tolist() == ["aééé", "ééé", "cééé"]
    assert outputs["seen"].tolist() == ["a", "é", "céé"]


def test_numbers_survive_a_trip_through_text():
    for x in (floats([0.1, -3e-20, 5, np.nan, -np.inf]), np.array([2**63 - 1, -7]), np.array([2**64 - 1], np.uint64)):
        text = run_once("Cast", x, to=TensorProto.STRING)
        np.testing.assert_array_equal(run_once("CastLike", text, x), x, strict=True)
    assert run_once("Cast", strings(["+INF", "1e2", " 100.5"]), to=TensorProto.FLOAT).tolist() == [np.inf, 100, 100.5]
    with pytest.raises(ferrule.InputError, match='"1x" is not a number'):
        run_once("Cast", strings(["1x"]), to=TensorProto.INT32)


def test_case_changes_beyond_ascii():
    y = run_once("StringNormalizer", strings(["Über", "ÉTÉ", "да😀"]), case_change_action="UPPER", stopwords=["été"])
    assert y.tolist() == ["ÜBER", "ДА😀"]


def test_patterns_match_characters_and_take_linear_time():
    assert run_once("RegexFullMatch", strings(["é1", "éé1"]), pattern=r".\d").tolist() == [True, False]
    texts = strings(["a" * 200_000, "a" * 200_000 + "B"])
    assert run_once("RegexFullMatch", texts, pattern="(?i)(a+)+b").tolist() == [False, True]
    for pattern in (r"\pL", "(a", "(a?){40000}"):
        with pytest.raises(ferrule.UnsupportedError, match="cannot be used"):
            run_once("RegexFullMatch", texts, pattern=pattern)


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngrams_of_strings(mode):
    words = Fed(2, "n", dtype=object, make=lambda shape, sizes: random.choice(["a", "b", "c", "d"], shape))
    settings = {"pool_strings": list("bcabbaabcabb"), "ngram_counts": [0, 2, 6], "ngram_indexes": [5, 4, 3, 2, 1, 0]}
    settings |= {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 2, "weights": [1.0, 2, 3, 4, 5, 6]}
    check("TfIdfVectorizer", [words], [{"n": 40}, {"n": 2}], mode=mode, **settings)


NOISE = """m (float[n] x, int64 count) => (float[] a, float[] b, float[] fixed, float[] trips) {
    a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
    b = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
    fixed = RandomUniform <shape = [4], low = 5.0, high = 6.0> ()
    trips = Loop (count, ) <body = body (int64 i, bool go) => (bool go, float[] r) { r = RandomUniformLike (x) }>
}"""


def noise(runs, **options):
    model = ferrule.load(parse(NOISE), **options)
    return [model.run({"x": np.zeros(100_000, np.float32), "count": np.array(2)}) for _ in range(runs)]


def test_random_numbers_have_their_distribution_and_never_repeat():
    first, second = noise(2, seed=0)
    np.testing.assert_allclose([first["a"].mean(), first["a"].std()], [3, 2], atol=0.03)
    np.testing.assert_allclose(np.histogram(first["trips"], 10, (0, 1))[0], 20_000, atol=600)
    streams = [first["a"], first["b"], second["a"], *first["trips"], np.roll(first["a"], 1)]
    np.testing.assert_allclose(np.corrcoef(streams), np.eye(len(streams)), atol=0.02)
    assert ((first["fixed"] >= 5) & (first["fixed"] < 6) & (first["fixed"] != second["fixed"])).all()


def test_a_seed_makes_runs_repeatable():
    np.testing.assert_equal(noise(2, seed=7, threads=1), noise(2, seed=7, threads=2))
    assert not np.array_equal(noise(1, seed=7)[0]["a"], noise(1, seed=8)[0]["a"])


def test_with_no_seed_no_run_repeats():
    assert not np.array_equal(noise(1, seed=7)[0]["a"], noise(1)[0]["a"])

    assert not np.array_equal(noise(1)[0]["a"], noise(1)[0]["a"])


def test_samples_follow_their_probabilities():
    chances = floats([[0.1, 0, 0.6, 0.3]])
    with np.errstate(divide="ignore"):
        samples = run_once("Multinomial", np.log(chances), sample_size=50_000, seed=1.0)
    np.testing.assert_allclose(np.bincount(samples[0]) / 50_000, chances[0], atol=0.01)
    np.testing.assert_allclose(
        run_once("Bernoulli", chances.repeat(50_000, 0), seed=1.0).mean(0), chances[0], atol=0.01
    )
