"""Text in and out: whole characters, stop strings and chat templates."""

import datetime

import pytest
from tiny_decoders import END, START, saying, write_folder, write_json

import ferrule
from ferrule._text.pieces import Detokenizer, StopStrings
from ferrule._text.template import ChatTemplate

TEXT = "né 😀 aab.END!"
HELLO = [{"role": "user", "content": "Hi"}]


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    """It says TEXT from the position after the seven tokens of HELLO."""
    script = [*b"234567", *TEXT.encode(), START, *b"more", END]
    return ferrule.TextGenerator(write_folder(tmp_path_factory.mktemp("text"), script=script), threads=1)


def test_messages_go_through_the_template(generator):
    assert generator.encode(HELLO) == [START, *b"uHi", END, START, *b"a"]
    assert generator.decode(generator.encode(HELLO)) == "uHia"
    assert "".join(generator.generate(HELLO)) == TEXT + "more"


def test_each_character_comes_as_soon_as_it_is_whole(generator):
    assert list(generator.generate("1234567")) == list(TEXT + "more")


def test_a_character_that_is_cut_short_is_left_out(generator):
    assert list(generator.generate("1234567", max_tokens=6)) == ["n", "é", " "]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"stop": "END"}, "né 😀 aab."),
        ({"stop": ["END", "ab"]}, "né 😀 a"),
        ({"stop": ["😀"]}, "né "),
        ({"stop": ["n"]}, ""),
        ({"stop": ["<s>"]}, TEXT),
        ({"stop": [ord(".")]}, "né 😀 aab"),
        ({"stop": ["ENDS", "more?"]}, TEXT + "more"),
        ({"stop": "END", "max_tokens": 15}, "né 😀 aab.EN"),
    ],
)
def test_text_ends_before_a_stop(generator, settings, expected):
    assert "".join(generator.generate(HELLO, **settings)) == expected


def test_only_what_may_start_a_stop_string_is_held_back():
    stops = StopStrings(["abc"])
    assert [stops.add(piece, is_last=False) for piece in ("xa", "b", "aab", "cd")] == ["x", "", "aba", ""]
    assert stops.is_stopped


def test_a_batch_yields_each_piece_with_its_index(generator):
    pieces = list(generator.generate(["12345", HELLO, "1234567né"], stop="b."))
    texts = ["".join(piece for index, piece in pieces if index == row) for row in range(3)]
    assert texts == ["67né 😀 aa", "né 😀 aa", " 😀 aa"]


def test_a_space_that_depends_on_the_token_before_is_kept():
    def decode(tokens):
        """As SentencePiece's decoders do, it drops the space that starts a text."""
        return b"".join([b" a", b" b", b"", b"c\xc3"][token] for token in tokens).decode(errors="replace").lstrip()

    answer, continuation = Detokenizer(decode), Detokenizer(decode, before=[0, 2])
    assert [answer.add(token) for token in (0, 2, 1, 3)] == ["a", "", " b", ""]
    assert answer.finish() == "c"
    assert continuation.add(1) == " b"


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("", "no tokens"),
        ([], "list of messages"),
        ([1, 2], "generate_tokens"),
        (HELLO[0], "list"),
        ("\ud800", "Unicode"),
    ],
)
def test_a_bad_prompt_is_refused(generator, prompt, message):
    with pytest.raises(ferrule.InputError, match=message):
        generator.generate(prompt)


def render(folder, source):
    (folder / "chat_template.jinja").write_text(source)
    return ChatTemplate(folder).render(HELLO * 2)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("  {% for m in messages %}\n{{ m.content }}\n  {% break %}\n  {% endfor %}\n", "Hi\n"),
        ("{{ {'b': '<é>', 'a': 1} | tojson }}", '{"b": "<é>", "a": 1}'),
        ("{{ [1] | tojson(indent=1) }}", "[\n 1\n]"),
        ("{% generation %}x{% endgeneration %}", "x"),
        ("{{ tools is none }} {{ add_generation_prompt }}", "True True"),
    ],
)
def test_templates_render_as_in_transformers(tmp_path, source, expected):
    assert render(tmp_path, source) == expected


def test_a_template_can_tell_the_date(tmp_path):
    before = datetime.date.today().year
    assert before <= int(render(tmp_path, "{{ strftime_now('%Y') }}")) <= datetime.date.today().year


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", ferrule.InputError, "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", ferrule.ModelError, "sandbox"),
        ("{{ messages.append(1) }}", ferrule.ModelError, "sandbox"),
        ("{% for %}", ferrule.ModelError, "malformed"),
    ],
)
def test_a_template_that_fails_says_why(tmp_path, source, error, message):
    with pytest.raises(error, match=message):
        render(tmp_path, source)


@pytest.mark.parametrize("entry", ["x", [{"name": "tools", "template": "y"}, {"name": "default", "template": "x"}]])
def test_a_template_may_lie_in_the_config_of_the_tokenizer(tmp_path, entry):
    write_json(tmp_path / "tokenizer_config.json", {"chat_template": entry})
    assert ChatTemplate(tmp_path).render(HELLO) == "x"


def test_a_model_with_no_template_still_continues_text(tmp_path):
    folder = write_folder(tmp_path, script=saying("ok", after=1))
    (folder / "chat_template.jinja").unlink()
    generator = ferrule.TextGenerator(folder, threads=1)
    assert "".join(generator.generate("?")) == "ok"
    with pytest.raises(ferrule.InputError, match="has no chat template"):
        generator.generate(HELLO)
