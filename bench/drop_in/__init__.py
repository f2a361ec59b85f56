"""Real packages that were written for ONNX Runtime, run on it and under `ferrule exec`."""
