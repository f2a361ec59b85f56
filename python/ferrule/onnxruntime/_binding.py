from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.onnxruntime._devices import require_cpu
from ferrule.onnxruntime._errors import input_error
from ferrule.onnxruntime._values import Array, OrtValue, array_at, is_narrower_than_a_byte

if TYPE_CHECKING:
    from ferrule.onnxruntime._session import InferenceSession


class IOBinding:
    """Inputs and outputs that stay bound between runs. Kernels write straight to an output's bound memory."""

    def __init__(self, session: "InferenceSession") -> None:
        self._session = session
        self._input_names = {port.name for port in (*session._inputs_meta, *session._overridable_initializers)}
        self._inputs: dict[str, Any] = {}
        # Both are in the order of binding. An output is None where each run is to allocate it.
        self._outputs: dict[str, Array | None] = {}
        self._results: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        if name not in self._input_names:
            raise input_error(RuntimeError, f"the model has no input named {name!r}")
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self.bind_cpu_input(name, ortvalue._ort_contents)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        require_cpu(device_type)
        self.bind_cpu_input(name, array_at(buffer_ptr, element_type, shape))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        require_cpu(device_type)
        if buffer_ptr is None:
            self._outputs[name] = self._results[name] = None
        elif element_type is None or shape is None:
            raise input_error(ValueError, "an output that is given memory needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, OrtValue(array_at(buffer_ptr, element_type, shape)))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        array = ortvalue.numpy()
        # A run would write to a converted copy of such an array.
        if array.dtype.hasobject or is_narrower_than_a_byte(array.dtype):
            raise input_error(RuntimeError, f"the output {name!r} cannot be bound to a {ortvalue.data_type()}")
        if not array.flags.carray or not array.dtype.isnative:
            raise input_error(RuntimeError, f"the memory for the output {name!r} must be writable and aligned")
        self._outputs[name] = self._results[name] = array

    def get_outputs(self) -> list[OrtValue]:
        return self._session._as_values(list(self._results), list(self._results.values()))

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [result.copy() if isinstance(result, np.ndarray) else result for result in self._results.values()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """The CPU's memory needs none."""

    synchronize_outputs = synchronize_inputs
