"""The one training loop: for every task, and for one worker or many."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from dossel.errors import InputError
from dossel.training.checkpoint import Checkpoint, Epoch, Shelf, save_checkpoint
from dossel.training.device import Device
from dossel.training.optimisers import Schedule
from dossel.training.step import Stepper
from dossel.training.task import Feed, Task
from dossel.training.team import Team

type Event = Epoch | int
"""A finished epoch, or the number of steps taken so far."""

_SECONDS_BETWEEN_EVENTS = 0.5


class Blueprint(Protocol):
    def build(self) -> nn.Module: ...


@dataclass(frozen=True)
class Recipe:
    architecture: Blueprint
    epochs: int
    steps: int
    """In each epoch."""
    batch: int
    """Over all workers."""
    lr: float
    weight_decay: float
    seed: int
    optimiser: str = "adamw"
    schedule: Schedule = field(default_factory=Schedule)
    clip: float | None = None
    tolerance: float = 0
    """Later weights are kept while they score within this of the best."""

    def is_done(self, history: Sequence[Epoch]) -> bool:
        return len(history) >= self.epochs or self.schedule.has_stalled(history)


@torch.random.fork_rng(devices=[])
def train(
    recipe: Recipe,
    task: Task,
    feed: Feed,
    *,
    device: Device,
    team: Team,
    shelf: Shelf,
    resume: Checkpoint | None,
    report: Callable[[Event], None],
    compiled: bool = False,
    first_weights: Mapping[str, Tensor] | None = None,
) -> nn.Module:
    """Train to the last epoch. The first worker reports, and saves each epoch's checkpoint."""
    torch.default_generator.manual_seed(recipe.seed)
    network = device.adopt(recipe.architecture.build())
    if first_weights:
        network.load_state_dict(first_weights)
    stepper = Stepper(
        network,
        task,
        device,
        team,
        weight_decay=recipe.weight_decay,
        optimiser=recipe.optimiser,
        clip=recipe.clip,
        compiled=compiled,
    )
    history, best_weights = [], {}
    if resume:
        history, best_weights = list(resume.history), resume.best_weights
        network.load_state_dict(resume.weights)
        stepper.restore(resume.optimiser)

    while not recipe.is_done(history):
        epoch = len(history)
        started = reported = time.monotonic()
        # Dropout and noise start afresh each epoch, so a checkpoint needs no generator's state.
        device.seed(np.random.default_rng([recipe.seed, epoch, team.rank]).integers(2**63).item())
        network.train()
        losses = torch.zeros((), device=device.place)
        for step, batch in enumerate(feed.training(epoch), start=epoch * recipe.steps):
            rng = np.random.default_rng([recipe.seed, epoch, step])
            draws = rng.random((recipe.batch, task.draws), np.float32)[team.share]
            lr = recipe.schedule.rate(recipe.lr, step, recipe.epochs * recipe.steps, history)
            losses += stepper(batch, device.load(draws.copy()), lr)
            if team.rank == 0 and time.monotonic() - reported > _SECONDS_BETWEEN_EVENTS:
                reported = time.monotonic()
                report(step + 1)
        if not math.isfinite(loss := losses.item() / recipe.steps):
            raise InputError(
                f"Training diverged in epoch {epoch + 1}: the loss is {loss}. "
                f"Lower train.lr, which is {recipe.lr}."
            )
        _average_statistics(network, team)
        val_loss, val_score = _validate(network, task, feed, device, team)
        seconds = time.monotonic() - started
        best = max((earlier.val_score or 0 for earlier in history), default=0)
        kept = (val_score or 0) >= best - recipe.tolerance
        history.append(Epoch(epoch + 1, loss, val_loss, val_score, lr, seconds, kept))
        if team.rank == 0:
            weights = {name: t.to("cpu", copy=True) for name, t in network.state_dict().items()}
            if kept:
                best_weights = weights
            state = {} if recipe.is_done(history) else stepper.optimiser.state_dict()["state"]
            save_checkpoint(shelf, Checkpoint(history, weights, state, best_weights))
            report(history[-1])
    return network


def _average_statistics(network: nn.Module, team: Team) -> None:
    """Each worker's batch norms saw only its own windows."""
    for name, buffer in network.named_buffers():
        if team.size > 1 and name.endswith(("running_mean", "running_var")):
            buffer.copy_(team.total(buffer) / team.size)


@torch.no_grad()
def _validate(
    network: nn.Module, task: Task, feed: Feed, device: Device, team: Team
) -> tuple[float, float | None]:
    """Workers may have unequal shares, or none: they only meet at the end, to add up."""
    network.eval()
    counts, sums = (zeros.to(device.place) for zeros in task.zeros())
    for batch in feed.validation():
        inputs, targets = task.inputs(batch, None)
        with device.autocast():
            logits = network(inputs)
        sums += task.loss_sums(logits, targets)
        counts += task.counts(logits, targets)
    return task.loss_value(team.total(sums)).item(), task.score(team.total(counts).cpu().numpy())
