"""The block: a chunk-aligned piece of a cube, decoded once and cut into many windows."""

import math
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import NO_IMAGE, UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import CHUNK, SHARD, Band, Cube
from dossel.sampling.survey import cells_to_pixels


@dataclass(frozen=True)
class Block:
    pixels: NDArray[Any]
    """Stored values over channel, row and column. Channels run through the dates of each band."""
    targets: NDArray[np.uint8]
    """A class, `UNLABELLED` or `NO_IMAGE`."""
    scaling: NDArray[np.float32]
    """As `Normalisation.scaling` gives it."""


@dataclass(frozen=True, eq=False)
class BlockRequest:
    """All that any process needs to read a block."""

    cube: Cube
    bands: list[Band]
    dtype: np.dtype[Any]
    box: Box
    shape: tuple[int, int]
    """What the box is padded to, where it is smaller."""
    masks: NDArray[np.uint8]
    """For each cell: 0 to use it, `UNLABELLED` to hide its labels, `NO_IMAGE` to hide it all."""
    scaling: NDArray[np.float32]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * (len(self.scaling[0]) * self.dtype.itemsize + 1)

    def read(self) -> Block:
        box = self.box
        pixels = self.cube.read_pixels(box, self.bands, self.dtype).reshape(-1, *box.shape)
        targets = self.cube.read_labels(box)
        if self.masks.any():
            masks = cells_to_pixels(self.masks, box)
            np.copyto(targets, masks, where=masks != 0)
        np.copyto(targets, NO_IMAGE, where=~self.cube.read_valid(box))
        if self.shape != box.shape:
            # A mirror image keeps batch statistics as they are on real ground; blanks would not.
            padding = [(0, self.shape[0] - box.height), (0, self.shape[1] - box.width)]
            pixels = np.pad(pixels, [(0, 0), *padding], "symmetric")
            mirrored = np.pad(targets, padding, "symmetric")
            padded = np.where(mirrored == NO_IMAGE, mirrored, np.uint8(UNLABELLED))
            padded[: box.height, : box.width] = targets
            targets = padded
        return Block(pixels, targets, self.scaling)


def block_boxes(site: Box, window: int) -> list[Box]:
    """Divide a site into blocks. A rim too narrow for a window joins the block beside it."""
    side = CHUNK if 4 * window <= CHUNK else SHARD * math.ceil(2 * window / SHARD)

    def spans(length: int) -> list[tuple[int, int]]:
        return list(pairwise([*range(0, max(1, length - window + 1), side), length]))

    return [
        Box(top, left, bottom - top, right - left)
        for (top, bottom), (left, right) in product(spans(site.height), spans(site.width))
    ]


def grid_boxes(site: Box, window: int, overlap: int) -> list[Box]:
    """Windows that the rim cuts short are dropped, unless the site is smaller than one."""
    tops, lefts = (range(0, max(1, side - window + 1), window - overlap) for side in site.shape)
    shape = min(window, site.height), min(window, site.width)
    return [Box(top, left, *shape) for top, left in product(tops, lefts)]
