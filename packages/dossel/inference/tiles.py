"""Overlapping tiles, their tapered weights, and the stitching of their sums."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import batched, product

import numpy as np
from numpy.typing import NDArray

from dossel.cube.grid import Box

_BLOCK_SIDE = 1024

type Scores = NDArray[np.float32]
"""Weighted sums of probabilities, over class, row and column."""


@dataclass(frozen=True)
class TileGroup:
    """The tiles that one worker maps from one read."""

    tiles: list[Box]
    box: Box
    """All that the tiles cover."""
    settled: Box
    """The part of `box` that no later group covers."""


def _starts(length: int, tile: int, overlap: int) -> range:
    """The last tile is cut short, not pulled inward."""
    stride = tile - overlap
    return range(0, stride * max(0, math.ceil((length - tile) / stride)) + 1, stride)


def tile_groups(site: Box, tile: int, overlap: int) -> list[TileGroup]:
    """Row by row. The tiles depend on the site alone, so any worker gives the same sums."""
    across = max(1, round(_BLOCK_SIDE / (tile - overlap)))
    rows, columns = (batched(_starts(side, tile, overlap), across) for side in site.shape)
    groups = []
    for tops, lefts in product(rows, columns):
        tiles = [
            Box(top, left, min(tile, site.height - top), min(tile, site.width - left))
            for top, left in product(tops, lefts)
        ]
        bottom, right = tiles[-1].bottom, tiles[-1].right
        box = Box(tops[0], lefts[0], bottom - tops[0], right - lefts[0])
        settled = box._replace(
            height=box.height - (overlap if bottom < site.height else 0),
            width=box.width - (overlap if right < site.width else 0),
        )
        groups.append(TileGroup(tiles, box, settled))
    return groups


def taper(tile: Box, overlap: int) -> NDArray[np.float32]:
    """Weights that fall towards a tile's edges, where it has least context, but never to zero."""

    def ramp(length: int) -> NDArray[np.float32]:
        inward = np.arange(length, dtype=np.float32) + 0.5
        return np.asarray(np.minimum(np.minimum(inward, inward[::-1]) / max(overlap, 0.5), 1))

    return np.outer(ramp(tile.height), ramp(tile.width))


def stitch(parts: Iterable[tuple[TileGroup, Scores]]) -> Iterator[tuple[Box, Scores]]:
    """Yield the finished sums of each group's settled box. Only the open seams are kept."""
    above: dict[int, Scores] = {}
    beside: Scores | None = None
    for group, own in parts:
        scores = np.require(own, requirements="W")
        height, width = group.settled.shape
        if group.box.left and beside is not None:
            scores[:, :, : beside.shape[2]] += beside
        if (seam := above.get(group.box.left)) is not None:
            scores[:, : seam.shape[1], :width] += seam
        beside = scores[:, :, width:]
        above[group.box.left] = scores[:, height:, :width].copy()
        yield group.settled, scores[:, :height, :width]
