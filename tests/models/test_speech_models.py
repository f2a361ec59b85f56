import json

import numpy as np
import pytest
from checked_model import CheckedModel
from real_inputs import tokenizer
from spectra import check_sounds_alike, log_mel

from bench import catalog
from bench.agreement import check_agreement
from bench.samples import kokoro_style, phonemes, piper_feed, speech
from bench.sources import from_hub, from_package, from_pytorch

SENTENCES = "Thank you very much for your attention.", "Hello, how are you today?"
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # start, English, transcribe, no timestamps
WHISPER_END = 50257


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


def test_kokoro_sounds_as_in_onnx_runtime():
    """The samples themselves differ, since the model reads the phases of bins that hold only rounding noise."""
    path = catalog.kokoro()
    codes = json.loads(from_hub(catalog.KOKORO, "tokenizer.json").read_bytes())["model"]["vocab"]
    settings = {"style": kokoro_style(path), "speed": np.ones(1, np.float32)}
    model = CheckedModel(path)
    for text in SENTENCES:
        feed = settings | {"input_ids": np.array([[0, *(codes[letter] for letter in phonemes(text)), 0]])}
        (ours,), (theirs,) = model.run_both(feed, feed)
        assert ours.shape == theirs.shape
        check_sounds_alike(ours[0], theirs[0], 24000)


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
