import json

import numpy as np
import onnx
import pytest
from checked_model import CheckedModel
from numpy.lib.stride_tricks import sliding_window_view
from real_inputs import phonemes, resample, speech, tokenizer

from bench import catalog
from bench.agreement import check_agreement
from bench.samples import piper_feed
from bench.sources import from_hub, from_package, from_pytorch

SENTENCES = "Thank you very much for your attention.", "Hello, how are you today?"
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # start, English, transcribe, no timestamps
WHISPER_END = 50257
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"


def speech_probabilities(model, sounds, rate):
    """Streams the sounds through Silero VAD in chunks of 32 ms. Each engine carries its own state."""
    step = rate * 32 // 1000
    context = step // 8
    state = reference_state = np.zeros((2, len(sounds), 128), np.float32)
    ours, theirs = [], []
    for start in range(0, sounds.shape[1] - step - context, step):
        feed = {"input": sounds[:, start : start + context + step].copy(), "sr": np.array(rate)}
        outputs, expected = model.run_both(feed | {"state": state}, feed | {"state": reference_state})
        (probability, state), (reference_probability, reference_state) = outputs, expected
        check_agreement([state], [reference_state])
        ours.append(probability)
        theirs.append(reference_probability)
    check_agreement([np.hstack(ours)], [np.hstack(theirs)])
    return np.hstack(ours)


# The older release is built very differently: from LSTM nodes inside nested Ifs whose branches differ in rank.
@pytest.mark.parametrize("release", [catalog.SILERO_VAD, "silero-vad==6.2.0"])
def test_silero_vad_streams_with_its_state(release):
    model = CheckedModel(from_package(release, "silero_vad/data/silero_vad.onnx"))
    for batch, rate in (1, 16000), (3, 16000), (2, 8000):
        sounds = np.stack([speech(SENTENCES[0], rate) / (1 + row) for row in range(batch)])
        probabilities = speech_probabilities(model, sounds, rate)
        assert probabilities[:, :10].max() < 0.5  # the silence before the speech
        assert np.median(probabilities[:, 20:60], axis=1).min() > 0.5


def test_piper_speaks_for_as_long_as_the_text():
    model = CheckedModel(catalog.piper())
    lengths = []
    for text in "Yes.", SENTENCES[0], " ".join(SENTENCES):
        (sound,) = model.run(piper_feed(phonemes(text), catalog.piper_settings()))
        assert np.abs(sound).max() > 0.05
        lengths.append(sound.size)
    assert lengths[0] < lengths[1] < lengths[2]


def log_mel(sound):
    """Whisper's features: 80 bands, every 10 ms, of 30 seconds at 16 kHz."""
    padded = np.pad(np.pad(sound, (0, 30 * 16000 - len(sound))), 200, "reflect")
    frames = sliding_window_view(padded, 400)[::160][:3000]
    power = np.abs(np.fft.rfft(frames * np.hanning(401)[:-1])) ** 2

    # Slaney's scale is linear up to 15 mel at 1 kHz, and logarithmic above.
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(8) / log_step, 82)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp(log_step * (mels - 15)))
    frequencies = np.fft.rfftfreq(400, 1 / 16000)
    bands = [np.interp(frequencies, corners, [0, 2 / np.ptp(corners), 0]) for corners in sliding_window_view(edges, 3)]

    levels = np.log10(np.maximum(bands @ power.T, 1e-10))
    return ((np.maximum(levels, levels.max() - 8) + 4) / 4).astype(np.float32)


def kokoro_voice(path):
    """A style vector that gives speech, worked out from the weights so that no voice file is needed.

    A random one gives noise far past full scale. Training moves the weights W of a layer that reads the style by the
    change in its bias b times the style, so b @ W points toward the average voice. Each half has its own layers.
    """
    graph = onnx.load(path).graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    halves = []
    for half in "/decoder/Slice_output_0", "/encoder/Slice_output_0":
        layers = [node.input[1:] for node in graph.node if node.op_type == "Gemm" and node.input[0] == half]
        arrays = [[onnx.numpy_helper.to_array(weights[name]) for name in layer] for layer in layers]
        direction = sum(bias @ matrix for matrix, bias in arrays)
        halves.append(direction / np.linalg.norm(direction))
    return np.hstack(halves)[None]


def mel_decibels(sound, rate):
    """Whisper's features in decibels, without the silence that pads them."""
    return 40 * log_mel(resample(sound, rate, 16000))[:, : len(sound) * 100 // rate]


def test_kokoro_sounds_as_in_onnx_runtime():
    """The samples themselves differ, since the model reads the phases of bins that hold only rounding noise."""
    path = from_hub(KOKORO, "onnx/model.onnx")
    codes = json.loads(from_hub(KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    settings = {"style": kokoro_voice(path), "speed": np.ones(1, np.float32)}
    model = CheckedModel(path)
    for text in SENTENCES:
        feed = settings | {"input_ids": np.array([[0, *(codes[letter] for letter in phonemes(text)), 0]])}
        (ours,), (theirs,) = model.run_both(feed, feed)
        assert ours.shape == theirs.shape
        assert 0.05 < np.abs(ours).max() < 1
        assert abs(20 * np.log10(ours.std() / theirs.std())) <= 1.2
        assert np.abs(mel_decibels(ours[0], 24000) - mel_decibels(theirs[0], 24000)).mean() <= 1.2


def test_whisper_transcribes(exporter):
    encoder = CheckedModel(from_pytorch("whisper-encoder", exporter))
    decoder = CheckedModel(from_pytorch("whisper-decoder", exporter))
    words = tokenizer("openai/whisper-tiny")
    for sentences in SENTENCES[:1], SENTENCES:
        (encoded,) = encoder.run({"features": np.stack([log_mel(speech(sentence)) for sentence in sentences])})
        ids = np.array([WHISPER_PROMPT] * len(sentences))
        while ids.shape[1] < 24 and not (ids == WHISPER_END).any(1).all():
            (logits,) = decoder.run({"input_ids": ids, "encoded": encoded})
            ids = np.hstack([ids, logits[:, -1:].argmax(-1)])
        for sentence, row in zip(sentences, ids.tolist(), strict=True):
            assert words.decode(row[len(WHISPER_PROMPT) : row.index(WHISPER_END)]).strip() == sentence
