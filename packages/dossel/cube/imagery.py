"""One date's plain raster files on a site's grid, and which of their pixels are real."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import Resampling

from dossel.cube.grid import Grid
from dossel.cube.rasters import Patch, Raster, read_patch
from dossel.cube.store.layout import Band

# What one file says of a pixel. BLANK is the fill value where that may also be a dark or saturated
# measurement: it counts as fill only if every band is blank.
_MISSING, _BLANK, _MEASURED = range(3)
_BANDS_TO_TRUST_ZEROS = 3
_LARGEST_MEASUREMENT = 1e30
# Fill that tools write, often without a tag. No sensor measures these.
_SENTINELS = {"uint16": [65535], "int16": [-9999, -32768]}
_SENTINELS |= dict.fromkeys(["int32", "float32", "float64"], _SENTINELS["int16"])


@dataclass(frozen=True)
class Pixels:
    """A piece of one date."""

    layers: list[NDArray[Any]]
    """Each band, as it is stored."""
    valid: NDArray[np.bool_]
    counts: dict[str, NDArray[np.uint16]] = field(default_factory=dict)
    used: list[str] = field(default_factory=list)
    """The scenes that went in."""


@dataclass(frozen=True)
class RasterFiles:
    files: list[Raster]
    smooth: bool

    def identity(self) -> object:
        return [file.identity() for file in self.files], self.smooth

    @property
    def origins(self) -> list["Origin"]:
        return [
            (file, *packing)
            for file in self.files
            for packing in zip(file.scales, file.offsets, strict=True)
        ]


class FileDate(RasterFiles):
    """Files that hold the bands, one after another."""

    def read(self, target: Grid, bands: Sequence[Band]) -> Pixels:
        layers, valid = read_date(self.files, target, self.smooth)
        stored = map(as_stored, layers, self.origins, bands)
        return Pixels(list(stored), valid)


type Origin = tuple[Raster, float, float]
"""A band's file, scale and offset."""


def stored_band(name: str, origins: Sequence[Origin]) -> Band:
    """The one way to store a band that comes from all these files."""
    first, scale, offset = origins[0]
    if any(origin[1:] != (scale, offset) for origin in origins):
        return Band(name, "float32")  # no one scale serves all dates
    dtype = np.result_type(*{file.dtype for file, _, _ in origins})
    spared = (
        dtype.kind != "f"
        and first.nodata is not None
        and all(fill_is_certain(file) and file.nodata == first.nodata for file, _, _ in origins)
        and np.iinfo(dtype).min <= first.nodata <= np.iinfo(dtype).max
    )
    return Band(name, dtype.name, scale, offset, int(first.nodata or 0) if spared else None)


def as_stored(values: NDArray[Any], origin: Origin, band: Band) -> NDArray[Any]:
    _, scale, offset = origin
    if (scale, offset) != (band.scale, band.offset):
        values = values * scale + offset
    return values.astype(band.dtype, copy=False)


def fill_is_certain(raster: Raster) -> bool:
    """Eight bits leave no value to spare: stretched scenes clip real pixels to their fill."""
    return raster.nodata is not None and raster.dtype.itemsize > 1


def read_date(
    files: Sequence[Raster], target: Grid, smooth: bool
) -> tuple[list[NDArray[Any]], NDArray[np.bool_]]:
    """Return each band in its file's type, and where all of them hold measurements."""
    untagged_fill = 0 if sum(file.count for file in files) >= _BANDS_TO_TRUST_ZEROS else None
    bands: list[NDArray[Any]] = []
    present, measured = np.ones(target.box.shape, bool), np.zeros(target.box.shape, bool)
    for file in files:
        fill = untagged_fill if file.nodata is None else file.nodata
        values, state = _read_file(file, target, fill, smooth)
        bands.extend(values)
        present &= state != _MISSING
        measured |= state > _BLANK
    return bands, present & measured


def _read_file(
    file: Raster, target: Grid, fill: float | None, interpolate: bool
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    patch = read_patch(file, target)
    if patch is None:
        shape = target.box.shape
        return np.zeros((file.count, *shape), file.dtype), np.full(shape, _MISSING, np.uint8)
    state = _pixel_states(patch, fill, fill_is_certain(file))
    on_target = patch.onto_target(state, _MISSING)
    if patch.aligned or not interpolate:
        return patch.onto_target(patch.values, 0), on_target
    # Fill must not bleed into its neighbours, so it goes through the interpolation as NaN.
    smooth = patch.values.astype(np.result_type(file.dtype, np.float32))
    smooth[:, state <= _BLANK] = np.nan
    smooth = patch.onto_target(smooth, np.nan, Resampling.bilinear)
    on_target[np.isnan(smooth[0]) & (on_target > _BLANK)] = _MISSING
    smooth[:, on_target <= _BLANK] = fill if fill and not fill_is_certain(file) else 0
    return (smooth if file.dtype.kind == "f" else np.rint(smooth)).astype(file.dtype), on_target


def _pixel_states(patch: Patch, fill: float | None, certain: bool) -> NDArray[np.uint8]:
    values = patch.values
    state = np.full(patch.grid.box.shape, _MEASURED, np.uint8)
    if fill is not None and not np.isnan(fill):
        with np.errstate(over="ignore"):
            # Against a Python int, integer pixels are compared without being converted.
            filled = values == (int(fill) if values.dtype.kind != "f" and fill % 1 == 0 else fill)
        if certain:
            state[filled.any(axis=0)] = _MISSING
        else:
            state[filled.all(axis=0)] = _BLANK
    for sentinel in _SENTINELS.get(values.dtype.name, ()):
        state[(values == sentinel).any(axis=0)] = _MISSING
    if values.dtype.kind == "f":
        state[~(np.abs(values) < np.float32(_LARGEST_MEASUREMENT)).all(axis=0)] = _MISSING
    if patch.masked is not None:
        state[patch.masked] = _MISSING
    return state
