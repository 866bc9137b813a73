"""Divides maps into strata, and draws points from each with equal chance for every hectare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.ground import pixel_hectares
from dossel.cube.store.layout import SHARD
from dossel.inference.results import SavedMap
from dossel.parallel import Threads
from dossel.progress import Progress

EDGE_PIXELS = 2
_EDGE = 254


class Stratum(NamedTuple):
    pair: str
    region: str
    """Empty for ground in none. Ground in several goes to the first."""
    mapped: int
    edge: bool


@dataclass(frozen=True)
class Point:
    stratum: Stratum
    map: SavedMap
    row: int
    column: int


@dataclass(frozen=True)
class _Block:
    map: SavedMap
    box: Box

    def strata(self) -> Iterator[tuple[Stratum, NDArray[np.bool_]]]:
        wider = self.box.grown(EDGE_PIXELS)
        classes = self.map.own_classes(wider)
        beside = ndimage.maximum_filter(
            (classes > 0) & (classes != UNLABELLED), 2 * EDGE_PIXELS + 1
        )
        kinds = np.where(beside & (classes == 0), np.uint8(_EDGE), classes)[
            self.box.within(wider).slices
        ]
        free = kinds != UNLABELLED
        for region, mask in [*self.map.regions(self.box).items(), ("", free)]:
            own, free = free & mask, free & ~mask
            for kind in np.flatnonzero(np.bincount(kinds[own])).tolist():
                mapped, edge = 0 if kind == _EDGE else kind, kind == _EDGE
                yield (
                    Stratum(self.map.entry.pair or "", region, mapped, edge),
                    own & (kinds == kind),
                )

    def sizes(self) -> dict[Stratum, tuple[float, int]]:
        hectares = pixel_hectares(self.map.grid.part(self.box))
        return {s: (float(hectares[mask].sum()), int(mask.sum())) for s, mask in self.strata()}

    def points(self, marks: dict[Stratum, list[float]]) -> list[Point]:
        """Each mark is a number of hectares into the stratum, counted pixel by pixel."""
        hectares, points = pixel_hectares(self.map.grid.part(self.box)), []
        for stratum, mask in self.strata():
            reach = np.cumsum(hectares[mask])[:-1]
            found = np.argwhere(mask)[np.searchsorted(reach, marks.get(stratum, []), "right")]
            points += [
                Point(stratum, self.map, *place) for place in (found + self.box[:2]).tolist()
            ]
        return points


class Population:
    def __init__(self, maps: Sequence[SavedMap], progress: Progress) -> None:
        self._blocks = [
            _Block(one, box) for one in maps for box in one.grid.box.divide(SHARD, SHARD)
        ]
        measured = Threads()(_Block.sizes, self._blocks)
        sizes = list(progress.track("Measuring strata", measured, len(self._blocks)))
        self.strata = sorted({stratum for block in sizes for stratum in block})
        found = np.array([[block.get(s, (0, 0)) for block in sizes] for s in self.strata])
        self._hectares, pixels = np.moveaxis(found.reshape(len(self.strata), len(sizes), 2), 2, 0)
        self.hectares = self._hectares.sum(axis=1)
        self.pixels = pixels.sum(axis=1).astype(int)

    def draw(self, counts: NDArray[np.int64], seed: int, progress: Progress) -> list[Point]:
        """With replacement, as the estimator assumes. The order tells nothing of the strata."""
        rng, marks = np.random.default_rng(seed), dict[int, dict[Stratum, list[float]]]()
        for stratum, by_block, count in zip(self.strata, self._hectares, counts, strict=True):
            ends = np.cumsum(by_block)
            drawn = rng.random(count) * ends[-1]
            for mark, block in zip(
                drawn, np.searchsorted(ends, drawn, "right").tolist(), strict=True
            ):
                into = mark - ends[block] + by_block[block]
                marks.setdefault(block, {}).setdefault(stratum, []).append(into)
        located = Threads()(lambda block: self._blocks[block].points(marks[block]), sorted(marks))
        points = [
            one for some in progress.track("Drawing points", located, len(marks)) for one in some
        ]
        return [points[index] for index in rng.permutation(len(points))]
