"""Networks that tell dates apart, where the others take them as one stack of channels."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from dossel.models.registry import AnySize, Architecture, register
from dossel.models.segmentation.unet import (
    Decoder,
    Encoder,
    ResidualLevel,
    encoder_decoder,
    level_widths,
)


class _Siamese(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        widths, self.dates = level_widths(architecture), architecture.dates
        self.encoder = Encoder(architecture.bands, widths, ResidualLevel)
        self.fuse = nn.ModuleList(nn.Conv2d(self.dates * width, width, 1) for width in widths)
        self.decoder = Decoder(widths, architecture.classes, ResidualLevel)

    def forward(self, images: Tensor) -> Tensor:
        by_date = images.unflatten(1, (-1, self.dates)).movedim(2, 0).flatten(0, 1)
        seen = self.encoder(by_date.contiguous(memory_format=torch.channels_last))
        fused = []
        for fuse, features in zip(self.fuse, seen, strict=True):
            *earlier, last = features.chunk(self.dates)
            fused.append(fuse(torch.cat([last, *(last - one for one in earlier)], dim=1)))
        logits: Tensor = self.decoder(fused)
        return logits


@register("width", "depth", fewest_dates=2)
def siamese(architecture: Architecture) -> nn.Module:
    """One encoder sees each date, and the decoder gets the differences in what it saw."""
    return AnySize(_Siamese(architecture), 2**architecture.depth)


class _AlongTime(nn.Module):
    """Sums up each pixel's series. Filters slide along it, so a change may come at any time."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.dates, width = architecture.dates, architecture.width
        self.filters = nn.Sequential(
            nn.Conv2d(architecture.bands, width, (3, 1), padding=(1, 0)),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, (3, 1), padding=(2, 0), dilation=(2, 1)),
            nn.ReLU(inplace=True),
        )

    def forward(self, images: Tensor) -> Tensor:
        series = self.filters(images.unflatten(1, (-1, self.dates)).flatten(3))
        summary = series.mean(dim=2), series.amax(dim=2), series[:, :, 0], series[:, :, -1]
        pictures: Tensor = torch.cat(summary, dim=1).unflatten(2, images.shape[-2:])
        return pictures.contiguous(memory_format=torch.channels_last)


@register("width", "depth", fewest_dates=2)
def series(architecture: Architecture) -> nn.Module:
    """Convolutions along time, then a ResUnet. Its size does not grow with the dates."""
    summed_up = replace(architecture, channels=4 * architecture.width, dates=1)
    return nn.Sequential(_AlongTime(architecture), encoder_decoder(summed_up, ResidualLevel))
