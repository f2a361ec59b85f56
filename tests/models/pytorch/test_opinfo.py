"""PyTorch's own samples of its operators, at its own tolerances, through the backend and through torch.export.

All the samples of an operator go into a few graphs, since each compile has a fixed cost.
"""

import functools
import os
import random
import warnings

import numpy as np
import pytest
import torch
from torch._export.utils import _is_cia_op, _is_preservable_cia_op
from torch._prims_common import clone_preserve_strides
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import ferrule
from ferrule import _core
from ferrule._torch import operators

SAMPLES_PER_GRAPH = 48
# Only max pooling has more, at over a thousand for each rank.
MOST_SAMPLES = None if os.environ.get("FERRULE_ALL_SAMPLES") else 192
CLAIMED = {name.split(".")[1] for name in _core.aten_operators() if name.startswith("aten.")}
# The OpInfos that reach a claimed operator under another name.
OTHER_NAMES = {
    *("T", "__getitem__", "__rpow__", "__rsub__", "bool", "half", "long", "fft.fft", "fft.irfft2", "fft.ifftn"),
    *("fft.irfft", "fft.rfft", "fft.rfft2", "linalg.vector_norm", "resize_", "zero_"),
    *(f"nn.functional.{name}" for name in ("embedding_bag", "grid_sample", "interpolate", "pdist")),
}
# Their values are arbitrary, or come from a generator. test_backend.py and test_export.py have them.
ARBITRARY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "resize_"}
RANDOM = {"rand_like", "randn", "randn_like", "nn.functional.dropout"}
# Here PyTorch's own float32 results are further than its tolerance from float64. A sample that differs from them by
# more than that must be about as close to float64 as they are.
INEXACT_IN_PYTORCH = {"nn.functional.conv_transpose3d", "_upsample_bilinear2d_aa"}
# The samples that the docs say are left to PyTorch, by the reason in the log.
LIMITS = (
    "random numbers",
    "is not computed",
    "lies inside a larger one",
    "reads past the",
    "both aligns corners and antialiases",
    "its result is empty",
    "complex numbers",
    "updates its running statistics",
    "at random",
    "embedding_renorm",
)


def is_claimed(op):
    if op.name == "nn.functional.unfold":  # It is im2col, and not the view of this name.
        return False
    if op.variant_test_name in ("complex", "without_cudnn"):
        return False
    return op.name not in RANDOM and (op.name.removeprefix("nn.functional.") in CLAIMED or op.name in OTHER_NAMES)


OPS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db if is_claimed(op)}


def dtype_for(op):
    """float32, but for the operators that take only integers or complex numbers."""
    return next(dtype for dtype in (torch.float32, torch.int32, torch.complex64) if op.supports_dtype(dtype, "cpu"))


def tolerance_of(op):
    """PyTorch's default for float32, or the widest that the OpInfo states for its own tests on a CPU."""
    stated = [(1e-5, 1.3e-6)]
    for entry in op.decorators:
        if hasattr(entry, "decorators") and (entry.device_type not in (None, "cpu") or not entry.active_if):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            if isinstance(decorator, toleranceOverride | precisionOverride) and (own := decorator.d.get(torch.float32)):
                stated.append(own if isinstance(own, tuple) else (own, 0))
    return {"atol": max(atol for atol, _ in stated), "rtol": max(rtol for _, rtol in stated)}


class Samples(torch.nn.Module):
    """Calls the operator on each sample. The copies keep a view from being left to PyTorch, where it costs nothing."""

    def __init__(self, op, samples):
        super().__init__()
        # Dynamo cannot trace the wrapper that seeds the generator.
        self.function = getattr(torch.nn.functional, op.name.removeprefix("nn.functional."), None)
        if not op.name.startswith("nn.functional.") or op.name.endswith("embedding"):
            self.function = op.op
        self.leaves, self.tree = pytree.tree_flatten([(each.input, each.args, each.kwargs) for each in samples])
        self.leaves = [leaf.item() if isinstance(leaf, np.generic) else leaf for leaf in self.leaves]

    def tensors(self):
        return tuple(clone_preserve_strides(leaf.detach()) for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *tensors):
        rest = iter(tensors)
        samples = pytree.tree_unflatten(
            [next(rest) if torch.is_tensor(leaf) else leaf for leaf in self.leaves], self.tree
        )
        results = pytree.tree_leaves([self.function(first, *args, **kwargs) for first, args, kwargs in samples])
        return [result.clone() for result in results if torch.is_tensor(result)]


@functools.cache
def batches_of(name, is_exported=False):
    op = OPS[name]
    samples = list(op.sample_inputs("cpu", dtype_for(op)))
    if name == "masked_select":  # Dynamo wrongly asserts, for any backend, that the result is no larger than the input.
        samples = [each for each in samples if (each.input * each.args[0]).shape == each.input.shape]
    if name == "narrow" and is_exported:  # PyTorch cannot export a start that is a tensor.
        samples = [each for each in samples if not torch.is_tensor(each.args[1])]
    if MOST_SAMPLES and len(samples) > MOST_SAMPLES:
        samples = random.Random(0).sample(samples, MOST_SAMPLES)
    return [
        Samples(op, samples[first : first + SAMPLES_PER_GRAPH]) for first in range(0, len(samples), SAMPLES_PER_GRAPH)
    ]


def check_results(name, batch, actual):
    op, expected = OPS[name], seeded(batch, batch.tensors())
    assert [(each.shape, each.dtype) for each in actual] == [(each.shape, each.dtype) for each in expected]
    if name in INEXACT_IN_PYTORCH:
        exact = batch(*(tensor.double() for tensor in batch.tensors()))
        for ours, theirs, truth in zip(actual, expected, exact, strict=True):
            if not torch.allclose(ours, theirs, **tolerance_of(op)):
                assert (ours - truth).abs().max() <= 2 * (theirs - truth).abs().max()
    elif op.name not in ARBITRARY:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance_of(op))


def seeded(function, tensors):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        return function(*tensors)


@pytest.mark.parametrize("name", OPS)
@torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True)
def test_samples_through_the_backend(name, log):
    for batch in batches_of(name):
        torch._dynamo.reset()
        compiled = torch.compile(batch, backend="ferrule", dynamic=False, options={"cache": False})
        check_results(name, batch, seeded(compiled, batch.tensors()))
    assert [line for line in log.warnings if not any(limit in line for limit in LIMITS)] == []
    assert log.models or name == "item"


def is_taken_apart(op):
    """AOTAutograd rewrites these before the backend sees them, so only an exported program has them."""
    name = op.name.removeprefix("nn.functional.")
    composites = [each for each in operators.converted() if each._opname == name and _is_cia_op(each)]
    return not all(map(_is_preservable_cia_op, composites)) or op.name in ("T", "meshgrid", "resize_")


def check_exported(name, batch, decomposes=False):
    program = torch.export.export(batch, batch.tensors())
    model = ferrule.load(program.run_decompositions() if decomposes else program, cache=False)
    names = program.graph_signature.user_inputs
    outputs = model.run({name: tensor.numpy() for name, tensor in zip(names, batch.tensors(), strict=True)})
    check_results(name, batch, [torch.from_numpy(array) for key, array in outputs.items() if ".updated" not in key])


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if is_taken_apart(op) and name != "item"])
def test_samples_through_export(name):
    for batch in batches_of(name, is_exported=True):
        check_exported(name, batch)


# The backend takes these whole, and so never sees the operators of Core ATen that they stand for.
WHOLE = (
    "softmax",
    "log_softmax",
    "nn.functional.conv2d",
    "nn.functional.conv_transpose1d",
    "nn.functional.pad.reflect",
    "nn.functional.pad.replicate",
    "nn.functional.adaptive_avg_pool2d",
    "nn.functional.adaptive_avg_pool3d",
)


@pytest.mark.parametrize("name", WHOLE)
def test_samples_as_core_aten(name):
    for batch in batches_of(name):
        check_exported(name, batch, decomposes=True)
