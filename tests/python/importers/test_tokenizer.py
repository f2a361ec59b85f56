"""com.microsoft's Tokenizer and the automata made of its patterns, against ONNX Runtime, which uses RE2."""

import random

import pytest
from ml_node import check_runs, ml_node, texts

import ferrule

SENTENCES = texts(["It's 3 o'clock, a_b-c!", "", "  née €5\nÜber;;x 😀 ", "aaab abab{,2} ]a^-\\", "\t\x0b"])


def tokenizer(x=SENTENCES, **attributes):
    return ml_node("com.microsoft:Tokenizer", [x], **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes)


@pytest.mark.parametrize(
    "pattern",
    [
        "[a-zA-Z0-9_]+",
        r"\b\w\w+\b",
        r"\B\w",
        r"\S+",
        r"[^\s\d,]+",
        ".",
        ".+",
        "a|ab|aba",
        "(?:ab){2}|a{2,}|c{1,2}",
        "a*?",
        r"^.|\W$|\A\s+|.\z",
        "(?i)[^a-h ]+|IT",
        r"[à-ÿ€]+|\x{1F600}|\x27",
        r"[]^\\-]+|{,2}|\.",
        "nowhere",
    ],
)
def test_tokens_are_the_longest_matches(pattern):
    check_runs(tokenizer(tokenexp=pattern), {"x0": SENTENCES})


@pytest.mark.parametrize("separators", [[" "], [";", r"\s+", "[,'!]"], [""], ["^a", "b$"], ["x*"]])
def test_separators_cut_in_turn(separators):
    check_runs(tokenizer(separators=separators), {"x0": SENTENCES})


@pytest.mark.parametrize("mode", [{"tokenexp": r"\w+"}, {"separators": [" "]}])
def test_marks_short_tokens_and_empty_inputs(mode):
    x = SENTENCES[:4].reshape(2, 2)
    source = tokenizer(x, mark=1, mincharnum=3, **mode)
    check_runs(source, {"x0": x}, {"x0": texts([["a", ""]])})
    assert ferrule.load(source).run({"x0": x[:0]})["y0"].shape == (0, 2, 0)


def random_pattern(draw, depth):
    if depth == 0:
        return draw.choice(["a", "b", " ", ".", "[^a]", r"\w", "é", r"\b", "^", "$"])
    first, second = random_pattern(draw, depth - 1), random_pattern(draw, draw.randrange(depth))
    return draw.choice(
        [first + second, f"({first}|{second})", f"({first}){draw.choice(['*', '+', '?', '{2}'])}{second}"]
    )


@pytest.mark.parametrize("seed", range(20))
def test_random_patterns(seed):
    draw = random.Random(seed)
    x = texts(["".join(draw.choices("aab é", k=draw.randrange(12))) for _ in range(40)])
    check_runs(tokenizer(tokenexp=random_pattern(draw, 3)), {"x0": x})


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"\pL+", "Unicode's classes"),
        ("[[:alpha:]]", "classes such as"),
        ("(?s).", r"only \(\?:"),
        ("(?i)é", "only for ASCII"),
        (r"(a)\1", "an escape"),
        ("(a", r"a \( has no \)"),
        ("a)", r"a \) has no \("),
        ("[a", "ends too soon"),
        ("a**", "follows nothing"),
        ("[z-a]", "out of order"),
        (r"\x{110000}", "no code point"),
        ("(" * 1000, "nested too deep"),
        ("(a{1000}){1000}", "more than 4096 states"),
        ("[ab]*a[ab]{20}", "more than 4096 states"),
    ],
)
def test_a_pattern_that_cannot_be_used_is_refused(pattern, message):
    with pytest.raises(ferrule.UnsupportedError, match=message):
        ferrule.load(tokenizer(tokenexp=pattern))


def test_text_must_be_utf8():
    with pytest.raises(ferrule.InputError, match="not valid UTF-8"):
        ferrule.load(tokenizer(tokenexp="a")).run({"x0": texts([b"\xff"])})
