"""A network that travels to whichever process does the work, and moves to its device there."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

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
                self.network = self._device.adopt(_folded(self.network)).requires_grad_(False)
            return self.network, self._device


def _folded(network: nn.Module) -> nn.Module:
    """A copy whose batch norms are part of the convolutions before them."""
    if not any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        return network
    network = deepcopy(network)
    for chain in [module for module in network.modules() if type(module) is nn.Sequential]:
        for position, (first, second) in enumerate(pairwise(list(chain))):
            if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d:
                chain[position] = fuse_conv_bn_eval(first, second)
                chain[position + 1] = nn.Identity()
    return network
