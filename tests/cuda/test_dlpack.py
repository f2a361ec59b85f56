"""Arrays on the GPU as a model's inputs and outputs."""

import ctypes
import gc

import backend_check
import ml_dtypes
import numpy as np
import pytest
from backend_check import needs_plugin
from backend_models import dense
from emulation import ON_HARDWARE
from gpu_arrays import ExchangingArray, GpuArray, Legacy, Versioned, address_of, capsule_name, look_into
from runtime_models import LARGEST, LAYERS, LOOKUP, SUMS, WEIGHTS, assert_close, layers, load, rows

import ferrule
from tests.python.onnx_text import parse


@pytest.fixture(scope="module")
def model():
    with load(LAYERS) as loaded:
        yield loaded


def test_the_tests_own_structures_are_those_of_numpy():
    array = np.zeros((2, 3), np.int16)
    for kind, capsule in (Legacy, array.__dlpack__()), (Versioned, array.__dlpack__(max_version=(1, 0))):
        assert isinstance(look_into(capsule), kind)
        tensor = look_into(capsule).tensor
        assert (tensor.data, tensor.code, tensor.bits, tensor.shape[:2]) == (array.ctypes.data, 0, 16, [2, 3])


@pytest.mark.parametrize("versioned", [True, False])
@pytest.mark.parametrize("offset", [0, 4, 16])
def test_an_array_on_the_gpu_gives_outputs_there(model, versioned, offset):
    x = GpuArray(rows(5), versioned=versioned, offset=offset)
    y = model.run({"x": x})["y"]
    assert isinstance(y, ferrule.DeviceArray)
    assert (y.shape, y.dtype, y.__dlpack_device__()) == ((5, 16), np.float32, (2, 0))
    assert repr(y) == "<ferrule.DeviceArray float32[5, 16]>"
    assert_close(y.numpy(), layers(rows(5)))
    [(capsule, managed)] = x.capsules
    assert capsule_name(capsule) == b"used_" + managed.NAME
    assert x.released == [ctypes.addressof(managed)]


def test_the_table_of_c_functions_serves_only_plain_arrays_on_the_default_stream(model, monkeypatch):
    x = ExchangingArray(rows(5))
    assert_close(model.run({"x": x})["y"].numpy(), layers(rows(5)))
    assert len(x.released) == 1

    def assert_left_to_the_method(array):
        with pytest.raises(ferrule.InputError, match="the method was called"):
            model.run({"x": array})
        assert len(array.released) == len(array.capsules)

    assert_left_to_the_method(type("Subclass", (ExchangingArray,), {})(rows(5)))
    x.requires_grad = True
    assert_left_to_the_method(x)
    monkeypatch.setattr(ExchangingArray, "stream", 0x1230)
    assert_left_to_the_method(ExchangingArray(rows(5)))


def test_managed_memory_is_taken_as_the_gpus(model):
    assert_close(model.run({"x": GpuArray(rows(2), device=(13, 0))})["y"].numpy(), layers(rows(2)))


def test_an_output_is_an_input(model):
    y = model.run({"x": GpuArray(rows(3))})["y"]
    assert_close(model.run({"x": y})["y"].numpy(), layers(layers(rows(3))))


def test_runs_on_either_side_take_turns(model):
    for seed in range(4):
        x = rows(2, seed)
        assert_close(model.run({"x": x})["y"], layers(x))
        assert_close(model.run({"x": GpuArray(x)})["y"].numpy(), layers(x))


def test_an_empty_array(model):
    y = model.run({"x": GpuArray(rows(0))})["y"]
    assert y.numpy().shape == (0, 16)
    assert address_of(y) == 0


def test_outputs_that_the_host_computes_go_to_the_gpu_too():
    outputs = load(LARGEST).run({"x": GpuArray(rows(3))})
    for name, expected in load(LARGEST, "host").run({"x": rows(3)}).items():
        assert_close(outputs[name].numpy(), expected)


def test_inputs_may_be_on_both_sides_and_strings_and_sequences_stay_on_the_host():
    text = """mixed (float[2] a, float[2] b, string[1] s, seq(float[2]) items)
        => (float[2] y, float[2] same, string[1] t, seq(float[2]) more) {
        y = Add(a, b)  same = Identity(a)  t = Identity(s)  more = SequenceInsert(items, y)
    }"""
    a, b = np.float32([1, 2]), np.float32([10, 20])
    given = GpuArray(a)
    outputs = load(parse(text)).run({"a": given, "b": b, "s": ["word"], "items": [GpuArray(b)]})
    assert outputs["y"].numpy().tolist() == [11, 22]
    assert outputs["same"].numpy().tolist() == [1, 2]
    assert address_of(outputs["same"]) != given.address
    assert outputs["t"].tolist() == ["word"]
    assert [item.tolist() for item in outputs["more"]] == [[10, 20], [11, 22]]


@pytest.mark.parametrize(
    ("name", "dtype", "code"),
    [
        ("bool", bool, 6),
        ("int8", np.int8, 0),
        ("uint16", np.uint16, 1),
        ("int64", np.int64, 0),
        ("float16", np.float16, 2),
        ("bfloat16", ml_dtypes.bfloat16, 4),
        ("double", np.float64, 2),
    ],
)
def test_element_types(name, dtype, code):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    y = load(parse(f"turn ({name}[2, 3] x) => ({name}[3, 2] y) {{ y = Transpose(x) }}")).run({"x": GpuArray(x)})["y"]
    np.testing.assert_array_equal(y.numpy(), x.T, strict=True)
    capsule = y.__dlpack__()
    tensor = look_into(capsule).tensor
    assert (tensor.code, tensor.bits, tensor.lanes) == (code, 8 * x.itemsize, 1)


def test_a_type_narrower_than_a_byte_can_only_be_copied():
    narrowing = load(parse("narrow (float[2] x) => (int4[2] y) { y = Cast<to = 22>(x) }"))
    y = narrowing.run({"x": GpuArray(np.float32([-3, 5]))})["y"]
    assert y.numpy().tolist() == [-3, 5]
    with pytest.raises(BufferError, match="int4"):
        y.__dlpack__()


@pytest.mark.parametrize(("options", "kind"), [({}, Legacy), ({"stream": 1, "max_version": (1, 0)}, Versioned)])
def test_a_capsule_describes_the_output_and_outlives_it_and_its_model(options, kind):
    with load(LAYERS) as model:
        capsule = model.run({"x": GpuArray(rows(3))})["y"].__dlpack__(**options)
    gc.collect()
    assert isinstance(look_into(capsule), kind)
    tensor = look_into(capsule).tensor
    assert (tensor.device[:], tensor.shape[: tensor.ndim], tensor.strides[:2]) == ([2, 0], [3, 16], [16, 1])
    copy = GpuArray(rows(3))
    copy.start_copying(tensor.data + tensor.byte_offset)
    assert_close(copy.numpy(), layers(rows(3)))


def test_a_consumer_may_ask_for_a_copy(model):
    y = model.run({"x": GpuArray(rows(3))})["y"]
    capsule = y.__dlpack__(copy=True)
    assert look_into(capsule).tensor.data != address_of(y)
    for copy, flags in (True, 2), (None, 0):
        capsule = y.__dlpack__(max_version=(1, 0), copy=copy)
        assert look_into(capsule).flags == flags
    assert_close(np.from_dlpack(y, device="cpu"), y.numpy())
    with pytest.raises(BufferError):
        y.__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(TypeError, match=r"numpy\(\)"):
        np.asarray(y)


def test_a_released_output_is_not_overwritten_while_another_stream_reads_it():
    with load(LAYERS) as model:
        other = model.run({"x": GpuArray(rows(3, seed=1))})["y"]
        copy = GpuArray(rows(3))
        y = model.run({"x": GpuArray(rows(3))})["y"]
        address = address_of(y)
        copy.start_copying(address)
        del y
        assert address in [address_of(model.run({"x": other})["y"]) for _ in range(20)]
        assert_close(copy.numpy(), layers(rows(3)))


def test_a_value_on_the_gpu_chooses_a_variant_or_compiles_one():
    sums = load(SUMS, cache=False)
    for axis in 0, 1, 0, 1:
        y = sums.run({"x": GpuArray(rows(4)), "axes": GpuArray([axis])})["y"]
        assert_close(y.numpy(), (rows(4) @ WEIGHTS[0]).sum(axis))
    assert sums.report()["compiles"] == 2


def test_a_bad_index_on_the_gpu_is_an_input_error():
    with pytest.raises(ferrule.InputError, match=r'"embedding".* 99'):
        load(LOOKUP).run({"rows": GpuArray([1, 99])})


@pytest.mark.parametrize(
    ("array", "options", "message"),
    [
        (rows(2), {"strides": [1, 2]}, r"not contiguous: the shape is \[2, 16\] and the strides are \[1, 2\]"),
        (rows(2), {"device": (2, 1)}, "on GPU 1, and Ferrule uses GPU 0"),
        (rows(2), {"device": (10, 0)}, "not a CUDA GPU"),
        (rows(2).astype(np.float64), {}, "got float64.*convert it to float32"),
        (rows(2).astype(np.complex64), {}, "element type is not supported"),
        (rows(2).T, {}, "axis 1 has size 2, not 16"),
    ],
)
def test_an_array_that_does_not_fit_is_refused_and_released(model, array, options, message):
    x = GpuArray(array, **options)
    with pytest.raises(ferrule.InputError, match=f'(?s)input "x": .*{message}'):
        model.run({"x": x})
    assert len(x.released) == len(x.capsules)


def test_the_stride_of_an_axis_of_one_does_not_matter(model):
    assert_close(model.run({"x": GpuArray(rows(1), strides=[999, 1])})["y"].numpy(), layers(rows(1)))


def test_a_producer_that_refuses_is_quoted(model):
    class Refusing(GpuArray):
        def __dlpack__(self, **options):
            raise BufferError("it needs a gradient")

    with pytest.raises(ferrule.InputError, match=r'input "x": .*it needs a gradient'):
        model.run({"x": Refusing(rows(1))})


def test_a_model_for_a_cpu_takes_only_what_numpy_can_copy():
    class Copying(GpuArray):
        def __array__(self, dtype=None, copy=None):
            return self.numpy()

    on_cpu = load(LAYERS, "host")
    assert_close(on_cpu.run({"x": Copying(rows(2))})["y"], layers(rows(2)))
    with pytest.raises(ferrule.InputError, match='input "x": it is on a GPU, and the model\'s target is the CPU'):
        on_cpu.run({"x": GpuArray(rows(2))})


@pytest.mark.parametrize(("source", "name", "value", "graphs"), [(LAYERS, "x", rows(4), 1), (LOOKUP, "rows", [1], 0)])
def test_nothing_is_copied_and_new_addresses_need_no_new_graph(emulator, source, name, value, graphs):
    """Not even for a model whose kernels may fail."""
    with load(source) as model:
        inputs = [GpuArray(value) for _ in range(32)]
        for x in inputs[:16]:
            model.run({name: x})

        def run_the_rest():
            for x in inputs[16:]:
                model.run({name: x})

        never = "bytes_to_device", "bytes_on_device", "bytes_to_host", "cuMemAlloc_v2", "cuGraphInstantiateWithFlags"
        expected = dict.fromkeys(never, 0) | {"cuStreamSynchronize": 16, "cuGraphLaunch": 16 * graphs}
        emulator.settle()
        assert emulator.change_in(expected, run_the_rest) == expected
        assert_close(model.run({name: inputs[31]})["y"].numpy(), model.run({name: value})["y"])


def test_an_output_that_grows_with_each_run_seldom_needs_new_memory(emulator):
    with load(parse("negate (float[n] x) => (float[n] y) { y = Neg(x) }")) as model:
        inputs = [GpuArray(np.ones(64 * size, np.float32)) for size in range(129, 160)]

        def run_all():
            for x in inputs:
                assert (model.run({"x": x})["y"].numpy() == -1).all()

        assert emulator.change_in(["cuMemAlloc_v2"], run_all) == {"cuMemAlloc_v2": 8}


@needs_plugin
def test_an_engine_on_the_callers_arrays_is_replayed_once_their_addresses_repeat(emulator):
    with backend_check.load(dense()) as model:
        feed = backend_check.feed_for(model, n=2)
        expected = model.run(feed)["y"]

        def graphs_made_and_launched(inputs):
            def run_all():
                for x in inputs:
                    assert_close(model.run({"x": x, "r": feed["r"]})["y"].numpy(), expected)

            return list(emulator.change_in(["cuGraphInstantiateWithFlags", "cuGraphLaunch"], run_all).values())

        assert graphs_made_and_launched([GpuArray(feed["x"]) for _ in range(16)]) == [0, 0]
        same = [GpuArray(feed["x"])] * 16
        assert graphs_made_and_launched(same) == [8, 8]  # The outputs take turns in eight places.
        assert graphs_made_and_launched(same) == [0, 16]
        for _ in range(8):
            graphs_made_and_launched([GpuArray(feed["x"])] * 16)
        assert graphs_made_and_launched([GpuArray(feed["x"])] * 16) == [0, 0]  # The rest of the room is for shapes.


if ON_HARDWARE:

    def test_pytorch_on_its_default_stream_and_on_another(model):
        import torch

        for stream in torch.cuda.default_stream(), torch.cuda.Stream():
            with torch.cuda.stream(stream):
                given = torch.from_numpy(rows(7)).cuda()
                torch.cuda._sleep(50_000_000)  # So that the doubling has not happened when the run starts.
                y = model.run({"x": given * 2})["y"]
                shared = torch.from_dlpack(y)
                assert shared.data_ptr() == address_of(y)
                assert_close(shared.cpu().numpy(), layers(2 * rows(7)))
        with pytest.raises(ferrule.InputError, match="not contiguous"):
            model.run({"x": torch.zeros(16, 4, device="cuda").T})
        assert_close(model.run({"x": torch.from_numpy(rows(2)).pin_memory()})["y"], layers(rows(2)))
