"""Where work runs: in this process, on an embedded Ray, or on a cluster."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from dossel.config.schema import Compute
from dossel.distributed.cluster import Cluster, embedded_ray, has_own_ray, joined_ray
from dossel.errors import InputError
from dossel.progress import Progress


@dataclass
class Workers:
    count: int
    use_gpu: bool
    settings: Compute
    _stack: ExitStack
    _cluster: Cluster | None

    def cluster(self, progress: Progress) -> Cluster | None:
        """None for one local worker. An embedded Ray starts only now, after the inputs' checks."""
        if self._cluster is None and self.count > 1:
            progress.note(f"Starting Ray on this machine for {self.count} workers")
            gpus = self.count if self.use_gpu else 0
            self._cluster = self._stack.enter_context(embedded_ray(self.count, gpus))
        return self._cluster

    def __str__(self) -> str:
        return f"{self.count} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.count > 1)}"


@contextmanager
def hire_workers(settings: Compute, address: str | None) -> Iterator[Workers]:
    """Check at once that the workers can be had: Ray would wait for them for ever."""
    address = address or os.environ.get("RAY_ADDRESS") or None
    with ExitStack() as stack:
        cluster = None
        if address not in (None, "local") or (has_own_ray() and settings.workers != 1):
            cluster = stack.enter_context(joined_ray(address))
        place = "the cluster" if cluster else "this machine"
        gpus = cluster.gpus if cluster else torch.cuda.device_count()
        use_gpu = settings.device == "cuda" or (settings.device == "auto" and gpus > 0)
        count = settings.workers or (max(gpus, 1) if use_gpu else 1)
        if use_gpu and count > gpus:
            raise InputError(
                f"compute.workers is {count} and each worker takes a GPU, but {place} has {gpus}. "
                f"{'Lower --workers, or train' if gpus else 'Train'} on the CPU with "
                "--set compute.device=cpu."
            )
        if cluster and not use_gpu and count > cluster.cpus:
            raise InputError(
                f"compute.workers is {count}, but the cluster has {cluster.cpus} CPUs. "
                "Lower --workers."
            )
        yield Workers(count, use_gpu, settings, stack, cluster)


def with_workers(overrides: Mapping[str, Any] | None, workers: int | None) -> dict[str, Any]:
    """`workers=` is short for the override of `compute.workers`."""
    return {**(overrides or {}), **({} if workers is None else {"compute.workers": workers})}
