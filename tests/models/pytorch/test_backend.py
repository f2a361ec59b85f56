"""What torch.compile promises of a backend, and what Ferrule's adds."""

import subprocess
import sys
import warnings

import pytest
import torch
from compiling import compiled, network
from torch import nn
from torch.testing import assert_close

from ferrule._torch import backend


def test_it_is_found_with_no_import_and_ferrule_never_imports_pytorch():
    found = "import torch; assert torch.compile(lambda x: x + 1, backend='ferrule')(torch.ones(1)) == 2"
    subprocess.run([sys.executable, "-c", f"{found}; import sys; assert 'ferrule' in sys.modules"], check=True)
    alone = "import ferrule, sys; ferrule.load(b'def f(x: f32[1]):\\n return x\\n'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", alone], check=True)


def test_inputs_and_buffers_are_written_back(log):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(3))

        def forward(self, x):
            self.total.add_(x[0])
            x[1:].mul_(2)
            return x.sum() + self.total

    eager, model = Counter(), Counter()
    fast, x = compiled(model), torch.randn(4, 3)
    y = x.clone()
    for _ in range(3):
        assert_close((fast(x), x, model.total), (eager(y), y, eager.total))
    assert (len(log.models), log.warnings) == (1, [])


LAYOUTS = {
    "channels last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "permuted": lambda x: x.permute(3, 1, 0, 2),
    "sliced": lambda x: x[:, 1:, :, ::2],
    "expanded": lambda x: x[:1].expand(3, -1, -1, -1),
    "one row": lambda x: x[:1].transpose(0, 2),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_results_have_the_strides_of_pytorch(layout, dynamic, log):
    function = lambda x: (x * 2, x.sin().transpose(1, 2)[:, 1:], x.sum(1), x.contiguous() + 1)  # noqa: E731
    x = LAYOUTS[layout](torch.randn(2, 3, 4, 6))
    assert_close(compiled(function, dynamic=dynamic)(x), function(x), check_stride=layout != "one row" or not dynamic)
    assert (len(log.models), log.warnings) == (1, [])


def test_dense_tensors_pass_with_no_copy():
    fast, x = compiled(lambda x: x * 2), torch.randn(2, 3, 4, 6).contiguous(memory_format=torch.channels_last)
    fast(x)
    with torch.profiler.profile() as profile:
        fast(x)
    assert not {"aten::copy_", "aten::clone", "aten::mul"} & {event.name for event in profile.events()}


def test_a_whole_graph_is_called_without_the_wrappers_of_aotautograd(freezing):
    model, x, files = network(), torch.randn(5, 4), set()
    fast = compiled(model)
    fast(x)
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename.rpartition("/")[2]))
    result = fast(x)
    sys.setprofile(None)
    assert_close(result, model(x))
    assert files & {"part.py", "runtime_wrappers.py"} == {"part.py"}


def test_results_alias_as_in_pytorch():
    x = torch.zeros(4, 4)
    view, whole, part = compiled(lambda x: (x[1:].t(), (y := x + 1), y[2]))(x)
    view += 5
    whole += 1
    assert (x[3, 0], part[0]) == (5, 2)
    fast = compiled(lambda x: ((y := x + 1), y.clone(), x + 1, x.clone(), torch.zeros(2)))
    tensors = x, *fast(x), *fast(x)
    assert len({each.data_ptr() for each in tensors}) == len(tensors)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(dtype, log):
    layers = nn.Sequential(nn.Conv1d(3, 8, 3), nn.GELU(), nn.LayerNorm(6), nn.Linear(6, 4), nn.Softmax(-1)).to(dtype)
    x = torch.randn(2, 3, 8, dtype=dtype)
    assert_close(compiled(layers)(x), layers(x), atol=4 * torch.finfo(dtype).eps, rtol=0)
    assert (len(log.models), log.warnings) == (1, [])


def test_autocast(log):
    model, x = network(), torch.randn(5, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(compiled(model)(x), model(x), atol=0.02, rtol=0)
    assert (len(log.models), log.warnings) == (1, [])


def test_types_promote_as_in_pytorch(log):
    def function(i, b, h, d):
        sums = i + 0.5, i / 2, b + b, b * 3, h * d, i.to(torch.uint8) - 3, i // -2, i % -3, i**2, b.sum(), b.cumsum(0)
        return *sums, i > 1.5, h == d, b == 1, b.max(), torch.where(b, i, h), i.sqrt(), torch.maximum(b, ~b), i.sign()

    inputs = (
        torch.tensor([-5, 1, 2]),
        torch.tensor([True, False, True]),
        torch.full([3], 0.1).half(),
        torch.tensor(0.1).double(),
    )
    assert_close(compiled(function)(*inputs), function(*inputs), equal_nan=True)
    assert log.warnings == []


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_python_floats_take_the_default_type(dtype, request, log):
    def function(i, b):
        compared = i > 2.0**24, i == 2.0**24, i <= 2048.0, i != 256.0, b < 1 + 1e-9, b == 1.0001, i[0] > 2.0**24
        return (
            *compared,
            i / 3,
            i * 0.1,
            i.sqrt(),
            i.clamp(max=2.5),
            torch.where(b, 0.1, 0.2),
            torch.arange(0, 1, 0.3) + b,
        )

    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(dtype)
    inputs = torch.tensor([2**24 + 1, 2049, 257, 3]), torch.tensor([True, False, True, True])
    expected = function(*inputs)
    assert_close(compiled(function)(*inputs), expected)
    assert log.warnings == []


def test_an_operator_that_ferrule_lacks_runs_between_compiled_parts(log):
    function = lambda x: torch.lgamma(x.exp()).t().cos() + x.t()  # noqa: E731
    for rows in 3, 4, 5:
        x = torch.randn(rows, 2)
        assert_close(compiled(function, dynamic=True)(x), function(x))
    assert len(log.models) == 2
    assert log.warnings == ["aten.lgamma runs in PyTorch: Ferrule has no converter for it"]


def test_a_tensor_of_a_kind_that_ferrule_lacks_stays_in_pytorch(log):
    function = lambda x, z, m: ((z / z).real + x.exp(), (m + 1).shape[0] * x, m * 2)  # noqa: E731
    inputs = torch.randn(3), torch.randn(3, dtype=torch.complex64), torch.ones(3, device="meta")
    assert_close(compiled(function)(*inputs)[:2], function(*inputs)[:2])
    assert "aten.exp" in log.operators()
    assert ["complex" in log.warnings[0], "device meta" in log.warnings[-1]] == [True, True]


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int16])
def test_a_float_outside_the_range_of_a_narrow_integer_wraps(dtype):
    x = torch.tensor([-1.5, 257.0, 3.9, 70000.0])
    assert_close(compiled(lambda x: x.to(dtype))(x), x.to(dtype))


def test_complex_tensors_pass_in_any_order_of_axes(log):
    function = lambda z: torch.fft.fft(z.permute(2, 0, 1).squeeze(-1)).transpose(-1, 0).clone()  # noqa: E731
    z = torch.randn(3, 1, 4, dtype=torch.complex64).transpose(0, 2)
    assert_close(compiled(function)(z), function(z), check_stride=True)
    assert (len(log.models), log.warnings) == (1, [])


def test_conjugate_and_negative_views_are_resolved(log):
    z = torch.randn(2, 4000, dtype=torch.complex64)
    layer = nn.Module()
    layer.factor, layer.shift = nn.Buffer(z[0].conj()), nn.Buffer(z[1].conj().imag)
    function = lambda z, x: ((z * layer.factor).abs(), x + layer.shift)  # noqa: E731
    inputs = z[1].conj(), torch._neg_view(torch.randn(4000))
    assert_close(compiled(function)(*inputs), function(*inputs))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_empty_results_have_the_strides_of_pytorch(dtype, dynamic):
    for shape in (0,), (0, 3, 4), (2, 0, 3):
        x = torch.zeros(shape, dtype=dtype)
        assert_close(compiled(lambda x: x * x, dynamic=dynamic)(x), x * x, check_stride=True)


def test_a_result_with_channels_last_is_no_view():
    x = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(lambda x: x + 1)(x).detach_(), x + 1, check_stride=True)


def test_reading_an_input_does_not_count_as_a_write():
    x = torch._lazy_clone(torch.randn(5))
    fast = compiled(lambda x: x + 1)
    assert_close(fast(x), x + 1)
    assert torch._C._is_cow_tensor(x)


def test_extreme_numbers():
    function = lambda x: (x**0.5, x**-0.5, x.roll(2**50 + 1))  # noqa: E731
    x = torch.tensor([-torch.inf, -0.0, 4.0, torch.inf])
    assert_close(compiled(function)(x), function(x), equal_nan=True)


def test_a_write_through_einsum_reaches_its_operand(log):
    def function(x):
        y = x * 2
        torch.einsum("ii->i", y).add_(1)
        return torch.einsum("ij,jk", y, x)

    x = torch.randn(3, 3)
    assert_close(compiled(function)(x), function(x))
    assert "aten.einsum" in log.operators()


def test_an_offset_into_memory_counts_from_the_start_of_the_storage():
    function = lambda x: x.as_strided((2,), (1,), 1) + 1  # noqa: E731
    fast, numbers = compiled(function), torch.arange(8.0)
    for x in numbers.chunk(2):
        assert_close(fast(x), function(x))


def test_random_numbers_follow_the_seed():
    function = lambda x: nn.functional.dropout(x + torch.rand_like(x), 0.5) * torch.randn(8) + torch.randperm(8)  # noqa: E731
    results = []
    for each in function, compiled(function):
        torch.manual_seed(1)
        results.append(each(torch.ones(8)))
    assert_close(*results)


def test_gradients_run_in_pytorch_with_one_warning(log):
    backend._warn_of_gradients.cache_clear()
    model = network()
    fast = compiled(model, dynamic=False)
    with torch.enable_grad(), warnings.catch_warnings(record=True, action="always") as caught:
        for rows in 2, 3:
            fast(torch.randn(rows, 4)).sum().backward()
    assert model[0].weight.grad.abs().sum() > 0
    assert len([each for each in caught if "needs gradients" in str(each.message)]) == 1
    assert log.models == []


def test_a_write_that_needs_gradients_runs_in_pytorch():
    layer, x, target = nn.Linear(4, 3), torch.randn(2, 4), torch.zeros(2, 3)
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        compiled(lambda: target.copy_(layer(x)).argmax())()
        target.sum().backward()
    assert_close(layer.bias.grad, torch.full([3], 2.0))


def test_inference_mode(log):
    with torch.inference_mode():
        model, x = network(), torch.randn(5, 4)
        fast = compiled(model)
        for _ in range(2):
            assert_close(fast(x), model(x))
            model[0].weight.add_(1)
    assert (len(log.models), log.warnings) == (2, [])


def test_cond_and_while_loop(log):
    def function(x, steps):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() * x.shape[0], lambda x: x.cos(), (x,))
        return torch.while_loop(lambda i, y: i < steps, lambda i, y: (i + 1, y * 2 + x), (torch.tensor(0), y))

    fast = compiled(function, fullgraph=True, dynamic=True)
    for x, steps in (torch.ones(3), 2), (-torch.ones(5), 0), (-torch.ones(4), 3):
        assert_close(fast(x, torch.tensor(steps)), function(x, torch.tensor(steps)))
    assert (len(log.models), log.warnings) == (1, [])


def test_python_numbers_and_sizes_from_data(log):
    def function(x, count, factor):
        kept = x[x > 0]
        return kept * factor + count, x[:count] / x.shape[0] ** 0.5, kept.shape[0] + 1

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        fast = compiled(function, fullgraph=True, dynamic=True)
        for arguments in (torch.randn(9), 3, 0.5), (torch.randn(12), 4, 1.5):
            assert_close(fast(*arguments), function(*arguments))
    assert (len(log.models), log.warnings) == (1, [])


@pytest.mark.parametrize("mask", ["none", "causal", "padding"])
def test_the_fused_layers_of_torch_nn(mask, log):
    layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=mask == "causal").eval()
    x, hidden = torch.randn(2, 5, 16), torch.ones(5, 5, dtype=torch.bool).triu(1)
    masks = {"none": (None, None), "causal": (hidden, None), "padding": (None, hidden[2:4])}[mask]
    function = lambda x: (layer(x, *masks), layer.self_attn(x, x, x, attn_mask=masks[0], key_padding_mask=masks[1]))  # noqa: E731
    assert_close(compiled(function, fullgraph=True)(x), function(x))
    assert (len(log.models), log.warnings) == (1, [])


def test_layers_reach_the_importer_whole(log):
    layers = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.RMSNorm(8), nn.SiLU())
    compiled(lambda x: nn.functional.scaled_dot_product_attention(layers(x), x, x))(torch.randn(1, 2, 3, 8))
    names = "linear", "layer_norm", "gelu", "rms_norm", "silu", "scaled_dot_product_attention"
    assert log.operators() == {f"aten.{name}" for name in names}


@pytest.mark.parametrize("index", [4, -1])
def test_a_bad_index_raises_the_error_of_pytorch(index):
    with pytest.raises(IndexError):
        compiled(nn.Embedding(4, 2))(torch.tensor([index]))


def test_options_and_the_disk_cache(log):
    model, x = network(), torch.randn(5, 4)
    for options in {}, {}, {"passes": []}:
        torch._dynamo.reset()
        assert_close(compiled(model, options=options)(x), model(x))
    reports = [each.report() for each in log.models]
    assert [report["compiles"] for report in reports] == [1, 0, 1]
    assert len(reports[2]["kernels"]) > len(reports[0]["kernels"])
    for name in "thread", "fetch":
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=name):
            compiled(lambda x: x + 1, options={name: 1})(x)


def test_the_thread_count_follows_pytorch(log, request):
    before, fast = torch.get_num_threads(), compiled(lambda x: x + 1)
    request.addfinalizer(lambda: torch.set_num_threads(before))
    for count in 1, 2, 3:
        torch.set_num_threads(count)
        fast(torch.ones(3))
        assert log.models[-1]._origin.options["threads"] == count
