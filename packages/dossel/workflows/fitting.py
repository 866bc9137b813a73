"""Runs the training loop on the workers, and shows how it goes."""

import shutil
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import psutil
import torch
from safetensors.torch import load_file
from torch import nn

from dossel.config.fitting import Fitting
from dossel.config.schema import Compute
from dossel.errors import InputError
from dossel.parallel import Spread, Threads, usable_cores
from dossel.progress import Progress
from dossel.sampling.chip_plan import ChipPlan
from dossel.sampling.plan import Plan
from dossel.training.checkpoint import Checkpoint, Epoch, load_checkpoint
from dossel.training.chip_feed import READ_BYTES, ChipFeed
from dossel.training.device import Device, choose_device, keep_freed_memory, repeatable
from dossel.training.feed import WindowFeed
from dossel.training.loop import Blueprint, Event, Recipe, train
from dossel.training.optimisers import Schedule
from dossel.training.task import Task
from dossel.training.team import Team
from dossel.workflows.compute import Workers

FIRST_WEIGHTS = "first.safetensors"
_CACHE_SHARE = 0.25
_CHIP_CACHE_BYTES = 2**27  # chips stream faster than any network takes them
_PIXELS_THAT_REPAY_COMPILING = 2e10  # it takes half a minute, and saves a quarter of each step
_MOST_READERS = 8


class Stride(NamedTuple):
    """An optimiser and its rate, for where the pipeline names neither."""

    optimiser: str
    lr: float


USUAL, GENTLE, BRISK, MUON = (
    Stride("adamw", 0.002),
    Stride("adamw", 0.001),
    Stride("adamw", 0.004),
    Stride("muon", 0.01),
)


def recipe_of(settings: Fitting, blueprint: Blueprint, steps: int, stride: Stride) -> Recipe:
    if settings.optimiser not in (None, stride.optimiser):
        stride = MUON if settings.optimiser == "muon" else Stride(str(settings.optimiser), USUAL.lr)
    on_score = settings.schedule == "score_plateau"
    name = "plateau" if on_score else settings.schedule
    return Recipe(
        architecture=blueprint,
        epochs=settings.epochs,
        steps=steps,
        batch=settings.batch,
        lr=settings.lr or stride.lr,
        weight_decay=settings.weight_decay,
        seed=settings.seed,
        optimiser=stride.optimiser,
        schedule=Schedule(name, settings.plateau, on_score, settings.stop_after),
        clip=settings.clip,
        tolerance=settings.tolerance,
    )


def check_batch(settings: Fitting, workers: int) -> None:
    if settings.batch < workers:
        raise InputError(
            f"train.batch is {settings.batch}, too few to give each of {workers} workers a sample. "
            "Raise it, or lower --workers."
        )


@dataclass(frozen=True)
class TrainingJob:
    """What every worker does."""

    recipe: Recipe
    task: Task
    plan: Plan | ChipPlan
    checkpoint_path: Path
    compute: Compute
    use_gpu: bool
    on_ray: bool

    def __call__(
        self, team: Team, report: Callable[[Event], None]
    ) -> tuple[nn.Module, WindowFeed | ChipFeed]:
        device = choose_device(self.use_gpu, self.compute.precision)
        keep_freed_memory()
        threads = max(1, usable_cores() // team.local_size)
        resume = load_checkpoint(self.checkpoint_path)
        first = self.checkpoint_path.with_name(FIRST_WEIGHTS)
        epochs = range(len(resume.history) if resume else 0, self.recipe.epochs)
        readers = block_readers(self.plan, team, threads, self.on_ray)
        how = epochs, team, device, readers, self._cache_bytes(device, team)
        feed = (
            WindowFeed(self.plan, *how)
            if isinstance(self.plan, Plan)
            else ChipFeed(self.plan, *how)
        )
        with repeatable(threads), closing(feed):
            network = train(
                self.recipe,
                self.task,
                feed,
                device=device,
                team=team,
                checkpoint_path=self.checkpoint_path,
                resume=resume,
                report=report,
                first_weights=load_file(first) if first.exists() else None,
                compiled=self._worth_compiling(team, len(epochs)),
            )
        return network, feed

    def _worth_compiling(self, team: Team, epochs: int) -> bool:
        if self.compute.compile != "auto":
            return self.compute.compile
        pixels = epochs * self.plan.steps * self.plan.batch * self.plan.window**2
        alone = self.use_gpu and team.size == 1 and self.task.static
        possible = alone and find_spec("triton") and shutil.which("gcc")
        return bool(possible) and pixels > _PIXELS_THAT_REPAY_COMPILING

    def _cache_bytes(self, device: Device, team: Team) -> float:
        if self.compute.cache_gb is not None:
            return self.compute.cache_gb * 1e9
        if isinstance(self.plan, ChipPlan):
            return _CHIP_CACHE_BYTES
        if device.is_gpu:
            return _CACHE_SHARE * torch.cuda.mem_get_info(device.place)[0]
        return _CACHE_SHARE * psutil.virtual_memory().available / team.local_size


def block_readers(plan: Plan | ChipPlan, team: Team, threads: int, on_ray: bool) -> Spread:
    """Readers that keep a worker's next round of blocks ready."""
    lanes = team.share_of(plan.batch) if isinstance(plan, Plan) else 1
    readers = min(threads, _MOST_READERS)
    if not on_ray:
        return Threads(readers + 1, ahead=lanes)
    from dossel.distributed.data import RayData

    if isinstance(plan, Plan):
        largest = max(block.nbytes for block in plan.blocks)
    else:
        largest = max(READ_BYTES, team.share_of(plan.batch) * plan.training.chip_bytes)
    return RayData(readers, buffer_bytes=2 * (lanes + readers) * largest)


def fit(
    recipe: Recipe,
    task: Task,
    plan: Plan | ChipPlan,
    checkpoint_path: Path,
    workers: Workers,
    progress: Progress,
    on_epoch: Callable[[Epoch], None],
) -> Checkpoint:
    """Train, or carry on from the checkpoint, and return the last one."""
    if resume := load_checkpoint(checkpoint_path):
        progress.note(f"Resuming after epoch {len(resume.history)} of {recipe.epochs}")
        for epoch in resume.history:  # a kill may have come before it was logged
            on_epoch(epoch)
        if recipe.is_done(resume.history):
            return resume
    cluster = workers.cluster(progress)
    job = TrainingJob(
        recipe, task, plan, checkpoint_path, workers.settings, workers.use_gpu, bool(cluster)
    )
    with progress.stage(f"Training on {workers}", recipe.epochs * recipe.steps) as reach:

        def report(event: Event) -> None:
            if isinstance(event, Epoch):
                score = "undefined" if event.val_score is None else f"{event.val_score:.3f}"
                progress.note(
                    f"Epoch {event.number}/{recipe.epochs}: loss {event.loss:.3f}, "
                    f"validation {task.score_name} {score}, {event.seconds:.1f} s"
                )
                on_epoch(event)
            else:
                reach(event)

        if cluster:
            from dossel.distributed.train import run_on_workers

            run_on_workers(job, cluster, workers.count, workers.use_gpu, report)
        else:
            job(Team(), report)
    finished = load_checkpoint(checkpoint_path)
    if finished is None:
        raise InputError(
            f"The workers' checkpoint {checkpoint_path} cannot be seen from here. "
            "Give an --out on a file system that all nodes share."
        )
    return finished
