"""Runs one function on every worker of a Ray Train group, and relays what they report."""

import logging
import tempfile
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer
from ray.util.queue import Empty, Queue
from torch import distributed

from dossel.distributed.cluster import Cluster
from dossel.errors import InputError
from dossel.training.team import Team

type Job[E] = Callable[[Team, Callable[[E], None]], object]


def run_on_workers[E](
    job: Job[E], cluster: Cluster, workers: int, use_gpu: bool, report: Callable[[E], None]
) -> None:
    """Call `job` in each worker, once they form a process group. `report` is called here."""
    events = Queue(actor_options={"num_cpus": 0})
    name = f"dossel-{uuid.uuid4().hex}"  # Ray would resume an earlier run of the same name
    backend = "nccl" if use_gpu else "gloo"
    with tempfile.TemporaryDirectory(dir=cluster.scratch, ignore_cleanup_errors=True) as storage:
        trainer = TorchTrainer(
            lambda: _work(job, events),
            torch_config=(
                _LoopbackConfig(backend, meeting_file=Path(storage) / "group")
                if cluster.scratch
                else TorchConfig(backend)
            ),
            scaling_config=ray.train.ScalingConfig(num_workers=workers, use_gpu=use_gpu),
            run_config=ray.train.RunConfig(name=name, storage_path=storage),
        )
        logging.getLogger("ray.train").setLevel(logging.ERROR)
        # Away from the main thread, `fit` leaves Ctrl-C to us; it would exit with status 0.
        outcome: Future[object] = Future()
        Thread(target=_settle, args=(outcome, trainer.fit), daemon=True).start()
        while not (outcome.done() and events.empty()):
            try:
                event = events.get(timeout=0.2)
            except Empty:
                continue
            if isinstance(event, InputError):
                outcome.exception()
                raise event
            report(event)
        events.shutdown(force=True)
        outcome.result()


def _settle(outcome: Future[object], action: Callable[[], object]) -> None:
    try:
        outcome.set_result(action())
    except BaseException as error:
        outcome.set_exception(error)


def _work[E](job: Job[E], events: Queue) -> None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), context.get_local_world_size())
    try:
        job(team, events.put)
    except InputError as error:
        events.put(error)
        raise


@dataclass
class _LoopbackConfig(TorchConfig):
    """Workers meet through a file. Ray's way opens torch's TCP store, on every interface."""

    meeting_file: Path = Path()

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        ray.get(
            [
                worker_group.execute_single_async(rank, _join, backend_config, rank, size)
                for rank in range(size)
            ]
        )


def _join(config: _LoopbackConfig, rank: int, size: int) -> None:
    meeting = f"file://{config.meeting_file}"
    distributed.init_process_group(config.backend, meeting, rank=rank, world_size=size)
