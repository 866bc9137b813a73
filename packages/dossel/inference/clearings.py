"""Mapped change as polygons, with their area and confidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize
from shapely.geometry.base import BaseGeometry

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import LON_LAT, covered, nudged, outline, pixel_hectares, projected
from dossel.cube.patches import Patches, find_patches
from dossel.cube.rasters import Raster, read_patch
from dossel.cube.regions import regions_at
from dossel.cube.store.layout import SHARD
from dossel.cube.vectors import Shapes, VectorFile
from dossel.inference.results import SavedMap, has_data
from dossel.progress import Progress


@dataclass(frozen=True)
class Clearings:
    rows: pd.DataFrame
    shapes: Shapes
    """In longitude and latitude, as the sites may differ in CRS."""


def marked(known: Raster, grid: Grid, *, thinned: bool = False) -> NDArray[np.bool_]:
    if (patch := read_patch(known, grid, thinned=thinned)) is None:
        return np.zeros(grid.box.shape, bool)
    above = (patch.values[0] > 0) & has_data(patch, known)[0]
    return np.asarray(patch.onto_target(above.view(np.uint8), 0) > 0)


class ClearingFinder:
    def __init__(
        self,
        saved: SavedMap,
        classes: Sequence[str],
        known: Sequence[Raster | VectorFile],
        taken: Sequence[BaseGeometry] = (),
    ) -> None:
        """`taken` are further known clearings, in the map's CRS."""
        self._map, self._classes = saved, classes
        self._rasters = [source for source in known if isinstance(source, Raster)]
        found = [
            one.polygons(over=saved.grid).shapes for one in known if isinstance(one, VectorFile)
        ]
        self._known = shapely.STRtree(np.concatenate([shapely.get_parts(taken), *found]))

    def find(self, min_hectares: float, progress: Progress) -> Iterator[Clearings]:
        """Known clearings are taken out first, so the minimum applies to what is new."""
        grid = self._map.grid
        corners = [
            Box(row, column, 1, 1)
            for row in (0, grid.height // 2, grid.height - 1)
            for column in (0, grid.width - 1)
        ]
        largest = max(pixel_hectares(grid.part(corner))[0, 0] for corner in corners)
        for patches in find_patches(
            self._new, grid.box, int(0.95 * min_hectares / largest), progress
        ):
            hectares, confidence = self._measured(patches)
            if (kept := hectares >= min_hectares).any():
                yield self._described(patches[kept], hectares[kept], confidence[kept])

    def _new(self, box: Box) -> NDArray[np.uint8]:
        classes, part = self._map.own_classes(box), self._map.grid.part(box)
        classes[classes == UNLABELLED] = 0
        near = self._known.geometries[self._known.query(outline(part))]
        classes[covered(shapely.MultiPolygon(list(near)), nudged(part))] = 0
        for raster in self._rasters:
            classes[marked(raster, part)] = 0
        return np.asarray(classes)

    def _measured(self, patches: Patches) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each patch's hectares and mean probability, gathered block by block."""
        sums, index = np.zeros((2, len(patches) + 1)), shapely.STRtree(patches.shapes)
        left, top, right, bottom = map(int, shapely.total_bounds(patches.shapes))
        for box in Box(top, left, bottom - top, right - left).divide(SHARD, SHARD):
            if not len(near := index.query(shapely.box(box.left, box.top, box.right, box.bottom))):
                continue
            drawn = zip(patches.shapes[near], (near + 1).tolist(), strict=True)
            corner = Affine.translation(box.left, box.top)
            numbers = rasterize(drawn, box.shape, transform=corner, dtype="int32")
            inside = np.nonzero(numbers)
            part = self._map.grid.part(box)
            numbers, hectares = numbers[inside], pixel_hectares(part)[inside]
            shares: NDArray[np.float64] = np.full(len(numbers), np.nan)
            if self._map.percent:
                percent = self._map.read(part, self._map.percent)
                shares = percent[patches.values[numbers - 1], *inside] / 100
            sums += [
                np.bincount(numbers, w, len(patches) + 1) for w in (hectares, hectares * shares)
            ]
        return sums[0, 1:], sums[1, 1:] / sums[0, 1:]

    def _described(
        self, patches: Patches, hectares: NDArray[np.float64], confidence: NDArray[np.float64]
    ) -> Clearings:
        entry, grid = self._map.entry, self._map.grid
        shapes = patches.on_ground(grid)
        dates = [None, *entry.dates[-1:]] if len(entry.dates) < 2 else entry.dates
        columns = {
            "site": entry.site,
            "class": np.array(self._classes, object)[patches.values],
            "area_ha": hectares,
            "confidence": confidence.round(3),
            "first_date": dates[0],
            "last_date": dates[-1],
            "region": regions_at(entry.polygons, shapely.point_on_surface(shapes), entry.tag),
        }
        step = 100 * abs(grid.transform.a)
        return Clearings(pd.DataFrame(columns), projected(shapes, grid.crs, LON_LAT, step))
