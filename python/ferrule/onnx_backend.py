"""ONNX's Backend interface, through which its conformance tests drive an engine. It needs the onnx package."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

import ferrule


@cache
def _has_gpu() -> bool:
    try:
        ferrule.load(b"def main(x: f32[1]):\n    return x", target="cuda", cache=False)
    except ferrule.UnsupportedError:
        return False
    return True


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: ferrule.Model, output_names: Sequence[str]) -> None:
        self.model = model
        self._output_names = output_names
        self._outputs_type = base.namedtupledict("Outputs", output_names)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order. The outputs can be indexed either way too."""
        if not isinstance(inputs, Mapping):
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            names = [port.name for port in self.model.inputs]
            if len(values) > len(names):
                raise ferrule.InputError(f"got {len(values)} inputs for the {len(names)} of the model: {names}")
            inputs = dict(zip(names, values, strict=False))
        outputs = self.model.run(inputs)
        return self._outputs_type(*(outputs[name] for name in self._output_names))


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        """Further arguments are the options of `ferrule.load`."""
        if not cls.supports_device(device):
            raise ferrule.UnsupportedError(f'the device "{device}" is not supported here; use "CPU"')
        # ONNX's test runner passes a test's tolerances along with its options.
        options = {name: value for name, value in kwargs.items() if name not in ("rtol", "atol")}
        if device.startswith("CUDA"):
            options.setdefault("target", "cuda")
        output_names = options.get("fetch") or [output.name for output in model.graph.output]
        return BackendRep(ferrule.load(model, **options), output_names)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Runs one operator, at `opset_version` if that is given and otherwise at the newest."""
        names = [name for name in node.input if name]
        given = inputs if isinstance(inputs, Mapping) else dict(zip(names, inputs, strict=True))
        arrays = {name: np.asarray(value) for name, value in given.items()}
        graph = helper.make_graph(
            [node],
            node.op_type,
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
                for name, array in arrays.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.pop("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid(node.domain, version)])
        return cls.prepare(model, device, **kwargs).run(arrays)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU" or (device in ("CUDA", "CUDA:0") and _has_gpu())


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
