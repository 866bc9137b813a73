"""Where work runs: in this process, on an embedded Ray, or on a cluster."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dossel.config.schema import Compute
from dossel.cube.store.folders import Folder
from dossel.distributed.cluster import Cluster, embedded_ray, has_own_ray, joined_ray
from dossel.errors import InputError
from dossel.parallel import Spread, Threads, usable_cores
from dossel.progress import Progress
from dossel.workflows.common.cluster_checks import check_out, unseen_input

_READERS_OF_A_SERVER = 8


@dataclass
class Workers:
    count: int
    use_gpu: bool
    settings: Compute
    joined: Cluster | None = None
    """The Ray that is up."""
    sharers: int = 1
    """How many trainings share a machine."""
    _stack: ExitStack = field(default_factory=ExitStack, repr=False)

    def cluster(self, progress: Progress) -> Cluster | None:
        """None for one local worker. An embedded Ray starts only now, after the inputs' checks."""
        if self.joined is None and self.count > 1:
            progress.note(f"Starting Ray on this machine for {self.count} workers")
            gpus = self.count if self.use_gpu else 0
            self.joined = self._stack.enter_context(embedded_ray(self.count, gpus))
        return self.joined

    def for_blocks(self, progress: Progress, *, waiting: bool = False) -> Spread:
        """Spreads work that takes a core. `waiting` work mostly waits for a server."""
        cluster = self.cluster(progress)
        if cluster is None:
            cores = usable_cores()
            return Threads(max(cores, _READERS_OF_A_SERVER) if waiting else cores, ahead=cores)
        from dossel.distributed.data import RayData

        if cluster.scratch:  # an embedded Ray declares a CPU for each worker, not for each core
            return RayData(max(self.count, usable_cores()))
        return RayData(cluster.cpus, cpus=1)

    def for_networks(self, progress: Progress) -> Spread:
        """A task on each core, or several on each GPU, so that one reads as another runs."""
        if not self.use_gpu:
            return self.for_blocks(progress)
        if self.cluster(progress) is None:
            return Threads(3, ahead=1)
        from dossel.distributed.data import RayData

        return RayData(2 * self.count, gpus=0.5)

    def unless_embedded(self) -> "Workers":
        """On one machine, threads do as well as a Ray that would first have to be started."""
        return self if self.joined and not self.joined.scratch else self.alone()

    def reading(self, files: Iterable[Path], progress: Progress) -> "Workers":
        """Those that can read these local files. Where a node cannot, it is this process."""
        if self.joined and (lack := unseen_input(self.joined, files)):
            progress.note(f"{lack}, so this node alone reads the inputs")
            return self.alone()
        return self

    def alone(self) -> "Workers":
        use_gpu = self.use_gpu and (self.joined is None or local_gpus() > 0)
        return Workers(1, use_gpu, self.settings, sharers=self.sharers)

    def __str__(self) -> str:
        return f"{self.count} {'GPU' if self.use_gpu else 'CPU'} worker{'s' * (self.count > 1)}"


@contextmanager
def hire_workers(
    settings: Compute, address: str | None, out: Folder, *, need_gpus: bool = True, most: int = 4096
) -> Iterator[Workers]:
    """Check at once that the workers can be had: Ray would wait for them for ever.

    Unless their number is given, there is one for each GPU, or else for each node, up to `most`.
    """
    address = address or os.environ.get("RAY_ADDRESS") or None
    with ExitStack() as stack:
        cluster = None
        if address not in (None, "local") or (has_own_ray() and settings.workers != 1):
            cluster = stack.enter_context(joined_ray(address))
            check_out(cluster, out)
        place = "the cluster" if cluster else "this machine"
        gpus = (cluster.gpus if cluster else local_gpus()) if need_gpus else 0
        wanted = settings.device == "cuda" or (settings.device == "auto" and gpus > 0)
        use_gpu = need_gpus and wanted
        machines = sum(map(bool, cluster.nodes)) if cluster else 1
        count = settings.workers or min(max(gpus if use_gpu else machines, 1), most)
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
        yield Workers(count, use_gpu, settings, cluster, _stack=stack)


def local_gpus() -> int:
    import torch  # building cubes does without it

    return torch.cuda.device_count()


def with_workers(overrides: Mapping[str, Any] | None, workers: int | None) -> dict[str, Any]:
    """`workers=` is short for the override of `compute.workers`."""
    return {**(overrides or {}), **({} if workers is None else {"compute.workers": workers})}
