"""Models on a frozen backbone. Each chip is embedded once, and only a head learns."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.chips.backbones import Backbone, Evidence
from dossel.models.chips.inputs import ChipInputs, extras
from dossel.models.chips.networks import by_date

_CLASS_PACE, _TAG_PACE = 100, 500
_MOST_GAIN = 5
_FURTHEST = 10


class _Views(nn.Module):
    """An event's class shows best in the middle of its chip, and a tag may show anywhere."""

    def __init__(self, backbone: Backbone, groups: Sequence[Sequence[int]], tagging: bool) -> None:
        super().__init__()
        self.backbone, self.groups, self.tagging = backbone, groups, tagging
        self.extents = (1.0,) if tagging else (1.0, 0.5)
        self.evidence = Evidence()

    def forward(self, images: Tensor) -> Tensor:
        pooled = []
        for extent in self.extents:
            view = _middle(images, extent)
            view = functional.interpolate(view, self.backbone.side, mode="bilinear", antialias=True)
            for group in self.groups:
                for level in self.backbone.levels(view[:, list(group)]):
                    pooled += self._pooled((self.evidence(level) if extent == 1 else level).float())
        return torch.cat(pooled, dim=1)

    def _pooled(self, level: Tensor) -> list[Tensor]:
        mean = level.mean(dim=(2, 3))
        if not self.tagging:
            return [mean, _middle(level, 1 / 3).mean(dim=(2, 3))]
        return [mean, (level.var(dim=(2, 3), correction=0) + 1e-8).sqrt(), level.amax(dim=(2, 3))]


def _middle(images: Tensor, extent: float) -> Tensor:
    rim = int(images.shape[-1] * (1 - extent) / 2 + 1e-6)
    return images[..., rim : images.shape[-2] - rim, rim : images.shape[-1] - rim]


class Embedder(nn.Module):
    """For a series: the mean over its dates, and the change from the first to the last."""

    def __init__(self, backbone: Backbone, groups: Sequence[Sequence[int]], tagging: bool) -> None:
        super().__init__()
        self.views = _Views(backbone, groups, tagging)

    def forward(self, inputs: ChipInputs) -> Tensor:
        vectors, present = by_date(self.views, inputs), inputs.present.byte()
        if present.shape[1] == 1:
            return vectors[:, 0]
        chips = torch.arange(len(vectors), device=vectors.device)
        first, last = present.argmax(dim=1), -1 - present.flip(1).argmax(dim=1)
        mean = vectors.sum(dim=1) / present.sum(dim=1, keepdim=True).clamp(min=1)
        return torch.cat([mean, vectors[chips, last] - vectors[chips, first]], dim=1)


class Head(nn.Module):
    """Reads an embedding and the extras, both standardised on the training rows."""

    centre: Tensor
    spread: Tensor

    def __init__(self, width: int, kinds: Sequence[str], regions: int) -> None:
        super().__init__()
        self.kinds, self.regions = kinds, regions
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def raw_columns(self, inputs: ChipInputs) -> Tensor:
        return torch.cat([inputs.frames.float(), extras(inputs, self.kinds, self.regions)], dim=1)

    def standardise(self, inputs: ChipInputs) -> None:
        columns = self.raw_columns(inputs)
        deviation = columns.std(dim=0)
        self.centre, self.spread = columns.mean(dim=0), torch.where(deviation > 1e-6, deviation, 1)

    def columns(self, inputs: ChipInputs) -> Tensor:
        return (self.raw_columns(inputs) - self.centre) / self.spread


class LinearHead(Head):
    gains: Tensor

    def __init__(
        self,
        embedding: int,
        others: int,
        classes: int,
        kinds: Sequence[str],
        regions: int,
        tagging: bool,
    ) -> None:
        super().__init__(embedding + others, kinds, regions)
        # Adam moves every weight equally far, so gains make one rate suit any number of columns.
        pace = _TAG_PACE if tagging else _CLASS_PACE
        gains = [torch.full([n], min(pace / max(n, 1), _MOST_GAIN)) for n in (embedding, others)]
        self.register_buffer("gains", torch.cat(gains))
        self.linear = nn.Linear(embedding + others, classes)
        for weights in self.linear.parameters():
            nn.init.zeros_(weights)

    def start_at(self, odds: Tensor) -> None:
        """Each label's log odds. A rare tag's are further than a short training would go."""
        self.linear.bias.data = odds

    def forward(self, inputs: ChipInputs) -> Tensor:
        columns = self.columns(inputs).clamp(-_FURTHEST, _FURTHEST) * self.gains
        with torch.autocast(columns.device.type, enabled=False):
            return self.linear(columns)  # type: ignore[no-any-return]


class Frozen(nn.Module):
    def __init__(self, embedder: Embedder | None, head: Head) -> None:
        super().__init__()
        self.embedder, self.head = embedder, head

    def forward(self, inputs: ChipInputs) -> Tensor:
        embedded = self.embedder(inputs) if self.embedder else inputs.frames
        return self.head(inputs._replace(frames=embedded))  # type: ignore[no-any-return]
