"""Polygons, drawn onto one block at a time."""

import hashlib
from dataclasses import dataclass, replace

import numpy as np
import shapely
from rasterio.features import rasterize

from dossel.config.labels import ClassValues, Label
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import nudged, outline
from dossel.cube.labels.ranks import BACKGROUND, HIDDEN, OUTSIDE, SILENT, Ranks, class_rank
from dossel.cube.labels.timing import Interval, column_dates
from dossel.cube.store.layout import Cube
from dossel.cube.vectors import Polygons, Shapes, VectorFile
from dossel.errors import InputError, listing
from dossel.spelling import cell


@dataclass(frozen=True)
class PolygonLabels:
    name: str
    shapes: Shapes
    """In the site's CRS, lowest rank first."""
    bounds: np.ndarray
    shape_ranks: Ranks
    outside: int
    found: str

    def __str__(self) -> str:
        return self.name

    def identity(self) -> object:
        """Only the polygons that count, so that a new year in the file leaves old pairs alone."""
        digest = hashlib.sha256(self.shape_ranks.tobytes())
        for shape in shapely.to_wkb(self.shapes):
            digest.update(shape)
        return digest.hexdigest(), self.outside

    def near(self, grid: Grid) -> "PolygonLabels":
        west, south, east, north = outline(grid).bounds
        near = ((self.bounds[:, :2] <= (east, north)) & (self.bounds[:, 2:] >= (west, south))).all(
            1
        )
        return replace(
            self,
            shapes=self.shapes[near],
            bounds=self.bounds[near],
            shape_ranks=self.shape_ranks[near],
        )

    def ranks(self, cube: Cube, box: Box) -> Ranks:
        """A pixel is inside where its centre is."""
        ranks = np.full(box.shape, self.outside, np.uint8)
        if len(self.shapes):
            drawn = zip(self.shapes, self.shape_ranks.tolist(), strict=True)
            rasterize(drawn, out=ranks, transform=nudged(cube.grid.part(box)).transform)
        return ranks

    def values_found(self, site: Grid) -> str:
        return self.found


class PolygonFile:
    """A file's polygons over one site, read once for all its pairs."""

    def __init__(self, file: VectorFile, label: Label, classes: ClassValues, site: Grid) -> None:
        self._file = file
        self._attribute = label.attribute and file.column(label.attribute, "attribute")
        self._date = label.date and file.column(label.date, "date")
        columns = [column for column in (self._attribute, self._date) if column]
        self._polygons = file.polygons(columns, label.where, site)
        self._ranks = np.full(len(self._polygons.shapes), class_rank(1), np.uint8)
        self._found = f"{len(self._ranks):,} polygons near the site"
        marks_background = False
        if self._attribute:
            marks_background = self._rank_by(self._attribute, classes)
        implied = label.outside == "background" or (
            label.outside == "auto" and not marks_background
        )
        self._outside = OUTSIDE if implied else SILENT

    def _rank_by(self, column: str, classes: ClassValues) -> bool:
        """Return whether any polygon of the file is of the background."""
        ranks = {
            cell(value): class_rank(position)
            for position, values in enumerate(classes.values())
            for value in values
        }
        present = self._file.values(column)
        self._found = listing(present)
        in_file = {ranks.get(cell(value), HIDDEN) for value in present}
        if in_file == {HIDDEN}:
            raise InputError(
                f"data.classes lists {classes}, but the column {column} of {self._file.path} "
                f"holds: {self._found}. List those values, or name another column in `attribute`."
            )
        self._ranks[:] = [ranks.get(cell(v), HIDDEN) for v in self._polygons.columns[column]]
        return BACKGROUND in in_file

    def labels(self, interval: Interval | None, owner: str) -> PolygonLabels:
        polygons, ranks = self._polygons, self._ranks
        if self._date and interval:
            polygons, ranks = self._within(self._date, interval, owner)
        order = np.argsort(ranks, kind="stable")
        shapes = polygons.shapes[order]
        return PolygonLabels(
            str(self._file.path),
            shapes,
            shapely.bounds(shapes),
            ranks[order],
            self._outside,
            self._found,
        )

    def _within(self, column: str, interval: Interval, owner: str) -> tuple[Polygons, Ranks]:
        """A polygon without a date may or may not count, so its ground is left unlabelled."""
        dates = column_dates(self._file.values(column), f"The column {column} of {self._file.path}")
        inside = {text: interval.holds(when, owner) for text, when in dates.items()}
        if dates and not interval.is_within(list(dates.values()), owner):
            raise InputError(
                f"{owner}: the polygons of {self._file.path} run from "
                f"{min(dates.values()).first} to {max(dates.values()).last}, and cannot speak for "
                f"all the time until {interval.until}. Give a fuller file, or the labels a "
                "`period` that they cover."
            )
        texts = list(map(cell, self._polygons.columns[column]))
        kept = np.array([inside.get(text, True) for text in texts], bool)
        ranks = np.where([text in inside for text in texts], self._ranks, np.uint8(HIDDEN))
        return self._polygons[kept], ranks[kept]
