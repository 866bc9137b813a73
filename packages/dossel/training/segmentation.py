"""The task of giving each pixel a class."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dossel.cube.codes import NO_IMAGE
from dossel.evaluation.metrics import macro_f1
from dossel.training.inputs import as_inputs, draws_needed, levelled, relit, restretched, turned
from dossel.training.losses import LOSSES
from dossel.training.task import Batch


@dataclass(frozen=True)
class Segmentation:
    classes: int
    bands: int
    loss: str
    varied: bool = True
    """Whether training windows are augmented."""
    by_site: bool = False
    """Whether sites may be scaled by their own statistics."""
    members: int = 1
    """Each member of a committee gets the batch with an augmentation of its own."""
    score_name = "macro F1"
    static = True

    @property
    def draws(self) -> int:
        return self.members * draws_needed(self.bands)

    def inputs(self, batch: Batch, draws: Tensor | None) -> tuple[Tensor, Tensor]:
        values, targets = levelled(batch.pixels, batch.context), batch.targets
        if draws is not None:
            scaling = batch.context
            if self.members > 1:
                values, targets, scaling = (
                    torch.cat([one] * self.members) for one in (values, targets, scaling)
                )
                draws = torch.cat(draws.chunk(self.members, dim=1))
            if self.varied and self.by_site:
                values = restretched(values, scaling, targets != NO_IMAGE, draws)
            if self.varied:
                values, targets = relit(turned(values, draws), draws), turned(targets, draws)
        return as_inputs(values, targets != NO_IMAGE), targets

    def loss_sums(self, logits: Tensor, targets: Tensor) -> Tensor:
        positions = torch.arange(self.classes, device=targets.device)[:, None, None]
        reference = (targets[:, None] == positions).float()
        return LOSSES[self.loss].sums(logits.float().log_softmax(dim=1), reference)

    def loss_value(self, sums: Tensor) -> Tensor:
        return LOSSES[self.loss].value(sums)

    def zeros(self) -> tuple[Tensor, Tensor]:
        logits, targets = torch.zeros(0, self.classes, 1, 1), torch.zeros(0, 1, 1)
        return self.counts(logits, targets), self.loss_sums(logits, targets).double()

    def counts(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The confusion matrix. Unlabelled pixels go to an extra row, which is dropped."""
        classes = self.classes
        pairs = targets.long().clamp(max=classes) * classes + logits.max(dim=1).indices
        return torch.bincount(pairs.flatten(), minlength=(classes + 1) * classes).view(-1, classes)[
            :-1
        ]

    def score(self, counts: NDArray[np.int64]) -> float | None:
        # Without one of the classes, the best score would go to weights that never map it.
        return macro_f1(counts) if counts.sum(axis=1).all() else None
