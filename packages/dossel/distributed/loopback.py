"""Forms a process group through a file. Ray's own way opens torch's store on every interface.

Ray's controller imports this module, so it leaves the slow import of torch to the workers.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


@dataclass
class LoopbackConfig(BackendConfig):
    backend: str
    meeting_file: Path

    @property
    def backend_cls(self) -> type[Backend]:
        return _LoopbackBackend


class _LoopbackBackend(Backend):
    share_cuda_visible_devices = True  # NCCL must see the other workers' GPUs

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size = len(worker_group)
        start = worker_group.execute_single_async
        ray.get([start(rank, _join, backend_config, rank, size) for rank in range(size)])


def _join(config: LoopbackConfig, rank: int, size: int) -> None:
    from torch import distributed

    meeting = f"file://{config.meeting_file}"
    distributed.init_process_group(config.backend, meeting, rank=rank, world_size=size)
