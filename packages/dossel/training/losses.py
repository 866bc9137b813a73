"""Losses in two halves: sums over pixels, then a formula over the sums.

The sums of all workers are added in between, so the loss is that of the whole batch however it is
shared out. A batch without any label gives a zero that is still attached to the graph.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

_FOCAL_GAMMA = 2


class Loss(NamedTuple):
    sums: Callable[[Tensor, Tensor], Tensor]
    """Takes log-probabilities and the one-hot reference, which is all zero where unlabelled."""
    value: Callable[[Tensor], Tensor]


def _focal_sums(log_probabilities: Tensor, reference: Tensor) -> Tensor:
    log_right = (log_probabilities * reference).sum(dim=1)
    return torch.stack(
        [-((1 - log_right.exp()) ** _FOCAL_GAMMA * log_right).sum(), reference.sum()]
    )


def _mean(sums: Tensor) -> Tensor:
    return sums[0] / sums[1].clamp(min=1)


def _bce_dice_sums(log_probabilities: Tensor, reference: Tensor) -> Tensor:
    """Over a softmax of two classes, cross-entropy is binary cross-entropy."""
    entropy = torch.stack([-(log_probabilities * reference).sum(), reference.sum()])
    foreground = log_probabilities[:, 1:].exp() * reference.sum(dim=1, keepdim=True)
    shared = (foreground * reference[:, 1:]).sum(dim=(0, 2, 3))
    both = (foreground + reference[:, 1:]).sum(dim=(0, 2, 3))
    return torch.cat([entropy, shared, both])


def _bce_dice(sums: Tensor) -> Tensor:
    shared, both = sums[2:].chunk(2)
    return _mean(sums) + (1 - (2 * shared + 1) / (both + 1)).mean()


LOSSES = {"focal": Loss(_focal_sums, _mean), "bce_dice": Loss(_bce_dice_sums, _bce_dice)}
