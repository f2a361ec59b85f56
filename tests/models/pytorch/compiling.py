"""What the tests of the backend share."""

import torch
from torch import nn


def compiled(function, **settings):
    return torch.compile(function, backend="ferrule", **settings)


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3)).eval()
