"""State that stays inside between runs."""

import copy
import threading
import time

import numpy as np
import pytest
from child_process import run_in_child
from numpy.testing import assert_allclose, assert_array_equal
from one_node import normal, onnx_runtime
from onnx_text import parse
from stateful_models import GROWING, OVERWRITING, RECURRENT, places

import ferrule
import ferrule.onnxruntime

CACHES = {"present_key": "past_key", "present_value": "past_value"}
every_decoder = pytest.mark.parametrize("name", GROWING)
both_pipelines = pytest.mark.parametrize("passes", [None, []], ids=["default", "plain"])


def tokens(count, batch=2, index=0):
    return {"x": normal(batch, 2, count, 16), "index": np.int64(index)}


class ByHand:
    """Feeds each run what the last gave."""

    def __init__(self, model, length=0, batch=2):
        self.model = model
        self.state = {name: np.zeros((batch, 2, length, 16), np.float32) for name in CACHES.values()}

    def run(self, inputs):
        if any(port.name == "use_cache_branch" for port in self.model.inputs):
            inputs = inputs | {"use_cache_branch": np.array([self.state["past_key"].size > 0])}
        outputs = self.model.run(inputs | self.state)
        self.state = {past: outputs.pop(present) for present, past in CACHES.items()}
        return outputs

    def rewind(self, length):
        self.state = {name: cache[:, :, :length] for name, cache in self.state.items()}


def assert_same_step(stream, by_hand, inputs):
    np.testing.assert_equal(stream.run(inputs), by_hand.run(inputs))
    np.testing.assert_equal(stream.state, by_hand.state)


@every_decoder
@both_pipelines
def test_a_stream_gives_what_feeding_by_hand_does(name, passes):
    model = ferrule.load(GROWING[name], passes=passes)
    stream, by_hand = model.stream(), ByHand(model)
    assert (stream.carry, stream.length, stream.state) == (CACHES, 0, {})
    for count in 3, 1, 1, 20, 1, 40:
        assert_same_step(stream, by_hand, tokens(count))
    assert stream.length == 66

    other, other_by_hand = copy.copy(stream), copy.copy(by_hand)
    for length in 66, 30, 2:
        stream.rewind(length)
        by_hand.rewind(length)
        assert_same_step(stream, by_hand, tokens(2))
        assert_same_step(other, other_by_hand, tokens(1))
    stream.reset()
    assert_same_step(stream, ByHand(model, batch=3), tokens(2, batch=3))
    assert model.report()["compiles"] <= 1


@pytest.mark.parametrize("name", ["concat", "attention", "grouped"])
def test_caches_agree_with_onnx_runtime(name):
    stream, expect = ferrule.load(GROWING[name]).stream(), onnx_runtime(GROWING[name])
    keys = values = np.zeros((1, 2, 0, 16), np.float32)
    for count in 5, 1, 1:
        inputs = tokens(count, batch=1)
        y, keys, values = expect(inputs | {"index": np.array(0), "past_key": keys, "past_value": values})
        assert_allclose(stream.run(inputs)["y"], y, atol=1e-5)
    np.testing.assert_equal(stream.state, {"past_key": keys, "past_value": values})


@every_decoder
def test_a_growing_cache_is_not_copied(name):
    """The limit leaves no room for a second copy of it."""
    rows = 4000
    past = {name: normal(1, 2, rows, 16) for name in CACHES.values()}
    stream = ferrule.load(GROWING[name], memory_limit=int(1.7 * 2 * past["past_key"].nbytes), threads=1).stream()
    stream.run(tokens(1, batch=1) | past)
    for _ in range(5):
        stream.run(tokens(1, batch=1))
    assert_array_equal(stream.state["past_value"][:, :, :rows], past["past_value"])
    assert stream.length == rows + 6


@pytest.mark.parametrize("name", OVERWRITING)
def test_a_cache_of_fixed_size_is_overwritten_in_place_and_restored_after_a_failure(name):
    model = ferrule.load(OVERWRITING[name])
    assert [kernel["kind"] for kernel in model.report()["kernels"]].count("state") == 2
    stream, by_hand = model.stream(), ByHand(ferrule.load(OVERWRITING[name], disable_passes=["update-in-place"]), 12)
    for start, count in (0, 3), (3, 1), (4, 2):
        with pytest.raises(ferrule.InputError, match="Gather"):
            stream.run(tokens(count + 1, index=5) | places(name, 2, max(start - 1, 0), count + 1))
        assert_same_step(stream, by_hand, tokens(count) | places(name, 2, start, count))


@every_decoder
def test_a_failed_or_cancelled_run_changes_nothing(name):
    model = ferrule.load(GROWING[name])
    stream, by_hand = model.stream(), ByHand(model)
    cancelled = ferrule.CancelToken()
    cancelled.cancel()
    for count in 2, 1, 30:
        with pytest.raises(ferrule.InputError):
            stream.run(tokens(50, index=5))
        with pytest.raises(ferrule.InputError):
            stream.run(tokens(1, batch=3, index=5) | ByHand(model, 4, batch=3).state)
        with pytest.raises(ferrule.Cancelled):
            stream.run(tokens(1), cancel=cancelled)
        assert_same_step(stream, by_hand, tokens(count))


def test_a_recurrent_state_starts_as_zeros_and_is_copied_but_not_rewound():
    model = ferrule.load(RECURRENT)
    stream, state = model.stream(), np.zeros((2, 2, 1, 16), np.float32)
    for count in 3, 1, 2:
        inputs = tokens(count)
        expected = model.run(inputs | {"state": state})
        state = expected.pop("stateN")
        np.testing.assert_equal(stream.copy().run(inputs), expected)
        np.testing.assert_equal(stream.run(inputs), expected)
    assert stream.length == 0
    with pytest.raises(ferrule.InputError, match="its length is 0"):
        stream.rewind(1)


def test_a_given_state_is_copied_and_a_returned_one_is_too():
    stream = ferrule.load(OVERWRITING["scatters"]).stream()
    given = {name: np.ones((1, 2, 12, 16), np.float32) for name in CACHES.values()}
    stream.run(tokens(2, batch=1) | places("scatters", 1, 0, 2) | given)
    stream.state["past_key"][...] = 7
    assert (given["past_key"] == 1).all()
    assert (stream.state["past_key"][:, :, 2:] == 1).all()


WINDOW = parse(
    """main (float[1, n, 2] x, float[1, m, 2] seen) => (float[1, t, 2] y, float[1, k, 2] kept) {
        y = Concat<axis=1>(seen, x)
        kept = Slice(y, start, end, axis)
    }""",
    start=[-4],
    end=[2**62],
    axis=[1],
)


def test_a_window_cannot_be_rewound_past_what_it_has_dropped():
    model = ferrule.load(WINDOW, shapes={"seen": (1, (0, 1, 4), 2)})
    stream = model.stream({"kept": "seen"})
    for count in 2, 1:
        stream.run({"x": normal(1, count, 2)})
    stream.rewind(2)
    assert stream.run({"x": normal(1, 3, 2)})["y"].shape == (1, 5, 2)
    with pytest.raises(ferrule.InputError, match="overwritten at the length 4"):
        stream.rewind(3)


def test_a_window_starts_empty():
    text = """main (float[b, n, 2] x, float[b, m, 2] past) => (float[b, t, 2] y, float[b, k, 2] present) {
        y = Concat<axis=1>(past, x)
        present = Slice(y, start, end, axis)
    }"""
    stream, x = ferrule.load(parse(text, start=[-4], end=[2**62], axis=[1])).stream(), normal(2, 3, 2)
    assert_array_equal(stream.run({"x": x})["y"], x)
    assert stream.length == 3


def test_a_state_starts_as_large_as_the_image_that_it_follows():
    text = """main (float[b, 3, h, w] x, float[b, 3, h, w] state)
            => (float[b, 3, h, w] y, float[b, 3, h, w] new_state) {
        new_state = Add(x, state)
        y = Neg(new_state)
    }"""
    stream, x = ferrule.load(parse(text)).stream(), normal(1, 3, 4, 5)
    for count in 1, 2:
        assert_array_equal(stream.run({"x": x})["y"], -count * x)
    assert stream.length == 0


def test_a_cache_may_have_its_positions_before_its_heads():
    text = """main (float[b, n, h, 4] x, float[b, m, h, 4] past) => (float[b, t, h, 4] y, float[b, t, h, 4] present) {
        present = Concat<axis=1>(past, x)
        y = Neg(present)
    }"""
    stream, x = ferrule.load(parse(text)).stream(), normal(2, 3, 2, 4)
    assert_array_equal(stream.run({"x": x})["y"], -x)
    assert stream.length == 3


def running_sum(signal, result, before, after, **constants):
    text = f"""main (float[2] {signal}, float[2] {before}) => (float[2] {result}, float[2] {after}) {{
        {after} = Add({signal}, {before})
        {result} = Neg({after})
    }}"""
    return ferrule.load(parse(text, **constants))


@pytest.mark.parametrize(
    ("before", "after"),
    [("att_cache", "r_att_cache"), ("input_states_1", "output_states_1"), ("cache_len", "cache_next_len")],
)
def test_the_names_of_speech_models_states(before, after):
    assert running_sum("x", "y", before, after).stream().carry == {after: before}


def test_a_state_starts_as_its_initializer():
    stream = running_sum("x", "y", "h0", "hn", h0=np.float32([5, 7])).stream()
    for _ in range(2):
        for count in 1, 2:
            assert stream.run({"x": np.float32([1, 1])})["y"].tolist() == [-5 - count, -7 - count]
        stream.reset()


def test_a_signal_is_not_taken_for_a_state():
    with pytest.raises(ferrule.InputError, match="give `carry`"):
        running_sum("audio_in", "audio_out", "state_in", "state_out").stream()


def test_an_update_that_is_not_carried_is_returned():
    model = ferrule.load(GROWING["concat"])
    stream, inputs = model.stream({"present_key": "past_key"}), tokens(2)
    outputs = stream.run(inputs | {"past_value": np.zeros((2, 2, 0, 16), np.float32)})
    assert list(outputs) == ["y", "present_value"]
    assert_array_equal(outputs["present_value"], -inputs["x"])


def test_caches_may_feed_each_others_inputs():
    stream = ferrule.load(GROWING["concat"]).stream({"present_key": "past_value", "present_value": "past_key"})
    first, second = tokens(1), tokens(1)
    stream.run(first)
    stream.run(second)
    assert_array_equal(stream.state["past_value"], np.concatenate([-first["x"], second["x"]], 2))


@pytest.mark.parametrize(
    ("carry", "message"),
    [
        ({"present_ky": "past_key"}, 'did you mean "present_key"'),
        ({"present_key": "past"}, "no input named"),
        ({"present_key": "index"}, "cannot feed"),
        ({"present_key": "past_key", "present_value": "past_key"}, "carried twice"),
        ({}, "give `carry`"),
        ([("present_key", "past_key")], "must map"),
    ],
)
def test_a_bad_carry_is_refused(carry, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(GROWING["concat"]).stream(carry)


@pytest.mark.parametrize("length", [-1, 3, 1.5, None, 2**70])
def test_a_bad_length_is_refused(length):
    stream = ferrule.load(GROWING["concat"]).stream()
    stream.run(tokens(2))
    with pytest.raises(ferrule.InputError, match="cannot be rewound"):
        stream.rewind(length)
    assert stream.length == 2


def test_streams_count_against_the_memory_limit_until_they_are_dropped():
    model = ferrule.load(GROWING["attention"], memory_limit=1 << 20, threads=1)
    first = model.stream()
    first.run(tokens(100, batch=1))
    streams = []
    with pytest.raises(ferrule.ResourceError, match="drop some streams"):
        streams.extend(first.copy() for _ in range(100))
    assert 30 < len(streams) < 41
    with pytest.raises(ferrule.ResourceError):
        first.run(tokens(100, batch=1))
    streams.clear()
    first.run(tokens(100, batch=1))
    assert first.length == 200


@pytest.mark.without_sanitizers("they keep freed memory for a while")
@pytest.mark.without_guard_pages("each buffer then takes a system call")
def test_streams_that_are_made_and_dropped_leak_nothing(tmp_path):
    (tmp_path / "model.onnx").write_bytes(GROWING["grouped"])
    code = """
        model = ferrule.load(sys.argv[1], memory_limit=1 << 20, threads=1)
        inputs = {"x": np.ones((1, 2, 4, 16), np.float32), "index": np.int64(0)}
        def resident_after(count):
            for _ in range(count):
                stream = model.stream()
                stream.run(inputs)
                stream.copy().run(inputs)
            return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")
        before = resident_after(500)
        print(resident_after(10_000) - before)
    """
    assert int(run_in_child(code, tmp_path / "model.onnx")) < 200_000


def test_threads_share_a_model_but_not_a_stream():
    model = ferrule.load(GROWING["attention"], threads=1)
    steps = [tokens(3) for _ in range(20)]
    results = []

    def follow():
        stream = model.stream()
        results.append([stream.run(step) for step in steps])

    threads = [threading.Thread(target=follow) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    np.testing.assert_equal(results, [results[0]] * 4)

    stream, stop = model.stream(), ferrule.CancelToken()
    long_run = threading.Thread(
        target=pytest.raises, args=(ferrule.Cancelled, stream.run, tokens(200_000, 1)), kwargs={"cancel": stop}
    )
    long_run.start()
    time.sleep(0.05)
    with pytest.raises(ferrule.InputError, match="in use by another thread"):
        while long_run.is_alive():
            stream.copy()
            time.sleep(0.05)
    stop.cancel()
    long_run.join()


def test_a_compiled_file_has_streams_too(tmp_path):
    ferrule.load(GROWING["grouped"]).save(tmp_path / "model.frl")
    model = ferrule.load(tmp_path / "model.frl")
    stream, by_hand = model.stream(), ByHand(model)
    for count in 3, 1:
        assert_same_step(stream, by_hand, tokens(count))
    model.close()
    with pytest.raises(ferrule.InputError, match="closed"):
        stream.run(tokens(1))


@pytest.mark.parametrize("name", ["concat", "attention", "grouped"])
def test_a_cache_in_float16(name):
    model = ferrule.load(GROWING[name], kv_cache="float16")
    assert [kernel["kind"] for kernel in model.report()["kernels"]].count("state") == 2
    narrow, wide = model.stream(), ferrule.load(GROWING[name]).stream()
    for count in 30, 1, 1:
        inputs = tokens(count)
        assert_allclose(narrow.run(inputs)["y"], wide.run(inputs)["y"], atol=2e-2)
    assert_array_equal(narrow.state["past_key"], wide.state["past_key"].astype(np.float16), strict=True)


def test_a_cache_that_is_float16_already_stays_so():
    text = """main (float16[b, 2, n, 4] x, float16[b, 2, m, 4] past) => (float16[b, 2, t, 4] present) {
        present = Concat<axis=2>(past, x)
    }"""
    stream, x = ferrule.load(parse(text), kv_cache="float16").stream(), normal(1, 2, 3, 4).astype(np.float16)
    stream.run({"x": x})
    assert_array_equal(stream.state["past"], x, strict=True)


def test_the_last_position_alone():
    source = b"def main(x: f32[b, n, 4], w: f32[4, 50000]):\n    y = tanh(matmul(x, w, 'bnk,kv->bnv'))\n    return y\n"
    inputs = {"x": normal(2, 300, 4), "w": normal(4, 50000)}
    model = ferrule.load(source, last_position=["y"], memory_limit=10 << 20)
    assert model.outputs[0].shape == ("b", 1, 50000)
    assert_allclose(model.run(inputs)["y"], np.tanh(inputs["x"][:, -1:] @ inputs["w"]), atol=1e-5)
    with pytest.raises(ferrule.InputError, match="there is no position"):
        model.run(inputs | {"x": normal(2, 0, 4)})


def test_a_row_of_a_product_plus_a_table():
    weights, table, x = normal(4, 6), normal(5, 6), normal(5, 4)
    text = "main (float[5, 4] x) => (float[6] y) { rows = Gemm(x, weights, table)  y = Gather(rows, index) }"
    model = ferrule.load(parse(text, weights=weights, table=table, index=np.int64(2)))
    assert_allclose(model.run({"x": x})["y"], (x @ weights + table)[2], atol=1e-5)


@pytest.mark.parametrize("index", [2, -3])
def test_a_row_that_a_product_lacks_is_the_fault_of_the_gather(index):
    text = "main (float[n, 4] x) => (float[6] y) { rows = MatMul(x, weights)  y = Gather(rows, index) }"
    weights, x = normal(4, 6), normal(3, 4)
    model = ferrule.load(parse(text, weights=weights, index=np.int64(index)))
    assert_allclose(model.run({"x": x})["y"], x[index] @ weights, atol=1e-5)
    with pytest.raises(ferrule.InputError, match=f'Gather "y": the index {index} is out of range'):
        model.run({"x": x[:2]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_cache": "int8"}, "float32 or float16"),
        ({"kv_cache": "float16"}, "no output of the model is a float32 cache"),
        ({"last_position": ["stateM"]}, 'did you mean "stateN"'),
    ],
)
def test_decoder_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(ferrule.InputError, match=message):
        ferrule.load(RECURRENT, **options)


@pytest.mark.without_guard_pages("outputs are then made beside a guard page, and copied")
@pytest.mark.parametrize("name", OVERWRITING)
def test_one_buffer_that_is_bound_as_past_and_present_is_updated_in_place(name):
    ort = ferrule.onnxruntime
    batch = 400
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    caches = {past: normal(batch, 2, 12, 16) for past in CACHES.values()}
    # The limit leaves no room for a copy of the caches.
    options.add_session_config_entry("ferrule.memory_limit", str(2 * caches["past_key"].nbytes))
    session = ort.InferenceSession(OVERWRITING[name], options)
    expected = {past: cache.copy() for past, cache in caches.items()}

    def run(inputs):
        binding = session.io_binding()
        for input_name, array in (inputs | places(name, batch, 5, 1)).items():
            binding.bind_cpu_input(input_name, np.asarray(array))
        for present, past in CACHES.items():
            value = ort.OrtValue.ortvalue_from_numpy(caches[past])
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        binding.bind_output("y")
        session.run_with_iobinding(binding)

    with pytest.raises(ferrule.Error, match="Gather"):
        run(tokens(1, batch, index=5))
    np.testing.assert_equal(caches, expected)
    inputs = tokens(1, batch)
    run(inputs)
    expected["past_key"][:, :, 5:6], expected["past_value"][:, :, 5:6] = inputs["x"], -inputs["x"]
    np.testing.assert_equal(caches, expected)
