"""The tasks of giving a chip one class, or any number of tags."""

from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dossel.evaluation.metrics import macro_f1
from dossel.evaluation.tags import USUAL_THRESHOLD, f2_by_chip
from dossel.models.chips.inputs import ChipInputs
from dossel.models.hyperbolic import asinh
from dossel.sampling.chip_scaling import ChipScaling
from dossel.training.presets import DRAWS, augmented
from dossel.training.task import Batch


@dataclass(frozen=True)
class ChipTask:
    classes: int
    tagging: bool
    dates: int
    window: int
    scaling: ChipScaling | None
    """None where chips come as embeddings."""
    preset: str = "none"
    class_weights: tuple[float, ...] | None = None
    by_accuracy: bool = False
    draws = DRAWS
    static = False

    @property
    def score_name(self) -> str:
        return "F2" if self.tagging else "accuracy" if self.by_accuracy else "macro F1"

    def inputs(self, batch: Batch, draws: Tensor | None) -> tuple[ChipInputs, Tensor]:
        frames = batch.pixels.float()
        if scaling := self.scaling:
            lists = [scaling.low, scaling.high, scaling.centre, scaling.spread]
            low, high, centre, spread = frames.new_tensor(lists)[..., None, None]
            frames = (frames - low) / (high - low)
            frames = frames if scaling.fitted else frames.clamp(0, 1)
            if draws is None:
                rim = (frames.shape[-1] - self.window) // 2
                frames = frames[..., rim : rim + self.window, rim : rim + self.window]
            else:
                varied = augmented(frames.flatten(1, 2), self.preset, draws, self.window, len(low))
                frames = varied.unflatten(1, (self.dates, -1))
            frames = (frames - centre) / spread
            frames = asinh(frames) if scaling.fitted else frames
        return ChipInputs.of(frames, batch.context, self.dates), batch.targets

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().sigmoid() if self.tagging else logits.float().softmax(dim=1)

    def loss_sums(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits, marks = logits.float(), targets.float()
        weights = logits.new_tensor(self.class_weights or [1] * self.classes).expand_as(marks)
        if self.tagging:
            losses = functional.binary_cross_entropy_with_logits(logits, marks, reduction="none")
        else:
            losses, weights = -logits.log_softmax(dim=1), weights * marks
        return torch.stack([(losses * weights).sum(), weights.sum()])

    def loss_value(self, sums: Tensor) -> Tensor:
        return sums[0] / sums[1].clamp(min=1e-12)

    def zeros(self) -> tuple[Tensor, Tensor]:
        logits, targets = (
            torch.zeros(0, self.classes),
            torch.zeros(0, self.classes, dtype=torch.bool),
        )
        return self.counts(logits, targets), self.loss_sums(logits, targets).double()

    def counts(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The confusion matrix; or for tags, the sum of the chips' F2, and their number."""
        if self.tagging:
            scores = f2_by_chip(targets, self.probabilities(logits) > USUAL_THRESHOLD).double()
            return torch.stack([scores.sum(), torch.ones_like(scores).sum()])
        return targets.double().T @ functional.one_hot(logits.argmax(dim=1), self.classes).double()

    def score(self, counts: NDArray[Any]) -> float | None:
        if self.tagging:
            return float(counts[0] / counts[1])
        return float(counts.trace() / counts.sum()) if self.by_accuracy else macro_f1(counts)
