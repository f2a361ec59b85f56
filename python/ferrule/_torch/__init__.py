"""PyTorch's graphs, handed to the native importer. Nothing imports this package until the user has imported PyTorch."""

import logging

import torch

from ferrule._errors import UnsupportedError

if torch.__version__ < (2, 13):
    raise UnsupportedError(
        f"this needs PyTorch 2.13 or later, and {torch.__version__} is installed\n"
        " help: upgrade it, or write a .pt2 file with torch.export.save and load that"
    )

log = logging.getLogger("ferrule.torch")
