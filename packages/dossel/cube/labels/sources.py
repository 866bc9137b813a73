"""Finds the labels of each of a site's samples, and unites them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dossel.config.labels import VECTOR_KEYS, ClassValues, Label
from dossel.config.schema import Site
from dossel.config.values import Period
from dossel.cube import vectors
from dossel.cube.files import all_matches
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import covering_box, pixel_metres, place_name
from dossel.cube.labels.dnbr import DnbrLabels
from dossel.cube.labels.polygons import PolygonFile, PolygonLabels
from dossel.cube.labels.ranks import as_labels
from dossel.cube.labels.rasters import RasterLabels
from dossel.cube.labels.timing import Interval
from dossel.cube.labels.years import YearLabels, find_year_map
from dossel.cube.rasters import Raster, inspect_raster
from dossel.cube.store.layout import Cube
from dossel.errors import InputError, listing

MAX_LABEL_FINENESS = 16
_SHAPEFILE_PARTS = ".shx", ".dbf", ".cpg", ".sbn", ".sbx", ".qix", ".qmd", ".qpj"

type Source = RasterLabels | PolygonLabels | YearLabels | DnbrLabels
type _ForDates = Callable[[Sequence[Period] | None], Source]


@dataclass(frozen=True)
class LabelSet:
    """The labels of one sample."""

    sources: list[Source]

    def __str__(self) -> str:
        return listing(self.sources, 3)

    @property
    def follows_imagery(self) -> bool:
        return any(isinstance(source, DnbrLabels) for source in self.sources)

    @property
    def rasters(self) -> list[Raster]:
        return [source.file for source in self.sources if isinstance(source, RasterLabels)]

    def identity(self) -> object:
        return [source.identity() for source in self.sources]

    def measured(self, cube: Cube) -> "LabelSet":
        """Ready to be read, now that the cube has its imagery."""
        return LabelSet(
            [s.measured(cube) if isinstance(s, DnbrLabels) else s for s in self.sources]
        )

    def near(self, grid: Grid) -> "LabelSet":
        return LabelSet([s.near(grid) if isinstance(s, PolygonLabels) else s for s in self.sources])

    def read(self, cube: Cube, box: Box) -> NDArray[np.uint8]:
        return as_labels(reduce(np.maximum, (source.ranks(cube, box) for source in self.sources)))

    def values_found(self, site: Grid) -> str:
        return "; ".join(dict.fromkeys(source.values_found(site) for source in self.sources[:8]))


@dataclass(frozen=True)
class LabelFinder:
    site: Site
    classes: ClassValues
    grid: Grid
    folder: Path
    crs: str | None
    image_grid: Grid | None
    """The one grid of all the site's files, if they share one."""

    @property
    def _owner(self) -> str:
        return f"Site {self.site.name}"

    def stacked(self, periods: Sequence[Period] | None, dates: int) -> LabelSet:
        labels = self.site.labels or []
        if dates < 2 and any(label.dnbr for label in labels):
            raise InputError(f"{self._owner}: dnbr needs two dates, and has one. Add the other.")
        return LabelSet([make(periods) for makers in self._open(labels) for make in makers])

    def by_pair(self, periods: Sequence[Period]) -> dict[int, LabelSet]:
        """By the position of each pair's later date. A pair without labels is left out."""
        labels, sources = self.site.labels or [], dict[int, list[Source]]()
        for label, makers in zip(labels, self._open(labels), strict=True):
            for time in self._pairs_of(label, periods):
                pair = periods[time - 1 : time + 1]
                sources.setdefault(time, []).extend(make(pair) for make in makers)
        return {time: LabelSet(sources[time]) for time in sorted(sources)}

    def _pairs_of(self, label: Label, periods: Sequence[Period]) -> list[int]:
        later = range(1, len(periods))
        dates = listing([periods[time].first for time in later])
        if label.pair:
            found = [time for time in later if periods[time].first == label.pair.first]
            found = found or [time for time in later if periods[time].overlaps(label.pair)]
            if len(found) != 1:
                raise InputError(
                    f"{self._owner}: the key {label.pair} of `labels` fits {len(found)} pairs. "
                    f"Key each by its later date, one of: {dates}."
                )
            return found
        if len(later) > 1 and (label.period or (label.file and not label.date)):
            raise InputError(
                f"{self._owner} has {len(later)} pairs, and its labels would be the same for all. "
                f"Key `labels` by each pair's later date ({dates}), or name the polygons' `date`."
            )
        return list(later)

    def _open(self, labels: Sequence[Label]) -> list[list[_ForDates]]:
        places: list[tuple[object, Grid | vectors.VectorFile]] = []
        makers = [self._makers(label, places) for label in labels]
        if places and not any(self._reaches(extent) for _, extent in places):
            name, extent = places[0]
            where = (
                f"It lies at {place_name(extent)} and the" if isinstance(extent, Grid) else "The"
            )
            raise InputError(
                f"{self._owner}: {name} does not overlap the imagery that it should label. "
                f"{where} imagery lies at {place_name(self.grid)}. Check that it belongs to this "
                "site and that its CRS is right."
            )
        return makers

    def _reaches(self, extent: Grid | vectors.VectorFile) -> bool:
        if isinstance(extent, Grid):
            return bool(covering_box(extent, self.grid))
        return extent.reaches(self.grid)

    def _makers(
        self, label: Label, places: list[tuple[object, Grid | vectors.VectorFile]]
    ) -> list[_ForDates]:
        owner = self._owner
        if label.dnbr:
            dnbr = DnbrLabels(label.dnbr, label.background)
            return [lambda dates: dnbr]
        if not label.file:
            years = find_year_map(label, self.folder, self.crs, owner)
            places += [(tile.path, tile.grid) for tile in years.tiles]
            return [
                lambda dates: YearLabels.of(years, Interval.of(label.period, dates, owner), owner)
            ]
        makers = []
        for path in all_matches(label.file, self.folder, owner, stream=True):
            if path.suffix.lower() in vectors.SUFFIXES:
                file = vectors.VectorFile(path, label.layer, self.crs, f"{owner}: labels")
                places.append((path, file))
                makers.append(self._from_polygons(file, label))
            elif path.suffix.lower() not in _SHAPEFILE_PARTS:
                raster = inspect_raster(path, self.crs, self.image_grid)
                places.append((path, raster.grid))
                makers.append(self._from_raster(raster, label))
        if not makers:
            raise InputError(f"{owner}: '{label.file[0]}' is part of a Shapefile. Give its .shp.")
        return makers

    def _from_polygons(self, file: vectors.VectorFile, label: Label) -> _ForDates:
        polygons, owner = PolygonFile(file, label, self.classes, self.grid), self._owner
        return lambda dates: polygons.labels(
            Interval.of(label.period, dates, owner) if label.date else None, owner
        )

    def _from_raster(self, file: Raster, label: Label) -> _ForDates:
        if keys := label.changed(*VECTOR_KEYS):
            raise InputError(
                f"{self._owner}: `{keys[0]}` is for polygons, and {file.path} is a raster. "
                "Remove it."
            )
        if file.count != 1:
            raise InputError(
                f"{self._owner}: the labels {file.path} have {file.count} bands. "
                "Give a raster with one band of class values."
            )
        if file.pixel_metres * MAX_LABEL_FINENESS < (metres := pixel_metres(self.grid)):
            raise InputError(
                f"{self._owner}: {file.path} has pixels of {file.pixel_metres:.2g} m, "
                f"over {MAX_LABEL_FINENESS} times finer than the imagery's {metres:.0f} m. "
                "Coarsen the labels with `gdalwarp -r mode`."
            )
        return lambda dates: RasterLabels(file, self.classes)
