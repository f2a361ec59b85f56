"""Races Ferrule against ONNX Runtime and OpenVINO on real models. Run it as `python -m bench`."""
