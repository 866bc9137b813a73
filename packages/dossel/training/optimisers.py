"""Optimisers, and how their learning rate changes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from dossel.training.checkpoint import Epoch
from dossel.training.muon import Muon

_WARM_UP_SHARE = 0.1
_PLATEAU_FACTOR = 0.1
_LOWEST_ON_PLATEAU = 1e-6


def make_optimiser(
    name: str, weights: Iterable[Tensor], lr: Tensor, decay: float, capturable: bool
) -> torch.optim.Optimizer:
    """The rate is a tensor, which a CUDA graph can read anew at each step."""
    if name == "adamw":
        return torch.optim.AdamW(weights, lr, weight_decay=decay, fused=True, capturable=capturable)
    if name == "adam":
        return torch.optim.Adam(weights, lr, weight_decay=decay, fused=True, capturable=capturable)
    if name == "sgd":
        return torch.optim.SGD(weights, lr, momentum=0.9, weight_decay=decay, fused=True)
    if name == "muon":
        return Muon(weights, lr, decay)
    shared = {"weight_decay": decay, "capturable": lr.is_cuda}
    if name == "nadam":
        return torch.optim.NAdam(weights, lr, decoupled_weight_decay=True, **shared)  # type: ignore[arg-type]
    return torch.optim.RMSprop(weights, lr, alpha=0.9, eps=1e-7, **shared)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Schedule:
    """It follows from the step and the history alone, so a resumed run needs no further state."""

    name: str = "cosine"
    patience: int = 10
    """Epochs without gain that make a plateau."""
    on_score: bool = False
    """Whether gain is a higher validation score, or a lower loss."""
    stop_after: int | None = None
    """Epochs without a better score that end training."""

    def rate(self, peak: float, step: int, steps: int, history: Sequence[Epoch]) -> float:
        if self.name == "constant":
            return peak
        if self.name == "plateau":
            lowest = min(peak * _PLATEAU_FACTOR**2, _LOWEST_ON_PLATEAU)
            return max(peak * _PLATEAU_FACTOR ** self._plateaus(history), lowest)
        warm_up = math.ceil(_WARM_UP_SHARE * steps)
        if step < warm_up:
            return peak * (step + 1) / warm_up
        return peak * (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2

    def has_stalled(self, history: Sequence[Epoch]) -> bool:
        scored = [epoch for epoch in history if epoch.val_score is not None]
        if not (scored and self.stop_after):
            return False
        best = max(scored, key=lambda epoch: epoch.val_score or 0)
        return len(history) - best.number >= self.stop_after

    def _plateaus(self, history: Sequence[Epoch]) -> int:
        count, lowest, waited = 0, math.inf, 0
        for epoch in history:
            level = -(epoch.val_score or 0) if self.on_score else epoch.val_loss
            waited = 0 if level < lowest else waited + 1
            lowest = min(lowest, level)
            if waited == self.patience:
                count, waited = count + 1, 0
        return count
