"""Running on the GPU: graphs, memory, failures and threads."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_size_t, c_void_p

import numpy as np
import pytest
from gpu_arrays import GpuArray, call, made_by
from runtime_models import HISTORY, LARGEST, LAYERS, LOOKUP, STEPS, SUMS, WEIGHTS, assert_close, layers, load, rows

import ferrule
from tests.python.onnx_text import parse

OUT_OF_MEMORY, NO_PTX_COMPILER, CAPTURE_INVALIDATED, UNKNOWN = 2, 221, 901, 999
HELD = "live_bytes", "live_pinned_allocations", "live_streams", "live_events", "live_modules", "live_graphs"


def counted(emulator, work, *names):
    """How much `work` changes each counter."""
    return list(emulator.change_in(names, work).values())


def check_layers(model, count, seed=0):
    x = rows(count, seed)
    assert_close(model.run({"x": x})["y"], layers(x))


def test_sizes_may_grow_shrink_repeat_and_be_zero():
    model = load(LAYERS)
    for seed, count in enumerate([1, 1, 1, 40, 3, 40, 0, 3, 41, 0, 1]):
        check_layers(model, count, seed)


@pytest.mark.parametrize("count", [3, 5000, 9000])
def test_values_go_to_the_host_and_back(count):
    """The three sizes go by staging alone, by staging that fills up, and around it."""
    model, on_cpu = load(LARGEST), load(LARGEST, "host")
    for seed in range(3 if count < 100 else 1):
        inputs = {"x": rows(count, seed)}
        for actual, expected in zip(model.run(inputs).values(), on_cpu.run(inputs).values(), strict=True):
            assert_close(actual, expected)


def test_a_loop_gathers_its_outputs_on_the_gpu():
    model, on_cpu = load(HISTORY), load(HISTORY, "host")
    for count in 9, 9, 1, 0, 20:
        inputs = {"x": rows(2), "count": count}
        for actual, expected in zip(model.run(inputs).values(), on_cpu.run(inputs).values(), strict=True):
            assert_close(actual, expected)


def test_threads_share_a_model():
    model = load(LAYERS)
    start = threading.Barrier(4)

    def work(thread):
        start.wait()
        for turn in range(12):
            check_layers(model, 1 + (thread + turn) % 3, seed=thread)
            assert_close(model.run({"x": GpuArray(rows(2, turn))})["y"].numpy(), layers(rows(2, turn)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_failed_check_names_its_node_and_the_model_carries_on():
    model = load(LOOKUP)
    expected = load(LOOKUP, "host").run({"rows": [1, -2]})["y"]
    for _ in range(2):
        for _ in range(3):  # The failure is then that of a replayed graph.
            assert_close(model.run({"rows": [1, -2]})["y"], expected)
        with pytest.raises(ferrule.InputError, match=r'"embedding".* 16') as failure:
            model.run({"rows": [1, 16]})
        assert "product" not in str(failure.value)


def test_a_long_loop_is_stopped_by_its_timeout():
    model = load(STEPS)
    with pytest.raises(ferrule.Cancelled, match="timeout"):
        model.run({"x": rows(1), "count": 2**40}, timeout=0.05)
    assert_close(model.run({"x": rows(1), "count": 1})["y"], np.tanh(rows(1) @ WEIGHTS[0]))


def test_memory_limit_counts_the_gpu():
    model = load(LAYERS, memory_limit=100_000)
    with pytest.raises(ferrule.ResourceError, match="memory_limit"):
        model.run({"x": rows(1000)})
    check_layers(model, 10)


def test_a_large_run_holds_no_room_for_the_partial_sums_of_a_small_one():
    product = parse(
        "g (float[1, n, 3072] x) => (float[1, n, 768] y) { y = MatMul(x, w) }", w=np.ones((3072, 768), np.float32)
    )
    model = load(product, memory_limit=8 << 20)
    for count in 1, 256:
        assert (model.run({"x": np.ones((1, count, 3072), np.float32)})["y"] == 3072).all()


def test_more_than_any_gpu_has_is_a_clear_error():
    wide = load(parse("wide (float[n, 1] a, float[1, n] b) => (float[n, n] y) { y = Add(a, b) }"))
    side = 480_000
    with pytest.raises(ferrule.ResourceError, match=r"(?s)too little free memory: \d+ bytes are needed.*help: "):
        wide.run({"a": np.zeros((side, 1), np.float32), "b": np.zeros((1, side), np.float32)})
    assert wide.run({"a": [[1]], "b": [[2]]})["y"].tolist() == [[3]]


def test_the_threads_own_context_is_left_as_it_was():
    def work():
        check_layers(load(LAYERS), 1)
        return made_by("cuCtxGetCurrent").value

    with ThreadPoolExecutor(1) as fresh_thread:
        assert fresh_thread.submit(work).result() is None


def test_the_packed_functions():
    uploaded = ferrule.get_func("cuda.upload")(rows(2))
    assert_close(uploaded.numpy(), rows(2))
    assert ferrule.get_func("cuda.compute_capability")() >= 75
    assert ferrule.get_func("cuda.call")(lambda name: made_by(name).value, "cuCtxGetCurrent") is not None
    with pytest.raises(ferrule.InputError, match="only while a model with a GPU target is calling"):
        ferrule.get_func("cuda.enqueue")(print, 0)


@pytest.fixture
def run_calling():
    """Runs a model that calls a function between two kernels."""

    def convert(builder, inputs, attributes, output_count):
        return builder.add("library_call", inputs[0], function="test.between", results=[("float32", [2])])

    def run(function, times):
        ferrule.register_func("test.between", lambda x: function() or x, override=True)
        model = load(parse("calling (float[2] x) => (float[2] y) { a = Neg(x)  b = local.Between(a)  y = Abs(b) }"))
        for _ in range(times):
            assert model.run({"x": [1, -2]})["y"].tolist() == [1, 2]

    before = set(ferrule.list_funcs())
    ferrule.register_op("local::Between", convert)
    yield run
    for name in set(ferrule.list_funcs()) - before:
        ferrule.remove_func(name)


def test_queued_work_is_given_once_to_a_graph_and_then_replayed(run_calling):
    target, calls, seen = GpuArray(np.zeros(3, np.uint8)), [], []

    def fill(stream, workspace, address, byte):
        calls.append(byte)
        call("cuMemsetD8Async", c_void_p(workspace), byte, c_size_t(1000), c_void_p(stream))
        call("cuMemcpyDtoDAsync_v2", c_void_p(address), c_void_p(workspace), c_size_t(3), c_void_p(stream))

    same_function = ferrule.get_func("cuda.call")(lambda: fill)
    bytes_to_write = iter([1, 2, 3, 2, 3, 2])

    def between():
        seen.append(target.numpy()[0])
        ferrule.get_func("cuda.enqueue")(same_function, 1000, target.address, next(bytes_to_write))

    run_calling(between, times=6)
    assert seen == [0, 1, 2, 3, 2, 3]
    assert calls == [1, 2, 3]


def test_queued_work_may_fail_and_may_not_queue_more(run_calling):
    enqueue = ferrule.get_func("cuda.enqueue")
    with pytest.raises(ferrule.InputError, match=r"Between.*may only give work to its stream"):
        run_calling(lambda: enqueue(lambda stream, workspace: enqueue(print, 0), 0), times=1)


def test_each_shape_is_captured_once_and_then_is_one_graph_launch(emulator):
    model = load(LAYERS)
    check_layers(model, 8)

    def run_each_shape():
        for count in 8, 2, 5:
            check_layers(model, count)

    names = "cuGraphInstantiateWithFlags", "cuGraphLaunch", "cuMemAlloc_v2", "cuStreamSynchronize"
    assert counted(emulator, run_each_shape, *names) == [3, 3, 0, 3]
    assert counted(emulator, run_each_shape, *names, "cuLaunchKernelEx") == [0, 3, 0, 3, 0]


@pytest.mark.parametrize(
    ("capability", "version", "overlaps"), [(90, 12030, True), (89, 13000, False), (90, 12020, False)]
)
def test_launches_overlap_where_the_gpu_and_its_driver_allow(emulator, capability, version, overlaps):
    emulator["capability"], emulator["version"] = capability, version
    model = load(LAYERS)
    launches, overlapping = counted(emulator, lambda: check_layers(model, 2), "kernels_run", "overlapping_launches")
    assert launches > 0
    assert overlapping == launches * overlaps


def test_graphs_are_bounded_and_shapes_that_never_repeat_stop_being_captured(emulator):
    model = load(parse("plus (float[n] x) => (float[n] y) { y = Exp(x) }"))

    def run_sizes(*sizes):
        for size in sizes:
            model.run({"x": np.zeros(size, np.float32)})

    names = "cuGraphInstantiateWithFlags", "live_graphs"
    assert counted(emulator, lambda: run_sizes(*range(200, 0, -1)), *names) == [128, 128]
    assert counted(emulator, lambda: run_sizes(1, 1, 1), *names) == [1, 0]


def test_a_spoilt_capture_is_only_a_delay(emulator):
    model = load(LAYERS)
    check_layers(model, 2)
    emulator.fail("cuLaunchKernelEx", CAPTURE_INVALIDATED, after=1)
    assert counted(emulator, lambda: check_layers(model, 2), "cuGraphLaunch") == [0]
    assert counted(emulator, lambda: check_layers(model, 2), "cuGraphLaunch") == [1]


def test_the_arena_settles_into_one_allocation(emulator):
    model = load(LAYERS)
    assert counted(emulator, lambda: check_layers(model, 2), "live_allocations") == [1]
    assert counted(emulator, lambda: check_layers(model, 50), "live_allocations") == [0]


def test_weights_are_uploaded_once_for_all_variants(emulator):
    model = load(SUMS)
    x = rows(2)

    def run_variants():
        for axis in 0, 1, -1, 0:
            model.run({"x": x, "axes": [axis]})

    assert counted(emulator, run_variants, "bytes_to_device") == [WEIGHTS[0].nbytes + 4 * x.nbytes]


def test_a_model_loads_in_one_allocation_and_a_second_shares_its_kernels(emulator):
    models = []
    assert counted(emulator, lambda: models.append(load(LAYERS)), "cuMemAlloc_v2") == [1]
    check_layers(models[0], 1)
    assert counted(emulator, lambda: check_layers(load(LAYERS), 1), "cuModuleLoadDataEx") == [0]


def test_a_kernel_is_compiled_by_the_first_run_that_launches_it(emulator):
    model = load(
        parse("""choosing (float[3] x, bool first) => (float[3] y) {
            y = If(first) <then_branch = a () => (float[3] p) { p = Softsign(x) },
                           else_branch = b () => (float[3] q) { q = Softplus(x) }>
        }""")
    )

    def compiled_for(first):
        return counted(emulator, lambda: model.run({"x": [1, 2, 3], "first": first}), "cuModuleLoadDataEx")

    assert [compiled_for(first) for first in (True, False, False)] == [[0], [1], [0]]


def test_a_driver_that_cannot_compile_is_found_by_load(emulator):
    emulator.fail("cuModuleLoadDataEx", NO_PTX_COMPILER)
    with pytest.raises(ferrule.UnsupportedError, match="cannot compile PTX"):
        load(parse("unseen (float[7] x) => (float[7] y) { y = Softsign(x) }"))


def test_a_closed_model_holds_nothing(emulator):
    x = GpuArray(rows(2))

    def use():
        with load(LOOKUP) as lookup, load(LAYERS) as model:
            for _ in range(3):
                check_layers(model, 2)
                model.run({"x": x})
            with pytest.raises(ferrule.InputError):
                lookup.run({"rows": [16]})

    gc.collect()
    assert counted(emulator, use, *HELD) == [0] * len(HELD)


def test_weights_that_do_not_fit(emulator):
    gc.collect()
    emulator["memory"] = emulator["live_bytes"] + 1000
    with pytest.raises(ferrule.ResourceError, match="4096 bytes are needed for the model's weights"):
        load(LAYERS)


def test_what_an_idle_model_keeps_gives_way(emulator):
    idle, busy = load(LAYERS), load(LAYERS)
    gc.collect()
    [needed] = counted(emulator, lambda: check_layers(idle, 64), "live_bytes")
    emulator["memory"] = emulator["live_bytes"] + needed // 2
    check_layers(busy, 64)
    check_layers(idle, 64)


@pytest.mark.parametrize(
    "function",
    [
        "cuCtxPushCurrent_v2",
        "cuStreamCreate",
        "cuMemAllocHost_v2",
        "cuMemcpyHtoDAsync_v2",
        "cuLaunchKernelEx",
        "cuMemcpyDtoHAsync_v2",
        "cuStreamSynchronize",
    ],
)
@pytest.mark.parametrize(("code", "error"), [(OUT_OF_MEMORY, ferrule.ResourceError), (UNKNOWN, ferrule.InternalError)])
def test_a_failure_of_the_driver_is_an_error_that_leaves_nothing_behind(emulator, function, code, error):
    model, sharing_its_kernels = load(LAYERS), load(LAYERS)
    check_layers(sharing_its_kernels, 2)

    def fail():
        emulator.fail(function, code)
        with pytest.raises(error, match=function):
            model.run({"x": rows(2)})

    gc.collect()
    assert counted(emulator, fail, *HELD) == [0] * len(HELD)
    check_layers(model, 2)
