import ctypes
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from ferrule import _core
from ferrule.onnxruntime._devices import OrtMemoryInfo, require_cpu
from ferrule.onnxruntime._errors import input_error

Array = np.ndarray[Any, Any]

# Where ONNX's name for an element type is not NumPy's without the underscores.
_ONNX_TYPE_NAMES = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
    "float8_e8m0fnu": "float8e8m0",
}


def type_text(dtype: np.dtype[Any], is_sequence: bool = False, key_dtype: np.dtype[Any] | None = None) -> str:
    """As in "tensor(float)" and "seq(map(int64,tensor(float)))"."""

    def name_of(element: np.dtype[Any]) -> str:
        return _ONNX_TYPE_NAMES.get(element.name, element.name.replace("_", ""))

    text = f"tensor({name_of(dtype)})"
    text = text if key_dtype is None else f"map({name_of(key_dtype)},{text})"
    return f"seq({text})" if is_sequence else text


def dtype_in(tensor_type: str) -> np.dtype[Any]:
    """The reverse, for a tensor."""
    name = tensor_type.removeprefix("tensor(").removesuffix(")")
    numpy_names = {onnx_name: numpy_name for numpy_name, onnx_name in _ONNX_TYPE_NAMES.items()}
    return dtype_of(_core.onnx_element_code("string" if name == "string" else numpy_names.get(name, name)))


def dtype_of(element_type: Any) -> np.dtype[Any]:
    """From a NumPy type, or ONNX's number for one."""
    return _core.onnx_element_type(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def is_narrower_than_a_byte(dtype: np.dtype[Any]) -> bool:
    """ONNX Runtime packs such elements, and NumPy gives each a byte."""
    return any(bits in dtype.name for bits in ("int2", "int4", "float4", "float6"))


def array_at(address: int, element_type: Any, shape: Sequence[int]) -> Array:
    """A view of memory that the caller keeps alive."""
    dtype = dtype_of(element_type)
    if dtype.hasobject or dtype.kind in "US":
        raise input_error(RuntimeError, "strings cannot be bound by their address")
    size = math.prod(shape) * dtype.itemsize
    if size > 0 and not address:
        raise input_error(RuntimeError, "the address of the buffer is null")
    memory = memoryview((ctypes.c_char * size).from_address(address)) if size > 0 else None
    return np.ndarray(tuple(shape), dtype, memory)


def cast_input(name: str, elements: list[Any] | Array, dtype: np.dtype[Any]) -> Array:
    """The extension module calls this. Like ONNX Runtime it casts as NumPy does, and takes any object as its text."""
    try:
        array = np.asarray(elements, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise input_error(RuntimeError, f'input "{name}": it is not a {type_text(dtype)}: {error}') from None
    if not dtype.hasobject or set(map(type, array.flat)) <= {str, bytes}:
        return array
    # A column of pandas has NaN or None where a text is missing.
    texts = [item if isinstance(item, bytes) else str(item) for item in array.flat]
    return np.array(texts, object).reshape(array.shape)


class OrtValue:
    """An array, a list for a sequence, a dict for a map, or None for an empty optional."""

    def __init__(self, contents: Any, declared_type: str | None = None) -> None:
        self._ort_contents = contents  # The extension module reads this.
        self._declared_type = declared_type

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, /, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> Self:
        """It shares the array's memory, if that is dense."""
        require_cpu(device_type)
        if not isinstance(numpy_obj, np.ndarray) or numpy_obj.dtype.kind in "OUST":
            raise input_error(RuntimeError, "an OrtValue is made from a NumPy array of numbers")
        return cls(np.asarray(numpy_obj, order="C"))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: Array, /, onnx_element_type: int) -> Self:
        dtype = dtype_of(onnx_element_type)
        if dtype.itemsize != data.itemsize or is_narrower_than_a_byte(dtype):
            raise input_error(RuntimeError, f"elements of {data.dtype} cannot be read as {dtype}")
        return cls.ortvalue_from_numpy(data.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: OrtMemoryInfo | None = None,
    ) -> Self:
        return cls.ortvalue_from_numpy(np.zeros(shape, dtype_of(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> Self:
        producer: Any = data if hasattr(data, "__dlpack__") else _Capsule(data)
        return cls.ortvalue_from_numpy(np.from_dlpack(producer))

    def numpy(self) -> Array:
        if not isinstance(self._ort_contents, np.ndarray):
            raise input_error(RuntimeError, "the value is not a tensor")
        return self._ort_contents

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=True) if copy else np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def update_inplace(self, data: "Array | OrtValue") -> None:
        source, own = np.asarray(data), self.numpy()
        if (source.dtype, source.size) != (own.dtype, own.size):
            message = f"the value has {own.size} elements of {own.dtype}, not {source.size} of {source.dtype}"
            raise input_error(RuntimeError, message)
        own[...] = source.reshape(own.shape)

    def shape(self) -> list[int]:
        return list(self.numpy().shape)

    def data_ptr(self) -> int:
        return self.numpy().ctypes.data

    def data_type(self) -> str:
        return self._declared_type or type_text(self.numpy().dtype)

    def element_type(self) -> int:
        dtype = self.numpy().dtype
        return _core.onnx_element_code("string" if dtype.hasobject else dtype.name)

    def tensor_size_in_bytes(self) -> int:
        return self.numpy().nbytes

    def device_name(self) -> str:
        return "cpu"

    def has_value(self) -> bool:
        return self._ort_contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._ort_contents, np.ndarray)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._ort_contents, list) and "map" not in self.data_type()

    def is_sparse_tensor(self) -> bool:
        return False


class _Capsule:
    """NumPy takes only an object that gives a DLPack capsule, where ONNX Runtime takes the capsule too."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: object) -> object:
        return self._capsule


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: object = None) -> None:
    for source, destination in zip(src, dst, strict=True):
        destination.update_inplace(source)
