"""SharpMask: a coarse mask that thin refinement modules sharpen, level by level."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.registry import AnySize, Architecture, register
from dossel.models.segmentation.unet import Encoder, level_widths, normalised_conv


def _level(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    pool = nn.MaxPool2d(stride) if stride > 1 else nn.Identity()
    return nn.Sequential(pool, *normalised_conv(inputs, outputs), nn.ReLU(inplace=True))


class _SharpMask(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        *widths, deepest = level_widths(architecture)
        thin, bottom = architecture.width, max(1, deepest // 4)
        self.encoder = Encoder(architecture.channels, [*widths, bottom], _level)
        self.coarse = nn.Conv2d(bottom, thin, 1)
        self.skips = nn.ModuleList(_level(width, thin) for width in reversed(widths))
        self.merge = nn.ModuleList(_level(2 * thin, thin) for _ in widths)
        self.head = nn.Conv2d(thin, architecture.classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        seen = self.encoder(images)
        mask = self.coarse(seen.pop())
        for skip, merge in zip(self.skips, self.merge, strict=True):
            larger = functional.interpolate(mask, scale_factor=2)
            mask = merge(torch.cat([larger, skip(seen.pop())], dim=1))
        logits: Tensor = self.head(mask)
        return logits


@register("width", "depth")
def sharpmask(architecture: Architecture) -> nn.Module:
    return AnySize(_SharpMask(architecture), 2**architecture.depth)
