"""Tells whether a weight has been written to, without reading it.

A tensor's version counter misses writes through `.data` or NumPy. So its storage is marked copy-on-write instead.
PyTorch clears that mark whenever it hands out a pointer that may be written through, and copies nothing when it does,
since no other storage shares the memory.
"""

import threading
import weakref
from pathlib import Path

import torch

from ferrule import _core
from ferrule._torch.memory import bytes_of

is_marked = torch._C._is_cow_tensor

marks_made = 0
"""While this stays the same, a storage that was marked and still is has not been written to."""

_lock = threading.Lock()
_digests: weakref.WeakKeyDictionary[torch.UntypedStorage, str] = weakref.WeakKeyDictionary()
_mappings: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.UntypedStorage] = weakref.WeakKeyDictionary()


def watch(tensor: torch.Tensor) -> str | None:
    """Marks the tensor's storage, and returns a digest of it. None if writes to it could go unseen."""
    global marks_made
    with _lock:
        storage = tensor.untyped_storage()
        if is_marked(tensor) and storage in _digests:
            return _digests[storage]
        marks_made += 1  # It goes first, since another thread may see the mark as soon as it is made.
        if _mark(tensor):
            # `numpy` stops a storage from being resized, and its array holds a tensor of its own.
            holders = torch._C._storage_Use_Count(storage._cdata)
            if not storage.resizable() and holders > len((tensor, storage)):
                storage.data_ptr()  # It clears the mark.
                return None
        elif not _move_out_of_file(tensor) or not _mark(tensor):
            return None
        _digests[storage] = _core.array_digest(bytes_of(tensor))
        return _digests[storage]


def _mark(tensor: torch.Tensor) -> bool:
    """It fails for memory that PyTorch did not allocate."""
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:
        return False
    return True


def _move_out_of_file(tensor: torch.Tensor) -> bool:
    """safetensors and `torch.load(mmap=True)` leave weights in a private mapping, which nothing else writes to."""
    address = torch._C._data_address(tensor)
    with Path("/proc/self/maps").open("rb") as mappings:
        for line in mappings:
            start, _, rest = line.partition(b"-")
            end, permissions, _, _, inode, *_ = rest.split()
            if address < int(end, 16):
                break
    if address < int(start, 16) or not permissions.endswith(b"p") or inode == b"0":
        return False
    storage = tensor.untyped_storage()
    spare = storage.clone()
    storage._swap_data_ptr_(spare)
    _mappings[storage] = spare  # It now holds the mapping, to which arrays may still point.
    return True
