"""Runs the training loop on the workers, and shows how it goes."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import NamedTuple

import psutil
import torch
from safetensors.torch import load
from torch import nn

from dossel.config.fitting import Fitting
from dossel.config.schema import Compute
from dossel.cube.store.folders import Folder, storage_faults
from dossel.distributed.cluster import WorkerLostError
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
from dossel.workflows.common.compute import Workers

FIRST_WEIGHTS = "first.safetensors"
_CACHE_SHARE = 0.25
_CHIP_CACHE_BYTES = 2**27  # chips stream faster than a CPU trains on them
_PIXELS_THAT_REPAY_COMPILING = 2e10  # it takes half a minute, and saves a quarter of each step
_MOST_READERS = 8
_TRIES_AT_AN_EPOCH = 3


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
    folder: Folder
    """Holds the first weights and the checkpoint."""
    compute: Compute
    use_gpu: bool
    on_ray: bool
    sharers: int = 1
    cores: int = 4096
    """The most that a machine has for Ray. A container sees all of its host's."""

    def __call__(
        self, team: Team, report: Callable[[Event], None]
    ) -> tuple[nn.Module, WindowFeed | ChipFeed]:
        device = choose_device(self.use_gpu, self.compute.precision)
        keep_freed_memory()
        threads = max(1, min(usable_cores(), self.cores) // (team.local_size * self.sharers))
        resume = load_checkpoint(self.folder)
        first = None if resume else self.folder.read(FIRST_WEIGHTS)
        epochs = range(len(resume.history) if resume else 0, self.recipe.epochs)
        readers = block_readers(self.plan, team, threads, self.on_ray)
        how = epochs, team, device, readers, self._cache_bytes(device, team)
        feed = (
            WindowFeed(self.plan, *how)
            if isinstance(self.plan, Plan)
            else ChipFeed(self.plan, *how)
        )
        with _memory_faults(self.recipe), repeatable(threads), closing(feed):
            network = train(
                self.recipe,
                self.task,
                feed,
                device=device,
                team=team,
                shelf=self.folder,
                resume=resume,
                report=report,
                first_weights=load(first) if first else None,
                compiled=self._worth_compiling(team, len(epochs)),
            )
        return network, feed

    def _worth_compiling(self, team: Team, epochs: int) -> bool:
        if self.compute.compile != "auto":
            return self.compute.compile
        pixels = epochs * self.plan.steps * self.plan.batch * self.plan.window**2
        alone = self.use_gpu and team.size == 1 and isinstance(self.plan, Plan) and self.task.static
        possible = alone and find_spec("triton") and shutil.which("gcc")
        return bool(possible) and pixels > _PIXELS_THAT_REPAY_COMPILING

    def _cache_bytes(self, device: Device, team: Team) -> float:
        if self.compute.cache_gb is not None:
            return self.compute.cache_gb * 1e9
        if device.is_gpu:
            return _CACHE_SHARE * torch.cuda.mem_get_info(device.place)[0] / self.sharers
        if isinstance(self.plan, ChipPlan):
            return _CHIP_CACHE_BYTES
        return _CACHE_SHARE * psutil.virtual_memory().available / (team.local_size * self.sharers)


@contextmanager
def _memory_faults(recipe: Recipe) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        refused = "can't allocate memory" in str(error)  # on a CPU, torch has no error of its own
        if not (refused or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise InputError(
            f"Training ran out of memory. Lower train.batch, which is {recipe.batch}, or "
            "train.window."
        ) from None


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
    return RayData(readers, buffer_bytes=2 * (lanes + readers) * largest, nearby=True)


@dataclass(frozen=True)
class Trainer:
    folder: Folder
    first: bytes | None
    """The first weights, as safetensors. None where they are random."""
    workers: Workers
    progress: Progress
    on_epoch: Callable[[Epoch, bool], None]
    """Also told whether the epoch comes from a checkpoint."""

    def __call__(self, recipe: Recipe, task: Task, plan: Plan | ChipPlan) -> Checkpoint:
        """Train, or carry on from the checkpoint, and return the last one."""
        tries: Counter[int] = Counter()
        while True:
            resume = load_checkpoint(self.folder)
            history = resume.history if resume else []
            if resume:
                self.progress.note(f"Resuming after epoch {len(history)} of {recipe.epochs}")
            for epoch in history:  # a kill may have come before it was passed on
                self.on_epoch(epoch, True)
            if resume and recipe.is_done(history):
                return resume
            if self.first and not resume:
                with storage_faults("write to", self.folder):
                    self.folder.write(FIRST_WEIGHTS, self.first)
            tries[len(history)] += 1
            try:
                self._train(recipe, task, plan, again=tries.total() > 1)
            except WorkerLostError as error:
                if tries[len(history)] == _TRIES_AT_AN_EPOCH:
                    raise InputError(
                        f"A worker was lost {_TRIES_AT_AN_EPOCH} times in one epoch. If memory "
                        f"ran out, lower train.batch, which is {recipe.batch}, or "
                        f"compute.cache_gb. The same command carries on. Ray says: {error!s:.3000}"
                    ) from error
                self.progress.note("A worker was lost. Training goes on with those that can be had")
                continue
            finished = load_checkpoint(self.folder)
            assert finished
            return finished

    def _train(self, recipe: Recipe, task: Task, plan: Plan | ChipPlan, *, again: bool) -> None:
        workers, progress = self.workers, self.progress
        cluster = workers.cluster(progress)
        how = workers.settings, workers.use_gpu, bool(cluster), workers.sharers
        job = TrainingJob(recipe, task, plan, self.folder, *how)
        with progress.stage(f"Training on {workers}", recipe.epochs * recipe.steps) as reach:

            def report(event: Event) -> None:
                if not isinstance(event, Epoch):
                    return reach(event)
                score = "undefined" if event.val_score is None else f"{event.val_score:.3f}"
                progress.note(
                    f"Epoch {event.number}/{recipe.epochs}: loss {event.loss:.3f}, "
                    f"validation {task.score_name} {score}, {event.seconds:.1f} s"
                )
                return self.on_epoch(event, False)

            if cluster is None:
                job(Team(), report)
                return
            from dossel.distributed.train import run_on_workers

            if not cluster.scratch and any(cluster.nodes):
                job = replace(job, cores=max(cluster.nodes))
            fewer = again and not cluster.scratch  # a node may be gone for good
            run_on_workers(job, cluster, workers.count, workers.use_gpu, report, or_fewer=fewer)
