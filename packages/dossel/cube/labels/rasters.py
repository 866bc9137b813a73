"""Rasters of class values."""

import math
from dataclasses import dataclass

import numpy as np

from dossel.config.labels import ClassValues
from dossel.cube.grid import Box, Grid
from dossel.cube.labels.ranks import SILENT, UNLISTED, Ranks, class_rank
from dossel.cube.rasters import Raster, read_patch
from dossel.cube.store.layout import Cube
from dossel.errors import listing


@dataclass(frozen=True)
class RasterLabels:
    file: Raster
    classes: ClassValues

    def __str__(self) -> str:
        return str(self.file.path)

    def identity(self) -> object:
        return self.file.identity(), self.classes

    def ranks(self, cube: Cube, box: Box) -> Ranks:
        """Nodata tags play no part. A listed value is a label even if it is the tag."""
        patch = read_patch(self.file, cube.grid.part(box))
        if patch is None:
            return np.full(box.shape, SILENT, np.uint8)
        stored, ranks = patch.values[0], np.full(patch.grid.box.shape, UNLISTED, np.uint8)
        for position, values in enumerate(self.classes.values()):
            for value in (value for value in values if not isinstance(value, str)):
                listed = np.isnan(stored) if math.isnan(value) else stored == value
                ranks[listed] = class_rank(position)
        if patch.masked is not None:
            ranks[patch.masked] = SILENT
        return patch.onto_target(ranks, SILENT)

    def values_found(self, site: Grid, most: int = 12) -> str:
        """The commonest values near the middle of a site, for an error message."""
        height, width = (min(2048, side) for side in site.box.shape)
        middle = Box((site.height - height) // 2, (site.width - width) // 2, height, width)
        patch = read_patch(self.file, site.part(middle))
        values, counts = np.unique(patch.values if patch else [], return_counts=True)
        return listing([f"{value:g}" for value in np.sort(values[np.argsort(-counts)[:most]])])
