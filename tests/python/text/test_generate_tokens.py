"""Token ids in and out: each exporter's spelling, reuse between turns, batches, and generations that are cut short."""

import functools
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from tiny_decoders import END, SPELLINGS, VOCABULARY, reference_tokens, saying, write_folder

import ferrule

CONTEXT = 1200


def prompt_of(length, seed=0):
    return np.random.default_rng([seed, length]).integers(0, 256, length).tolist()


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    @functools.cache
    def load(spelling):
        folder = write_folder(tmp_path_factory.mktemp(spelling), spelling, context=CONTEXT)
        return ferrule.TextGenerator(folder, threads=1), functools.partial(reference_tokens, folder)

    def without_history(spelling):
        load(spelling)[0].reset()
        return load(spelling)

    return without_history


@pytest.fixture
def runs(monkeypatch):
    """The shape of the ids in each run of a stream."""
    shapes, run = [], ferrule.Stream.run

    def noting(stream, inputs):
        shapes.append(inputs["input_ids"].shape)
        return run(stream, inputs)

    monkeypatch.setattr(ferrule.Stream, "run", noting)
    return shapes


def tokens(generator, prompt, count=None, **settings):
    return list(generator.generate_tokens(prompt, max_tokens=count, ignore_eos=True, **settings))


def rows(generator, prompts, count=None, **settings):
    pairs = tokens(generator, prompts, count, **settings)
    return [[token for index, token in pairs if index == row] for row in range(len(prompts))]


every_spelling = pytest.mark.parametrize("spelling", SPELLINGS)
both_exporters = pytest.mark.parametrize("spelling", ["genai", "optimum"])


@every_spelling
def test_greedy_tokens_are_right_however_a_prompt_relates_to_the_last(loaded, spelling):
    generator, reference = loaded(spelling)
    first = prompt_of(9)
    longer = first + reference(first, 6) + prompt_of(4)
    for prompt in first, longer, longer, longer[:12] + prompt_of(3), first[:4], prompt_of(1), prompt_of(7):
        assert tokens(generator, prompt, 6) == reference(prompt, 6)


@both_exporters
def test_only_what_is_new_is_computed(loaded, runs, spelling):
    generator, _ = loaded(spelling)
    first = prompt_of(9)
    answer = tokens(generator, first, 2)
    tokens(generator, [*first, *answer, 1, 2], 1)
    tokens(generator, first[:5] + prompt_of(2), 1)
    generator.reset()
    tokens(generator, first, 1)
    assert [length for _, length in runs] == [9, 1, 3, 2, 9]


def test_a_state_that_cannot_go_back_is_continued_or_else_computed_again(loaded, runs):
    generator, _ = loaded("recurrent")
    first = prompt_of(9)
    tokens(generator, [*first, *tokens(generator, first, 1), 1], 1)
    tokens(generator, first, 1)
    assert [length for _, length in runs] == [9, 2, 9]


@both_exporters
def test_a_long_prompt_is_read_in_chunks(loaded, runs, spelling):
    generator, reference = loaded(spelling)
    assert tokens(generator, prompt_of(1100), 2) == reference(prompt_of(1100), 2)
    assert [length for _, length in runs] == [512, 512, 76, 1]


@every_spelling
@pytest.mark.parametrize("lengths", [(5, 1, 12, 3), (4, 4)])
def test_a_batch_gives_each_prompt_its_own_tokens(loaded, spelling, lengths):
    generator, reference = loaded(spelling)
    prompts = [prompt_of(length, seed) for seed, length in enumerate(lengths)]
    assert rows(generator, prompts, 8) == [reference(prompt, 8) for prompt in prompts]


@both_exporters
def test_a_batch_steps_together_and_computes_no_pad_or_shared_start_twice(loaded, runs, spelling):
    generator, _ = loaded(spelling)
    tokens(generator, [[*prompt_of(20), 1], [*prompt_of(20), 2, 3], prompt_of(3)], 3)
    assert runs == [(1, 21), (1, 2), (1, 3), (3, 1), (3, 1)]


@both_exporters
def test_rows_stop_at_different_times(loaded, runs, spelling):
    generator, reference = loaded(spelling)
    prompts = [prompt_of(length) for length in (30, 2, 11, 7, 19, 4)]
    whole = [reference(prompt, 12) for prompt in prompts]
    stops = {whole[0][0], whole[1][3], whole[4][6], whole[2][8]}
    expected = [list(itertools.takewhile(lambda token: token not in stops, row)) for row in whole]
    assert rows(generator, prompts, 12, stop=stops) == expected
    assert runs[-1][0] < len(prompts)


@both_exporters
def test_generation_ends_with_the_context(loaded, spelling):
    generator, reference = loaded(spelling)
    assert generator.context_length == CONTEXT
    long, short = prompt_of(CONTEXT - 2), prompt_of(3)
    assert tokens(generator, long) == reference(long, 2)
    assert tokens(generator, prompt_of(CONTEXT)) == []
    assert rows(generator, [long, *[short] * 5], 6) == [reference(long, 2), *[reference(short, 6)] * 5]
    with pytest.raises(ferrule.InputError, match="the prompt has 1201 tokens, and the model's context is 1200"):
        generator.generate_tokens(prompt_of(CONTEXT + 1))


def test_the_token_that_ends_a_text_is_not_yielded(tmp_path):
    generator = ferrule.TextGenerator(write_folder(tmp_path, script=saying([7, 8, 9], after=1)), threads=1)
    assert generator.eos_tokens == {END}
    assert list(generator.generate_tokens([0])) == [7, 8, 9]
    assert list(generator.generate_tokens([0], stop=9)) == [7, 8]
    assert list(generator.generate_tokens([0], max_tokens=0)) == []
    assert tokens(generator, [0], 4) == [7, 8, 9, END]


def test_arrays_are_prompts_and_a_list_is_not_read_after_the_call(loaded):
    generator, reference = loaded("genai")
    prompt = prompt_of(5)
    expected = reference(prompt, 3)
    assert tokens(generator, np.int32(prompt), 3) == expected
    assert rows(generator, np.array([prompt, prompt]), 3) == [expected, expected]
    answer = generator.generate_tokens(prompt, max_tokens=3)
    prompt.clear()
    assert list(answer) == expected


def test_a_seed_repeats_the_draws_and_counts_up_through_a_batch(loaded):
    generator, _ = loaded("genai")
    prompt, settings = prompt_of(5), {"temperature": 1.5, "top_k": 40, "top_p": 0.9}
    alone = [tokens(generator, prompt, 10, seed=seed, **settings) for seed in (3, 4)]
    assert alone[0] != alone[1]
    assert rows(generator, [prompt, prompt], 10, seed=3, **settings) == alone


def test_a_float16_cache_serves_a_batch(tmp_path):
    generator = ferrule.TextGenerator(write_folder(tmp_path, "genai"), threads=1, kv_cache="float16")
    assert generator.model.inputs[2].dtype == np.float16
    prompts = [prompt_of(3), prompt_of(8)]
    assert rows(generator, prompts, 4) == [tokens(generator, prompt, 4) for prompt in prompts]


@both_exporters
def test_generations_may_be_interleaved_or_abandoned(loaded, spelling):
    generator, reference = loaded(spelling)
    prompts = prompt_of(8), [*prompt_of(8)[:5], 1]
    expected = [reference(prompt, 6) for prompt in prompts]
    both = [generator.generate_tokens(prompt, max_tokens=6, ignore_eos=True) for prompt in prompts]
    assert list(zip(*both, strict=True)) == list(zip(*expected, strict=True))

    paused = generator.generate_tokens(prompts[0], max_tokens=6, ignore_eos=True)
    start = [next(paused), next(paused)]
    assert next(generator.generate_tokens(prompts[1])) == expected[1][0]
    assert tokens(generator, prompts[1], 6) == expected[1]
    assert start + list(paused) == expected[0]


def test_threads_may_share_a_generator(loaded):
    generator, reference = loaded("genai")
    prompts = [prompt_of(6) + prompt_of(length) for length in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda prompt: tokens(generator, prompt, 10), prompts))
    assert answers == [reference(prompt, 10) for prompt in prompts]


def is_interrupted(work, line):
    """Raises KeyboardInterrupt before the given line among those that text generation executes."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.endswith(("history.py", "decoder.py", "loop.py")) else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.parametrize("spelling", ["genai", "recurrent"])
def test_ctrl_c_at_any_line_leaves_later_tokens_right(loaded, spelling):
    generator, reference = loaded(spelling)
    old, new = prompt_of(8), prompt_of(8)[:4] + prompt_of(3)
    for later in [*old, *reference(old, 2), 1], [*new, *reference(new, 2), 1]:
        expected = reference(later, 3)
        for line in itertools.count():
            tokens(generator, old, 2)
            if not is_interrupted(lambda: tokens(generator, new, 2), line):
                break
            assert tokens(generator, later, 3) == expected, line
        assert line > 30


@pytest.mark.parametrize(
    ("ids", "settings", "message"),
    [
        ([], {}, "the prompt has no tokens"),
        ([[1], []], {}, "prompt 1 has no tokens"),
        ("Hello", {}, "expected a list of token ids, got str"),
        ([1.5], {}, "must be an integer, not 1.5"),
        ([-1], {}, "outside the vocabulary"),
        ([VOCABULARY], {}, "has the ids 0 to 257"),
        ([1], {"stop": ["."]}, "stops at token ids"),
        ([1], {"max_tokens": -1}, "max_tokens must be a whole number"),
        ([1], {"temperature": float("nan")}, "temperature must be finite"),
        ([1], {"top_k": 1.5}, "top_k must be a whole number"),
        ([1], {"top_p": 0}, "top_p must be above 0"),
        ([1], {"seed": "x"}, "seed must be a whole number"),
    ],
)
def test_a_bad_argument_is_refused_by_the_call_itself(loaded, ids, settings, message):
    with pytest.raises(ferrule.InputError, match=message):
        loaded("genai")[0].generate_tokens(ids, **settings)
