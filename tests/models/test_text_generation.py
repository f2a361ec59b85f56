"""TextGenerator against ONNX Runtime, and streams against state that is fed by hand."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from bench import catalog
from bench.drop_in import files

FLOAT32_EXPORTS = {
    "genai": lambda: files.from_genai_builder("fp32"),
    "optimum": lambda: files.from_optimum("HuggingFaceTB/SmolLM2-135M-Instruct", "text-generation"),
}
NEW_TOKENS = 8


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def reference_tokens(session, prompt, eos_tokens):
    """ONNX Runtime's greedy tokens, from an empty cache that is then fed back by hand."""
    inputs = {port.name for port in session.get_inputs()}
    outputs = [port.name for port in session.get_outputs()]
    past = {name: np.zeros((1, 3, 0, 64), np.float32) for name in inputs if name.startswith("past")}
    text, fresh = list(prompt), prompt
    for _ in range(NEW_TOKENS):
        feed = past | {"input_ids": np.array([fresh]), "attention_mask": np.ones((1, len(text)), np.int64)}
        if "position_ids" in inputs:
            feed["position_ids"] = np.arange(len(text) - len(fresh), len(text))[None]
        results = dict(zip(outputs, session.run(outputs, feed), strict=True))
        fresh = [int(results.pop("logits")[0, -1].argmax())]
        if fresh[0] in eos_tokens:
            break
        text += fresh
        past = {name.replace("present", "past_key_values"): cache for name, cache in results.items()}
    return text[len(prompt) :]


@pytest.mark.parametrize("export", FLOAT32_EXPORTS)
def test_greedy_tokens_equal_onnx_runtimes_over_turns_alone_and_in_a_batch(export):
    folder = FLOAT32_EXPORTS[export]()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    generator = ferrule.TextGenerator(folder, threads=1, cache=False)

    chats = [[], [{"role": "system", "content": "Be brief."}]]
    for questions in ("Name a fruit.", "What is two and two?"), ("Why?", "And twice that?"), ("Go on.", "Thanks!"):
        chats = [[*chat, user(question)] for chat, question in zip(chats, questions, strict=True)]
        prompts = [generator.encode(chat) for chat in chats]
        expected = [reference_tokens(session, prompt, generator.eos_tokens) for prompt in prompts]
        assert all(expected)
        assert len(prompts[0]) != len(prompts[1])

        # The batch left the second chat in the stream, which goes on with it and then rewinds for the first.
        assert list(generator.generate_tokens(prompts[1], max_tokens=NEW_TOKENS)) == expected[1]
        assert list(generator.generate_tokens(prompts[0], max_tokens=NEW_TOKENS)) == expected[0]
        pairs = list(generator.generate_tokens(prompts, max_tokens=NEW_TOKENS))
        assert [[token for index, token in pairs if index == row] for row in range(2)] == expected
        chats = [[*chat, assistant(generator.decode(answer))] for chat, answer in zip(chats, expected, strict=True)]


def test_a_chat_in_4_bits_answers_and_remembers():
    generator = ferrule.TextGenerator(files.from_genai_builder("int4"), threads=1, cache=False)
    chat = [user("What is the capital of France?")]
    answer = "".join(generator.generate(chat, max_tokens=30))
    assert "Paris" in answer
    chat += assistant(answer), user("And of Italy?")
    assert "Rome" in "".join(generator.generate(chat, max_tokens=30))


def check_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def logits_by_hand(model, encoded, steps):
    """A merged decoder returns the encoder's keys and values only from its first run."""
    states = [port for port in model.inputs if port.name.startswith("past")]
    past = {port.name: np.zeros((1, port.shape[1], 0, port.shape[3]), np.float32) for port in states}
    logits = []
    for ids in steps:
        feed = encoded | past | {"input_ids": np.array([ids]), "use_cache_branch": np.array([bool(logits)])}
        outputs = model.run(feed)
        for name, cache in outputs.items():
            if ".decoder." in name or (".encoder." in name and not logits):
                past[name.replace("present", "past_key_values")] = cache
        logits.append(outputs["logits"])
    return logits


@pytest.mark.parametrize(
    ("folder", "width", "start"),
    [
        (files.whisper, 384, [50258, 50259, 50359]),
        (lambda: files.from_optimum("google-t5/t5-small", "text2text-generation"), 512, [0]),
    ],
    ids=["whisper", "t5"],
)
def test_a_stream_of_a_merged_decoder_equals_feeding_by_hand(folder, width, start):
    model = ferrule.load(folder() / "decoder_model_merged.onnx", threads=1, cache=False)
    encoded = {"encoder_hidden_states": np.random.default_rng(0).normal(0, 0.3, (1, 20, width)).astype(np.float32)}
    if any(port.name == "encoder_attention_mask" for port in model.inputs):
        encoded["encoder_attention_mask"] = np.ones((1, 20), np.int64)

    def check(stream, before, steps):
        for ids, expected in zip(steps, logits_by_hand(model, encoded, before + steps)[len(before) :], strict=True):
            check_close(stream.run(encoded | {"input_ids": np.array([ids])})["logits"], expected)

    stream, steps = model.stream(), [start, [11], [500], [37]]
    check(stream, [], steps)
    assert stream.length == len(start) + 3
    copy = stream.copy()
    stream.rewind(len(start) + 1)
    check(stream, steps[:2], [[900], [8]])
    check(copy, steps, [[64], [1200]])
    stream.reset()
    check(stream, [], [start, [75]])


def test_a_stream_of_silero_vad_equals_feeding_by_hand():
    model = ferrule.load(catalog.silero_vad(), threads=1, cache=False)
    chunks = np.load(files.speech())[: 60 * 576].reshape(60, 1, 576).astype(np.float32)
    feeds = [{"input": chunk, "sr": np.array(16000)} for chunk in chunks]
    state, expected = np.zeros((2, 1, 128), np.float32), []
    for feed in feeds:
        probability, state = model.run(feed | {"state": state}).values()
        expected.append(probability)
    assert np.min(expected) < 0.1 and np.max(expected) > 0.9

    def run(stream, feeds):
        return [stream.run(feed)["output"] for feed in feeds]

    stream = model.stream()
    check_close(run(stream, feeds[:30]), expected[:30])
    copy = stream.copy()
    check_close(run(stream, feeds[30:]), expected[30:])
    check_close(run(copy, feeds[30:]), expected[30:])
    check_close(stream.state["state"], state)
    stream.rewind(0)
    check_close(run(stream, feeds), expected)
