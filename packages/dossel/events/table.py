"""From a map of loss years to rows of events, with their regions, drivers and features."""

from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from dossel.config.events import Events, Feature
from dossel.cube.area import find_ground, grid_over
from dossel.cube.files import all_matches, matches
from dossel.cube.grid import Box
from dossel.cube.ground import (
    LON_LAT,
    aligned_box,
    area_mask,
    covering_box,
    hectares_at,
    north_up,
    outline,
    place_name,
    projected,
)
from dossel.cube.labels.timing import Interval
from dossel.cube.labels.years import YearLabels, find_year_map
from dossel.cube.patches import Patches, find_patches
from dossel.cube.rasters import Raster, inspect_raster
from dossel.cube.regions import RegionPolygons, regions_at
from dossel.cube.vectors import Shapes
from dossel.errors import InputError
from dossel.events.points import PointFeature
from dossel.events.rasters import RasterFeature, values_at
from dossel.parallel import Threads
from dossel.progress import Progress

_FINEST_FEATURE_METRES = 2


@dataclass(frozen=True)
class EventRows:
    rows: pd.DataFrame
    shapes: Shapes
    """In the CRS of the map."""


class EventFinder:
    """Opens and checks every input at once, and reads pixels only when asked for events."""

    def __init__(self, settings: Events, folder: Path, crs: str | None) -> None:
        self._settings, self._folder, self._crs = settings, folder, crs
        self._map = find_year_map(settings.loss, folder, crs, "events.loss")
        self.years = range(self._map.first_year, self._map.last_year + 1)
        if period := settings.loss.period:
            interval = Interval.of(period, None, "events.loss")
            self.years = YearLabels.of(self._map, interval, "events.loss").years
        lattice, self._outline = north_up(self._map.tiles[0].grid), None
        if settings.area:
            ground = find_ground(settings.area, folder, crs, "events.area")
            self.grid, self._outline = ground.laid_on(lattice, "events.area")
            self._over(self._map.tiles, "events.loss")
        else:
            extent = shapely.union_all([outline(t.grid, lattice.crs) for t in self._map.tiles])
            self.grid = grid_over(extent, lattice, "events.loss")
        self._regions = {}
        if settings.regions:
            polygons = RegionPolygons(settings.regions, folder, crs, "events.regions")
            self._regions = polygons.over(self.grid)
            if not self._regions:
                raise InputError(
                    f"events.regions: no polygon of {polygons.path} lies over the map. "
                    "Check its CRS."
                )
        self._drivers = []
        if settings.drivers:
            paths = matches(settings.drivers.file, folder, "events.drivers")
            self._drivers = self._over([inspect_raster(p, crs) for p in paths], "events.drivers")
        self._features = [self._feature(*entry) for entry in settings.features.items()]

    def _over(self, tiles: list[Raster], key: str) -> list[Raster]:
        if not any(covering_box(tile.grid, self.grid, margin=1) for tile in tiles):
            raise InputError(
                f"{key}: {tiles[0].path} lies at {place_name(tiles[0].grid)}, and the events at "
                f"{place_name(self.grid)}. Give a file that covers them."
            )
        return tiles

    def _feature(self, name: str, feature: Feature) -> RasterFeature | PointFeature:
        key = f"events.features.{name}"
        paths = all_matches(feature.table or feature.raster or [], self._folder, key)
        if feature.table:
            return PointFeature(name, feature, paths)
        tiles: list[Raster] = []
        for tile in self._over([inspect_raster(path, self._crs) for path in paths], key):
            if tile.count < feature.band or tile.pixel_metres < _FINEST_FEATURE_METRES:
                raise InputError(
                    f"{key}: {tile.path} has {tile.count} bands of {tile.pixel_metres:.2g} m "
                    f"pixels. Give one with a band {feature.band}, and pixels of at least "
                    f"{_FINEST_FEATURE_METRES} m."
                )
            if tiles and not aligned_box(tiles[0].grid, tile.grid):
                raise InputError(
                    f"{key}: the pixels of {tile.path} and {tiles[0].path} do not coincide, so "
                    "their sums cannot be compared. Give tiles of one grid."
                )
            fill = tile.nodata if feature.nodata is None else feature.nodata
            tiles.append(replace(tile.only(feature.band), nodata=fill))
        return RasterFeature(name, tiles, feature.classes)

    def find(self, progress: Progress) -> Generator[EventRows]:
        patches = find_patches(self._loss, self.grid.box, self._settings.min_pixels, progress)
        return Threads()(self._described, patches)

    def _loss(self, box: Box) -> NDArray[np.uint16]:
        part = self.grid.part(box)
        inside = area_mask(self._outline, part)
        years = self._map.read(part) if inside.any() else np.zeros(box.shape, np.uint16)
        years[~(inside & (years >= self.years.start) & (years < self.years.stop))] = 0
        return years

    def _described(self, patches: Patches) -> EventRows:
        shapes, pixels = patches.on_ground(self.grid), shapely.area(patches.shapes)
        inner = shapely.point_on_surface(shapes)
        lon, lat = shapely.get_coordinates(projected(inner, self.grid.crs, LON_LAT, 1)).T
        centres = shapely.get_coordinates(shapely.centroid(patches.shapes)).T
        places = zip(patches.values, lat, lon, strict=True)
        columns: dict[str, object] = {
            "event": [f"{year}_{north:.5f}_{east:.5f}" for year, north, east in places],
            "year": patches.values,
            "latitude": lat,
            "longitude": lon,
            "pixels": pixels.astype(np.int64),
            "area_ha": pixels * hectares_at(self.grid, *centres),
        }
        if self._regions or self._settings.region:
            columns["region"] = regions_at(self._regions, inner, self._settings.region)
        if self._drivers and self._settings.drivers:
            codes, drivers = values_at(self._drivers, lon, lat), np.full(len(patches), None, object)
            for name, values in self._settings.drivers.classes.items():
                drivers[np.isin(codes, values)] = name
            columns["driver"] = drivers
        for feature in self._features:
            columns |= feature.columns(lon, lat, patches.values)
        return EventRows(pd.DataFrame(columns), shapes)
