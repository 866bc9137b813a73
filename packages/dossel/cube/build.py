"""The work of building a cube, in pieces that any process can write and that survive a kill."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.ground import area_mask, clipped
from dossel.cube.indices import stored_index
from dossel.cube.labels.sources import LabelSet
from dossel.cube.rasters import Raster
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.scenes.tiles import Leftovers
from dossel.cube.sources import DateSources
from dossel.cube.store.layout import SHARD, Cube, date_part, label_part
from dossel.cube.store.staging import mark_written, read_marker

# A strip is decoded whole, however little is wanted, so striped files are read in wide pieces.
_SHARDS_ACROSS_STRIPS = 8
_SHARDS_DOWN_TILES = 4  # each takes over the tiles that reach into it from the one above
_PIXELS_FOR_TALL_PIECES = 48 * SHARD**2  # a smaller site would leave cores without a piece


@dataclass(frozen=True)
class Piece:
    """Whole shards of one date, or of one layer of labels."""

    cube: Cube
    time: int | None
    box: Box
    sources: DateSources | LabelSet
    outline: BaseGeometry | None

    @property
    def part(self) -> str:
        if isinstance(self.sources, LabelSet) or self.time is None:
            return label_part(self.time)
        return date_part(self.time)

    def write(self) -> None:
        used, kept = set[str](), Leftovers()
        for box in self.box.divide(SHARD, self.box.width):
            inside = area_mask(self.outline, self.cube.grid.part(box))
            kept.wanted = box.bottom < self.box.bottom
            if not inside.any():
                continue  # a shard that is absent reads as fill
            if isinstance(self.sources, LabelSet):
                labels = self.sources.read(replace(self.cube, pair=self.time), box)
                labels[~inside] = UNLABELLED
                self.cube.write("labels", self.time, box, labels)
            else:
                used.update(self._write_date(self.sources, box, inside, kept))
        mark_written(self.cube, self.part, self.box, sorted(used))

    def _write_date(
        self, sources: DateSources, box: Box, inside: NDArray[np.bool_], kept: Leftovers
    ) -> list[str]:
        cube, target = self.cube, self.cube.grid.part(box)
        own = cube.bands[: len(cube.bands) - len(sources.layers) - len(sources.indices)]
        if isinstance(sources.imagery, SceneDate):
            pixels = sources.imagery.read(target, own, inside, kept)
        else:
            pixels = sources.imagery.read(target, own)
        layers = dict(zip(own, pixels.layers, strict=True))
        measured = inside.copy()
        for layer, band in zip(sources.layers, cube.bands[len(own) :], strict=False):
            layers[band], known = layer.read(target, band)
            measured &= known
        for band in cube.select(sources.indices):
            layers[band] = stored_index(band.name, layers)
        valid = pixels.valid & measured
        for band, values in layers.items():
            # A composite has marked the gaps of each band itself.
            shown = measured if cube.counted and band in own else valid
            np.copyto(values, band.blank, where=~shown, casting="unsafe")
            cube.write(band.name, self.time, box, values)
        for name, values in {"valid": valid, **pixels.counts}.items():
            cube.write(name, self.time, box, values)
        return pixels.used


def plan_pieces(
    cube: Cube, time: int | None, sources: DateSources | LabelSet, outline: BaseGeometry | None
) -> list[Piece]:
    """Each carries only the polygons near it."""
    files: list[Raster] = []
    down = 1
    if isinstance(sources, LabelSet):
        files = sources.rasters
    elif not isinstance(sources.imagery, SceneDate):
        files = sources.imagery.files
    elif any(scene.tiled for scene in sources.imagery.scenes):
        large = cube.grid.height * cube.grid.width >= _PIXELS_FOR_TALL_PIECES
        down = _SHARDS_DOWN_TILES if large else _SHARDS_DOWN_TILES // 2
    across = _SHARDS_ACROSS_STRIPS if any(file.striped for file in files) else 1
    pieces = []
    for box in cube.grid.box.divide(SHARD * down, SHARD * across):
        grid = cube.grid.part(box)
        near = sources.near(grid) if isinstance(sources, LabelSet) else sources
        bounded = None if outline is None else clipped(outline, grid, margin=2)
        pieces.append(Piece(cube, time, box, near, bounded))
    return pieces


def what_went_in(sources: DateSources | LabelSet, pieces: list[Piece]) -> dict[str, Any]:
    """A part's entry in the cube's record. Each of its pieces must have been written."""
    used = {name for piece in pieces for name in read_marker(piece.cube, piece.part, piece.box)}
    if isinstance(sources, LabelSet):
        return {"sources": [{"name": str(one).rpartition("/")[2]} for one in sources.sources]}
    layers = {"layers": [file.path.name for layer in sources.layers for file in layer.files]}
    if isinstance(sources.imagery, SceneDate):
        return sources.imagery.sources(used) | layers
    return {"sources": [{"name": file.path.name} for file in sources.imagery.files], **layers}
