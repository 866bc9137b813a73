"""The state of a run after an epoch, from which it can carry on exactly."""

import io
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from dossel.errors import InputError

FORMAT_VERSION = 1
CHECKPOINT = "checkpoint.pt"


class Shelf(Protocol):
    """A folder that the workers and the driver all reach."""

    def read(self, key: str) -> bytes | None: ...
    def write(self, key: str, content: bytes, *, durably: bool = ...) -> None: ...


class Epoch(NamedTuple):
    number: int
    """From 1."""
    loss: float
    val_loss: float
    val_score: float | None
    lr: float
    seconds: float
    kept: bool = True
    """Whether its weights replaced those that were kept before."""


@dataclass(frozen=True)
class Checkpoint:
    history: list[Epoch]
    weights: dict[str, Tensor]
    optimiser: dict[int, dict[str, Tensor]]
    """Empty after the last epoch: it is twice the size of the weights, and of no more use."""
    best_weights: dict[str, Tensor]


def kept_epoch(history: Sequence[Epoch]) -> Epoch:
    return next(epoch for epoch in reversed(history) if epoch.kept)


def save_checkpoint(shelf: Shelf, checkpoint: Checkpoint) -> None:
    """A kill at any moment leaves either the old checkpoint or the new one."""
    history, file = [epoch._asdict() for epoch in checkpoint.history], io.BytesIO()
    torch.save({**vars(checkpoint), "history": history, "format_version": FORMAT_VERSION}, file)
    shelf.write(CHECKPOINT, file.getvalue(), durably=True)


def load_checkpoint(shelf: Shelf) -> Checkpoint | None:
    if (stored := shelf.read(CHECKPOINT)) is None:
        return None
    path = f"{shelf}/{CHECKPOINT}"
    try:
        content: dict[str, Any] = torch.load(io.BytesIO(stored), "cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, ValueError):
        raise InputError(f"The checkpoint {path} is damaged. Delete it to train afresh.") from None
    if (version := content.pop("format_version")) > FORMAT_VERSION:
        raise InputError(
            f"{path} has checkpoint format {version}, and this Dossel reads up to "
            f"{FORMAT_VERSION}. Upgrade Dossel, or delete the file to train afresh."
        )
    return Checkpoint(**{**content, "history": [Epoch(**epoch) for epoch in content["history"]]})
