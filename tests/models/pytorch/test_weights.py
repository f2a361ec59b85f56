"""Weights are compiled in as constants, and a changed one never gives a stale answer."""

import ctypes
import gc
import io
import os
import threading
import weakref

import numpy as np
import pytest
import safetensors.torch
import torch
from compiling import compiled, network
from torch import nn
from torch.testing import assert_close

from ferrule import _core
from ferrule._torch import weights


def replace_parameter(model):
    model[0].weight = nn.Parameter(torch.randn(8, 4))


def replace_data(model):
    model[0].weight.data = torch.randn(8, 4)


def train_one_step(model):
    with torch.enable_grad():
        model(torch.randn(5, 4)).sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "one element of data": lambda model: model[3].weight.data[1, 2:4].add_(5),
    "numpy": lambda model: model[3].bias.detach().numpy().fill(3),
    "buffer": lambda model: model[1].running_mean.data.sub_(1),
    "state dict": lambda model: model.load_state_dict(network().state_dict()),
    "assigned state dict": lambda model: model.load_state_dict(network().state_dict(), assign=True),
    "parameter": replace_parameter,
    "data": replace_data,
    "optimiser": train_one_step,
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_weight_is_never_stale(change, freezing, log):
    model, x = network(), torch.randn(5, 4)
    fast = compiled(model)
    before = fast(x)
    CHANGES[change](model)
    assert not torch.equal(model(x), before)
    assert_close(fast(x), model(x))
    assert_close(fast(x), model(x))
    assert [[port.shape for port in each.inputs] for each in log.models] == [[(5, 4)]] * 2


@pytest.mark.parametrize("change", ["in place", "parameter"])
def test_a_change_is_seen_when_dynamo_skips_its_checks_of_modules(change):
    model, x = network(), torch.randn(5, 4)
    fast = compiled(model, options={"guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe})
    fast(x)
    CHANGES[change](model)
    assert_close(fast(x), model(x))


def test_each_graph_sees_a_change_that_another_has_seen():
    model, inputs = network(), [torch.randn(5, 4), torch.randn(2, 4)]
    fast = compiled(model, dynamic=False)
    for _ in range(2):
        assert_close([fast(x) for x in inputs], [model(x) for x in inputs])
        model[0].weight.data.add_(1)


@pytest.mark.parametrize("kernel", ["as it is", "refuses"])
def test_a_change_is_seen_while_another_thread_is_watching_the_weight_anew(kernel, monkeypatch):
    if kernel == "refuses":
        monkeypatch.setattr(_core, "WriteWatch", RefusedWatch)
    model, x = large_layer()
    fast, results, digest = compiled(model), [], _core.array_digest
    other = threading.Thread(target=torch.no_grad()(lambda: results.append(fast(x))))

    def let_the_other_run_and_digest(array):
        other.start()
        other.join(0.3)
        return digest(array)

    fast(x)
    model.weight[32].add_(1)
    monkeypatch.setattr(_core, "array_digest", let_the_other_run_and_digest)
    results.append(fast(x))
    other.join()
    assert_close(results, [model(x)] * 2)


def test_reading_the_weights_compiles_nothing(log):
    model, x = network(), torch.randn(5, 4)
    fast = compiled(model)
    fast(x)
    model[0].weight.data_ptr(), model[0].weight.detach().numpy().sum(), model(x)
    assert_close(fast(x), model(x))
    assert (len(log.models), log.warnings) == (1, [])


def test_a_weight_in_the_memory_of_numpy_is_passed_on_each_call(log):
    model, x, array = network(), torch.randn(5, 4), np.ones(3, np.float32)
    model[3].bias = nn.Parameter(torch.from_numpy(array))
    fast = compiled(model)
    for _ in range(3):
        assert_close(fast(x), model(x))
        array += 1
    assert len(log.models) == 1
    assert "NumPy" in log.warnings[0]


def through_pointer(tensor):
    return np.ctypeslib.as_array((ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr()))


ALIASES = {
    "data": lambda tensor: tensor.data,
    "numpy": lambda tensor: tensor.detach().numpy(),
    "dlpack": lambda tensor: np.from_dlpack(tensor.detach()),
    "dlpack of the tensor itself": lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor)),
    "pointer": through_pointer,
}
KERNEL_WATCHES = _core.WriteWatch((_PAGES := np.ones(1 << 14)).ctypes.data, _PAGES.nbytes).is_granted
needs_kernel = pytest.mark.skipif(not KERNEL_WATCHES, reason="it needs Linux 6.7 and userfaultfd")


class RefusedWatch(_core.WriteWatch):
    """As on an older kernel."""

    is_granted = False
    may_have_been_written = lambda self: False  # noqa: E731


def large_layer():
    """Its weight covers several pages."""
    return nn.Linear(128, 64, bias=False).requires_grad_(False), torch.ones(2, 128)


@needs_kernel
@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.parametrize("element", [0, 4000, -1])
def test_a_write_through_an_earlier_alias_is_seen(alias, element, log):
    model, x = large_layer()
    fast, elements = compiled(model), ALIASES[alias](model.weight).reshape(-1)
    for _ in range(2):
        fast(x), fast(x)
        elements[element] += 1
        assert_close(fast(x), model(x))
    assert (len(log.models), log.warnings) == (3, [])


@pytest.mark.parametrize("alias", [name for name in ALIASES if name != "pointer"])
def test_an_exported_weight_is_passed_on_each_call_if_the_kernel_cannot_watch_it(alias, monkeypatch, log):
    monkeypatch.setattr(_core, "WriteWatch", RefusedWatch)
    model, x = large_layer()
    fast, elements = compiled(model), ALIASES[alias](model.weight)
    fast(x)
    elements[31, 32] += 1
    assert_close(fast(x), model(x))
    assert len(log.models[-1].inputs) == (1 if alias == "data" else 2)


@needs_kernel
def test_a_write_by_a_system_call_or_another_thread_is_seen(tmp_path):
    model, x = large_layer()
    fast, middle = compiled(model), through_pointer(model.weight)[4000:4004]
    (tmp_path / "ones").write_bytes(np.ones(4, np.float32))
    fast(x)
    with io.FileIO(tmp_path / "ones") as file:
        assert file.readinto(middle) == middle.nbytes
    assert_close(fast(x), model(x))
    (writer := threading.Thread(target=middle.fill, args=(7,))).start()
    writer.join()
    assert_close(fast(x), model(x))


@needs_kernel
def test_each_side_of_a_fork_sees_its_own_writes(log):
    model, x = large_layer()
    fast, elements = compiled(model, options={"threads": 1}), through_pointer(model.weight)
    before = fast(x)
    if (child := os.fork()) == 0:
        try:
            fast(x)
            elements[4000] += 1
            os._exit(int(abs((fast(x) - before).sum().item() - len(x)) > 1e-4))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert (torch.equal(fast(x), before), len(log.models)) == (True, 1)
    elements[4000] -= 1
    assert_close(fast(x), model(x))


def reallocate(tensor):
    tensor.untyped_storage().resize_(0)
    tensor.untyped_storage().resize_(tensor.nbytes)


RESIZES = {
    "resize": lambda tensor: tensor.resize_(2 * tensor.numel()),
    "out": lambda tensor: torch.ones(2 * tensor.numel(), out=tensor.resize_(0)),
    "storage": reallocate,
}


def resize_and_fill(weight, resize, value):
    shape = weight.shape
    RESIZES[resize](weight)
    weight.resize_(shape).fill_(value)


@pytest.mark.parametrize("resize", RESIZES)
@pytest.mark.parametrize("rows", [2, pytest.param(64, marks=needs_kernel)])
def test_a_compiled_weight_can_be_resized(resize, rows):
    model, x = nn.Linear(128, rows, bias=False).requires_grad_(False), torch.ones(2, 128)
    fast = compiled(model)
    fast(x)
    for value in 1, 2:
        resize_and_fill(model.weight, resize, value)
        assert_close(fast(x), torch.full((2, rows), 128.0 * value))


@needs_kernel
def test_a_weight_that_returns_to_its_address_is_read_again():
    model, x = large_layer()
    fast, storage = compiled(model), model.weight.untyped_storage()
    fast(x)
    # An allocator need not give the same address again, so the memory is lent out and taken back.
    borrower = torch.UntypedStorage(storage.nbytes())
    storage._swap_data_ptr_(borrower)
    torch.empty(0).set_(borrower)[4000] = 5
    storage._swap_data_ptr_(borrower)
    assert model.weight.flatten()[4000] == 5
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("resize", RESIZES)
def test_a_marked_weight_can_be_resized_once_its_address_is_taken(resize, monkeypatch):
    monkeypatch.setattr(_core, "WriteWatch", RefusedWatch)
    model, x = large_layer()
    fast = compiled(model)
    fast(x)
    model.weight.data_ptr()
    resize_and_fill(model.weight, resize, 1)
    assert_close(fast(x), model(x))


def test_the_mark_goes_with_the_last_model_that_needs_it(monkeypatch):
    monkeypatch.setattr(_core, "WriteWatch", RefusedWatch)
    model, x = large_layer()
    call, biases = compiled(nn.functional.linear), [nn.Parameter(torch.randn(64)) for _ in range(2)]
    call(x, model.weight, biases[0]), call(x, model.weight, biases[1])
    biases.pop()
    gc.collect()
    assert torch._C._is_cow_tensor(model.weight)
    del call
    torch._dynamo.reset()
    gc.collect()
    assert not torch._C._is_cow_tensor(model.weight)
    resize_and_fill(model.weight, "resize", 1)


def test_an_unseen_write_is_announced_by_one_in_place(monkeypatch):
    monkeypatch.setattr(_core, "WriteWatch", RefusedWatch)
    model, x = large_layer()
    fast, elements = compiled(model), through_pointer(model.weight)
    fast(x)
    elements[4000] += 1
    model.weight.data.mul_(1)
    assert_close(fast(x), model(x))


MAPPED_FILES = {
    "safetensors": (safetensors.torch.save_file, safetensors.torch.load_file),
    "torch.load": (torch.save, lambda path: torch.load(path, mmap=True)),
}


def mapped_network(kind, path):
    (save, load), model = MAPPED_FILES[kind], network()
    save(network().state_dict(), path)
    model.load_state_dict(state := load(path), assign=True)
    return model, state


@pytest.mark.parametrize("kind", MAPPED_FILES)
@pytest.mark.parametrize("keeps_state", [False, True])
def test_weights_in_a_mapped_file_are_constants_and_still_watched(kind, keeps_state, tmp_path, log):
    (model, state), x = mapped_network(kind, tmp_path / "weights"), torch.randn(5, 4)
    if not keeps_state:
        state.clear()
    fast = compiled(model)
    for _ in range(2):
        assert_close(fast(x), model(x))
        model[0].weight.data.add_(1)
    assert log.warnings == []


@pytest.mark.parametrize("kind", MAPPED_FILES)
@pytest.mark.parametrize("alias", [name for name in ALIASES if name not in ("data", "pointer")])
def test_an_exported_weight_stays_in_its_mapped_file(kind, alias, tmp_path, log):
    (model, _state), x = mapped_network(kind, tmp_path / "weights"), torch.randn(5, 4)
    fast, elements = compiled(model), ALIASES[alias](model[3].weight.requires_grad_(False))
    fast(x)
    elements[1] = 5
    assert model[3].weight[1, 0] == 5
    assert_close(fast(x), model(x))
    assert [len(each.inputs) for each in log.models] == [2]


def test_instances_that_share_a_graph_keep_their_own_weights(log):
    models, x = [network() for _ in range(5)], torch.randn(5, 4)
    call = compiled(lambda model, x: model(x))
    for model in models * 2:
        assert_close(call(model, x), model(x))
    assert (len(log.models), log.warnings) == (5, [])


def test_a_model_is_freed_with_its_weights(log):
    call, model = compiled(lambda model, x: model(x)), network()
    call(model, torch.randn(5, 4))
    other = network()
    call(other, torch.randn(5, 4))
    native = weakref.ref(log.models.pop())
    del other
    gc.collect()
    assert native() is None


def test_a_weight_that_keeps_changing_becomes_an_input_for_a_while(log):
    model, x = network(), torch.randn(5, 4)
    fast = compiled(model)
    for _ in range(20):
        model[0].weight.add_(0.1)
        assert_close(fast(x), model(x))
    assert [len(each.inputs) for each in log.models] == [1] * weights.MAX_WASTED_COMPILES + [2]
    for _ in range(weights.FIRST_PAUSE):
        fast(x)
    assert len(log.models[-1].inputs) == 1


def test_a_tensor_whose_address_is_static_is_still_an_input(log):
    cache, fast = torch.zeros(3), compiled(lambda x: x + 1)
    torch._dynamo.mark_static_address(cache)
    for _ in range(2):
        assert_close(fast(cache.add_(1)), cache + 1)
    assert len(log.models) == 1
