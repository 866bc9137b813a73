"""A network that travels to whichever process does the work, and moves to its device there."""

from dataclasses import dataclass
from threading import Lock

import torch
from torch import nn

from dossel.training.device import Device, choose_device

_placing = Lock()


@dataclass
class LazyNetwork:
    network: nn.Module
    use_gpu: bool = False
    precision: str = "auto"
    _device: Device | None = None

    def ready(self) -> tuple[nn.Module, Device]:
        # Kernels differ with the thread count, and so would the odd pixel between two machines.
        # One thread for each piece of work, and a piece on each core, is also the faster way.
        torch.set_num_threads(1)
        with _placing:
            if self._device is None:
                self._device = choose_device(self.use_gpu, self.precision)
                self._device.adopt(self.network).requires_grad_(False)
            return self.network, self._device
