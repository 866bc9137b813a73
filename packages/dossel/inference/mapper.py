"""Runs a network over groups of tiles, and turns their stitched sums into classes."""

from collections.abc import Callable
from dataclasses import dataclass
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import Band, Cube, common_dtype
from dossel.inference.tiles import Scores, TileGroup, taper
from dossel.training.device import Device, choose_device
from dossel.training.inputs import normalise

_loading = Lock()


@dataclass(frozen=True)
class MapRequest:
    cube: Cube
    bands: list[Band]
    scaling: NDArray[np.float32]
    group: TileGroup


@dataclass
class Mapper:
    """Sent to whichever process does the work, where it loads its network on first use."""

    load: Callable[[], nn.Module]
    classes: int
    overlap: int
    use_gpu: bool = False
    precision: str = "auto"
    _ready: tuple[nn.Module, Device] | None = None

    def __call__(self, request: MapRequest) -> Scores:
        # Kernels differ with the thread count, and so would the odd pixel between two machines.
        # One thread for each group, and a group on each core, is also the faster way.
        torch.set_num_threads(1)
        network, device = self._network()
        box = request.group.box
        valid = request.cube.read_valid(box)
        if not valid.any():
            return np.zeros((self.classes, *box.shape), np.float32)
        stored = request.cube.read_pixels(box, request.bands, common_dtype(request.bands))
        pixels = device.load(stored.reshape(1, -1, *box.shape))
        imaged, scaling = device.load(valid[None]), device.load(request.scaling[None])
        scores = torch.zeros((self.classes, *box.shape), device=device.place)
        for tile in request.group.tiles:
            place = (..., *tile.within(box).slices)
            if valid[place].any():
                inputs = normalise(pixels[place], scaling, imaged[place])
                weights = device.load(taper(tile, self.overlap))
                scores[place] += _probabilities(network, inputs, device) * weights
        return scores.mul_(imaged).cpu().numpy()

    def _network(self) -> tuple[nn.Module, Device]:
        with _loading:
            if self._ready is None:
                device = choose_device(self.use_gpu, self.precision)
                self._ready = device.adopt(self.load()), device
            return self._ready


@torch.no_grad()
def _probabilities(network: nn.Module, inputs: Tensor, device: Device) -> Tensor:
    with device.autocast():
        logits: Tensor = network(inputs)
    return logits[0].float().softmax(dim=0)


@dataclass(frozen=True)
class MapPiece:
    """A finished part of a map. Both layers hold 255 where there is no image."""

    box: Box
    classes: NDArray[np.uint8]
    percent: NDArray[np.uint8]
    """Each class's probability."""


def decide(box: Box, scores: Scores) -> MapPiece:
    weight = scores.sum(axis=0)  # probabilities add up to one, which leaves the sum of the tapers
    unmapped = weight == 0
    classes, best = np.zeros(box.shape, np.uint8), scores[0]
    for position, layer in enumerate(scores[1:], start=1):  # argmax is slow along the first axis
        np.copyto(classes, position, where=layer > best)
        best = np.maximum(best, layer)
    weight[unmapped] = 1
    percent = np.rint(scores * (100 / weight)).astype(np.uint8)
    for layer in classes, *percent:
        np.copyto(layer, UNLABELLED, where=unmapped)
    return MapPiece(box, classes, percent)
