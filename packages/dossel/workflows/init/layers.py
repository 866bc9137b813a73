"""Reads the headers of rasters and vector files, and tells labels from imagery."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import shapely
from rasterio.windows import Window
from shapely.geometry.base import BaseGeometry

from dossel.cube import vectors
from dossel.cube.addresses import Address
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, outline, reprojected
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.workflows.init.draft import Draft
from dossel.workflows.init.files import PICTURES, RASTERS, speaks_of_labels, with_suffix, words

MAX_LAYERS = 50_000
MOST_LABEL_VALUES = 32
SHAPES = set(vectors.SUFFIXES) - {".json", ".zip"}  # those are more often something else
_GLANCE, _LOOK = 64, 1024
_QUALITY_WORDS = {"qa", "bqa", "scl", "cloud", "clouds", "cloudmask", "fmask", "udm", "msk"}
_BAND = re.compile(r"(?<![a-z])(?:band|b)[-_ ]?0*(8a(?![a-z])|\d{1,3}(?!\d))", re.IGNORECASE)
_COLOURS = ["coastal", "blue", "green", "red", "nir", "swir1", "swir2", "vv", "vh"]
_COLOUR = re.compile(rf"(?<![a-z])({'|'.join(_COLOURS)})(?![a-z\d])", re.IGNORECASE)
_UNKNOWN = ""
"""The CRS of a file that names none."""
_STAND_IN = "unknown"  # a vector file does not open without one


@dataclass(frozen=True)
class RasterFile:
    path: PurePosixPath
    grid: Grid
    count: int
    names: tuple[str, ...]
    """Of its bands, where it gives them."""
    nodata: float | None
    values: Counter[float] | None
    """In a thinned copy, where it has one band with few values: it then passes for labels."""

    @property
    def placed(self) -> bool:
        return not (self.grid.transform.is_identity or self.grid.transform.is_degenerate)

    def footprint(self, assumed_crs: str | None) -> BaseGeometry:
        """In degrees, or in its own units where nothing tells its CRS."""
        return _in_degrees(outline(self.grid), self.grid.crs or assumed_crs)


@dataclass(frozen=True)
class PolygonLayer:
    path: PurePosixPath
    file: vectors.VectorFile
    count: int
    extent: BaseGeometry

    @property
    def crs(self) -> str:
        return _UNKNOWN if self.file.crs == _STAND_IN else self.file.crs

    def footprint(self, assumed_crs: str | None) -> BaseGeometry:
        return _in_degrees(self.extent, self.crs or assumed_crs)


def _in_degrees(shape: BaseGeometry, crs: str | None) -> BaseGeometry:
    shape = reprojected(shape, crs, LON_LAT) if crs else shape
    return shapely.make_valid(shape) if math.isfinite(sum(shape.bounds)) else shapely.Polygon()


def band_in(name: str) -> tuple[str, str] | None:
    """The band that a name speaks of, as `b4` or `red`, and the rest of the name."""
    for pattern, start in (_BAND, "b"), (_COLOUR, ""):
        for found in reversed(list(pattern.finditer(name))):
            return start + found[1].lower(), name[: found.start()] + name[found.end() :]
    return None


def band_order(band: str) -> tuple[int, str]:
    return _COLOURS.index(band) if band in _COLOURS else int(band.strip("ba") or 0), band


def read_layers(
    draft: Draft, files: Sequence[PurePosixPath], progress: Progress
) -> tuple[list[RasterFile], list[PolygonLayer]]:
    paths, shapes = with_suffix(files, *RASTERS, *PICTURES), with_suffix(files, *SHAPES)
    if len(paths) + len(shapes) > MAX_LAYERS:
        raise InputError(
            f"{draft.root} holds over {MAX_LAYERS:,} images, and no table names them. Give a "
            "smaller folder, or for chips, add a CSV table with a column of their names."
        )
    rasters, polygons = [], []
    read = Threads()(partial(read_raster, draft.root), paths)
    for path, found in zip(paths, progress.track("Looking", read, len(paths)), strict=True):
        if found is None:
            draft.leave_out(path, "as unreadable")
        elif found.count == 1 and _QUALITY_WORDS & set(words(path.stem)):
            draft.leave_out(path, "as quality bands, which only data.sensor applies")
        elif found.count > 1 and _is_named_as_labels(path):
            way_out = "Save labels with a palette, or as one band of class values."
            draft.leave_out(path, "as labels in colour, to judge by their names", way_out)
        elif "treecover" not in words(path.stem):  # Global Forest Change's labels find it
            rasters.append(found)
    for path in shapes:
        try:
            file = vectors.VectorFile(draft.root / path, None, _STAND_IN, "labels")
            count, extent = file.summary()
        except InputError as error:
            draft.remark(f"Left out: {error}")
            continue
        if extent:
            polygons.append(PolygonLayer(path, file, count, extent))
        else:
            draft.leave_out(path, "for holding no polygons")
    return rasters, polygons


def _is_named_as_labels(path: PurePosixPath) -> bool:
    """By its own name or its folder's, unless that holds more, as `images_and_masks` does."""
    mixed = {"and", "with"} & set(words(path.parent.name))
    return speaks_of_labels(PurePosixPath("" if mixed else path.parent.name, path.name))


def read_raster(root: Path, path: PurePosixPath) -> RasterFile | None:
    try:
        return Address(str(root / path)).read(partial(_header, path))
    except InputError:
        return None


def _header(path: PurePosixPath, file: Any) -> RasterFile:
    grid = Grid(file.crs.to_wkt() if file.crs else _UNKNOWN, file.transform, *file.shape)
    colours = tuple(colour.name for colour in file.colorinterp)
    names = tuple(file.descriptions) if all(file.descriptions) else ()
    if colours == ("red", "green", "blue") and not (names and all(map(band_in, names))):
        names = colours
    may_label = file.count == 1 and (speaks_of_labels(path) or not band_in(path.stem))
    values = _few_values(file) if may_label else None
    return RasterFile(path, grid, file.count, names, file.nodata, values)


def _few_values(file: Any) -> Counter[float] | None:
    """A glance at the middle dismisses most imagery without decoding it all."""
    middle = Window(file.width // 2, file.height // 2, _GLANCE, _GLANCE)
    if len(np.unique(file.read(1, window=middle))) > MOST_LABEL_VALUES:
        return None
    thinned = file.read(1, out_shape=tuple(min(side, _LOOK) for side in file.shape))
    values, counts = np.unique(thinned, return_counts=True)
    if len(values) > MOST_LABEL_VALUES:
        return None
    known = (math.nan if math.isnan(value) else value for value in values.tolist())  # one object
    return Counter(dict(zip(known, counts.tolist(), strict=True)))
