"""Maps of the year in which forest was lost: PRODES and Global Forest Change."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray

from dossel.config.labels import Label
from dossel.cube.files import all_matches
from dossel.cube.grid import Box, Grid
from dossel.cube.labels.ranks import BACKGROUND, UNLISTED, Ranks, class_rank
from dossel.cube.labels.timing import Interval
from dossel.cube.rasters import Raster, inspect_raster, read_patch
from dossel.cube.store.layout import Cube
from dossel.errors import InputError
from dossel.fingerprints import file_stamp
from dossel.spelling import plain, unaccented

UNKNOWN = 0
"""Off the map, under cloud, or not watched."""
NO_LOSS = 1

_GFC_FIRST_YEAR = 2001
_GFC_CODES = 100
_BASE_YEARS = 2000, 2007
_FOREST_WORDS = {"forest", "floresta", "vegetacao nativa", "native vegetation", "vegetacao natural"}

type Years = NDArray[np.uint16]
"""For each pixel: a year, `NO_LOSS` or `UNKNOWN`."""


@dataclass(frozen=True)
class YearMap:
    tiles: list[Raster]
    legend: dict[int, int]
    """What each code stands for, as in `Years`."""
    first_year: int
    last_year: int
    cover: list[Raster]
    min_cover: float

    def is_base(self, year: int) -> bool:
        return not self.cover and year in self.legend.values()

    def identity(self) -> object:
        tiles = [tile.identity() for tile in [*self.tiles, *self.cover]]
        return tiles, sorted(self.legend.items()), self.min_cover

    def read(self, target: Grid) -> Years:
        table = np.full(max(self.legend) + 2, UNKNOWN, np.uint16)
        table[list(self.legend)] = list(self.legend.values())
        years = _mosaic(self.tiles, table, target)
        if self.cover:
            table = np.array([*(2 if n > self.min_cover else 1 for n in range(101)), 0], np.uint16)
            cover = _mosaic(self.cover, table, target)
            years[(cover == 1) & (years != UNKNOWN)] = NO_LOSS
            years[cover == 0] = UNKNOWN
        return years


def _mosaic(tiles: Sequence[Raster], table: NDArray[np.uint16], target: Grid) -> NDArray[np.uint16]:
    """Look each value up. The table's last entry serves all that are out of its range."""
    united = np.zeros(target.box.shape, np.uint16)
    for tile in tiles:
        if patch := read_patch(tile, target):
            codes, beyond = patch.values[0], len(table) - 1
            inside = (codes >= 0) & (codes < beyond)
            looked_up = table[np.where(inside, codes, np.intp(beyond)).astype(np.intp)]
            np.maximum(united, patch.onto_target(looked_up, 0), out=united)
    return united


def find_year_map(label: Label, folder: Path, assumed_crs: str | None, owner: str) -> YearMap:
    """From a `prodes` or `gfc` entry."""
    paths = all_matches(label.prodes or label.gfc or [], folder, owner)
    tiles = [inspect_raster(path, assumed_crs) for path in paths]
    if label.prodes:
        legend = _prodes_legend(label.legend, paths[0], folder, owner)
        years = [year for year in legend.values() if year > NO_LOSS]
        return YearMap(tiles, legend, min(years), max(years), [], 0)
    if label.cover:
        covers = all_matches(label.cover, folder, owner)
    else:
        covers = [_cover_beside(path, owner) for path in paths]
    legend = {0: NO_LOSS} | {code: 2000 + code for code in range(1, _GFC_CODES)}
    versions = [
        int(found[1]) for path in paths if (found := re.search(r"GFC-?(20\d\d)", path.name))
    ]
    stamped = zip(tiles, map(file_stamp, paths), strict=True)
    last = min(versions) if versions else max(_latest_loss(*tile, owner) for tile in stamped)
    cover = [inspect_raster(path, assumed_crs) for path in covers]
    return YearMap(tiles, legend, _GFC_FIRST_YEAR, last, cover, label.min_cover)


def _cover_beside(path: Path, owner: str) -> Path:
    cover = path.with_name(path.name.replace("lossyear", "treecover2000"))
    if cover == path or not cover.is_file():
        raise InputError(
            f"{owner}: there is no treecover2000 file beside {path}. Name it in `cover`."
        )
    return cover


@lru_cache(maxsize=64)
def _latest_loss(tile: Raster, stamp: object, owner: str) -> int:
    latest = 0
    for box in tile.grid.box.divide(2048, 8192):
        if patch := read_patch(tile, tile.grid.part(box)):
            codes: NDArray[Any] = patch.values[patch.values != tile.nodata]
            latest = max(latest, int(np.nanmax(codes, initial=0)))
    if latest >= _GFC_CODES:
        raise InputError(
            f"{owner}: {tile.path} holds the value {latest}, which is no year minus 2000. "
            "Give the `lossyear` layer in `gfc`, and tag its nodata value."
        )
    return 2000 + latest


def _prodes_legend(given: Any, raster: Path, folder: Path, owner: str) -> dict[int, int]:
    """Codes differ from one release to the next, so they are never guessed."""
    names: Mapping[Any, Any] = given
    if not isinstance(given, dict):
        names = _read_style(folder / given if given else raster.with_suffix(".qml"), owner)
    legend = {}
    for code, name in names.items():
        if not (str(code).isdecimal() and int(code) < 2**16):
            raise InputError(f"{owner}: the legend's code '{code}' must be a whole number.")
        words = re.sub(rf"^{code}\W+", "", unaccented(plain(str(name).replace("_", " "))))
        if year := re.fullmatch(r"(?:d|cleared |desmatamento )?(\d{4})", words):
            legend[int(code)] = int(year[1])
        elif words in _FOREST_WORDS:
            legend[int(code)] = NO_LOSS
    if NO_LOSS not in legend.values() or max(legend.values()) == NO_LOSS:
        raise InputError(
            f"{owner}: the legend of {raster} must name forest and a year of clearing, and names: "
            f"{', '.join(map(str, names.values()))}. Write it as in {{1: forest, 27: 2019}}."
        )
    return legend


def _read_style(path: Path, owner: str) -> dict[str, str]:
    try:
        entries = ElementTree.parse(path).iterfind(".//*[@value][@label]")
        return {entry.attrib["value"]: entry.attrib["label"] for entry in entries}
    except (OSError, ElementTree.ParseError) as error:
        raise InputError(
            f"{owner}: PRODES codes are not years, and their legend {path} cannot be read "
            f"({error}). Give the .qml file that came with the raster in `legend`, or a mapping "
            "as in {1: forest, 27: 2019}."
        ) from None


@dataclass(frozen=True)
class YearLabels:
    """The second class is the loss of some years. Loss before or after them is background."""

    map: YearMap
    years: range

    def __str__(self) -> str:
        return f"{self.map.tiles[0].path}, {self.years[0]} to {self.years[-1]}"

    @classmethod
    def of(cls, year_map: YearMap, interval: Interval, owner: str) -> "YearLabels":
        years = interval.years(owner)
        first = year_map.first_year
        if interval.is_change:  # PRODES's base years hold all earlier clearing too
            first = max([first, *(year + 1 for year in _BASE_YEARS if year_map.is_base(year))])
        elif not interval.stated:
            years = range(min(first, years[-1]), years.stop)
        if years[0] < first or years[-1] > year_map.last_year:
            raise InputError(
                f"{owner}: labels are needed for {years[0]} to {years[-1]}, but "
                f"{year_map.tiles[0].path} holds loss from {first} to "
                f"{year_map.last_year}. Give another release, or the labels a `period`."
            )
        return cls(year_map, years)

    def identity(self) -> object:
        return self.map.identity(), self.years

    def ranks(self, cube: Cube, box: Box) -> Ranks:
        table = np.full(2**16, BACKGROUND, np.uint8)
        table[UNKNOWN], table[self.years] = UNLISTED, class_rank(1)
        return table[self.map.read(cube.grid.part(box))]

    def values_found(self, site: Grid) -> str:
        return f"loss from {self.map.first_year} to {self.map.last_year}"
