"""Grids on the Earth: outlines, overlaps and true areas, in any CRS."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS, Geod, Transformer
from rasterio.features import rasterize
from shapely.geometry.base import BaseGeometry

from dossel.cube.grid import Box, Grid

LON_LAT = "OGC:CRS84"
_AREA_NODES = 17
_SLACK_PIXELS = 0.01  # an edge comes back from degrees a little beside its line
_SQUARE_METRES_PER_HECTARE = 10_000


@lru_cache(maxsize=256)
def same_crs(first: str, second: str) -> bool:
    return first == second or CRS(first).equals(second, ignore_axis_order=True)


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> Transformer:
    return Transformer.from_crs(source, target, always_xy=True)


def crs_name(crs: str) -> str:
    parsed = CRS(crs)
    authority = parsed.to_authority()
    return ":".join(authority) if authority else parsed.name


def reprojected(shape: BaseGeometry, source: str, target: str) -> BaseGeometry:
    if same_crs(source, target) or shape.is_empty:
        return shape
    west, south, east, north = shape.bounds
    return projected(shape, source, target, max(east - west, north - south) / 64 or 1)


def projected[T: (BaseGeometry, NDArray[np.object_])](
    shapes: T, source: str, target: str, longest_edge: float
) -> T:
    """One shape or many. An edge that is straight in one CRS bends in another, so it is divided."""
    if same_crs(source, target):
        return shapes
    project = _transformer(source, target).transform
    dense = shapely.segmentize(shapes, longest_edge)
    return shapely.transform(dense, lambda points: np.column_stack(project(*points.T)))


def spans_antimeridian(grid: Grid, crs: str) -> bool:
    """Whether the grid's outline leaps from one edge of a world-wide CRS to the other."""
    ring = shapely.get_coordinates(outline(grid, crs))[:, 0]
    return len(ring) > 5 and bool(np.abs(np.diff(ring)).max() > np.ptp(ring) * 0.99)


def outline(grid: Grid, crs: str | None = None) -> BaseGeometry:
    corners = [(0, 0), (grid.width, 0), (grid.width, grid.height), (0, grid.height)]
    shape = shapely.Polygon([grid.transform @ corner for corner in corners])
    return reprojected(shape, grid.crs, crs or grid.crs)


def grid_name(grid: Grid) -> str:
    size = f"{grid.height} rows x {grid.width} columns"
    return f"{size} of {float(f'{pixel_metres(grid):.3g}'):,g} m, {crs_name(grid.crs)}"


def place_name(grid: Grid) -> str:
    west, south, east, north = outline(grid, LON_LAT).bounds
    return f"longitude {west:.3f} to {east:.3f}, latitude {south:.3f} to {north:.3f}"


def covering_box(source: Grid, target: Grid, margin: int = 0) -> Box | None:
    """The pixels of `source` that lie under `target`, if any do."""
    points = shapely.get_coordinates(outline(target, source.crs))
    points = points[np.isfinite(points).all(axis=1)]
    if not len(points):
        return None
    columns, rows = ~source.transform @ tuple(points.T)
    return source.box.intersection(Box.around(rows, columns).grown(margin))


def in_pixels(shape: BaseGeometry, grid: Grid) -> BaseGeometry:
    """From the grid's CRS to its columns and rows."""
    return shapely.affinity.affine_transform(shape, (~grid.transform).to_shapely())


def box_around(shape: BaseGeometry, grid: Grid) -> Box:
    """For a shape in the grid's CRS. The box may reach beyond the grid."""
    left, top, right, bottom = in_pixels(shape, grid).bounds
    return Box.around([top, bottom], [left, right], _SLACK_PIXELS)


@lru_cache(maxsize=4096)
def aligned_box(source: Grid, target: Grid) -> Box | None:
    """Where `target` lies among the pixels of `source`, if their pixels coincide."""
    if not same_crs(source.crs, target.crs):
        return None
    relative = ~source.transform @ target.transform
    left, top = round(relative.c), round(relative.f)
    for column, row in (0, 0), (target.width, 0), (0, target.height):
        if math.dist(relative @ (column, row), (column + left, row + top)) > 1e-3:
            return None
    return Box(top, left, target.height, target.width)


def north_up(grid: Grid) -> Grid:
    """The grid itself, or for a flipped or rotated one, an upright grid over the same ground."""
    step = grid.transform
    if step.b == step.d == 0 and step.a > 0 > step.e:
        return grid
    across, down = math.hypot(step.a, step.d), math.hypot(step.b, step.e)
    if abs(step.d) > abs(step.a):
        across, down = down, across
    west, south, east, north = outline(grid).bounds
    height, width = (north - south) / down, (east - west) / across
    upright = Affine(across, 0, west, 0, -down, north)
    return Grid(grid.crs, upright, math.ceil(height - 1e-6), math.ceil(width - 1e-6))


def covered(shape: BaseGeometry, grid: Grid, *, touched: bool = False) -> NDArray[np.bool_]:
    """Pixels whose centre is inside `shape`, which is in the grid's CRS; or all that it touches."""
    if shape.is_empty:
        return np.zeros(grid.box.shape, bool)
    burnt: NDArray[np.uint8] = rasterize(
        [shape], grid.box.shape, transform=grid.transform, all_touched=touched, dtype="uint8"
    )
    return burnt.view(bool)


def area_mask(area: BaseGeometry | None, grid: Grid) -> NDArray[np.bool_]:
    """As `covered`, for an area that may be far larger than the grid. None is everywhere."""
    if area is None:
        return np.ones(grid.box.shape, bool)
    return covered(clipped(area, grid), nudged(grid))


def clipped(shape: BaseGeometry, grid: Grid, margin: int = 1) -> BaseGeometry:
    """What lies within a few pixels of the grid. To clip it again, take a smaller `margin`."""
    # GEOS may keep the wrong side of an edge that meets a corner, so corners avoid round places.
    across, down = (margin * abs(grid.transform.a) * math.sqrt(prime) for prime in (2, 3))
    west, south, east, north = outline(grid).bounds
    return shapely.clip_by_rect(shape, west - across, south - down, east + across, north + down)


def nudged(grid: Grid) -> Grid:
    """A border that runs exactly through pixel centres would give them to both its sides."""
    aside = Affine.translation(1e-5, 1e-5 * math.sqrt(5))  # along no line through two centres
    return replace(grid, transform=grid.transform @ aside)


def pixel_hectares(grid: Grid) -> NDArray[np.float64]:
    """Each pixel's area on the ellipsoid. It varies slowly, so it is interpolated between nodes."""
    rows = np.linspace(0, grid.height - 1, min(_AREA_NODES, grid.height))
    columns = np.linspace(0, grid.width - 1, min(_AREA_NODES, grid.width))
    nodes = _square_metres(grid, *np.meshgrid(columns, rows)) / _SQUARE_METRES_PER_HECTARE
    across = np.array([np.interp(np.arange(grid.width), columns, row) for row in nodes])
    if len(rows) == 1:
        return across
    position = np.linspace(0, len(rows) - 1, grid.height)
    above = np.minimum(position.astype(int), len(rows) - 2)
    areas: NDArray[np.float64] = np.diff(across, axis=0)[above]
    areas *= (position - above)[:, None]
    areas += across[above]
    return areas


def hectares_at(
    grid: Grid, columns: NDArray[np.float64], rows: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The area of pixels that are centred on these points."""
    return _square_metres(grid, columns - 0.5, rows - 0.5) / _SQUARE_METRES_PER_HECTARE


def pixel_positions(
    grid: Grid, lon: NDArray[np.float64], lat: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Rows and columns, with their fractions."""
    columns, rows = ~grid.transform @ _transformer(LON_LAT, grid.crs).transform(lon, lat)
    return np.asarray(rows), np.asarray(columns)


@lru_cache(maxsize=4096)
def pixel_metres(grid: Grid) -> float:
    """The side of a square with the ground area of the central pixel."""
    centre = np.array([grid.width // 2]), np.array([grid.height // 2])
    return math.sqrt(_square_metres(grid, *centre)[0])


def pixel_steps(grid: Grid) -> tuple[float, float]:
    """Metres down and across the central pixel. In UTM and its like, the CRS's own metres."""
    column, row = grid.width // 2, grid.height // 2
    corners = grid.transform @ (np.array([0, 0, 1]) + column, np.array([0, 1, 0]) + row)
    lon, lat = _transformer(grid.crs, LON_LAT).transform(*corners)
    down, across = Geod(ellps="WGS84").inv(lon[[0, 0]], lat[[0, 0]], lon[1:], lat[1:])[2]
    nominal = abs(grid.transform.e), abs(grid.transform.a)
    return nominal if np.allclose(nominal, (down, across), 0.01) else (float(down), float(across))


def geocentric(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
    """Earth-centred metres along a last axis. In them, 180 degrees is a place like any other."""
    project = _transformer("EPSG:4979", "EPSG:4978").transform
    return np.stack(project(lon, lat, np.zeros_like(lon)), axis=-1)


def _square_metres(
    grid: Grid, columns: NDArray[np.number], rows: NDArray[np.number]
) -> NDArray[np.float64]:
    """Half the cross product of a pixel's diagonals, in Earth-centred metres."""

    def corner(right: int, down: int) -> NDArray[np.float64]:
        x, y = grid.transform @ tuple(np.array([columns + right, rows + down]))
        return geocentric(*_transformer(grid.crs, LON_LAT).transform(x, y))

    spanned = np.cross(corner(1, 1) - corner(0, 0), corner(0, 1) - corner(1, 0))
    areas: NDArray[np.float64] = np.linalg.norm(spanned, axis=-1) / 2
    return areas
