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

from dossel.distributed.cluster import Cluster
from dossel.distributed.loopback import LoopbackConfig
from dossel.errors import InputError
from dossel.training.team import Team

type Job[E] = Callable[[Team, Callable[[E], None]], object]

_SECONDS_BETWEEN_LOOKS = 0.5


def run_on_workers[E](
    job: Job[E], cluster: Cluster, workers: int, use_gpu: bool, report: Callable[[E], None]
) -> None:
    """Call `job` in each worker, once they form a process group. `report` is called here."""
    events = Queue(actor_options={"num_cpus": 0})
    name = f"dossel-{uuid.uuid4().hex}"  # Ray would resume an earlier run of the same name
    backend = "nccl" if use_gpu else "gloo"
    with tempfile.TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True) as storage:
        meeting = LoopbackConfig(backend, Path(storage, "group"))
        trainer = DataParallelTrainer(
            lambda: _work(job, events.actor, use_gpu),
            backend_config=meeting if cluster.scratch else TorchConfig(backend),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(name=name, storage_path=storage),
        )
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        # Away from the main thread, `fit` leaves Ctrl-C to us; it would exit with status 0.
        outcome: Future[object] = Future()
        Thread(target=_settle, args=(outcome, trainer.fit), daemon=True).start()
        finished = False
        while not finished:
            finished = bool(wait([outcome], _SECONDS_BETWEEN_LOOKS).done)
            for event in map(pickle.loads, events.get_nowait_batch(events.size())):
                if isinstance(event, InputError):
                    wait([outcome])
                    raise event
                report(event)
        events.shutdown(force=True)
        outcome.result()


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
        events.put.remote(pickle.dumps(event))  # as bytes, or the queue would import torch

    try:
        job(team, report)
    except InputError as error:
        report(error)
        raise
    finally:
        ray.get(events.qsize.remote())  # calls arrive in order, so all events are in
