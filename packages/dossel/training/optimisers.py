"""Optimisers, and how their learning rate changes."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from dossel.training.checkpoint import Epoch

_WARM_UP_SHARE = 0.1
_PATIENCE = 10
_PLATEAU_FACTOR = 0.1
_LOWEST_ON_PLATEAU = 1e-6


def make_optimiser(
    name: str, weights: Iterable[Tensor], lr: Tensor, decay: float, capturable: bool
) -> torch.optim.Optimizer:
    """The rate is a tensor, which a CUDA graph can read anew at each step."""
    if name == "adamw":
        return torch.optim.AdamW(weights, lr, weight_decay=decay, fused=True, capturable=capturable)
    shared = {"weight_decay": decay, "capturable": lr.is_cuda}
    if name == "nadam":
        return torch.optim.NAdam(weights, lr, decoupled_weight_decay=True, **shared)  # type: ignore[arg-type]
    return torch.optim.RMSprop(weights, lr, alpha=0.9, eps=1e-7, **shared)  # type: ignore[arg-type]


def scheduled(name: str, peak: float, step: int, steps: int, history: Sequence[Epoch]) -> float:
    """It follows from the step and the history alone, so a resumed run needs no further state."""
    if name == "constant":
        return peak
    if name == "plateau":
        return max(peak * _PLATEAU_FACTOR ** _plateaus(history), min(peak, _LOWEST_ON_PLATEAU))
    warm_up = math.ceil(_WARM_UP_SHARE * steps)
    if step < warm_up:
        return peak * (step + 1) / warm_up
    return peak * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2


def _plateaus(history: Sequence[Epoch]) -> int:
    count, lowest, waited = 0, math.inf, 0
    for epoch in history:
        waited = 0 if epoch.val_loss < lowest else waited + 1
        lowest = min(lowest, epoch.val_loss)
        if waited == _PATIENCE:
            count, waited = count + 1, 0
    return count
