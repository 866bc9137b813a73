"""Writes a site's cube piece by piece, so that a killed build carries on where it stopped."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyproj import CRS

from dossel.cube import store
from dossel.cube.grid import Box
from dossel.cube.imagery import fill_is_certain, read_date
from dossel.cube.labels import read_labels
from dossel.cube.rasters import Raster
from dossel.cube.sources import SiteSources
from dossel.cube.store import SHARD, Band, Cube

# A strip is decoded whole, however little is wanted, so striped files are read in wide pieces.
_SHARDS_ACROSS_STRIPS = 8


@dataclass(frozen=True)
class Piece:
    """Whole shards of one date, or of the labels. Two writers in a shard would lose data."""

    sources: SiteSources
    cube: Cube
    box: Box
    date: int | None

    @property
    def marker(self) -> Path:
        return _markers(self.cube) / f"{self.date}-{self.box.top}-{self.box.left}"


def _markers(cube: Cube) -> Path:
    return cube.path / ".written"


def start_cube(sources: SiteSources, fingerprint: str, folder: Path) -> Cube:
    """Lay out an unfinished cube in `folder`, or find the one that an earlier build left."""
    cube = Cube(
        path=folder / f"{sources.name}.partial",
        grid=sources.grid,
        bands=tuple(_stored_band(sources, index) for index in range(len(sources.bands))),
        dates=store.iso_dates(sources.dates, len(sources.images)),
        classes=tuple(sources.classes),
        fingerprint=fingerprint,
    )
    started = _markers(cube) / fingerprint
    if not started.exists():
        store.create_arrays(cube, CRS(cube.grid.crs).to_cf())
        started.parent.mkdir()
        started.touch()
    return cube


def missing_pieces(sources: SiteSources, cube: Cube) -> list[Piece]:
    layers: dict[int | None, list[Raster]] = dict(enumerate(sources.images))
    if sources.labels:
        layers[None] = sources.labels
    pieces = []
    for date, files in layers.items():
        across = _SHARDS_ACROSS_STRIPS if any(file.striped for file in files) else 1
        pieces += [
            Piece(sources, cube, box, date) for box in cube.grid.box.divide(SHARD, SHARD * across)
        ]
    return [piece for piece in pieces if not piece.marker.exists()]


def write_piece(piece: Piece) -> None:
    sources, cube = piece.sources, piece.cube
    target = cube.grid.part(piece.box)
    if piece.date is None:
        cube.array("labels")[piece.box.slices] = read_labels(
            sources.labels, sources.classes, target
        )
    else:
        files = sources.images[piece.date]
        place = (slice(piece.date, piece.date + 1), *piece.box.slices)
        layers, valid = read_date(files, target)
        invalid = ~valid
        for band, values, origin in zip(cube.bands, layers, _band_origins(files), strict=True):
            stored = _as_stored(values, origin, band)
            np.copyto(stored, band.blank, where=invalid, casting="unsafe")
            cube.array(band.name)[place] = stored[None]
        cube.array("valid")[place] = valid[None]
    piece.marker.touch()


def finish_cube(sources: SiteSources, cube: Cube) -> Cube:
    shutil.rmtree(_markers(cube))
    store.record_completion(cube, [[file.path.name for file in files] for files in sources.images])
    finished = cube.path.with_suffix(".zarr")
    shutil.rmtree(finished, ignore_errors=True)
    return store.load_cube(cube.path.rename(finished))


type _Origin = tuple[Raster, float, float]


def _band_origins(files: list[Raster]) -> list[_Origin]:
    """Each band's file, scale and offset."""
    return [
        (file, *packing)
        for file in files
        for packing in zip(file.scales, file.offsets, strict=True)
    ]


def _stored_band(sources: SiteSources, index: int) -> Band:
    name = sources.bands[index]
    origins = [_band_origins(files)[index] for files in sources.images]
    first, scale, offset = origins[0]
    if any(origin[1:] != (scale, offset) for origin in origins):
        return Band(name, "float32")  # no one scale serves all dates
    dtype = np.result_type(*(file.dtype for file, _, _ in origins))
    spared = (
        dtype.kind != "f"
        and first.nodata is not None
        and all(fill_is_certain(file) and file.nodata == first.nodata for file, _, _ in origins)
        and np.iinfo(dtype).min <= first.nodata <= np.iinfo(dtype).max
    )
    return Band(name, dtype.name, scale, offset, int(first.nodata or 0) if spared else None)


def _as_stored(values: NDArray[Any], origin: _Origin, band: Band) -> NDArray[Any]:
    _, scale, offset = origin
    if (scale, offset) != (band.scale, band.offset):
        values = values * scale + offset
    return values.astype(band.dtype, copy=False)
