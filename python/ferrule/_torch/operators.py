"""Which operators reach the importer whole, and how PyTorch rewrites the others."""

import functools
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._export.utils import _is_preservable_cia_op, _special_op_to_preserve_cia
from torch.export.exported_program import _override_composite_implicit_decomp

from ferrule import _core
from ferrule._torch import fused_layers

aten = torch.ops.aten
Decompositions = dict[Any, Callable[..., Any]]

# These may return their input or a view of it, which PyTorch can follow only through their decompositions.
_UNDECLARED_VIEWS = (aten.meshgrid, aten.type_as, aten.item)
# Core ATen's table leaves these out, though they too come down to what the importer has.
_FURTHER_DECOMPOSED = (
    aten._native_batch_norm_legit_functional,
    aten.native_batch_norm,
)


@functools.cache
def converted() -> frozenset[Any]:
    """The ATen overloads that the importer has converters for, and this release of PyTorch has too."""
    overloads = set()
    for name in _core.aten_operators():
        family, packet, overload, *_ = (*name.split("."), "default")
        if family == "aten":
            overloads.add(getattr(getattr(aten, packet, None), overload, None))
    return frozenset(overloads - {None})


@functools.cache
def backend_decompositions() -> Decompositions:
    table = _core_aten_decompositions_post_autograd() | get_decompositions(_FURTHER_DECOMPOSED)
    return {op: rewrite for op, rewrite in table.items() if op not in converted()} | fused_layers.DECOMPOSITIONS


def keeping_layers_whole() -> AbstractContextManager[None]:
    """AOTAutograd takes composite operators, such as linear and attention, apart before any table has a say."""
    context: AbstractContextManager[None] = _override_composite_implicit_decomp(_whole_composites())
    return context


def export_decompositions(refused: Collection[Any]) -> Decompositions:
    """For `run_decompositions`. An operator is taken apart after all if the importer has `refused` some use of it."""
    table = torch.export.default_decompositions().materialize() | get_decompositions(_FURTHER_DECOMPOSED)
    whole = {op for op in converted() if op not in refused and op.overloadpacket not in _UNDECLARED_VIEWS}
    rewrites = {op: rewrite for op, rewrite in table.items() if op not in whole}
    if aten.einsum.default in whole:
        rewrites[aten.einsum.default] = _einsum
    return rewrites | fused_layers.DECOMPOSITIONS


@functools.cache
def _whole_composites() -> Decompositions:
    return {
        op: _special_op_to_preserve_cia
        for op in converted()
        if op.overloadpacket not in _UNDECLARED_VIEWS and _is_preservable_cia_op(op)
    } | {aten.einsum.default: _einsum}


def _einsum(equation: str, tensors: Sequence[torch.Tensor], **rest: Any) -> Any:
    """It stays whole unless it has one operand, of which it may then be a view."""
    if len(tensors) > 1:
        return NotImplemented
    return aten.einsum.default._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, equation, tensors, **rest)
