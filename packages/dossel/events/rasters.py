"""What rasters say around events. They are read on their own grids, so that sums are kept."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from dossel.cube.grid import Box, Grid
from dossel.cube.ground import pixel_positions, pixel_steps
from dossel.cube.imagery import read_date
from dossel.cube.rasters import Raster
from dossel.cube.store.layout import SHARD
from dossel.events.squares import ACROSS, EAST, KILOMETRE, NORTH, Columns, Sums

type Degrees = NDArray[np.float64]

_WIDEST_GROUP_METRES = 50_000  # within it, a pixel's size hardly changes


@dataclass(frozen=True)
class RasterFeature:
    name: str
    tiles: list[Raster]
    classes: Mapping[str, Sequence[float]]

    def columns(self, lon: Degrees, lat: Degrees, years: NDArray[np.int64]) -> Columns:
        sums = {name: Sums.none(len(lon)) for name in self.classes or [""]}
        grid = self.tiles[0].grid
        for events, rows, columns in _groups(grid, lon, lat, ACROSS * KILOMETRE):
            steps = pixel_steps(grid.part(Box(int(rows[0]), int(columns[0]), 1, 1)))
            down, across = (KILOMETRE / step for step in steps)
            centres = rows[:, None] - NORTH / steps[0], columns[:, None] + EAST / steps[1]
            box = Box.around(*centres).grown(math.ceil(max(down, across)) + 1)
            values = _read(self.tiles, grid.part(box))
            if not (known := ~np.isnan(values)).any():
                continue
            squares = _Squares(centres[0] - box.top, centres[1] - box.left, down, across)
            count = squares.sums(known)
            for name, found in sums.items():
                found.count[events] = count
                if self.classes:
                    found.total[events] = squares.sums(np.isin(values, self.classes[name]))
                    continue
                found.total[events] = squares.sums(np.where(known, values, 0))
                found.of_squares[events] = squares.sums(np.where(known, values, 0) ** 2)
                found.highest[events] = squares.highest(np.where(known, values, -np.inf))
        if not self.classes:
            return sums[""].columns(self.name, np.nan)
        return {k: v for name in sums for k, v in sums[name].shares(f"{self.name}_{name}").items()}


def values_at(tiles: Sequence[Raster], lon: Degrees, lat: Degrees) -> NDArray[np.float64]:
    """NaN where no tile has one."""
    found = np.full(len(lon), np.nan)
    for events, rows, columns in _groups(tiles[0].grid, lon, lat, 0):
        box = Box.around(rows, columns).grown(1)
        place = np.floor(rows).astype(int) - box.top, np.floor(columns).astype(int) - box.left
        found[events] = _read(tiles, tiles[0].grid.part(box))[place]
    return found


@dataclass(frozen=True)
class _Squares:
    """Their centres and sides, in pixels."""

    rows: NDArray[np.float64]
    columns: NDArray[np.float64]
    down: float
    across: float

    def sums(self, layer: NDArray[np.generic]) -> NDArray[np.float64]:
        """Interpolating the running sum counts each pixel by the share of it that is inside."""
        running = np.pad(layer.astype(np.float64).cumsum(axis=0).cumsum(axis=1), [(1, 0), (1, 0)])

        def corner(down: int, right: int) -> NDArray[np.float64]:
            place = self.rows + down * self.down / 2, self.columns + right * self.across / 2
            return np.asarray(ndimage.map_coordinates(running, place, order=1))

        sums = corner(1, 1) - corner(1, -1) - corner(-1, 1) + corner(-1, -1)
        return np.where(np.abs(sums) > 1e-13 * np.abs(running).max(), sums, 0)  # rounding's rest

    def highest(self, layer: NDArray[np.float64]) -> NDArray[np.float64]:
        """Among whole pixels, as near to the square as they come."""
        size = np.ceil(np.array([self.down, self.across]) - 1e-6).astype(int)
        first = np.floor(self.rows - size[0] / 2 + 0.5), np.floor(self.columns - size[1] / 2 + 0.5)
        place = tuple(
            start.astype(int) + side // 2 for start, side in zip(first, size, strict=True)
        )
        return np.asarray(ndimage.maximum_filter(layer, size)[place])


def _groups(
    grid: Grid, lon: Degrees, lat: Degrees, reach: float
) -> Iterator[tuple[NDArray[np.intp], NDArray[np.float64], NDArray[np.float64]]]:
    """Events that are near each other, with their rows and columns."""
    rows, columns = pixel_positions(grid, lon, lat)
    placed = np.flatnonzero(np.isfinite(rows + columns))
    side = min(SHARD, _WIDEST_GROUP_METRES / min(pixel_steps(grid))) if reach else SHARD
    _, groups = np.unique(
        np.column_stack([rows, columns])[placed] // side, axis=0, return_inverse=True
    )
    for group in range(groups.max(initial=-1) + 1):
        events = placed[groups == group]
        yield events, rows[events], columns[events]


def _read(tiles: Sequence[Raster], target: Grid) -> NDArray[np.float64]:
    found = np.full(target.box.shape, np.nan)
    for tile in tiles:
        (stored,), valid = read_date([tile], target, smooth=False)
        found[valid] = stored[valid].astype(np.float64) * tile.scales[0] + tile.offsets[0]
    return found
