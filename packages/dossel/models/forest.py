"""A random forest as a torch module, for pixels and for chips."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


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
