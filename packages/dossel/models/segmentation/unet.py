"""Encoder-decoder networks on one skeleton."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.hyperbolic import asinh, sinh
from dossel.models.registry import AnySize, Architecture, register

# Makes one level from its input channels, output channels and stride.
type Level = Callable[[int, int, int], nn.Module]


def normalised_conv(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.BatchNorm2d(outputs)]


def _plain_level(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(
        nn.MaxPool2d(stride) if stride > 1 else nn.Identity(),
        *normalised_conv(inputs, outputs),
        nn.ReLU(inplace=True),
        *normalised_conv(outputs, outputs),
        nn.ReLU(inplace=True),
    )


class ResidualLevel(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            *normalised_conv(inputs, outputs, stride),
            nn.ReLU(inplace=True),
            *normalised_conv(outputs, outputs),
        )
        # With under 8 channels, oneDNN's strided 1 x 1 convolution gives wrong gradients or hangs.
        # Pooling takes the stride instead, as a slice's gradient would lose the memory format.
        self.stride = stride
        self.shortcut = nn.Conv2d(inputs, outputs, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        taken = functional.avg_pool2d(features, 1, self.stride) if self.stride > 1 else features
        summed: Tensor = self.body(features).add_(self.shortcut(taken))
        return summed.relu_()


def level_widths(architecture: Architecture) -> list[int]:
    return [architecture.width * 2**step for step in range(architecture.depth + 1)]


class Encoder(nn.Module):
    """Halves the picture at each level but the first, and returns what every level sees."""

    def __init__(self, channels: int, widths: list[int], level: Level) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            level(narrow, wide, 2 if index else 1)
            for index, (narrow, wide) in enumerate(pairwise([channels, *widths]))
        )

    def forward(self, features: Tensor) -> list[Tensor]:
        seen = []
        for level in self.levels:
            features = level(features)
            seen.append(features)
        return seen


class Decoder(nn.Module):
    """Retraces an encoder's steps, and with `skips` takes in what it saw at each."""

    def __init__(self, widths: list[int], classes: int, level: Level, skips: bool = True) -> None:
        super().__init__()
        steps = list(pairwise(reversed(widths)))
        self.skips = skips
        self.up = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in steps)
        self.merge = nn.ModuleList(level(narrow * (1 + skips), narrow, 1) for _, narrow in steps)
        self.head = nn.Conv2d(widths[0], classes, 1)

    def forward(self, seen: list[Tensor]) -> Tensor:
        features = seen[-1]
        for up, merge, skip in zip(self.up, self.merge, seen[-2::-1], strict=True):
            features = merge(torch.cat([up(features), skip], dim=1) if self.skips else up(features))
        logits: Tensor = self.head(features)
        return logits


class _WithDifferences(nn.Module):
    """Adds each band's change between neighbouring dates. It is small beside the band itself."""

    unmixing: Tensor | None

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.dates, matrix = architecture.dates, architecture.whitening
        steps = torch.eye(self.dates).diff(dim=1)
        unmixing = (torch.tensor(matrix) / 2).kron(steps) if matrix else None
        self.register_buffer("unmixing", unmixing, False)

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.movedim(1, -1)  # a pixel's channels lie side by side in memory
        layers = [pixels, 2 * pixels.unflatten(-1, (-1, self.dates)).diff().flatten(-2)]
        if self.unmixing is not None:
            with torch.autocast(images.device.type, enabled=False):  # large terms cancel here
                layers.append(asinh(sinh(pixels) @ self.unmixing))  # inputs come as asinh
        return torch.cat(layers, dim=-1).movedim(-1, 1)


def with_differences(architecture: Architecture) -> tuple[nn.Module, int]:
    """What goes in front of a network, and how many channels it gives."""
    if not architecture.differences or architecture.dates == 1:
        return nn.Identity(), architecture.channels
    changes = (architecture.channels - architecture.bands) * (2 if architecture.whitening else 1)
    return _WithDifferences(architecture), architecture.channels + changes


def encoder_decoder(architecture: Architecture, level: Level, skips: bool = True) -> nn.Module:
    widths, (front, channels) = level_widths(architecture), with_differences(architecture)
    parts = Encoder(channels, widths, level), Decoder(widths, architecture.classes, level, skips)
    return AnySize(nn.Sequential(front, *parts), 2**architecture.depth)


@register("width", "depth", "differences")
def autoencoder(architecture: Architecture) -> nn.Module:
    """Pools on the way down; no skips."""
    return encoder_decoder(architecture, _plain_level, skips=False)


@register("width", "depth", "differences")
def unet(architecture: Architecture) -> nn.Module:
    """Pools on the way down; long skips only."""
    return encoder_decoder(architecture, _plain_level)


@register("width", "depth", "differences")
def resunet(architecture: Architecture) -> nn.Module:
    """Stride-2 convolutions on the way down; long skips, and a short one around each level."""
    return encoder_decoder(architecture, ResidualLevel)
