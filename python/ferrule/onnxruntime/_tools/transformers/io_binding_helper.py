from typing import Any

from ferrule.onnxruntime._values import dtype_in


class TypeHelper:
    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> Any:
        return dtype_in(ort_type).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        import torch

        return getattr(torch, dtype_in(ort_type).name)
