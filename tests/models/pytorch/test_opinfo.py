"""PyTorch's own samples of its operators, at its own tolerances, through the backend and through torch.export.

All the samples of an operator go into a few graphs, since each compile has a fixed cost.
"""

import functools
import warnings

import numpy as np
import pytest
import torch
from torch._export.utils import _is_cia_op, _is_preservable_cia_op
from torch.testing._internal.common_device_type import precisionOverride, toleranceOverride
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import ferrule
from ferrule import _core
from ferrule._torch import operators

SAMPLES_PER_GRAPH = 48
CLAIMED = {name.split(".")[1] for name in _core.aten_operators() if name.startswith("aten.")}
# The OpInfos that reach a claimed operator under another name.
OTHER_NAMES = {
    *("T", "__getitem__", "__rpow__", "__rsub__", "bool", "half", "long", "fft.fft", "fft.hfft2", "fft.ifftn"),
    *("fft.irfft", "fft.rfft", "fft.rfft2", "linalg.vector_norm", "resize_", "zero_"),
    *(f"nn.functional.{name}" for name in ("embedding_bag", "grid_sample", "interpolate", "pdist")),
}
# Their values are arbitrary, or come from a generator. test_backend.py and test_export.py have them.
ARBITRARY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "resize_"}
RANDOM = {"rand_like", "randn", "randn_like", "nn.functional.dropout"}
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
)


def is_claimed(op):
    return op.name not in RANDOM and (op.name.removeprefix("nn.functional.") in CLAIMED or op.name in OTHER_NAMES)


OPS = {f"{op.name}.{op.variant_test_name}".rstrip("."): op for op in op_db if is_claimed(op)}


def dtype_for(op):
    """float32, but for the operators that take only integers."""
    return torch.float32 if op.supports_dtype(torch.float32, "cpu") else torch.int32


def tolerance_of(op, dtype):
    """The default of `assert_close`, or the OpInfo's own for its test against a reference or on other layouts."""
    own = {}
    for entry in op.decorators:
        if hasattr(entry, "decorators") and (entry.device_type not in (None, "cpu") or not entry.active_if):
            continue
        for decorator in getattr(entry, "decorators", [entry]):
            if isinstance(decorator, toleranceOverride) and dtype in decorator.d:
                own = decorator.d[dtype]._asdict()
            elif isinstance(decorator, precisionOverride) and dtype in decorator.d:
                own = {"atol": decorator.d[dtype], "rtol": 1.3e-6}
    return own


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
        return tuple(leaf.detach().clone() for leaf in self.leaves if torch.is_tensor(leaf))

    def forward(self, *tensors):
        rest = iter(tensors)
        samples = pytree.tree_unflatten(
            [next(rest) if torch.is_tensor(leaf) else leaf for leaf in self.leaves], self.tree
        )
        results = pytree.tree_leaves([self.function(first, *args, **kwargs) for first, args, kwargs in samples])
        return [result.clone() for result in results if torch.is_tensor(result)]


@functools.cache
def batches_of(name):
    op = OPS[name]
    samples = list(op.sample_inputs("cpu", dtype_for(op)))
    return [
        Samples(op, samples[first : first + SAMPLES_PER_GRAPH]) for first in range(0, len(samples), SAMPLES_PER_GRAPH)
    ]


def check_results(name, actual, expected):
    op = OPS[name]
    assert [(each.shape, each.dtype) for each in actual] == [(each.shape, each.dtype) for each in expected]
    if op.name not in ARBITRARY:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerance_of(op, dtype_for(op)))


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
        check_results(name, seeded(compiled, batch.tensors()), seeded(batch, batch.tensors()))
    assert [line for line in log.warnings if not any(limit in line for limit in LIMITS)] == []
    assert log.models or name == "item"


def is_taken_apart(op):
    """AOTAutograd rewrites these before the backend sees them, so only an exported program has them."""
    name = op.name.removeprefix("nn.functional.")
    composites = [each for each in operators.converted() if each._opname == name and _is_cia_op(each)]
    return not all(map(_is_preservable_cia_op, composites)) or op.name in ("T", "meshgrid", "resize_")


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if is_taken_apart(op) and name != "item"])
def test_samples_through_export(name):
    for batch in batches_of(name):
        program = torch.export.export(batch, batch.tensors())
        model = ferrule.load(program, cache=False)
        names = program.graph_signature.user_inputs
        outputs = model.run({name: tensor.numpy() for name, tensor in zip(names, batch.tensors(), strict=True)})
        actual = [torch.from_numpy(array) for name, array in outputs.items() if not name.endswith(".updated")]
        check_results(name, actual, seeded(batch, batch.tensors()))
