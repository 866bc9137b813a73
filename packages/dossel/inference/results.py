"""The maps of a finished command, as later commands find them through maps.json."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import north_up
from dossel.cube.rasters import Raster, inspect_raster, read_patch
from dossel.cube.regions import region_masks
from dossel.errors import InputError

FORMAT_VERSION = 1
INDEX = "maps.json"
MAP_FOLDERS = "maps", "probabilities", "reference"


@dataclass(frozen=True)
class MapEntry:
    name: str
    site: str
    dates: Sequence[str | None] = ()
    paired: bool = False
    tag: str | None = None
    """The region of the whole site."""
    polygons: Mapping[str, BaseGeometry] = field(default_factory=dict)
    """Regions, in the map's CRS."""

    @property
    def pair(self) -> str | None:
        return self.dates[-1] if self.paired else None


@dataclass(frozen=True)
class SavedMap:
    entry: MapEntry
    classes: Raster
    percent: Raster | None = None
    reference: Raster | None = None
    """The labels on the ground that was scored."""

    @property
    def grid(self) -> Grid:
        return north_up(self.classes.grid)

    def read(self, box: Box, layer: Raster | None = None) -> NDArray[np.uint8]:
        """Over band, row and column, with 255 for nodata. `box` may reach beyond the map."""
        layer = layer or self.classes
        patch = read_patch(layer, self.grid.part(box))
        if patch is None:
            return np.full((layer.count, *box.shape), UNLABELLED, np.uint8)
        known = (patch.values != layer.nodata) & (patch.values >= 0) & (patch.values < UNLABELLED)
        values = np.where(known, patch.values, np.uint8(UNLABELLED)).astype(np.uint8, copy=False)
        return patch.onto_target(values, UNLABELLED)

    def regions(self, box: Box) -> dict[str, NDArray[np.bool_]]:
        masks = dict(region_masks(self.entry.polygons, self.grid.part(box)))
        return masks | ({self.entry.tag: np.ones(box.shape, bool)} if self.entry.tag else {})


@dataclass(frozen=True)
class SavedMaps:
    classes: list[str]
    maps: list[SavedMap]
    model: str = ""
    seconds: Mapping[str, float] = field(default_factory=dict)
    """What training and mapping took."""


def write_index(
    folder: Path,
    entries: Sequence[MapEntry],
    classes: Sequence[str],
    model: str,
    seconds: Mapping[str, float],
) -> None:
    maps = [
        vars(entry) | {"polygons": {name: shape.wkb_hex for name, shape in entry.polygons.items()}}
        for entry in entries
    ]
    content = {"classes": classes, "model": model, "seconds": seconds, "maps": maps}
    (folder / INDEX).write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=1))


def open_maps(place: Path) -> SavedMaps:
    """From the output folder of `run` or `predict`, or from one GeoTIFF of classes."""
    if place.is_file():
        return _lone_map(place)
    try:
        index = json.loads((place / INDEX).read_bytes())
        if (version := index["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{place / INDEX} has format {version}. Upgrade Dossel.")
        maps = [_saved(place, entry) for entry in index["maps"]]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{place} has no sound {INDEX}. Give the --out folder of `dossel run` or `predict`."
        ) from None
    if not maps:
        raise InputError(
            f"{place} has no maps, as its run had no test ground. Use `dossel predict`."
        )
    return SavedMaps(index["classes"], maps, index["model"], index["seconds"])


def _saved(folder: Path, stored: dict[str, Any]) -> SavedMap:
    polygons = {name: shapely.from_wkb(shape) for name, shape in stored["polygons"].items()}
    entry = replace(MapEntry(**stored), polygons=polygons)
    classes, *others = (folder / kind / f"{entry.name}.tif" for kind in MAP_FOLDERS)
    optional = (inspect_raster(path, None) if path.exists() else None for path in others)
    return SavedMap(entry, inspect_raster(classes, None), *optional)


def _lone_map(path: Path) -> SavedMaps:
    """Another program's map names no classes, so they are called by their values."""
    raster = inspect_raster(path, None)
    if raster.count != 1 or raster.dtype.kind == "f":
        raise InputError(
            f"{path} has {raster.count} bands of {raster.dtype}. Give a map with one band of "
            "whole-numbered classes, 0 being the background."
        )
    saved, tags = (
        SavedMap(MapEntry(path.stem, path.stem), raster),
        raster.path.read(lambda f: f.tags()),
    )
    names = [tags[f"CLASS_{n}"] for n in range(UNLABELLED) if f"CLASS_{n}" in tags]
    if not names:
        blocks = (saved.read(box) for box in saved.grid.box.divide(1024, 8192))
        highest = max(int(block[block != UNLABELLED].max(initial=1)) for block in blocks)
        names = [str(value) for value in range(highest + 1)]
    return SavedMaps(names, [saved])
