"""A network that travels to whichever process does the work, and moves to its device there."""

from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from threading import Lock

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from dossel.training.device import Device, choose_device, keep_freed_memory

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
                keep_freed_memory()
                self._device = choose_device(self.use_gpu, self.precision)
                self.network = self._device.adopt(_folded(self.network)).requires_grad_(False)
            return self.network, self._device


def _folded(network: nn.Module) -> nn.Module:
    """A copy whose batch norms are part of the convolutions before them."""
    if not _foldable(network):
        return network
    network = deepcopy(network)
    for chain, position, convolution, norm in _foldable(network):
        chain[position], chain[position + 1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    return network


def _foldable(network: nn.Module) -> list[tuple[nn.Sequential, int, nn.Conv2d, nn.BatchNorm2d]]:
    return [
        (chain, position, first, second)
        for chain in network.modules()
        if type(chain) is nn.Sequential
        for position, (first, second) in enumerate(pairwise(chain))
        if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d
    ]
