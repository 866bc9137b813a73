"""A cube as a change model sees it on a new date."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from shapely.geometry.base import BaseGeometry

from dossel.cube.grid import Box
from dossel.cube.ground import area_mask
from dossel.cube.store.layout import Band, Cube

MOST_DATES_BACK = 12


@dataclass(frozen=True)
class Glance(Cube):
    """The last `span` dates up to `pair`. Of two, the first is each pixel's last trusted view.

    So a clearing that was made under cloud shows when the cloud has gone. And as no view since an
    open alert is trusted, a real one shows again, and a false one does not.
    """

    span: int = 2
    doubted: Sequence[tuple[int, BaseGeometry]] = ()
    """The ground of open alerts, by the date on which they were raised."""

    def __hash__(self) -> int:
        return hash((self.folder, self.pair))

    @classmethod
    def of(
        cls, cube: Cube, time: int, span: int, doubted: Sequence[tuple[int, BaseGeometry]]
    ) -> Self:
        return cls(**vars(replace(cube, pair=time)), span=span, doubted=doubted)

    @property
    def _shown(self) -> slice:
        assert self.pair is not None
        return slice(self.pair + 1 - self.span, self.pair + 1)

    def read_pixels(
        self, box: Box, bands: Sequence[Band], dtype: DTypeLike, times: range | None = None
    ) -> NDArray[Any]:
        pixels = super().read_pixels(box, bands, dtype, times)
        if times or self.span != 2:
            return pixels
        trusted = self.last_trusted(box)
        pixels[:, 0, trusted < 0] = 0  # which leaves them invalid
        for time in set(np.unique(trusted).tolist()) - {-1, self.times[0]}:
            older = super().read_pixels(box, bands, dtype, range(time, time + 1))
            np.copyto(pixels[:, :1], older, where=trusted == time)
        return pixels

    def last_trusted(self, box: Box) -> NDArray[np.int16]:
        """The position of each pixel's last trusted date, or -1."""
        return _last_trusted(self, box)


@lru_cache(maxsize=16)  # a box is read several times in a row: for its mask, and for each band
def _last_trusted(glance: Glance, box: Box) -> NDArray[np.int16]:
    grid, trusted = glance.grid.part(box), np.full(box.shape, -1, np.int16)
    doubted_from = np.full(box.shape, len(glance.all_dates))
    for time, ground in glance.doubted:
        np.minimum(doubted_from, time, out=doubted_from, where=area_mask(ground, grid))
    wanted = glance.read_date(box, "valid", glance.times[-1]).copy()
    for time in range(glance.times[-1] - 1, -1, -1)[:MOST_DATES_BACK]:
        if not wanted.any():
            break
        found = wanted & glance.read_date(box, "valid", time) & (time < doubted_from)
        trusted[found], wanted[found] = time, False
    trusted.flags.writeable = False
    return trusted
