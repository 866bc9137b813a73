"""Areas of interest, and the grids that are laid over them."""

import math
from dataclasses import dataclass
from pathlib import Path

import shapely
from affine import Affine
from shapely.geometry.base import BaseGeometry

from dossel.config.places import Area
from dossel.cube.bucket_files import local_file
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import LON_LAT, pixel_steps, reprojected
from dossel.cube.rasters import MAX_SIDE
from dossel.cube.vectors import VectorFile
from dossel.errors import InputError


@dataclass(frozen=True)
class Ground:
    """An area of interest."""

    shape: BaseGeometry
    crs: str
    side_metres: float | None = None
    """Set for a square, which follows the grid that it is laid on."""

    @property
    def lon_lat(self) -> BaseGeometry:
        return reprojected(self.shape, self.crs, LON_LAT)

    def laid_on(self, lattice: Grid, key: str) -> tuple[Grid, BaseGeometry | None]:
        """The pixels of `lattice`, continued as far as needed, and the outline to mask them by."""
        if self.side_metres is None:
            shape = reprojected(self.shape, self.crs, lattice.crs)
            return grid_over(shape, lattice, key), shape
        centre = reprojected(self.shape.centroid, self.crs, lattice.crs)
        column, row = ~lattice.transform @ tuple(shapely.get_coordinates(centre)[0])
        steps = pixel_steps(lattice)
        height, width = (max(1, int(self.side_metres / step + 1e-6)) for step in steps)
        box = Box(round(row - height / 2), round(column - width / 2), height, width)
        return _checked(lattice.part(box), key), None


def find_ground(area: Area, folder: Path, assumed_crs: str | None, key: str) -> Ground:
    if area.bbox:
        return Ground(shapely.box(*area.bbox), LON_LAT)
    if area.file:
        file = VectorFile(local_file(area.file, folder), area.layer, assumed_crs, key)
        ground = Ground(shapely.union_all(file.polygons(where=area.where).shapes), file.crs)
        if ground.shape.is_empty:
            raise InputError(f"{key}: {file.path} has no such polygon. Check the file and `where`.")
    else:
        side = 1000 * (area.size_km or 0)
        centred = f"+proj=aeqd +lon_0={area.longitude} +lat_0={area.latitude} +datum=WGS84"
        ground = Ground(shapely.box(-side / 2, -side / 2, side / 2, side / 2), centred, side)
    west, south, east, north = ground.lon_lat.bounds
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90 and east - west < 180):
        raise InputError(
            f"{key}: the area runs from longitude {west:.3f} to {east:.3f}. If it crosses 180 "
            "degrees, divide it into two sites. Otherwise check its CRS."
        )
    return ground


def grid_over(shape: BaseGeometry, lattice: Grid, key: str) -> Grid:
    """The smallest grid over `shape` whose pixels coincide with those of a north-up `lattice`."""
    west, south, east, north = shape.bounds
    left, top = ~lattice.transform @ (west, north)
    right, bottom = ~lattice.transform @ (east, south)
    if not math.isfinite(left + top + right + bottom):
        raise InputError(f"{key}: the area lies far from the imagery. Check its coordinates.")
    return _checked(lattice.part(Box.around([top, bottom], [left, right], 1e-6)), key)


def at_resolution(grid: Grid, metres: float | None, key: str) -> Grid:
    """A grid from the same corner, over the same ground."""
    if metres is None:
        return grid
    down, across = (metres / step for step in pixel_steps(grid))
    height, width = math.ceil(grid.height / down - 1e-6), math.ceil(grid.width / across - 1e-6)
    return _checked(Grid(grid.crs, grid.transform @ Affine.scale(across, down), height, width), key)


def _checked(grid: Grid, key: str) -> Grid:
    if max(grid.box.shape) > MAX_SIDE:
        raise InputError(
            f"{key}: the cube would be {grid.height:,} x {grid.width:,} pixels, and a side may "
            f"have {MAX_SIDE:,}. Divide it into several sites, or raise data.resolution."
        )
    return grid
