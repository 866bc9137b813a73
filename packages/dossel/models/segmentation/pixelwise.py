"""Baselines that look at one pixel at a time."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dossel.models.forest import Forest
from dossel.models.hyperbolic import sinh
from dossel.models.registry import Architecture, register
from dossel.parallel import usable_cores

_HIDDEN = 256
_FEATURES_IN_SPLIT = 3
_DNBR_SHARPNESS = 40  # 0.05 past the threshold is a probability of 0.88


@register(majority=3)
def mlp(architecture: Architecture) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(architecture.channels, _HIDDEN, 1),
        nn.ReLU(inplace=True),
        nn.Conv2d(_HIDDEN, architecture.classes, 1),
    )


class _PixelForest(Forest):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture.classes)
        self.trees = architecture.trees

    def fit(self, pixels: NDArray[np.float32], labels: NDArray[np.uint8], seed: int) -> None:
        from sklearn.ensemble import RandomForestClassifier

        features = min(_FEATURES_IN_SPLIT, pixels.shape[1])
        settings = {"max_features": features, "random_state": seed, "n_jobs": usable_cores()}
        self.take(RandomForestClassifier(self.trees, **settings).fit(pixels, labels))

    def forward(self, images: Tensor) -> Tensor:
        pixels = images.movedim(1, -1)
        logits = self.shares_of(pixels.flatten(0, 2)).clamp(min=1e-6).log()
        return logits.view(*pixels.shape[:3], -1).movedim(-1, 1)


@register("trees", "pixels", majority=3, fitted=True)
def forest(architecture: Architecture) -> nn.Module:
    return _PixelForest(architecture)


class _Dnbr(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.threshold, self.classes = architecture.threshold, architecture.classes

    def fit(self, pixels: NDArray[np.float32], labels: NDArray[np.uint8], seed: int) -> None:
        """The threshold is given."""

    def forward(self, images: Tensor) -> Tensor:
        nir, swir2 = sinh(images.float()).clamp(min=0).chunk(2, dim=1)  # inputs come as asinh
        ratio = (nir - swir2) / (nir + swir2).clamp(min=1e-12)
        burnt = _DNBR_SHARPNESS * (ratio[:, :1] - ratio[:, -1:] - self.threshold)
        never = torch.full_like(burnt, -1e4).expand(-1, self.classes - 2, -1, -1)
        return torch.cat([torch.zeros_like(burnt), burnt, never], dim=1)


@register("threshold", fewest_dates=2, reads=("nir", "swir2"), fitted=True)
def dnbr(architecture: Architecture) -> nn.Module:
    """The second class, where NBR fell by over the threshold from the first date to the last."""
    return _Dnbr(architecture)
