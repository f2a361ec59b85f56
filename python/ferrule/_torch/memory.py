"""Between PyTorch's tensors and Ferrule's, with no copy."""

import functools
from typing import Any

import numpy as np
import torch

from ferrule import _core
from ferrule._torch.graph_json import example_size

Array = np.ndarray[Any, Any]
run_on_tensors = _core.HostTensors(torch.Tensor).run


def array_of(tensor: torch.Tensor, *, borrowed_from: torch.Tensor | None = None) -> Array:
    """A read-only view of a real tensor on the CPU, or of a copy if it is not contiguous.

    It keeps its memory alive, unless that belongs to `borrowed_from`.
    `Tensor.numpy` would count as a write to a weight, and would stop its storage from ever being resized.
    """
    dense = tensor.resolve_neg().contiguous()
    owner = None if borrowed_from is not None and torch._C._is_alias_of(dense, borrowed_from) else dense
    return _core.array_at(dense.const_data_ptr(), dense.shape, _name_of(dense.dtype), owner)


def feed_of(tensor: torch.Tensor) -> torch.Tensor | Array:
    """DLPack is the quicker way, but it knows no negated views, and counts as a write to a copy-on-write storage."""
    return array_of(tensor) if tensor.is_neg() or torch._C._is_cow_tensor(tensor) else tensor


def bytes_of(tensor: torch.Tensor) -> Array:
    """The whole storage of a tensor, which must outlive the array."""
    return _core.array_at(torch._C._data_address(tensor), [tensor.untyped_storage().nbytes()], "uint8", None)


@functools.cache
def _name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def as_real(tensor: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


class Layout:
    """How PyTorch lays a tensor out. Ferrule takes and gives it with its axes in the order of memory."""

    def __init__(self, example: torch.Tensor) -> None:
        self.dtype = example.dtype
        self.is_complex = example.is_complex()
        # A stride that depends on data is taken to be the longest, and one of 0 belongs to a broadcast.
        strides = [example_size(stride) or float("inf") for stride in example.stride()]
        long_axes = [axis for axis, size in enumerate(example.shape) if example_size(size) != 1]
        by_stride = iter(sorted(long_axes, key=lambda axis: -strides[axis]))
        self.order = [next(by_stride) if axis in long_axes else axis for axis in range(example.dim())]
        self.order += [example.dim()] * self.is_complex
        self.inverse = sorted(range(len(self.order)), key=self.order.__getitem__)
        self.is_permuted = self.order != sorted(self.order)
        is_fixed = all(isinstance(number, int) for number in (*example.shape, *example.stride()))
        self._strides = example.stride() if is_fixed else None

    def in_memory_order(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_complex:
            tensor = as_real(tensor)
        return tensor.permute(self.order) if self.is_permuted else tensor

    def restored(self, tensor: torch.Tensor) -> torch.Tensor:
        """The inverse, from a contiguous tensor that nothing else holds. To PyTorch the result is no view."""
        restrided = self._restrided(tensor)
        return tensor if restrided is tensor else restrided.detach()

    def _restrided(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.is_permuted:
            tensor = tensor.permute(self.inverse)
        if self.is_complex:
            tensor = torch.view_as_complex(tensor)
        if self._strides is None or tensor.stride() == self._strides:
            return tensor
        if all(
            size == 1 or own == wanted
            for size, own, wanted in zip(tensor.shape, tensor.stride(), self._strides, strict=True)
        ):
            return tensor.as_strided(tensor.shape, self._strides)
        if 0 in self._strides and tensor.numel() > 0:
            return tensor
        return torch.empty_strided(tensor.shape, self._strides, dtype=self.dtype).copy_(tensor)
