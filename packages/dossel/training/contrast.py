"""The task of telling one place from others, in any season."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from dossel.cube.codes import NO_IMAGE
from dossel.models.hyperbolic import asinh
from dossel.training.inputs import levelled
from dossel.training.presets import DRAWS, augmented
from dossel.training.task import Batch

_REACH = 4  # spreads from the centre that span the range of 0 to 1


@dataclass(frozen=True)
class Contrast:
    bands: int
    window: int
    draws = 3 + 3 * DRAWS
    score_name = "share of places found again"
    static = False

    def inputs(self, batch: Batch, draws: Tensor | None) -> tuple[Tensor, Tensor]:
        """The four views that `SeasonalContrast` takes."""
        count, place = len(batch.pixels), batch.pixels.device
        if draws is None:  # validation needs views too, and the same ones each time
            draws = torch.rand(count, self.draws, generator=torch.Generator().manual_seed(0)).to(
                place
            )
        imaged = (batch.targets != NO_IMAGE)[:, None]
        values = asinh(torch.where(imaged, levelled(batch.pixels, batch.context), 0))
        series = (values / (2 * _REACH) + 0.5).unflatten(1, (self.bands, -1))
        dates, chips = series.shape[2], torch.arange(count, device=place)
        first = (draws[:, 0] * dates).long()
        second, third = ((first + 1 + (draws[:, n] * (dates - 1)).long()) % dates for n in (1, 2))
        own, other, another = draws[:, 3:].chunk(3, dim=1)
        views = [
            augmented(series[chips, :, date], "contrast", way, self.window, self.bands)
            for date, way in ((first, own), (second, other), (third, own), (first, another))
        ]
        return (torch.stack(views, dim=1) - 0.5) * (2 * _REACH), batch.targets

    def loss_sums(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = -logits.float().log_softmax(dim=2)[..., 0]
        return torch.stack([losses.sum(), torch.ones_like(losses).sum()])

    def loss_value(self, sums: Tensor) -> Tensor:
        return sums[0] / sums[1]

    def zeros(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2), torch.zeros(2).double()

    def counts(self, logits: Tensor, targets: Tensor) -> Tensor:
        found = (logits[:, 0].argmax(dim=1) == 0).float()
        return torch.stack([found.sum(), torch.ones_like(found).sum()])

    def score(self, counts: NDArray[Any]) -> float | None:
        return float(counts[0] / counts[1])
