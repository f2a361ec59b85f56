"""ResNet-50, MobileNetV2, MiniLM and BERT in plain PyTorch, since torchvision and transformers may not be installed.

Each also has a small form, with the same kinds of layer, for a rehearsal.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import nn

from bench.exporting import BATCH_AND_SEQUENCE, Definition, calibrated, perturb


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, branch: nn.Sequential, shortcut: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.shortcut = branch, shortcut
        # As training leaves it. At full strength, random branches magnify every rounding error.
        nn.init.constant_(branch[-1][-1].weight, 0.25)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.branch(x) + (x if self.shortcut is None else self.shortcut(x))


def classifier(layers: list[nn.Module], width: int, size: int, batch: int = 1) -> Definition:
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))
    calibrated(network, (size, size))
    return Definition(network, network, {"image": (torch.randn(batch, 3, size, size), {})}, {"logits": {}})


def resnet50(small: bool, batch: int = 1) -> Definition:
    width, depths = (8, (2, 1)) if small else (64, (3, 4, 6, 3))
    layers = [convolution(3, width, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, padding=1)]
    inputs = width
    for level, depth in enumerate(depths):
        inner = width << level
        for block in range(depth):
            stride = 2 if level > 0 and block == 0 else 1
            branch = nn.Sequential(
                convolution(inputs, inner, 1),
                nn.ReLU(inplace=True),
                convolution(inner, inner, 3, stride),
                nn.ReLU(inplace=True),
                convolution(inner, 4 * inner, 1),
            )
            shortcut = convolution(inputs, 4 * inner, 1, stride) if block == 0 else None
            layers += [Residual(branch, shortcut), nn.ReLU(inplace=True)]
            inputs = 4 * inner
    return classifier(layers, inputs, 32 if small else 224, batch)


# The expansion, width, depth and first stride of each level.
MOBILENET_LEVELS = (
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
)


def mobilenet_v2(small: bool) -> Definition:
    inputs, features = 32, 64 if small else 1280
    layers = [convolution(3, inputs, 3, 2), nn.ReLU6(inplace=True)]
    for expansion, width, depth, first_stride in MOBILENET_LEVELS[: 2 if small else None]:
        for block in range(depth):
            inner = expansion * inputs
            branch = nn.Sequential(
                *([convolution(inputs, inner, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []),
                convolution(inner, inner, 3, first_stride if block == 0 else 1, groups=inner),
                nn.ReLU6(inplace=True),
                convolution(inner, width, 1),
            )
            layers.append(branch if block == 0 else Residual(branch))
            inputs = width
    layers += [convolution(inputs, features, 1), nn.ReLU6(inplace=True)]
    return classifier(layers, features, 16 if small else 224)


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.head_size = heads, width // heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.first_norm = nn.LayerNorm(width, eps=1e-12)
        self.feed_forward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.second_norm = nn.LayerNorm(width, eps=1e-12)

    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        split = (x.shape[0], x.shape[1], self.heads, self.head_size)
        heads = (project(x).view(split).transpose(1, 2) for project in (self.query, self.key, self.value))
        attended = nn.functional.scaled_dot_product_attention(*heads, attn_mask=bias)
        x = self.first_norm(x + self.merge(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.feed_forward(x))


class Encoder(nn.Module):
    def __init__(self, width: int, heads: int, depth: int) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(count, width) for count in (30522, 512, 2))
        self.norm = nn.LayerNorm(width, eps=1e-12)
        self.layers = nn.ModuleList(EncoderLayer(width, heads) for _ in range(depth))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, types: torch.Tensor) -> torch.Tensor:
        positions = torch.arange(ids.shape[1], device=ids.device)
        x = self.norm(self.words(ids) + self.types(types) + self.positions(positions))
        bias = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, bias)
        return x


def encoder(small: bool, width: int, depth: int) -> Definition:
    network = Encoder(64, 2, 1) if small else Encoder(width, 12, depth)
    for module in network.modules():
        if isinstance(module, nn.Linear):  # the usual weights are so small that attention would be almost uniform
            nn.init.normal_(module.weight, std=module.in_features**-0.5)
    perturb(network)
    example = torch.ones(2, 9, dtype=torch.int64)
    inputs = {name: (example.clone(), BATCH_AND_SEQUENCE) for name in ("input_ids", "attention_mask", "token_type_ids")}
    return Definition(network, network, inputs, {"last_hidden_state": BATCH_AND_SEQUENCE})


DEFINITIONS: dict[str, Callable[[bool], Definition]] = {
    "resnet50": resnet50,
    "mobilenet-v2": mobilenet_v2,
    "minilm": partial(encoder, width=384, depth=6),
    "resnet50-batch32": partial(resnet50, batch=32),
    "bert-batch8": partial(encoder, width=768, depth=12),
}
