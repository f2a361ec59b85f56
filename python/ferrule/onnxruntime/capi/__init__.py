"""Where programs look for ONNX Runtime's exceptions. The stand-in for its C library is here too."""

from ferrule.onnxruntime.capi import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
