"""How many trials run at once, and on what."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from dossel.distributed.cluster import Cluster, embedded_ray
from dossel.errors import InputError
from dossel.parallel import usable_cores
from dossel.progress import Progress
from dossel.workflows.common.compute import Workers, local_gpus

if TYPE_CHECKING:
    from dossel.distributed.tune import Seats

_USUAL_MOST = 12  # TPE learns only from trials that have ended


@contextmanager
def seated(
    hired: Workers, parallel: int | None, trials: int, progress: Progress
) -> Iterator[tuple[Cluster, "Seats", Workers]]:
    """Also yields the workers of one trial. Trials on one worker each may share a GPU."""
    cluster, each = hired.joined, hired.count
    cpus, gpus = (cluster.cpus, cluster.gpus) if cluster else (usable_cores(), local_gpus())
    room = max((gpus if hired.use_gpu else cpus) // each, 1)
    count = min(parallel or min(room, _USUAL_MOST), trials)
    if count > room and each > 1 and (hired.use_gpu or cluster):
        raise InputError(
            f"--parallel is {count} and each trial has {hired}, but there is room for {room}. "
            "Lower --parallel or --workers."
        )
    with ExitStack() as stack:
        if cluster is None:
            progress.note("Starting Ray on this machine")
            cluster = stack.enter_context(embedded_ray(count * each, gpus * hired.use_gpu))
        from dossel.distributed.tune import Seats

        seats = Seats(count)
        if each == 1:
            on_one_gpu = math.ceil(count / max(gpus, 1))
            share = min(math.floor(100 * cluster.cpus / count) / 100, 1)
            seats = Seats(count, share, hired.use_gpu * math.floor(100 / on_one_gpu) / 100)
        sharers = math.ceil(count / max(sum(map(bool, cluster.nodes)), 1))
        team = Workers(each, hired.use_gpu, hired.settings, cluster if each > 1 else None, sharers)
        progress.note(f"{count} trial{'s' * (count > 1)} at once, each on {team}")
        yield cluster, seats, team
