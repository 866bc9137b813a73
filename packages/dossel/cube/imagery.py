"""One date's imagery on a site's grid, and which of its pixels are real."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import Resampling

from dossel.cube.grid import Grid
from dossel.cube.rasters import Patch, Raster, read_patch

# What one file says of a pixel. BLANK is the fill value where that may also be a dark or saturated
# measurement: it counts as fill only if every band is blank.
_MISSING, _BLANK, _MEASURED = range(3)
_BANDS_TO_TRUST_ZEROS = 3
_LARGEST_MEASUREMENT = 1e30
# Fill that tools write, often without a tag. No sensor measures these.
_SENTINELS = {"uint16": [65535], "int16": [-9999, -32768]}
_SENTINELS |= dict.fromkeys(["int32", "float32", "float64"], _SENTINELS["int16"])


def fill_is_certain(raster: Raster) -> bool:
    """Eight bits leave no value to spare: stretched scenes clip real pixels to their fill."""
    return raster.nodata is not None and raster.dtype.itemsize > 1


def read_date(
    files: Sequence[Raster], target: Grid
) -> tuple[list[NDArray[Any]], NDArray[np.bool_]]:
    """Return each band in its file's type, and where all of them hold measurements."""
    untagged_fill = 0 if sum(file.count for file in files) >= _BANDS_TO_TRUST_ZEROS else None
    bands: list[NDArray[Any]] = []
    present, measured = np.ones(target.box.shape, bool), np.zeros(target.box.shape, bool)
    for file in files:
        fill = untagged_fill if file.nodata is None else file.nodata
        values, state = _read_file(file, target, fill)
        bands.extend(values)
        present &= state != _MISSING
        measured |= state > _BLANK
    return bands, present & measured


def _read_file(
    file: Raster, target: Grid, fill: float | None
) -> tuple[NDArray[Any], NDArray[np.uint8]]:
    patch = read_patch(file, target)
    if patch is None:
        shape = target.box.shape
        return np.zeros((file.count, *shape), file.dtype), np.full(shape, _MISSING, np.uint8)
    state = _pixel_states(patch, fill, fill_is_certain(file))
    on_target = patch.onto_target(state, _MISSING)
    if patch.aligned:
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
