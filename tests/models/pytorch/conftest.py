"""These tests run in PyTorch's own environment, from tests/models/test_pytorch.py."""

import logging

import pytest
import torch
import torch._inductor.config


class Log(logging.Handler):
    """What the backend has said: the models that it loaded, and what it left to PyTorch."""

    def __init__(self):
        super().__init__()
        self.models = []
        self.warnings = []

    def emit(self, record):
        if record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage())
        else:
            self.models.append(vars(record).pop("model"))  # pytest may keep the records

    def operators(self):
        return {node["op"] for model in self.models for node in model.report()["nodes"]}


@pytest.fixture(autouse=True)
def log():
    logger, handler = logging.getLogger("ferrule.torch"), Log()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    torch._dynamo.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield handler
    logger.removeHandler(handler)


@pytest.fixture(params=[False, True])
def freezing(request):
    """Inductor's setting changes how Dynamo hands the weights to any backend."""
    with torch._inductor.config.patch(freezing=request.param):
        yield
