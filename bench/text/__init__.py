"""Races text generation against llama.cpp and onnxruntime-genai. See `python -m bench.text --help`."""
