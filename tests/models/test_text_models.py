import json

import numpy as np
import pytest
from checked_model import CheckedModel
from real_inputs import REPOSITORY, tokenizer

from bench import catalog
from bench.agreement import check_agreement
from bench.samples import GPT2_CACHE_ENTRIES, encoder_feed, gpt2_feed, magika_feed
from bench.sources import from_pytorch

SENTENCES = (
    "A man is playing a guitar on the street.",
    "Somebody performs music outdoors.",
    "The central bank raised interest rates for the third time this year, citing persistent inflation.",
)


@pytest.fixture(scope="module")
def wordpiece():
    return tokenizer("google-bert/bert-base-uncased")  # MiniLM has the same vocabulary


@pytest.fixture(scope="module")
def padded_prose(wordpiece):
    """Makes a feed of the given size from passages of the licence. Each row is shorter than the one before."""
    tokens = wordpiece.encode((REPOSITORY / "LICENSE").read_text()).ids

    def make(batch, length):
        return encoder_feed([tokens[100 * row :][: max(1, length * (batch - row) // batch)] for row in range(batch)])

    return make


@pytest.fixture(scope="module")
def minilm():
    """Shared by the tests below, so one compile has to serve them all."""
    return CheckedModel(catalog.minilm())


def test_minilm_finds_the_similar_sentence(minilm, wordpiece):
    feed = encoder_feed([wordpiece.encode(sentence).ids for sentence in SENTENCES])
    (states,) = minilm.run(feed)
    embeddings = (states * feed["attention_mask"][..., None]).sum(1)
    guitar, music, bank = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)
    assert guitar @ music > guitar @ bank + 0.2


@pytest.mark.parametrize("batch", range(1, 9))
def test_minilm_agrees_at_every_batch_size(minilm, padded_prose, batch):
    for length in 1, 2, 3, 7, 16, 33, 128, 512:
        minilm.run(padded_prose(batch, length))


def test_minilm_agrees_at_every_length(minilm, padded_prose):
    for length in range(1, 513):
        feed = padded_prose(1, length)
        feed["attention_mask"][:, length - length // 5 :] = 0
        minilm.run(feed)


def test_bert_agrees(exporter, wordpiece, padded_prose):
    model = CheckedModel(from_pytorch("bert", exporter))
    model.run(encoder_feed([wordpiece.encode(sentence).ids for sentence in SENTENCES]))
    for batch, length in (1, 1), (1, 128), (4, 37), (2, 300):
        model.run(padded_prose(batch, length))


def generate(model, prompts, count):
    """Greedy tokens. Each engine keeps its own cache, so an error would build up as it does in real use."""
    ids = np.array(prompts)
    cache = reference_cache = [np.zeros((len(ids), 12, 0, 64), np.float32)] * len(GPT2_CACHE_ENTRIES)
    generated = []
    for _ in range(count):
        outputs, expected = model.run_both(gpt2_feed(ids, cache), gpt2_feed(ids, reference_cache))
        check_agreement(outputs, expected)
        (logits, *cache), (reference_logits, *reference_cache) = outputs, expected
        ids = logits[:, -1:].argmax(-1)
        np.testing.assert_array_equal(ids, reference_logits[:, -1:].argmax(-1))
        generated.append(ids)
    return np.hstack(generated).tolist()


def test_gpt2_generates_with_a_growing_cache(exporter):
    model = CheckedModel(from_pytorch("gpt2", exporter))
    words = tokenizer("openai-community/gpt2")
    (tokens,) = generate(model, [words.encode("The days of the week are Monday, Tuesday,").ids], 64)
    assert words.decode(tokens).startswith(" Wednesday, Thursday, Friday")

    counting, spelling = generate(model, [words.encode(text).ids for text in ("1 2 3 4 5", "A B C D E")], 3)
    assert (words.decode(counting), words.decode(spelling)) == (" 6 7 8", " F G H")


def test_magika_names_file_types():
    model = CheckedModel(catalog.magika())
    labels = json.loads(catalog.magika().with_name("config.min.json").read_text())["target_labels_space"]
    files = {
        "python": "bench/race.py",
        "cmake": "CMakeLists.txt",
        "toml": "pyproject.toml",
        "shell": "scripts/install-debian-packages",
    }
    for kinds in ["python"], list(files), ["toml", "shell"]:
        (scores,) = model.run(magika_feed([(REPOSITORY / files[kind]).read_bytes() for kind in kinds]))
        assert [labels[index] for index in scores.argmax(1)] == kinds
