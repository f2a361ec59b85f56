"""Unmodified packages, as bench/clients uses them, give the same answers under `ferrule exec` as on ONNX Runtime."""

from pathlib import Path

import numpy as np
import pytest
from spectra import check_sounds_alike

from bench.agreement import TOLERANCE, check_agreement, check_as_close
from bench.drop_in.files import SPOKEN
from bench.drop_in.run import run_client
from bench.samples import LINES


def real_engine_in(outcome):
    """ONNX Runtime's native module and its C library. sherpa-onnx's own copy is apart, since it is always mapped."""
    return [file for file in outcome.libraries if "/site-packages/onnxruntime/capi/" in file]


def check_same_answer(ours, usual):
    """Floats must be within the usual tolerance, and all else equal."""
    assert ours.keys() == usual.keys()
    for field, expected in usual.items():
        if np.array(expected).dtype.kind == "f":
            check_agreement([np.array(ours[field])], [np.array(expected)])
        else:
            assert ours[field] == expected


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def run_both(cache):
    """Runs a client on Ferrule, which must run the given number of sessions, and on ONNX Runtime."""

    def run(client, sessions=1):
        ours, usual = run_client(client, cache), run_client(client)
        assert len(ours.models("ran")) == sessions, ours.log
        assert set(ours.models("ran")) <= set(ours.models("loaded"))
        assert real_engine_in(ours) == []
        assert usual.models("loaded") == []
        assert real_engine_in(usual) or any(Path(file).name == "libonnxruntime.so" for file in usual.libraries)
        return ours.answer, usual.answer

    return run


@pytest.fixture
def agreed_answer(run_both):
    def get(client, sessions=1):
        ours, usual = run_both(client, sessions)
        check_same_answer(ours, usual)
        return ours

    return get


@pytest.mark.parametrize(
    ("client", "sessions"), [("sentence-transformers", 1), ("fastembed", 1), ("fastembed-parallel", 2)]
)
def test_embeddings(agreed_answer, client, sessions):
    """With `parallel=2`, fastembed's sessions are in its two worker processes alone."""
    weather, sunshine, stadium = np.array(agreed_answer(client, sessions)["embeddings"][:3])
    assert weather @ sunshine > weather @ stadium


def test_optimum_continues_a_text(agreed_answer):
    assert len(agreed_answer("optimum-gpt2")["text"].split()) > 20


def test_optimum_translates_through_io_binding(agreed_answer):
    assert agreed_answer("optimum-t5", sessions=2)["texts"][1] == "Es ist so sonnig draußen!"


@pytest.mark.parametrize("client", ["optimum-whisper", "onnx-asr"])
def test_whisper_transcribes(agreed_answer, client):
    assert agreed_answer(client, sessions=2)["text"] == " ".join(SPOKEN)


def test_genai_answers(agreed_answer):
    assert "Paris" in agreed_answer("genai")["text"]


def test_genai_with_4_bit_weights_is_as_close_to_the_float_model(run_both):
    """This model rounds its activations to 8 bits, so two right engines may soon choose different words."""
    ours, usual = run_both("genai-4bit")
    exact = run_client("genai").answer
    check_as_close(*([np.array(answer["first_logits"])] for answer in (ours, usual, exact)))
    assert ours["text"].startswith("The capital of France")


@pytest.mark.parametrize("client", ["piper-tts", "sherpa-piper"])
def test_piper_speaks(agreed_answer, client):
    sound = agreed_answer(client)
    assert len(sound["samples"]) > 2 * sound["rate"]
    assert np.abs(sound["samples"]).max() > 0.05


def test_kokoro_speaks(run_both):
    """The samples themselves differ, since the model reads the phases of bins that hold only rounding noise."""
    ours, usual = run_both("kokoro-onnx")
    check_sounds_alike(np.array(ours["samples"]), np.array(usual["samples"]), usual["rate"])


@pytest.mark.parametrize("client", ["faster-whisper", "silero-vad", "sherpa-vad"])
def test_voice_detection(agreed_answer, client):
    assert len(agreed_answer(client)["spans"]) >= len(SPOKEN)


def test_rapidocr(agreed_answer):
    assert agreed_answer("rapidocr", sessions=3)["texts"] == [*LINES, LINES[1]]


def test_rembg(run_both):
    """The mask is cut to bytes and then enlarged, so a last bit can move a pixel by a level or two."""
    ours, usual = (np.array(answer["alpha"]) for answer in run_both("rembg"))
    assert usual.std() > 10
    assert np.abs(ours - usual).max() <= 2
    assert np.mean(ours != usual) < 0.01


def test_insightface(run_both):
    """Its detector runs at two sizes, with a session for each."""
    ours, usual = run_both("insightface", sessions=3)
    # A face is cut out at its keypoints and rounded to bytes, so a last bit changes the pixels that are embedded.
    cosines = np.sum(np.multiply(ours.pop("normed_embedding"), usual.pop("normed_embedding")), axis=1)
    assert len(cosines) > 1
    assert cosines.min() > 1 - TOLERANCE
    check_same_answer(ours, usual)


def test_nudenet(agreed_answer):
    assert agreed_answer("nudenet")["class"] == ["FACE_FEMALE"]


def test_ultralytics(agreed_answer):
    assert len(agreed_answer("ultralytics")["classes"]) > 1


def test_magika(agreed_answer):
    assert agreed_answer("magika")["labels"] == ["python", "cmake", "toml"]
