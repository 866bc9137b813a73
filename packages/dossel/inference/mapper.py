"""Runs a network over groups of tiles, and turns their stitched sums into classes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import Band, Cube, common_dtype
from dossel.inference.loading import LazyNetwork
from dossel.inference.tiles import Scores, TileGroup, taper
from dossel.training.device import Device
from dossel.training.inputs import as_inputs, levelled

_PIXELS_THAT_REPAY_A_TABLE = 2**20
_FLIPS = (), (-1,), (-2,), (-2, -1)


@dataclass(frozen=True)
class MapRequest:
    cube: Cube
    bands: list[Band]
    scaling: NDArray[np.float32]
    group: TileGroup


@dataclass(frozen=True)
class Mapper:
    network: LazyNetwork
    classes: int
    overlap: int
    flips: bool = False
    majority: int = 1

    def __call__(self, request: MapRequest) -> Scores:
        box = request.group.box
        valid = request.cube.read_valid(box)
        if not valid.any():
            return np.zeros((self.classes, *box.shape), np.float32)
        stored = request.cube.read_pixels(box, request.bands, common_dtype(request.bands))
        return self.sums(request.group, stored, valid, request.scaling)

    def sums(
        self,
        group: TileGroup,
        stored: NDArray[Any],
        valid: NDArray[np.bool_],
        curves: NDArray[np.float32],
    ) -> Scores:
        """`stored` is the group's box, over band, date, row and column."""
        (network, device), box = self.network.ready(), group.box
        stored = stored.reshape(-1, *box.shape)
        pixels, imaged, scaling = (device.load(one[None]) for one in (stored, valid, curves))
        few_values = stored.dtype.kind in "iu" and stored.itemsize <= 2
        by_table = few_values and not device.is_gpu and valid.size >= _PIXELS_THAT_REPAY_A_TABLE
        scores = torch.zeros((self.classes, *box.shape), device=device.place)
        for tile in group.tiles:
            place = (..., *tile.within(box).slices)
            if valid[place].any():
                if by_table:
                    from dossel.inference.lookup import looked_up

                    inputs = looked_up(stored[place], valid[place], curves)
                else:
                    inputs = as_inputs(levelled(pixels[place], scaling), imaged[place])
                weights = device.load(taper(tile, self.overlap))
                shares = _probabilities(network, inputs, device, self.flips)
                scores[place] += _by_majority(shares, imaged[place], self.majority) * weights
        return scores.mul_(imaged).cpu().numpy()


@torch.no_grad()
def _probabilities(network: nn.Module, inputs: Tensor, device: Device, flips: bool) -> Tensor:
    views = []
    for axes in _FLIPS if flips else _FLIPS[:1]:
        with device.autocast():
            logits: Tensor = network(inputs.flip(axes) if axes else inputs)
        shares = logits[0].to(torch.float32, memory_format=torch.contiguous_format).softmax(dim=0)
        views.append(shares.flip(axes) if axes else shares)
    return torch.stack(views).mean(dim=0) if flips else views[0]


def _by_majority(shares: Tensor, imaged: Tensor, side: int) -> Tensor:
    """Each class's share of the votes around a pixel. Its own probabilities break a tie."""
    if side == 1:
        return shares
    votes = (
        torch.zeros_like(shares).scatter_(0, shares.max(dim=0, keepdim=True).indices, 1) * imaged
    )
    counted = functional.avg_pool2d(votes, side, 1, side // 2, divisor_override=1) + shares / 2
    return counted / counted.sum(dim=0)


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
