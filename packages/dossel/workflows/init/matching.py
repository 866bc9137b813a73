"""Gives each place its label files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

import shapely
from shapely.geometry.base import BaseGeometry

from dossel.config.values import parse_period
from dossel.workflows.init.files import dates_in
from dossel.workflows.init.layers import PolygonLayer, RasterFile
from dossel.workflows.init.takes import SAME_GROUND, Place, overlap

_OUTLINE = 0.9


@dataclass(frozen=True)
class Labels:
    """A place's candidates: rasters, or else polygons."""

    rasters: list[RasterFile]
    polygons: list[PolygonLayer]
    outlines: list[PolygonLayer]
    """Single polygons that just fit the imagery."""
    tiled: bool
    """Whether the candidates lie side by side, so that all of them apply."""

    @property
    def paths(self) -> list[PurePosixPath]:
        files: list[RasterFile | PolygonLayer] = [*self.rasters, *self.polygons]
        return [file.path for file in files]


def match_labels(
    places: Sequence[Place],
    rasters: Sequence[RasterFile],
    polygons: Sequence[PolygonLayer],
    crs: str | None,
) -> list[Labels]:
    """By position. A mask that has none goes by its name. All places get the same kind."""
    placed = [file for file in rasters if file.placed]
    grounds = [file.footprint(crs) for file in placed]
    extents = [layer.footprint(crs) for layer in polygons]
    near_rasters, near_polygons = shapely.STRtree(grounds), shapely.STRtree(extents)
    loose = _by_name(places, [file for file in rasters if not file.placed])

    found = []
    for place in places:
        ground = place.footprint
        over = [i for i in sorted(near_rasters.query(ground)) if _share(ground, grounds[i]) > 0.1]
        over = [i for i in over if overlap(ground, grounds[i]) > SAME_GROUND] or over
        own = [placed[i] for i in over] or loose[place.name]
        near = sorted(near_polygons.query(ground, "intersects"))
        fit = [i for i in near if polygons[i].count == 1 and overlap(ground, extents[i]) > _OUTLINE]
        shapes = [polygons[i] for i in near if i not in fit]
        parts = [grounds[i] for i in over]
        tiled = bool(parts) and shapely.union_all(parts).area > 0.9 * sum(p.area for p in parts)
        found.append(Labels(own, shapes, [polygons[i] for i in fit], tiled))
    if any(one.rasters for one in found):
        return [Labels(one.rasters, [], one.outlines, one.tiled) for one in found]
    return found


def _share(first: BaseGeometry, second: BaseGeometry) -> float:
    return first.intersection(second).area / (min(first.area, second.area) or 1)


def _by_name(places: Sequence[Place], masks: Sequence[RasterFile]) -> dict[str, list[RasterFile]]:
    """Of several images with a mask's name, the one that shares most of its folders takes it."""
    images, owned = defaultdict(list), defaultdict(list)
    for place in places:
        for take in (take for take in place.takes if take.file):
            images[_without_role(take.path)].append((place.name, set(take.path.parent.parts)))
    for mask in masks:
        folders, owners = set(mask.path.parent.parts), defaultdict(set)
        for name, own in images[_without_role(mask.path)]:
            owners[len(folders & own)].add(name)
        if owners and len(nearest := owners[max(owners)]) == 1:
            owned[nearest.pop()].append(mask)
    return owned


def _without_role(path: PurePosixPath) -> str:
    name = path.stem.lower()
    for role in "image", "img", "label", "mask":
        name = name.replace(role, "")
    return name.strip("_-. ")


def by_pair(place: Place, labels: Labels) -> dict[str, list[str]]:
    """Dated label files, each under the first image that is not older. Empty if any is undated."""
    pairs: dict[str, list[str]] = {}
    for path in labels.paths if len(place.dates) > 2 and len(labels.paths) > 1 else ():
        if not (dates := dates_in(path)):
            return {}
        start = parse_period(dates[-1]).first
        later = (date for date in place.dates if parse_period(date).last >= start)
        if (date := next(later, place.dates[0])) != place.dates[0]:
            pairs.setdefault(date, []).append(str(path))
    return dict(sorted(pairs.items()))
