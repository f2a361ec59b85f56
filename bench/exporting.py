"""Gives a PyTorch network lifelike random weights, and writes it as ONNX."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

BATCH = {0: "batch"}
BATCH_AND_SEQUENCE = {0: "batch", 1: "sequence"}

Axes = dict[int, str]
Size = tuple[int, ...]


@dataclass
class Definition:
    """A network, how to call it on plain tensors, and which of their dimensions stay dynamic."""

    network: torch.nn.Module
    call: Callable[..., object]
    inputs: dict[str, tuple[torch.Tensor, Axes]]  # an example of each; PyTorch would bake in a size of 0 or 1
    outputs: dict[str, Axes]


def perturb(network: torch.nn.Module) -> None:
    """As initialised, biases are zero, layer scales almost zero and norms' scales one, which hides a wrong kernel."""
    with torch.no_grad():
        for parameter_name, parameter in network.named_parameters():
            if parameter_name.endswith("layer_scale"):
                parameter.uniform_(0.1, 0.5)
            elif parameter.ndim == 1:
                parameter.add_(0.1 * torch.randn_like(parameter))


def calibrated(network: torch.nn.Module, size: Size, images: torch.Tensor | None = None) -> torch.nn.Module:
    """Makes an image network's random weights behave like trained ones, so that the signal does not die away.

    It is tuned to the given images, or else to noise of that size.
    """
    network.eval()
    perturb(network)
    with torch.no_grad():
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d | torch.nn.BatchNorm3d):
                module.momentum = 1.0  # adopt the statistics of the one batch below
                module.train()
        if images is None:
            images = torch.randn(8, 3, *size)
        network(images if images.shape[2:] == size else torch.nn.functional.interpolate(images, size))
    return network


class Exportable(torch.nn.Module):
    """A definition as the module that both exporters want: tensors in, tensors out."""

    def __init__(self, definition: Definition) -> None:
        super().__init__()
        self.network = definition.network  # so that the exporters find its weights
        self.definition = definition

    def forward(self, *tensors: torch.Tensor) -> object:
        return self.definition.call(*tensors)


def write_onnx(definition: Definition, exporter: str, path: str) -> None:
    input_axes = {input_name: axes for input_name, (_, axes) in definition.inputs.items()}
    options = {
        "torchscript": {"dynamo": False, "opset_version": 17, "dynamic_axes": input_axes | definition.outputs},
        "dynamo": {"dynamo": True, "dynamic_shapes": (tuple(input_axes.values()),)},
    }
    with torch.no_grad():
        torch.onnx.export(
            Exportable(definition).eval(),
            tuple(example for example, _ in definition.inputs.values()),
            path,
            input_names=list(definition.inputs),
            output_names=list(definition.outputs),
            verbose=False,
            **options[exporter],
        )
