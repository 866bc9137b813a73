"""What the loop needs from a task and from its data."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray
from torch import Tensor


class Batch(NamedTuple):
    """One worker's samples for a step, on its device."""

    pixels: Tensor
    """Still in their stored type."""
    targets: Tensor
    context: Tensor
    """What else the task needs: a window's scaling, or a chip's place and features."""


class Feed(Protocol):
    """Each epoch is read whole, training first and then validation."""

    def training(self, epoch: int) -> Iterator[Batch]: ...
    def validation(self) -> Iterator[Batch]: ...


class Task(Protocol):
    @property
    def score_name(self) -> str: ...

    @property
    def static(self) -> bool:
        """Whether every step runs the same kernels, so that one can be recorded and replayed."""

    @property
    def draws(self) -> int:
        """How many uniform numbers it takes to augment one sample."""

    def inputs(self, batch: Batch, draws: Tensor | None) -> tuple[Any, Tensor]:
        """The network's inputs and their targets, for training if there are draws."""

    def loss_sums(self, logits: Tensor, targets: Tensor) -> Tensor: ...
    def loss_value(self, sums: Tensor) -> Tensor: ...
    def counts(self, logits: Tensor, targets: Tensor) -> Tensor: ...

    def zeros(self) -> tuple[Tensor, Tensor]:
        """The counts and the loss sums of no samples."""

    def score(self, counts: NDArray[Any]) -> float | None:
        """Higher is better. None where the counts cannot tell good weights from bad."""
