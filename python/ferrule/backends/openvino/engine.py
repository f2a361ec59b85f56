"""A compiled OpenVINO network, which reads and writes Ferrule's memory."""

from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ferrule.graph import Group

from .library import core, ov

Array: TypeAlias = np.ndarray[Any, Any]


class Engine:
    def __init__(self, model: Any, group: Group, passed_sizes: list[int]) -> None:
        """`model` takes the group's inputs, then some of its sizes. It may end with an output that must be finite."""
        self._request = _compile(model, group).create_infer_request()
        self._passed_sizes = passed_sizes
        self._has_check = len(model.outputs) > len(group.outputs)
        extents = {size for node in group.nodes for value in node.inputs + node.outputs for size in value.shape}
        self._extents = [index for index, size in enumerate(group.sizes) if size in extents]

    def __call__(self, inputs: list[Array], outputs: list[Array], sizes: list[int]) -> str | None:
        if any(sizes[index] == 0 for index in self._extents):
            return "a tensor is empty, which not all of OpenVINO's operators allow"
        request = self._request
        for index, array in enumerate(inputs + [np.array([sizes[i]], np.int64) for i in self._passed_sizes]):
            request.set_input_tensor(index, shared_tensor(array))
        for index, array in enumerate(outputs):
            request.set_output_tensor(index, shared_tensor(array))
        request.infer(share_outputs=True)
        if self._has_check and not np.isfinite(request.get_output_tensor(len(outputs)).data):
            return "a value is NaN or infinite, which OpenVINO could turn into a number"
        return None


def shared_tensor(array: Array) -> Any:
    """A tensor on the array's memory. OpenVINO shares only writable arrays, though it never writes to its inputs."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return ov.Tensor(np.asarray(SimpleNamespace(__array_interface__=interface, owner=array)), shared_memory=True)


def _compile(model: Any, group: Group) -> Any:
    options = dict(group.options)
    device = options.pop("device", "CPU")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        # Left to itself, OpenVINO computes in bfloat16 or float16 where the device can.
        "INFERENCE_PRECISION_HINT": options.pop("precision", "f32"),
        # Pinned, the threads of every engine would sit on the same few cores.
        "DEVICE_PROPERTIES": {"CPU": {"INFERENCE_NUM_THREADS": group.threads, "ENABLE_CPU_PINNING": False}},
    }
    return core().compile_model(model, device, settings | options)
