"""The maps of a finished command, as later commands find them through maps.json."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.config.labels import MAX_CLASSES
from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import LON_LAT, north_up, outline
from dossel.cube.rasters import Patch, Raster, inspect_raster, read_patch
from dossel.cube.regions import region_masks
from dossel.cube.store.folders import Folder
from dossel.errors import InputError

FORMAT_VERSION = 1
INDEX = "maps.json"
MAP_FOLDERS = "maps", "probabilities", "reference"


def has_data(patch: Patch, raster: Raster) -> NDArray[np.bool_]:
    given: NDArray[np.bool_] = patch.values != raster.nodata
    return given if patch.masked is None else given & ~patch.masked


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
    scored: bool = False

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
    earlier: Sequence["SavedMap"] = ()
    """Maps of the same time, to which any ground that they share with it belongs."""

    @property
    def grid(self) -> Grid:
        return north_up(self.classes.grid)

    def read(self, target: Grid, layer: Raster | None = None) -> NDArray[np.uint8]:
        """Over band, row and column, with 255 for nodata."""
        layer = layer or self.classes
        patch = read_patch(layer, target)
        if patch is None:
            return np.full((layer.count, *target.box.shape), UNLABELLED, np.uint8)
        values = np.where(
            has_data(patch, layer), patch.values.astype(np.uint8), np.uint8(UNLABELLED)
        )
        return patch.onto_target(values, UNLABELLED)

    def own_classes(self, box: Box) -> NDArray[np.uint8]:
        """`box` may reach beyond the map."""
        classes: NDArray[np.uint8] = self.read(self.grid.part(box))[0]
        for other in self.earlier:
            classes[other.read(self.grid.part(box))[0] != UNLABELLED] = UNLABELLED
        return classes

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
    notes: Sequence[str] = ()
    """The cautions of their report."""

    def apart(self) -> list[SavedMap]:
        """The maps, with ground that two sites show at the same time given to the first."""
        grounds = [outline(one.grid, LON_LAT) for one in self.maps]
        earlier: list[list[SavedMap]] = [[] for _ in self.maps]
        for first, second in shapely.STRtree(grounds).query(grounds, "intersects").T.tolist():
            shared = grounds[first].intersection(grounds[second]).area / grounds[second].area
            one, other = self.maps[first].entry, self.maps[second].entry
            if (
                first < second
                and one.site != other.site
                and shared > 1e-4
                and _same_time(one, other)
            ):
                earlier[second].append(self.maps[first])
        return [replace(one, earlier=own) for one, own in zip(self.maps, earlier, strict=True)]


def _same_time(one: MapEntry, other: MapEntry) -> bool:
    """Whether two maps share over half of their time. A single date stands for its year."""
    if not (one.dates and one.dates[0] and other.dates and other.dates[0]):
        raise InputError(
            f"The sites {one.site} and {other.site} overlap, and may show one time or two. Give "
            "their `images` as mappings by date, or clip them with `area`, and map them again."
        )
    spans = []
    for entry in one, other:
        first, last = (date.fromisoformat(str(entry.dates[end])).toordinal() for end in (0, -1))
        spans.append(range(first if first < last else last - 365, last))
    shared = range(max(span.start for span in spans), min(span.stop for span in spans))
    return 2 * len(shared) > min(map(len, spans))


def write_index(folder: Path, entries: Sequence[MapEntry], **facts: object) -> None:
    """`facts` are the classes, the model, its weights' fingerprint, the seconds and notes."""
    maps = [
        vars(entry) | {"polygons": {name: shape.wkb_hex for name, shape in entry.polygons.items()}}
        for entry in entries
    ]
    content = {"format_version": FORMAT_VERSION, **facts, "maps": maps}
    (folder / INDEX).write_text(json.dumps(content, indent=1))


def parse_index(content: bytes, folder: object) -> dict[str, Any]:
    try:
        index = dict(json.loads(content))
        newer = index["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} has a {INDEX} that is damaged, or not Dossel's. Move it away, or give "
            "another folder."
        ) from None
    if newer:
        raise InputError(
            f"{INDEX} of {folder} has format {index['format_version']}. Upgrade Dossel."
        )
    return index


def gather_index(staged: Path, published: Folder) -> list[str]:
    """Add the maps that the same model made earlier. Return the names of another model's."""
    if (earlier := published.read(INDEX)) is None:
        return []
    new, old = json.loads((staged / INDEX).read_bytes()), parse_index(earlier, published)
    names = {entry["name"] for entry in new["maps"]}
    left = [
        e
        for e in old["maps"]
        if e["name"] not in names and published.holds(f"maps/{e['name']}.tif")
    ]
    if old["weights"] != new["weights"]:
        return [entry["name"] for entry in left]
    (staged / INDEX).write_text(json.dumps(new | {"maps": left + new["maps"]}, indent=1))
    return []


def open_maps(place: Path) -> SavedMaps:
    """From the output folder of `run` or `predict`, or from one GeoTIFF of classes."""
    if place.is_file():
        return _lone_map(place)
    try:
        index = parse_index((place / INDEX).read_bytes(), place)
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
    return SavedMaps(index["classes"], maps, index["model"], index["seconds"], index["notes"])


def _saved(folder: Path, stored: dict[str, Any]) -> SavedMap:
    polygons = {name: shapely.from_wkb(shape) for name, shape in stored["polygons"].items()}
    entry = replace(MapEntry(**stored), polygons=polygons)
    classes, percent, labels = (folder / kind / f"{entry.name}.tif" for kind in MAP_FOLDERS)
    return SavedMap(
        entry,
        inspect_raster(classes, None),
        inspect_raster(percent, None) if percent.exists() else None,
        inspect_raster(labels, None) if entry.scored else None,
    )


def _lone_map(path: Path) -> SavedMaps:
    """Another program's map names no classes, so they are called by their values."""
    raster = inspect_raster(path, None)
    way_out = (
        f"Give one band of classes from 0, the background, to {MAX_CLASSES - 1}, "
        "and another value for nodata."
    )
    if raster.count != 1 or raster.dtype.kind == "f" or raster.nodata == 0:
        raise InputError(
            f"{path} has {raster.count} bands of {raster.dtype}, and nodata {raster.nodata}. "
            + way_out
        )
    lowest, highest = 0, 1
    for box in raster.grid.box.divide(1024, 8192):
        if patch := read_patch(raster, raster.grid.part(box)):
            values = patch.values[has_data(patch, raster)]
            lowest, highest = int(values.min(initial=lowest)), int(values.max(initial=highest))
    if lowest < 0 or highest >= MAX_CLASSES:
        raise InputError(f"{path} holds values from {lowest} to {highest}. {way_out}")
    tags = raster.path.read(lambda file: file.tags())
    names = [
        tags.get(f"CLASS_{value}", str(value))
        for value in range(MAX_CLASSES)
        if value <= highest or f"CLASS_{value}" in tags
    ]
    return SavedMaps(names, [SavedMap(MapEntry(path.stem, path.stem), raster)])
