"""A Loop frees the sequences and strings that it has finished with. Each run here would otherwise pass its limit."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_text import parse

import ferrule

LIMIT = 4 << 20
POSITIONS = {"first": np.int64(0), "last": np.int64(-1)}
# Each trip appends the sum of the sequence's ends, and drops its oldest tensor.
SLIDING = """g (int64 trips, seq(int64[n]) start) => (seq(int64[n]) window, int64[n] kept) {
    longer = SequenceInsert(start, step)
    window = Loop(trips, "", start) <body = trip (int64 i, bool go, seq(int64[n]) a) => (bool on, seq(int64[n]) b) {
        on = Identity(go)
        newest = SequenceAt(a, last)
        outer = SequenceAt(longer, last)
        next = Add(newest, outer)
        grown = SequenceInsert(a, next)
        b = SequenceErase(grown, first)
    }>
    kept = SequenceAt(longer, first)
}"""
GROWING = """g (int64 trips, seq(int64[n]) start) => (seq(int64[n]) all) {
    all = Loop(trips, "", start) <body = trip (int64 i, bool go, seq(int64[n]) a) => (bool on, seq(int64[n]) b) {
        on = Identity(go)
        newest = SequenceAt(a, last)
        next = Add(newest, step)
        b = SequenceInsert(a, next)
    }>
}"""
# Each trip makes many strings, and keeps one of them.
NUMBERING = """g (int64 trips, string[1] start) => (string[1] newest, string[?, 1] each) {
    newest, each = Loop(trips, "", start) <body = trip (int64 i, bool go, string[1] a)
        => (bool on, string[1] b, string[1] c) {
        on = Identity(go)
        numbers = Add(i, offsets)
        texts = Cast<to = 8>(numbers)
        b = Gather(texts, place)
        c = %s
    }>
}"""


def test_a_sliding_window_holds_only_its_live_tensors():
    step = np.arange(4096)
    model = ferrule.load(parse(SLIDING, step=step, **POSITIONS), memory_limit=LIMIT)
    for trips in 3000, 1, 500:
        outputs = model.run({"trips": trips, "start": [-step, 0 * step]})
        assert_array_equal(outputs["window"], [(trips - 1) * step, trips * step])
        assert_array_equal(outputs["kept"], -step)


def test_a_growing_sequence_keeps_every_tensor_and_counts_them():
    step = np.arange(64)
    model = ferrule.load(parse(GROWING, step=step, **POSITIONS), memory_limit=LIMIT)
    assert_array_equal(model.run({"trips": 1000, "start": [0 * step]})["all"], np.outer(range(1001), step))
    with pytest.raises(ferrule.ResourceError, match="memory_limit"):
        model.run({"trips": 20_000, "start": [0 * step]})


@pytest.mark.parametrize(("stacked", "trips"), [("Identity(start)", 3000), ("Identity(a)", 100)], ids=["none", "all"])
def test_strings_live_as_long_as_a_tensor_points_at_them(stacked, trips):
    model = ferrule.load(parse(NUMBERING % stacked, offsets=np.arange(256), place=[7]), memory_limit=LIMIT)
    outputs = model.run({"trips": trips, "start": np.array(["6"], object)})
    assert outputs["newest"].tolist() == [str(trips + 6)]
    assert outputs["each"][:, 0].tolist() == [str(6 + trip * ("(a)" in stacked)) for trip in range(trips)]
