"""OrtValue and IOBinding. The tests run on the real package too, which shows that they expect what it does."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from session_models import NEGATE, model_bytes

import ferrule.onnxruntime

X = np.array([1, 2, 3], np.float32)
TWO_OUTPUTS = model_bytes("main (float[n] x) => (float[n] y, float[m] z) { y = Neg(x) z = Concat<axis = 0>(x, y) }")


@pytest.fixture(params=[ferrule.onnxruntime, onnxruntime], ids=["ferrule", "real"])
def ort(request):
    return request.param


def test_a_value_shares_its_arrays_memory(ort):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    facts = (value.shape(), value.data_type(), value.element_type(), value.device_name(), value.tensor_size_in_bytes())
    assert facts == ([3], "tensor(float)", 1, "cpu", 12)
    assert (value.data_ptr(), value.is_tensor(), value.has_value()) == (array.ctypes.data, True, True)
    value.update_inplace(X * 2)
    assert_array_equal(array, X * 2)
    assert_array_equal(ort.InferenceSession(NEGATE).run(None, {"x": value})[0], X * -2)
    assert_array_equal(ort.OrtValue.from_dlpack(X.copy()).numpy(), X)
    assert ort.OrtValue.ortvalue_from_shape_and_type([2, 0], 7).data_type() == "tensor(int64)"
    assert ort.OrtValue.ortvalue_from_numpy(np.array(1.0)).shape() == []


def test_a_sequence_goes_from_one_run_to_the_next_as_a_value(ort):
    split = ort.InferenceSession(model_bytes("g (float[3] x) => (seq(float[1]) s) { s = SplitToSequence(x) }"))
    join = ort.InferenceSession(
        model_bytes("g (seq(float[1]) s) => (float[3] y) { y = ConcatFromSequence<axis = 0>(s) }")
    )
    [sequence] = split.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    assert (sequence.is_tensor(), sequence.is_tensor_sequence()) == (False, True)
    assert sequence.data_type() == "seq(tensor(float))"
    assert_array_equal(join.run_with_ort_values(["y"], {"s": sequence})[0].numpy(), X)


def test_outputs_come_in_the_order_of_their_binding(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("z")
    binding.bind_output("y", "cpu")
    session.run_with_iobinding(binding)
    assert [value.shape() for value in binding.get_outputs()] == [[6], [3]]
    assert_array_equal(binding.copy_outputs_to_cpu()[1], -X)


def test_bound_memory_is_read_and_written_on_every_run(ort):
    session = ort.InferenceSession(TWO_OUTPUTS)
    x, y, z = X.copy(), np.zeros(3, np.float32), np.zeros(6, np.float32)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, 1, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(z))
    for _ in range(2):
        x *= 2
        session.run_with_iobinding(binding)
        assert_array_equal(y, -x)
        assert_array_equal(z, [*x, *y])
    assert binding.get_outputs()[0].data_ptr() == y.ctypes.data


@pytest.mark.parametrize("wrong", [np.zeros(2, np.float32), np.zeros(4, np.float32), np.zeros(3, np.int32)])
def test_bound_memory_must_have_the_outputs_type_and_shape(ort, wrong):
    session = ort.InferenceSession(NEGATE)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(wrong))
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize(("name", "code"), [("string", 8), ("int4", 22)])
def test_memory_that_a_run_cannot_write_to_is_refused(name, code):
    ort = ferrule.onnxruntime
    session = ort.InferenceSession(model_bytes(f"g (float[3] x) => ({name}[3] y) {{ y = Cast<to = {code}>(x) }}"))
    [earlier] = session.run_with_ort_values(None, {"x": ort.OrtValue.ortvalue_from_numpy(X)})
    with pytest.raises(RuntimeError, match=rf"cannot be bound to a tensor\({name}\)"):
        session.io_binding().bind_ortvalue_output("y", earlier)


def test_an_output_may_be_bound_to_an_inputs_memory():
    ort = ferrule.onnxruntime
    reverse = "main (float[n] x) => (float[n] y) { y = Slice(x, last, before, axis, last) }"
    session = ort.InferenceSession(model_bytes(reverse, last=[-1], before=[-(2**62)], axis=[0]))
    value = ort.OrtValue.ortvalue_from_numpy(np.arange(1000, dtype=np.float32))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_array_equal(value.numpy(), np.arange(1000)[::-1])


def test_inputs_that_pass_through_may_be_bound_to_each_others_memory():
    ort = ferrule.onnxruntime
    kind = "optional(float[3])"
    swap = f"main ({kind} a, {kind} b) => ({kind} y, {kind} z) {{ y = Identity(b) z = Identity(a) }}"
    session = ort.InferenceSession(model_bytes(swap))
    a, b = (ort.OrtValue.ortvalue_from_numpy(X * factor) for factor in (1, 2))
    binding = session.io_binding()
    for source, output, value in (("a", "y", a), ("b", "z", b)):
        binding.bind_ortvalue_input(source, value)
        binding.bind_ortvalue_output(output, value)
    session.run_with_iobinding(binding)
    assert_array_equal([a.numpy(), b.numpy()], [X * 2, X])


@pytest.mark.without_guard_pages("outputs are then made beside a guard page, and copied")
def test_bound_outputs_take_no_memory_of_the_runs():
    ort = ferrule.onnxruntime
    options = ort.SessionOptions()
    options.add_session_config_entry("ferrule.memory_limit", "1M")
    session = ort.InferenceSession(TWO_OUTPUTS, options)
    x = np.arange(1 << 20, dtype=np.float32)
    y, z = np.zeros_like(x), np.zeros(2 << 20, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_ortvalue_output("y", ort.OrtValue.ortvalue_from_numpy(y))
    binding.bind_ortvalue_output("z", ort.OrtValue.ortvalue_from_numpy(z))
    session.run_with_iobinding(binding)
    assert_array_equal(z, np.concatenate([x, y]))
    with pytest.raises(ferrule.ResourceError):
        session.run(None, {"x": x})
