"""Runs one function on every worker of a Ray Train group, and relays what they report."""

import logging
import pickle
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from threading import Thread
from typing import Any

import ray
import ray.train
import torch
from ray.train.torch import TorchConfig, get_device
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.queue import Queue

from dossel.distributed.cluster import Cluster, WorkerLostError, on_node
from dossel.distributed.loopback import LoopbackConfig
from dossel.errors import InputError
from dossel.training.team import Team

type Job[E] = Callable[[Team, Callable[[E], None]], object]

_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_TO_DISBAND = 30


def run_on_workers[E](
    job: Job[E],
    cluster: Cluster,
    workers: int,
    use_gpu: bool,
    report: Callable[[E], None],
    *,
    or_fewer: bool = False,
) -> None:
    """Call `job` in each worker, once they form a process group. `report` is called here.

    With `or_fewer`, the group takes the workers that can be had, and grows when more come.
    """
    # Beside the caller, so that it outlives any worker's node; and outside a trial's resources.
    here = {"label_selector": on_node(), "scheduling_strategy": "DEFAULT"}
    events = Queue(actor_options={"num_cpus": 0, **here})
    queue = events.actor
    name = f"dossel-{uuid.uuid4().hex}"  # Ray would resume an earlier run of the same name
    backend = "nccl" if use_gpu else "gloo"
    with tempfile.TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True) as storage:
        meeting = LoopbackConfig(backend, Path(storage, "group"))
        trainer = DataParallelTrainer(
            lambda: _work(job, queue, use_gpu),
            backend_config=meeting if cluster.scratch else TorchConfig(backend),
            scaling_config=ray.train.ScalingConfig(
                num_workers=(1, workers) if or_fewer else workers,  # type: ignore[arg-type]
                use_gpu=use_gpu,
                placement_strategy="PACK" if use_gpu else "SPREAD",
            ),
            run_config=ray.train.RunConfig(name=name, storage_path=storage),
        )
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        # Away from the main thread, `fit` leaves Ctrl-C to us; it would exit with status 0.
        outcome: Future[object] = Future()
        Thread(target=_settle, args=(outcome, trainer.fit), daemon=True).start()
        try:
            _relay(events, outcome, report)
        except Exception:
            # The workers fail at their next report, and Ray then frees what they held.
            events.shutdown(force=True)
            wait([outcome], _SECONDS_TO_DISBAND)
            raise
        events.shutdown(force=True)
        if isinstance(error := outcome.exception(), ray.train.TrainingFailedError):
            raise WorkerLostError(str(error)) from error
        outcome.result()


def _relay[E](events: Queue, outcome: Future[object], report: Callable[[E], None]) -> None:
    finished = False
    while not finished:
        finished = bool(wait([outcome], _SECONDS_BETWEEN_LOOKS).done)
        for event in map(pickle.loads, events.get_nowait_batch(events.size())):
            if isinstance(event, InputError):
                raise event
            report(event)


def _settle(outcome: Future[object], action: Callable[[], object]) -> None:
    try:
        outcome.set_result(action())
    except BaseException as error:
        outcome.set_exception(error)


def _work[E](job: Job[E], events: Any, use_gpu: bool) -> None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), context.get_local_world_size())
    if use_gpu:
        torch.cuda.set_device(get_device())

    def report(event: object) -> None:
        ray.get(events.put.remote(pickle.dumps(event)))  # as bytes, or it would import torch

    try:
        job(team, report)
    except InputError as error:
        report(error)
        raise
