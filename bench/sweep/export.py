"""`python -m bench.sweep.export NAME FOLDER` writes one of the sweep's whole models, and its inputs.

It runs in the environment that sources.py makes for PyTorch. The weights are seeded.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
import transformers
from torch import Tensor, nn

from bench.exporting import BATCH, Axes, Definition, calibrated, perturb, write_onnx
from bench.sweep import networks


def on_noise(
    network: nn.Module, shape: tuple[int, ...], axes: Axes = BATCH, output: Callable[..., Tensor] = lambda y: y
) -> Definition:
    """For a network of one input. `output` picks the tensor from what it returns."""
    calibrated(network, shape[2:], torch.randn(2, *shape[1:]))
    return Definition(network, lambda x: output(network(x)), {"x": (torch.randn(shape), axes)}, {"y": axes})


def from_torchvision(name: str, *space: int, **options: object) -> Definition:
    return on_noise(torchvision.models.get_model(name, weights=None, **options), (1, 3, *space))


def from_timm(name: str, *space: int) -> Definition:
    return on_noise(timm.create_model(name), (1, 3, *space))


def segmenter(name: str, *space: int) -> Definition:
    network = torchvision.models.get_model(name, weights=None, weights_backbone=None)
    return on_noise(network, (1, 3, *space), output=lambda y: y["out"])


def detector(name: str, *space: int, **options: object) -> Definition:
    """Near ties may come in either order, so the outputs are the scores, and sums over the detections."""
    network = torchvision.models.get_model(name, weights=None, weights_backbone=None, **options)
    calibrated(network, space, torch.rand(2, 3, *space))

    def call(image: Tensor) -> list[Tensor]:
        (found,) = network([image[0]])
        return [found["scores"], *(found[key].sum(0) for key in ("boxes", "masks") if key in found)]

    outputs: dict[str, Axes] = {key: {} for key in ("scores", "boxes", "masks")[: 3 if "mask" in name else 2]}
    return Definition(network, call, {"image": (torch.rand(1, 3, *space), {})}, outputs)


def optical_flow() -> Definition:
    network = torchvision.models.get_model("raft_small", weights=None)
    perturb(network)
    inputs: dict[str, tuple[Tensor, Axes]] = {name: (torch.randn(1, 3, 160, 256), {}) for name in ("first", "second")}
    return Definition(network, lambda *images: network(*images, num_flow_updates=6)[-1], inputs, {"flow": {}})


def speech_encoder() -> Definition:
    network = transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(num_hidden_layers=4))
    return on_noise(network, (1, 32000), {1: "samples"}, lambda y: y.last_hidden_state)


def recurrent(layers: nn.RNNBase, batch: int, steps: int) -> Definition:
    return on_noise(networks.Recurrent(layers, 64), (batch, steps, layers.input_size), {1: "steps"})


SOUND = {2: "samples"}
DEFINITIONS: dict[str, Callable[[], Definition]] = {
    "alexnet": partial(from_torchvision, "alexnet", 224, 224),
    "googlenet": partial(from_torchvision, "googlenet", 224, 224, aux_logits=False, init_weights=True),
    "inception-next": partial(from_timm, "inception_next_atto", 224, 224),
    "mobilevit": partial(from_timm, "mobilevit_xs", 256, 256),
    "regnet-x": partial(from_torchvision, "regnet_x_800mf", 224, 224),
    "resnext": partial(from_torchvision, "resnext50_32x4d", 224, 224),
    "shufflenet": partial(from_torchvision, "shufflenet_v2_x1_0", 224, 224),
    "squeezenet": partial(from_torchvision, "squeezenet1_1", 224, 224),
    "r3d": partial(from_torchvision, "r3d_18", 8, 112, 112),
    "s3d": partial(from_torchvision, "s3d", 16, 224, 224),
    "unet-3d": lambda: on_noise(networks.VolumeUNet(1, 16, depth=2), (1, 1, 48, 48, 48)),
    "deeplab-mobilenet": partial(segmenter, "deeplabv3_mobilenet_v3_large", 520, 520),
    "deeplab-resnet": partial(segmenter, "deeplabv3_resnet50", 256, 256),
    "ssdlite": partial(detector, "ssdlite320_mobilenet_v3_large", 320, 320),
    "mask-rcnn": partial(
        detector,
        "maskrcnn_resnet50_fpn",
        320,
        416,
        min_size=320,
        rpn_post_nms_top_n_test=100,
        box_detections_per_img=10,
    ),
    "raft": optical_flow,
    "style-transfer": lambda: on_noise(networks.style_transfer(), (1, 3, 224, 224)),
    "super-resolution": lambda: on_noise(networks.super_resolution(), (1, 3, 90, 120)),
    "conv-tasnet": lambda: on_noise(networks.conv_tasnet(), (1, 1, 16000), SOUND),
    "dprnn": lambda: on_noise(networks.Separator(64, 64, networks.DualPath(64)), (1, 1, 16008), SOUND),
    "wav2vec2": speech_encoder,
    "lstm-tagger": lambda: recurrent(nn.LSTM(128, 256, 2, bidirectional=True), 1, 120),
    "gru-denoiser": lambda: recurrent(nn.GRU(96, 128, 3), 1, 300),
}


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    definition = DEFINITIONS[name]()
    np.savez(folder / "inputs.npz", **{port: example.numpy() for port, (example, _) in definition.inputs.items()})
    write_onnx(definition, "torchscript", str(folder / "model.onnx"))
