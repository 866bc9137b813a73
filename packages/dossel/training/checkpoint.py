"""The state of a run after an epoch, from which it can carry on exactly."""

import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dossel.errors import InputError

FORMAT_VERSION = 1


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
    best_weights: dict[str, Tensor]


def kept_epoch(history: Sequence[Epoch]) -> Epoch:
    return next(epoch for epoch in reversed(history) if epoch.kept)


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    """A kill at any moment leaves either the old checkpoint or the new one."""
    history = [epoch._asdict() for epoch in checkpoint.history]
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".partial")
    with unfinished.open("wb") as file:
        torch.save({**vars(checkpoint), "history": history, "format_version": FORMAT_VERSION}, file)
        file.flush()
        os.fsync(file.fileno())
    unfinished.replace(path)


def load_checkpoint(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    try:
        content: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, pickle.UnpicklingError, EOFError, OSError):
        raise InputError(f"The checkpoint {path} is damaged. Delete it to train afresh.") from None
    if (version := content.pop("format_version")) > FORMAT_VERSION:
        raise InputError(
            f"{path} has checkpoint format {version}, and this Dossel reads up to "
            f"{FORMAT_VERSION}. Upgrade Dossel, or delete the file to train afresh."
        )
    return Checkpoint(**{**content, "history": [Epoch(**epoch) for epoch in content["history"]]})
