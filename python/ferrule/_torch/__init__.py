"""PyTorch's graphs, handed to the native importer. Nothing imports this package until the user has imported PyTorch."""

import logging

log = logging.getLogger("ferrule.torch")
