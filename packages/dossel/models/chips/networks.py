"""Networks that are trained whole: CNN, LRCN, FusionNet, RegionModel and the VGG16 tagger."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from dossel.models.chips.backbones import Backbone
from dossel.models.chips.inputs import ChipInputs, extras

_HIDDEN = 128
_DROPOUT = 0.2
_FEWEST_FOR_BATCH_STATISTICS = 2


def by_date(encode: nn.Module, inputs: ChipInputs) -> Tensor:
    """Only real frames are encoded, so gaps reach no batch norm. They come back as zeros."""
    if inputs.complete:
        return encode(inputs.frames.flatten(0, 1)).unflatten(0, inputs.present.shape)  # type: ignore[no-any-return]
    vectors = encode(inputs.frames[inputs.present])
    spread: Tensor = vectors.new_zeros((*inputs.present.shape, vectors.shape[1]))
    return spread.index_put((inputs.present,), vectors)


class Dates(nn.Module):
    """From a chip's series to one vector."""

    def __init__(self, backbone: Backbone, joining: str, front: nn.Module | None = None) -> None:
        super().__init__()
        self.encode, self.joining = nn.Sequential(front or nn.Identity(), backbone), joining
        self.width = _HIDDEN if joining == "lstm" else backbone.width
        if joining == "lstm":
            self.lstm = nn.LSTM(backbone.width + 1, _HIDDEN, batch_first=True)

    def forward(self, inputs: ChipInputs) -> Tensor:
        _rest_batch_norms(self, inputs)
        present = inputs.present
        if self.joining == "stack":
            stacked = (inputs.frames * present[..., None, None, None]).transpose(1, 2).flatten(1, 2)
            return self.encode(stacked)  # type: ignore[no-any-return]
        vectors, lengths = by_date(self.encode, inputs), present.sum(dim=1)
        if self.joining == "mean":
            return vectors.sum(dim=1) / lengths[:, None]
        # Real frames move to the front, each with the number of dates that it skipped.
        times = (~present).byte().argsort(dim=1, stable=True)
        skipped = (times.diff(dim=1, prepend=times[:, :1] - 1) - 1).clamp(min=0)
        ordered = vectors.gather(1, times[..., None].expand_as(vectors))
        with torch.autocast(ordered.device.type, enabled=False):
            states, _ = self.lstm(torch.cat([ordered.float(), skipped[..., None]], dim=2))
        last = (lengths - 1)[:, None, None].expand(-1, 1, _HIDDEN)
        return states.gather(1, last)[:, 0]  # type: ignore[no-any-return]


def _rest_batch_norms(network: nn.Module, inputs: ChipInputs) -> None:
    """A chip that is alone in its batch is scaled by the running statistics."""
    learning = network.training and len(inputs.frames) >= _FEWEST_FOR_BATCH_STATISTICS
    for module in network.modules():
        if isinstance(module, _BatchNorm):
            module.train(learning)


class Classifier(nn.Module):
    def __init__(self, dates: Dates, classes: int) -> None:
        super().__init__()
        self.dates, self.head = dates, nn.Linear(dates.width, classes)

    def forward(self, inputs: ChipInputs) -> Tensor:
        return self.head(self.dates(inputs))  # type: ignore[no-any-return]


class FusionNet(nn.Module):
    def __init__(
        self, dates: Dates, classes: int, kinds: Sequence[str], regions: int, width: int
    ) -> None:
        super().__init__()
        self.dates, self.kinds, self.regions = dates, kinds, regions
        self.narrow = nn.Linear(dates.width, _HIDDEN)
        self.head = nn.Sequential(
            nn.Linear(_HIDDEN + width, _HIDDEN),
            nn.ReLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, _HIDDEN),
            nn.ReLU(),
            nn.Dropout(_DROPOUT),
            nn.Linear(_HIDDEN, classes),
        )

    def forward(self, inputs: ChipInputs) -> Tensor:
        parts = self.narrow(self.dates(inputs)), extras(inputs, self.kinds, self.regions)
        return self.head(torch.cat(parts, dim=1))  # type: ignore[no-any-return]


class RegionModel(nn.Module):
    def __init__(self, members: Sequence[nn.Module], classes: int) -> None:
        super().__init__()
        self.members, self.classes = nn.ModuleList(members), classes

    def forward(self, inputs: ChipInputs) -> Tensor:
        logits = inputs.places.new_zeros((len(inputs.regions), self.classes))
        for region, member in enumerate(self.members):
            if (own := inputs.regions == region).any():
                logits = logits.index_put((own,), member(inputs.taking(own)).float())
            elif self.training:
                # Workers wait for each other's gradient of every weight, so this one gives zeros.
                logits = logits + 0 * sum(weights.sum() for weights in member.parameters())
        return logits
