"""Chooses a site's scenes, its dates and its grid."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import shapely
from shapely.geometry.base import BaseGeometry

from dossel.config.imagery import Imagery
from dossel.config.schema import MAX_DATES, Site
from dossel.config.values import Period
from dossel.cube.area import Ground, at_resolution, grid_over
from dossel.cube.files import all_matches
from dossel.cube.grid import Grid
from dossel.cube.ground import north_up, outline, place_name, reprojected
from dossel.cube.rasters import parse_crs
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.scenes.periods import divide_time
from dossel.cube.scenes.products import Downloads
from dossel.cube.scenes.scene import Scene
from dossel.cube.scenes.sensors import find_sensor
from dossel.errors import InputError

if TYPE_CHECKING:
    from dossel.cube.scenes.catalogue import Search

MAX_SCENES_IN_DATE = 1000
# Scenes of one place shift by a few kilometres. A grid that followed them would have to be rebuilt
# for every new date.
_SHARE_OUTSIDE_THAT_WIDENS = 0.1


class NoScenesError(InputError):
    """Nothing usable shows the site."""


@dataclass(frozen=True)
class Selection:
    grid: Grid
    outline: BaseGeometry | None
    periods: list[Period]
    dates: list[SceneDate]


class Archive:
    """A pipeline's sensor, with its downloads and its catalogue."""

    def __init__(self, data: Imagery, bands: Sequence[str], folder: Path) -> None:
        self._data, self._folder = data, folder
        self.sensor = find_sensor(data)
        self.unused_offsets = set(data.scene_offsets)
        self._bands = [band.lower() for band in bands]
        helpers = {
            "blue": data.composite.bright and "data.composite.bright",
            "red": data.composite.min_ndvi and "data.composite.min_ndvi",
            "nir": data.composite.min_ndvi and "data.composite.min_ndvi",
        }
        for band, user in helpers.items():
            if user and band not in self.sensor.bands:
                raise InputError(f"{user} needs the band '{band}'. Add it to data.sensor.bands.")
        probe = self.sensor.offset_probe
        needed = [*self._bands, *filter(helpers.get, helpers), *filter(None, [probe])]
        self._read = list(dict.fromkeys(needed))
        self._downloads = Downloads(self.sensor, self._read, self._bands, parse_crs(data.crs))

    @cached_property
    def _search(self) -> "Search":
        from dossel.cube.scenes.catalogue import Search  # its libraries take a second to import

        assert self._data.catalogue
        return Search(self._data.catalogue, self.sensor, self._read, self._bands, self._folder)

    def select(self, site: Site, ground: Ground | None) -> Selection:
        owner, settings = f"Site {site.name}", self._data.composite
        listed = site.images and not (site.periods or settings.every)
        by_pass = not (listed or site.periods) and settings.every in (None, "pass")
        periods, groups = (self._as_listed if listed else self._pooled)(site, ground)
        dated = []
        for period, found in zip(periods, groups, strict=True):
            if usable := [scene for scene in found if not self._objection(scene)]:
                dated.append((period, [self._settled(scene) for scene in usable]))
            elif not (settings.skip_empty or by_pass):
                raise self._nothing(owner, period, found)
        if not dated:
            everything = Period(periods[0].first, periods[-1].last)
            raise self._nothing(owner, everything, [scene for found in groups for scene in found])
        most = max(len(scenes) for _, scenes in dated)
        if len(dated) > MAX_DATES or most > MAX_SCENES_IN_DATE:
            raise InputError(
                f"{owner} would have {len(dated):,} dates of up to {most:,} scenes, and each may "
                f"number {MAX_DATES:,}. Change data.composite.every, or divide the site."
            )
        grid, shape = self._grid([scene for _, scenes in dated for scene in scenes], ground, owner)
        dates = [
            SceneDate(
                scenes,
                self.sensor,
                settings,
                self._data.resampling == "bilinear",
                frozenset(s.name for s in scenes if self._stated_offset(s) is not None),
                bool(self._data.catalogue and self._data.catalogue.requester_pays),
            )
            for _, scenes in dated
        ]
        return Selection(grid, shape, [period for period, _ in dated], dates)

    def _as_listed(
        self, site: Site, ground: Ground | None
    ) -> tuple[list[Period], list[list[Scene]]]:
        """Each entry of `images` is one date."""
        owner, periods, groups = f"Site {site.name}", [], []
        for position, patterns in enumerate(site.images or ()):
            given = site.dates[position] if site.dates else None
            paths = all_matches(patterns, self._folder, owner, folders=True)
            found = _over(
                ground, self._downloads.scenes(paths, owner, given and given.first), owner
            )
            shown = Period(min(s.day for s in found), max(s.day for s in found))
            if given and given.first < given.last:  # the key names the date, and the scenes time it
                given = Period(given.first, max(given.first, shown.last))
            periods.append(given or shown)
            groups.append(found)
        firsts = [period.first for period in periods]
        if firsts != sorted(set(firsts)):
            raise InputError(
                f"{owner}: the entries of `images` start on {', '.join(map(str, firsts))}. List "
                "them oldest first, with the scenes of one day in one entry, or pool them with "
                "data.composite.every."
            )
        return periods, groups

    def _pooled(self, site: Site, ground: Ground | None) -> tuple[list[Period], list[list[Scene]]]:
        owner, settings = f"Site {site.name}", self._data.composite
        span = settings.period
        if site.periods:
            span = Period(site.periods[0].first, max(period.last for period in site.periods))
        if site.images:
            patterns = [pattern for entry in site.images for pattern in entry]
            paths = all_matches(patterns, self._folder, owner, folders=True)
            found = _over(ground, self._downloads.scenes(paths, owner), owner)
        else:
            assert ground
            assert span
            found = self._search.scenes(ground.lon_lat, span, owner)
        days = [scene.day for scene in found if self._in_season(scene)]
        span = span or Period(min(s.day for s in found), max(s.day for s in found))
        if not days:
            raise self._nothing(owner, span, found)
        periods = site.periods or divide_time(settings, days)
        if settings.period:  # labels must not run on past the last day that an image can show
            periods = [
                Period(p.first, max(p.first, min(p.last, settings.period.last))) for p in periods
            ]
        return periods, [
            [scene for scene in found if period.holds(scene.day)] for period in periods
        ]

    def _in_season(self, scene: Scene) -> bool:
        settings = self._data.composite
        within = not settings.period or settings.period.holds(scene.day)
        return within and (not settings.months or scene.day.month in settings.months)

    def _objection(self, scene: Scene) -> str | None:
        settings = self._data.composite
        if not self._in_season(scene):
            return "outside data.composite.period or months"
        if (scene.cloud or 0) > settings.max_cloud:
            return f"over data.composite.max_cloud ({settings.max_cloud:g}%)"
        if settings.platforms and not any(scene.platform in tier for tier in settings.platforms):
            return f"from {scene.platform or 'no known platform'}, not in data.composite.platforms"
        if lacking := [
            band for band in self._read if band not in self.sensor.file_names(scene.platform)
        ]:
            return f"from {scene.platform}, which has no {lacking[0]} band"
        return None

    def _nothing(self, owner: str, period: Period, found: Sequence[Scene]) -> NoScenesError:
        objections = [self._objection(scene) for scene in found]
        counts = [f"{objections.count(one)} {one}" for one in dict.fromkeys(objections)]
        what = f"Of those found, {'; '.join(counts)}" if found else "None was found"
        if not found and "_search" in vars(self):
            what += f" in the collection '{self._search.collection}'"
        return NoScenesError(
            f"{owner} has no usable scene for {period}. {what}. Check the area, widen the period "
            "or the limits, or leave such dates out with data.composite.skip_empty."
        )

    def _stated_offset(self, scene: Scene) -> float | None:
        """For the scene, or else its collection, or else the whole sensor."""
        assert self._data.sensor
        offsets = self._data.scene_offsets
        keys = {re.sub(r"(?i)(\.safe|\.zip|\.tar|/)+$", "", key).lower(): key for key in offsets}
        for name in scene.name, scene.collection, self.sensor.name:
            if key := keys.get(name.lower()):
                self.unused_offsets.discard(key)
                return offsets[key]
        return self._data.sensor.offset

    def _settled(self, scene: Scene) -> Scene:
        if scene.fault:
            raise InputError(scene.fault)
        stated = self._stated_offset(scene)
        offset = scene.offset if stated is None else stated
        if math.isnan(offset):
            raise InputError(
                f"Nothing tells the processing baseline of {scene.name}, and so its offset. "
                f"Restore its metadata, or add `scene_offsets: {{{scene.name}: -0.1}}` to `data` "
                "for baseline 04.00 or later, and 0 for an earlier one."
            )
        return replace(scene, offset=offset)

    def _grid(
        self, scenes: Sequence[Scene], ground: Ground | None, owner: str
    ) -> tuple[Grid, BaseGeometry | None]:
        """The oldest scene's pixels are continued, so that later scenes leave the grid as it is."""
        scenes = sorted(scenes, key=lambda scene: (scene.day, scene.name))
        first = scenes[0].grid
        if ground:
            centre = ground.shape.centroid
            grids = (scene.grid for scene in scenes)
            holding = (
                g for g in grids if outline(g).covers(reprojected(centre, ground.crs, g.crs))
            )
            first = next(holding, first)
        lattice = at_resolution(north_up(first), self._data.resolution, owner)
        if ground:
            return ground.laid_on(lattice, owner)
        extent = outline(first)
        others = [outline(scene.grid, first.crs) for scene in scenes]
        if len(shapely.get_parts(shapely.union_all(others))) > 1:
            apart = scenes[int(shapely.distance(extent, others).argmax())]
            raise InputError(
                f"{owner}: {scenes[0].name} lies at {place_name(first)}, and {apart.name} at "
                f"{place_name(apart.grid)}. Give each place a site, or the site an `area`."
            )
        for other in others:
            if other.difference(extent).area > _SHARE_OUTSIDE_THAT_WIDENS * other.area:
                extent = extent.union(other)
        return grid_over(extent, lattice, owner), None


def _over(ground: Ground | None, scenes: list[Scene], owner: str) -> list[Scene]:
    if ground is None:
        return scenes
    shapes = {
        crs: reprojected(ground.shape, ground.crs, crs) for crs in {s.grid.crs for s in scenes}
    }
    near = {crs: shape for crs, shape in shapes.items() if math.isfinite(sum(shape.bounds))}
    found = [
        s for s in scenes if s.grid.crs in near and outline(s.grid).intersects(near[s.grid.crs])
    ]
    if not found:
        west, south, east, north = ground.lon_lat.bounds
        raise NoScenesError(
            f"{owner}: no scene lies over its area, at longitude {west:.3f} to {east:.3f}, "
            f"latitude {south:.3f} to {north:.3f}. {scenes[0].name} lies at "
            f"{place_name(scenes[0].grid)}. Check the area: longitude comes first."
        )
    return found
