"""A network that is sent to whichever process does the work, and loaded there on first use."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

import torch
from torch import nn

from dossel.training.device import Device, choose_device

_loading = Lock()


@dataclass
class LazyNetwork:
    load: Callable[[], nn.Module]
    use_gpu: bool = False
    precision: str = "auto"
    _ready: tuple[nn.Module, Device] | None = None

    def ready(self) -> tuple[nn.Module, Device]:
        # Kernels differ with the thread count, and so would the odd pixel between two machines.
        # One thread for each piece of work, and a piece on each core, is also the faster way.
        torch.set_num_threads(1)
        with _loading:
            if self._ready is None:
                device = choose_device(self.use_gpu, self.precision)
                self._ready = device.adopt(self.load()).requires_grad_(False), device
            return self._ready
