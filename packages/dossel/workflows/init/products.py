"""Landsat and Sentinel-2 downloads, which keep the names that their agencies gave them."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from dossel.config.imagery import Imagery
from dossel.cube.files import all_matches
from dossel.cube.ground import LON_LAT, outline
from dossel.cube.scenes.products import Downloads
from dossel.cube.scenes.scene import Scene
from dossel.cube.scenes.sensors import find_sensor, sensors_by_product
from dossel.errors import InputError
from dossel.workflows.init.draft import Draft
from dossel.workflows.init.files import RASTERS
from dossel.workflows.init.takes import Place, Take

_BANDS = ["blue", "green", "red", "nir", "swir1", "swir2"]
_LEVEL_1: dict[str, Any] = {
    "bands": {band: f"B{number}" for number, band in enumerate(_BANDS, start=2)},
    "scale": 0.00002,
    "offset": -0.1,
}
_SCENE = r"_(?P<tile>\d{6})_\d{8}"
_SENSORS: dict[str, Any] = {
    **sensors_by_product(),
    rf"L[CO]08_L1..{_SCENE}_\d{{8}}_01": _LEVEL_1
    | {
        "qa": {
            "band": "BQA",
            "fill": {"bits": 0},
            "mask": [{"bits": 4}, {"bits": [7, 8], "values": 3}],
        }
    },
    rf"L[CO]0[89]_L1..{_SCENE}_\d{{8}}_02": _LEVEL_1
    | {"qa": {"band": "QA_PIXEL", "fill": {"bits": 0}, "mask": {"bits": [1, 2, 3, 4]}}},
}
"""By how a product's name starts, its `data.sensor`."""


@dataclass(frozen=True)
class Products:
    sensor: Any
    places: list[Place]
    others: list[PurePosixPath]
    """The files that belong to no product."""


def find_products(draft: Draft, files: Sequence[PurePosixPath]) -> Products | None:
    """Of the sensor that has most."""
    tiles: dict[str, dict[str, str]] = defaultdict(dict)
    others = []
    for file in files:
        if found := _product_of(file):
            tiles[found[0]][found[1]] = found[2]
        else:
            others.append(file)
    if not tiles:
        return None
    kind = max(tiles, key=lambda kind: len(tiles[kind]))
    for pattern in (pattern for other in tiles.keys() - {kind} for pattern in tiles[other]):
        draft.leave_out(pattern, "for being of another sensor than most")

    sensor, patterns = _SENSORS[kind], list(tiles[kind])
    bands = max((_bands_of(draft, sensor, pattern) for pattern in patterns[:3]), key=len) or _BANDS
    by_tile: dict[str, dict[str, Take]] = defaultdict(dict)
    for pattern, tile in tiles[kind].items():
        try:
            scene = _scenes(draft, sensor, bands, pattern)[0]
        except InputError as error:
            draft.remark(f"Left out: {error}")
            continue
        day, footprint = str(scene.day), outline(scene.grid, LON_LAT)
        take = Take(PurePosixPath(pattern), [], tuple(bands), footprint, day)
        by_tile[tile].setdefault(day, take).patterns.append(pattern)
    places = [
        Place(tile, [takes[day] for day in sorted(takes)], "the dates in the names")
        for tile, takes in sorted(by_tile.items())
    ]
    return Products(sensor, places, others) if places else None


def _product_of(file: PurePosixPath) -> tuple[str, str, str] | None:
    """Its kind, the entry of `images` that stands for it, and its tile."""
    for depth, part in enumerate(file.parts):
        for kind in _SENSORS:
            if named := re.match(kind, part):
                home = PurePosixPath(*file.parts[: depth + 1])
                if home != file or file.suffix.lower() in (".tar", ".zip"):
                    return kind, str(home), named["tile"]
                if file.suffix.lower() in RASTERS:
                    return kind, f"{glob.escape(str(file.with_name(named[0])))}*", named["tile"]
    return None


def _bands_of(draft: Draft, sensor: Any, pattern: str) -> list[str]:
    present = []
    for band in _BANDS:
        with suppress(InputError):
            _scenes(draft, sensor, [band], pattern)
            present.append(band)
    return present


def _scenes(draft: Draft, sensor: Any, bands: list[str], pattern: str) -> list[Scene]:
    facts = find_sensor(Imagery.model_validate({"sensor": sensor, "bands": bands}))
    paths = all_matches([pattern], draft.root, pattern, folders=True)
    return Downloads(facts, bands, bands, None).scenes(paths, pattern)
