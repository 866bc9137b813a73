"""Encoder-decoder networks with long skips, on one skeleton."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.registry import Architecture, register

# Makes one level from its input channels, output channels and stride.
type Level = Callable[[int, int, int], nn.Module]


def _normalised_conv(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)]


def _plain_level(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.MaxPool2d(stride) if stride > 1 else nn.Identity(),
        *_normalised_conv(inputs, outputs),
        nn.ReLU(inplace=True),
        *_normalised_conv(outputs, outputs),
        nn.ReLU(inplace=True),
    )


class _ResidualLevel(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *_normalised_conv(inputs, outputs, stride),
            nn.ReLU(inplace=True),
            *_normalised_conv(outputs, outputs),
        )
        # The stride is taken by slicing. With under 8 channels, oneDNN's strided 1 x 1 convolution
        # gives wrong gradients or hangs.
        self.stride = stride
        self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        shortcut = self.shortcut(features[..., :: self.stride, :: self.stride])
        summed: Tensor = self.body(features).add_(shortcut)
        return summed.relu_()


class EncoderDecoder(nn.Module):
    """Halves the picture `depth` times while doubling its channels, then retraces those steps."""

    def __init__(self, architecture: Architecture, level: Level) -> None:
        super().__init__()
        widths = [architecture.width * 2**step for step in range(architecture.depth + 1)]
        steps = list(pairwise(widths))
        self.divisor = 2**architecture.depth
        self.stem = level(architecture.channels, widths[0], 1)
        self.down = nn.ModuleList(level(narrow, wide, 2) for narrow, wide in steps)
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(wide, narrow, 2, stride=2) for narrow, wide in reversed(steps)
        )
        self.merge = nn.ModuleList(level(wide, narrow, 1) for narrow, wide in reversed(steps))
        self.head = nn.Conv2d(widths[0], architecture.classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        below, right = -height % self.divisor, -width % self.divisor
        if below or right:
            images = functional.pad(images, (0, right, 0, below))
        features = self.stem(images)
        skips = []
        for down in self.down:
            skips.append(features)
            features = down(features)
        for up, merge in zip(self.up, self.merge, strict=True):
            features = merge(torch.cat([up(features), skips.pop()], dim=1))
        logits: Tensor = self.head(features)
        return logits[..., :height, :width]


@register
def unet(architecture: Architecture) -> nn.Module:
    """Pools on the way down; long skips only."""
    return EncoderDecoder(architecture, _plain_level)


@register
def resunet(architecture: Architecture) -> nn.Module:
    """Stride-2 convolutions on the way down; long skips, and a short one around each level."""
    return EncoderDecoder(architecture, _ResidualLevel)
