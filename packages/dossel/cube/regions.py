"""Named polygons that divide sites for scoring."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.config.places import Regions
from dossel.cube.bucket_files import local_file
from dossel.cube.grid import Grid
from dossel.cube.ground import area_mask, clipped, outline
from dossel.cube.vectors import Shapes, VectorFile
from dossel.errors import InputError
from dossel.spelling import cell, plain, spellings


class RegionPolygons:
    """The polygons of a vector file, by region."""

    def __init__(
        self, regions: Regions, folder: Path, assumed_crs: str | None, key: str = "data.regions"
    ) -> None:
        self.path = local_file(regions.file, folder)
        self._file = VectorFile(self.path, regions.layer, assumed_crs, key)
        self._column = self._file.column(regions.attribute, "attribute")
        values = self._file.values(self._column)
        self._names = spellings(map(str, values))
        if None in map(cell, values):
            raise InputError(
                f"{self.path}: a feature has no '{self._column}'. "
                f"Fill it in, or name another column in {key}.attribute."
            )

    def over(self, grid: Grid) -> dict[str, BaseGeometry]:
        """Each region's part over the grid, in the grid's CRS."""
        found = self._file.polygons([self._column], over=grid)
        found = found[shapely.intersects(outline(grid), found.shapes)]
        names = np.array([self._names[plain(str(name))] for name in found.columns[self._column]])
        return {
            str(name): shapely.union_all(shapely.make_valid(found.shapes[names == name]))
            for name in dict.fromkeys(names)
        }


def region_masks(
    regions: Mapping[str, BaseGeometry], grid: Grid
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each region's pixels. Regions may overlap, and a pixel then counts in each."""
    for name, shape in regions.items():
        if not (part := clipped(shape, grid, margin=2)).is_empty:
            yield name, area_mask(part, grid)


def regions_at(
    regions: Mapping[str, BaseGeometry], points: Shapes, elsewhere: str | None
) -> NDArray[np.object_]:
    """The first region that holds each point."""
    names = np.full(len(points), elsewhere, object)
    for name, shape in reversed(list(regions.items())):
        names[shapely.intersects(shape, points)] = name
    return names
