"""Baselines that look at one pixel at a time."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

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


class Forest(nn.Module):
    """scikit-learn grows it, and it is kept as plain arrays, so that nothing is pickled."""

    roots: Tensor
    nodes: Tensor
    """Each node's feature, or -1 in a leaf, and its right child. The left one comes next."""
    thresholds: Tensor
    shares: Tensor

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.classes = classes
        for name in "roots", "nodes", "thresholds", "shares":
            self.register_buffer(name, torch.zeros(0))

    def take(self, grown: Any) -> None:
        trees = [estimator.tree_ for estimator in grown.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree in trees)])
        nodes = [
            np.column_stack([np.maximum(tree.feature, -1), tree.children_right + root])
            for tree, root in zip(trees, roots, strict=False)
        ]
        shares = np.zeros((roots[-1], self.classes), np.float32)
        shares[:, grown.classes_] = np.concatenate([tree.value[:, 0] for tree in trees])
        self.roots = torch.from_numpy(roots[:-1])
        self.nodes = torch.from_numpy(np.concatenate(nodes).astype(np.int32))
        self.thresholds = torch.from_numpy(np.concatenate([tree.threshold for tree in trees]))
        self.shares = torch.from_numpy(shares)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        """The arrays' sizes follow from the data. The walk trusts them, so they are checked."""
        for name, _ in list(self.named_buffers()):
            setattr(self, name, state.get(prefix + name, torch.zeros(0)).clone())
        count = len(self.thresholds)
        if self.nodes.shape != (count, 2) or self.shares.shape != (count, self.classes):
            raise RuntimeError("the forest's arrays do not fit each other")
        splits = self.nodes[:, 0] >= 0
        children, parents = self.nodes[splits, 1], splits.nonzero()[:, 0]
        if not (((parents < children) & (children < count)).all() and self.roots.max() < count):
            raise RuntimeError("the forest's nodes do not form trees")
        super()._load_from_state_dict(state, prefix, *others)

    def shares_of(self, rows: Tensor) -> Tensor:
        """Over row and class."""
        from dossel.models.forest_walk import mean_shares

        arrays = (tensor.cpu().numpy() for tensor in self.buffers())
        shares = mean_shares(np.ascontiguousarray(rows.float().cpu().numpy()), *arrays)
        return torch.from_numpy(shares).to(rows.device)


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


@register("trees", "pixels", majority=3)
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


@register("threshold", fewest_dates=2, reads=("nir", "swir2"))
def dnbr(architecture: Architecture) -> nn.Module:
    """The second class, where NBR fell by over the threshold from the first date to the last."""
    return _Dnbr(architecture)
