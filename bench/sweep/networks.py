"""Small definitions of well-known architectures that torchvision and timm lack."""

# mypy: allow-subclassing-any

import torch
from torch import Tensor, nn


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class VolumeUNet(nn.Module):
    """One level of a 3-D U-Net, as nnU-Net builds it, which holds the levels below it."""

    def __init__(self, inputs: int, width: int, depth: int, stride: int = 1) -> None:
        super().__init__()
        self.before = nn.Sequential(*self.layer(inputs, width, stride), *self.layer(width, width))
        self.below = None
        if depth > 0:
            level = VolumeUNet(width, 2 * width, depth - 1, stride=2)
            self.below = nn.Sequential(level, nn.ConvTranspose3d(2 * width, width, 2, stride=2))
            self.after = nn.Sequential(*self.layer(2 * width, width), *self.layer(width, width))

    @staticmethod
    def layer(inputs: int, width: int, stride: int = 1) -> list[nn.Module]:
        return [nn.Conv3d(inputs, width, 3, stride, 1), nn.InstanceNorm3d(width, affine=True), nn.LeakyReLU()]

    def forward(self, x: Tensor) -> Tensor:
        x = self.before(x)
        return x if self.below is None else self.after(torch.cat([x, self.below(x)], dim=1))


class Separator(nn.Module):
    """Splits a mixture into two voices, by masks that `masker` works out on a learned basis."""

    def __init__(self, basis: int, width: int, masker: nn.Module) -> None:
        super().__init__()
        self.encoder = nn.Conv1d(1, basis, 16, 8, bias=False)
        self.masks = nn.Sequential(
            nn.GroupNorm(1, basis), nn.Conv1d(basis, width, 1), masker, nn.PReLU(), nn.Conv1d(width, 2 * basis, 1)
        )
        self.decoder = nn.ConvTranspose1d(basis, 1, 16, 8, bias=False)

    def forward(self, sound: Tensor) -> Tensor:
        coded = self.encoder(sound)
        return torch.cat([self.decoder(coded * mask.sigmoid()) for mask in self.masks(coded).chunk(2, 1)], 1)


def conv_tasnet() -> nn.Module:
    def block(dilation: int) -> nn.Module:
        depthwise = nn.Conv1d(512, 512, 3, padding=dilation, dilation=dilation, groups=512)
        halves = [(layer, nn.PReLU(), nn.GroupNorm(1, 512)) for layer in (nn.Conv1d(128, 512, 1), depthwise)]
        return Residual(*halves[0], *halves[1], nn.Conv1d(512, 128, 1))

    return Separator(512, 128, nn.Sequential(*(block(2 ** (number % 8)) for number in range(16))))


class Recurrent(nn.Module):
    """Recurrent layers over [batch, steps, features], and a projection of their outputs."""

    def __init__(self, layers: nn.RNNBase, outputs: int) -> None:
        super().__init__()
        self.layers = layers
        self.project = nn.Linear(layers.hidden_size * (2 if layers.bidirectional else 1), outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.layers(x.transpose(0, 1))[0].transpose(0, 1))


class DualPath(nn.Module):
    """DPRNN's masker: LSTMs run within chunks of the frames and across them, in turn."""

    CHUNK = 50

    def __init__(self, width: int) -> None:
        super().__init__()
        self.paths = nn.ModuleList(
            Residual(Recurrent(nn.LSTM(width, 128, bidirectional=True), width), nn.LayerNorm(width)) for _ in range(6)
        )

    def forward(self, frames: Tensor) -> Tensor:
        x = frames.transpose(1, 2).reshape(-1, self.CHUNK, frames.shape[1])
        for path in self.paths:
            x = path(x).transpose(0, 1)
        return x.reshape(len(frames), -1, frames.shape[1]).transpose(1, 2)


def style_transfer() -> nn.Module:
    """Johnson's network, which pads by reflection and normalises each image."""

    def layer(inputs: int, outputs: int, size: int, stride: int = 1) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, size, stride)
        return [nn.ReflectionPad2d(size // 2), convolution, nn.InstanceNorm2d(outputs, affine=True), nn.ReLU()]

    down = [*layer(3, 32, 9), *layer(32, 64, 3, 2), *layer(64, 128, 3, 2)]
    blocks = [Residual(*layer(128, 128, 3), *layer(128, 128, 3)[:-1]) for _ in range(5)]
    up = [nn.Upsample(scale_factor=2), *layer(128, 64, 3), nn.Upsample(scale_factor=2), *layer(64, 32, 3)]
    return nn.Sequential(*down, *blocks, *up, *layer(32, 3, 9)[:2])


def super_resolution() -> nn.Module:
    """EDSR's baseline with half of its blocks, which doubles each side."""

    def layer(inputs: int, outputs: int) -> nn.Module:
        return nn.Conv2d(inputs, outputs, 3, padding=1)

    blocks = [Residual(layer(64, 64), nn.ReLU(), layer(64, 64)) for _ in range(8)]
    return nn.Sequential(layer(3, 64), Residual(*blocks), layer(64, 256), nn.PixelShuffle(2), layer(64, 3))
