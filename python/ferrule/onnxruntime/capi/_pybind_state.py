from ferrule.onnxruntime.capi.onnxruntime_pybind11_state import *  # noqa: F403
from ferrule.onnxruntime.capi.onnxruntime_pybind11_state import __getattr__ as __getattr__
