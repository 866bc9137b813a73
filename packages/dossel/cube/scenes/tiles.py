"""Decodes a product's deflated GeoTIFF tiles without GDAL.

It is nearly twice as fast, skips tiles that are all cloud, and checks each tile's checksum, which
GDAL does not: a hole in a download would otherwise come out as plausible numbers.
"""

import os
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from isal import isal_zlib
from numpy.typing import NDArray

from dossel.cube.grid import Box
from dossel.errors import InputError

_DEFLATE = 8, 32946
_NO_PREDICTOR, _DIFFERENCES = 1, 2


@dataclass
class Leftovers:
    """Tiles that reach below a box, kept for the box beneath it.

    Scenes seldom share the cube's tile borders, so a fifth of their tiles would be decoded twice.
    """

    wanted: bool = False
    """Whether a box follows."""
    rows: dict[tuple[int, int, int], tuple[int, NDArray[Any]]] = field(default_factory=dict)


@dataclass(frozen=True)
class TiledFile:
    name: str
    path: Path
    tile: tuple[int, int]
    dtype: np.dtype[Any]
    differenced: bool
    places: NDArray[np.int64]
    """Each tile's offset and length, over tile row and tile column."""

    @classmethod
    def open(cls, name: str, path: Path, offset: int) -> "TiledFile | None":
        """None for any other kind of file. `offset` is where it starts, within a .tar."""
        try:
            with tifffile.TiffFile(path, offset=offset) as file:
                page = file.pages.first
        except ValueError:
            return None
        dtype = np.dtype(page.dtype)
        plain = (
            file.byteorder == "<"
            and dtype.kind in "iu"
            and page.bitspersample == 8 * dtype.itemsize
        )
        coded = page.compression in _DEFLATE and page.predictor in (_NO_PREDICTOR, _DIFFERENCES)
        if not (page.is_tiled and plain and coded and all(page.databytecounts)):
            return None
        places = np.column_stack([np.add(page.dataoffsets, offset), page.databytecounts])
        tile, differenced = (page.tilelength, page.tilewidth), page.predictor == _DIFFERENCES
        return cls(name, path, tile, dtype, differenced, places.reshape(*page.chunked, 2))

    def read(
        self, box: Box, whole: Box, fill: float, wanted: NDArray[np.bool_] | None, kept: Leftovers
    ) -> NDArray[Any]:
        """`box` may reach beyond the file's `whole`. Only `wanted` pixels are sure to be read."""
        from dossel.cube.scenes.kernels import copy_tile

        values, (height, width) = np.full(box.shape, fill, self.dtype), self.tile
        if (inside := box.intersection(whole)) is None:
            return values
        rows = range(inside.top // height, (inside.bottom - 1) // height + 1)
        columns = range(inside.left // width, (inside.right - 1) // width + 1)
        with self.path.open("rb", buffering=0) as file:
            for row, column in product(rows, columns):
                tile = Box(row * height, column * width, height, width)
                part, key = tile.intersection(inside) or inside, (id(self), row, column)
                top, pixels = kept.rows.pop(key, (tile.top, None))
                place = part.within(box)
                if wanted is not None and not (wanted[place[:2]] or wanted[place.slices].any()):
                    continue
                if pixels is None or top > part.top:
                    top, pixels = tile.top, self._decoded(file.fileno(), row, column)
                start = part.top - top, part.left - tile.left
                copy_tile(pixels, *start, values, *place, self.differenced)
                if kept.wanted and tile.bottom > box.bottom:
                    kept.rows[key] = box.bottom, pixels[box.bottom - top :].copy()
                    kept.rows[key][1].flags.writeable = False  # or numba would compile again
        return values

    def _decoded(self, descriptor: int, row: int, column: int) -> NDArray[Any]:
        offset, length = self.places[row, column].tolist()
        size = self.tile[0] * self.tile[1] * self.dtype.itemsize
        try:
            content = isal_zlib.decompress(os.pread(descriptor, length, offset), bufsize=size)
            return np.frombuffer(content, self.dtype).reshape(self.tile)
        except (isal_zlib.error, OSError, ValueError) as error:  # type: ignore[misc]
            raise InputError(
                f"{self.name} is truncated or damaged in tile {row}, {column} ({error}). "
                "Copy or download it again."
            ) from None
