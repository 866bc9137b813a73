"""The default network, and committees of it."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.registry import AnySize, Architecture, register
from dossel.models.segmentation.unet import ResidualLevel, normalised_conv, with_differences


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(*normalised_conv(inputs, outputs, stride), nn.ReLU(inplace=True))


class _Slim(nn.Module):
    """Most of a U-Net's time goes to its finest levels, which get one convolution each here."""

    def __init__(self, channels: int, architecture: Architecture) -> None:
        super().__init__()
        levels = architecture.depth + 1
        widths = [architecture.width * times for times in (1, 2, 3, 4, 6, 8, 8)[:levels]]
        thin = [architecture.width * times for times in (1, 1, 2, 3, 3, 3, 3)[:levels]]
        self.levels = nn.ModuleList([_layer(channels, widths[0]), _layer(widths[0], widths[1], 2)])
        self.levels.extend(ResidualLevel(*step, 2) for step in pairwise(widths[1:]))
        self.skips = nn.ModuleList([nn.Identity()])
        self.skips.extend(nn.Conv2d(a, b, 1) for a, b in zip(widths[1:], thin[1:], strict=True))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1, bias=False) for a, b in pairwise(thin))
        self.merge = nn.ModuleList(_layer(width, width) for width in thin[:-1])
        self.head = nn.Conv2d(thin[0], architecture.classes, 1)

    def forward(self, features: Tensor) -> Tensor:
        seen = []
        for level, skip in zip(self.levels, self.skips, strict=True):
            features = level(features)
            seen.append(skip(features))
        features = seen.pop()
        for up, merge in zip(reversed(self.up), reversed(self.merge), strict=True):
            larger = functional.interpolate(up(features), scale_factor=2)
            features = merge(larger + seen.pop())
        logits: Tensor = self.head(features)
        return logits


class Committee(nn.Module):
    """Each member sees the picture another way up.

    In training, each takes its own part of the batch, and learns alone.
    """

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: Tensor) -> Tensor:
        opinions = []
        count = len(self.members)
        parts = images.chunk(count) if self.training else [images] * count
        for number, (member, part) in enumerate(zip(self.members, parts, strict=True)):
            flips = [axis for axis, bit in ((-1, 1), (-2, 2)) if number & bit]
            seen = part.flip(flips).mT if number & 4 else part.flip(flips)
            logits = member(seen.contiguous(memory_format=torch.channels_last))
            opinions.append((logits.mT if number & 4 else logits).flip(flips))
        if self.training:
            return torch.cat(opinions)
        shares = torch.stack([logits.float().softmax(dim=1) for logits in opinions]).mean(dim=0)
        return shares.clamp(min=1e-12).log()


@register("width", "depth", "differences", "members")
def slimunet(architecture: Architecture) -> nn.Module:
    front, channels = with_differences(architecture)
    members = [
        AnySize(_Slim(channels, architecture), 2**architecture.depth)
        for _ in range(architecture.members)
    ]
    return nn.Sequential(front, Committee(members) if len(members) > 1 else members[0])
