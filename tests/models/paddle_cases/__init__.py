"""Small programs that reach every Paddle converter, as written and answered by Paddle itself.

`python paddle_cases FOLDER [CASE...]` saves each case in FOLDER/CASE, with its runs in runs.pickle. The format is JSON
under Paddle 3 and .pdmodel under Paddle 2.
"""

from . import arithmetic, control_flow, detection, indexing, layers, quantization, shapes
from .writing import CASES

__all__ = ["CASES", "arithmetic", "control_flow", "detection", "indexing", "layers", "quantization", "shapes"]
