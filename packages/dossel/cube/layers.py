"""Further rasters that join the bands, such as elevation or radar."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.imagery import Layer
from dossel.cube.files import all_matches
from dossel.cube.grid import Grid
from dossel.cube.ground import covering_box, place_name
from dossel.cube.imagery import RasterFiles, as_stored, read_date, stored_band
from dossel.cube.rasters import inspect_raster
from dossel.cube.store.layout import Band
from dossel.errors import InputError


class LayerDate(RasterFiles):
    """Files that each hold a part of one layer, for one date."""

    def read(self, target: Grid, band: Band) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Where files overlap: their median, or for classes, the first."""
        found: list[tuple[NDArray[Any], NDArray[np.bool_]]] = []
        for file, origin in zip(self.files, self.origins, strict=True):
            (values,), valid = read_date([file], target, self.smooth)
            if valid.any() or not found:
                found.append((as_stored(values, origin, band), valid))
        layers, valid = np.array([layer for layer, _ in found]), np.array([v for _, v in found])
        if valid.sum(axis=0).max() < 2 or not self.smooth:
            return np.take_along_axis(layers, valid.argmax(axis=0)[None], 0)[0], valid.any(axis=0)
        from dossel.cube.scenes.kernels import masked_median

        median, count = masked_median(np.where(valid, layers, np.inf))
        median[count == 0] = 0
        whole = np.dtype(band.dtype).kind != "f"
        return (np.rint(median) if whole else median).astype(band.dtype), count > 0


def find_layer(
    name: str, layer: Layer, dates: int, grid: Grid, folder: Path, crs: str | None, site: str
) -> tuple[Band, list[LayerDate]]:
    owner = f"{site}, layer {name}"
    if layer.by_date and len(layer.by_date) != dates:
        raise InputError(
            f"{owner}: `by_date` has {len(layer.by_date)} entries, and the site has {dates} dates. "
            "Give one for each date, or one `file` for all."
        )
    found = []
    for patterns in layer.by_date or [layer.file or []]:
        paths = all_matches(patterns, folder, owner, stream=True)
        files = [inspect_raster(path, crs) for path in paths]
        if short := [file for file in files if file.count < layer.band]:
            raise InputError(
                f"{owner}: `band` is {layer.band}, but {short[0].path} has {short[0].count}. "
                "Name one that it has."
            )
        over = [file for file in files if covering_box(file.grid, grid)]
        if not over:
            raise InputError(
                f"{owner}: {files[0].path} lies at {place_name(files[0].grid)}, and the imagery at "
                f"{place_name(grid)}. Give a file that covers the site."
            )
        chosen = [file.only(layer.band) for file in over]
        found.append(LayerDate(chosen, layer.resampling == "bilinear"))
    origins = [origin for date in found for origin in date.origins]
    return stored_band(name, origins), found if layer.by_date else found * dates
