"""Seasonal contrast: MoCo with three embedding spaces over one encoder."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dossel.models.chips.backbones import Backbone

SPACES = 3
_EMBEDDING = 128
_TEMPERATURE = 0.07


class _Projector(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, width = backbone, backbone.width
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _EMBEDDING))
            for _ in range(SPACES)
        )

    def forward(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        spaces = torch.stack([head(features) for head in self.heads], dim=1)
        return functional.normalize(spaces.float(), dim=2)


class SeasonalContrast(nn.Module):
    """Takes four views of each place, and gives logits over space, where the first is right.

    Beside the query they are: another season and augmentation, another season alone, and another
    augmentation alone. The first space is to ignore both, the second the season, and the third
    the augmentation.
    """

    queue: Tensor

    def __init__(self, backbone: Backbone, queue: int, momentum: float) -> None:
        super().__init__()
        self.query, self.momentum = _Projector(backbone), momentum
        self.key = copy.deepcopy(self.query).requires_grad_(False)
        self.register_buffer(
            "queue", functional.normalize(torch.randn(queue, SPACES, _EMBEDDING), dim=2)
        )

    def forward(self, views: Tensor) -> Tensor:
        queries = self.query(views[:, 0])
        with torch.no_grad():
            if self.training:
                self._follow()
            # With running statistics, a key cannot give its batch away to the query.
            keys = self.key.eval()(views[:, 1:].flatten(0, 1)).unflatten(0, (-1, SPACES))
        with torch.autocast(views.device.type, enabled=False):
            own = torch.einsum("nse,nkse->nsk", queries, keys)
            others = torch.einsum("nse,qse->nsq", queries, self.queue)
        # In each space its own key comes first. The other two count against it, but in the first.
        own = torch.stack([own[:, space].roll(-space, 1) for space in range(SPACES)], dim=1)
        own[:, 0, 1:] = -1 / _TEMPERATURE
        if self.training:
            self.queue = torch.cat([keys[:, 0], self.queue])[: len(self.queue)]
        return torch.cat([own, others], dim=2) / _TEMPERATURE

    def _follow(self) -> None:
        leaders = self.query.state_dict()
        for name, follower in self.key.state_dict().items():
            if follower.is_floating_point():
                follower.lerp_(leaders[name], 1 - self.momentum)


@dataclass(frozen=True)
class ContrastArchitecture:
    encoder: str
    bands: int
    window: int
    queue: int
    momentum: float

    def build(self) -> SeasonalContrast:
        backbone = Backbone(self.encoder, self.bands, self.window)
        return SeasonalContrast(backbone, self.queue, self.momentum)
