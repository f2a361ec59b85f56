"""All the checks that need a GPU, with the race against PyTorch. Run them as `python -m bench.gpu`.

They need only PyTorch, NumPy and what the GPU bundle carries. See docs/gpu-checks.md.
"""
