"""What optimum needs of ONNX Runtime's tools to run a model, for where the real package is not installed."""
