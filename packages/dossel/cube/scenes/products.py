"""Finds scenes among downloads: product folders, SAFE folders, .tar and .zip files, loose bands."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from pathlib import Path, PurePosixPath

from dossel.cube.addresses import Address
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, outline
from dossel.cube.rasters import inspect_raster
from dossel.cube.scenes.archives import Download, files_under, safe_checks
from dossel.cube.scenes.scene import Scene, offset_by_name, sentinel_offset, solar_day
from dossel.cube.scenes.sensors import QA, SensorFacts
from dossel.errors import InputError
from dossel.fingerprints import file_stamp

_RASTERS = ".tif", ".tiff", ".jp2"


@dataclass
class _Product:
    home: PurePosixPath
    prefix: str
    files: list[tuple[str, Download]] = field(default_factory=list)
    """Each with what its name ends in."""

    @property
    def name(self) -> str:
        """A folder often has the whole name where its files have a part."""
        folder = re.sub(r"(?i)(\.(safe|tar|zip))+$", "", self.home.name)
        whole = folder.startswith(self.prefix) or self.home.suffix.upper() == ".SAFE"
        return folder if whole or (_day_in(folder) and not _day_in(self.prefix)) else self.prefix


class Downloads:
    """Remembers what it has found, as many sites often share the same downloads."""

    def __init__(
        self,
        sensor: SensorFacts,
        bands: Sequence[str],
        shown: Sequence[str],
        assumed_crs: str | None,
    ) -> None:
        """Of the `bands` that are read, those `shown` in the cube decide its grid."""
        self._sensor, self._bands, self._shown, self._crs = sensor, bands, shown, assumed_crs
        self._found: dict[tuple[Path, ...], list[Scene]] = {}
        endings = {
            re.escape(name)
            for platform in ["", *sensor.platforms]
            for names in sensor.file_names(platform).values()
            for name in names
        }
        choices = "|".join(sorted(endings, key=len, reverse=True))
        self._band_file = re.compile(rf"(?i)(?!MSK_|\._)(?:(.*?)[-_.])??({choices})(?:_\d+m)?")

    def scenes(self, paths: Sequence[Path], owner: str, day: date | None = None) -> list[Scene]:
        """`day` serves products whose names hold no date."""
        if tuple(paths) not in self._found:
            files = {file.place: file for path in paths for file in files_under(path)}
            products = self._products(files)
            if not products:
                known = ", ".join(n[0] for n in self._sensor.file_names("").values())
                raise InputError(
                    f"{owner}: {paths[0]} holds no product of {self._sensor.name}, whose files' "
                    f"names end in {known}. Check data.sensor and the processing level."
                )
            self._found[tuple(paths)] = [self._scene(one, files, day) for one in products]
        return self._found[tuple(paths)]

    def _products(self, files: dict[PurePosixPath, Download]) -> list[_Product]:
        products: dict[tuple[PurePosixPath, str], _Product] = {}
        for place in sorted(files):  # 10m sorts before 20m and 60m
            named = self._band_file.fullmatch(place.stem)
            if named and place.suffix.lower() in _RASTERS:
                safe = (folder for folder in place.parents if folder.suffix.upper() == ".SAFE")
                key = next(safe, place.parent), named[1] or ""
                products.setdefault(key, _Product(*key)).files.append((named[2], files[place]))
        return list(products.values())

    def _scene(
        self, product: _Product, files: dict[PurePosixPath, Download], day: date | None
    ) -> Scene:
        sensor, name = self._sensor, product.name
        platform = sensor.platform_of(name) or sensor.platform_of(product.home.name)
        if not platform and any(facts.bands for facts in sensor.platforms.values()):
            raise InputError(
                f"{product.home / product.prefix}: the name does not tell the satellite, and band "
                "numbers differ between them. Restore the names that start with LC08 or the like."
            )
        chosen = self._band_files(product, platform)
        addresses = {band: Address(file.href, alone=True) for band, file in chosen.items()}
        rasters = {band: inspect_raster(place, self._crs) for band, place in addresses.items()}
        sizes = {band: round(raster.pixel_metres, 1) for band, raster in rasters.items()}
        grid = rasters[min(sizes, key=lambda band: (band not in self._shown, sizes[band]))].grid
        beside = f"{product.prefix}_MTL.txt", f"{product.prefix}_MTL.xml", "MTD_MSIL2A.xml"
        found = (files.get(product.home / metadata) for metadata in beside)
        text = next((file.text() for file in found if file), "")
        day = _solar_day(name, text, grid) or day
        if day is None:
            raise InputError(
                f"{product.home / product.prefix}: the name holds no date such as 20190801. "
                "Give the site's `images` as a mapping by date."
            )
        cloud = _value(text, "CLOUD_COVER|Cloud_Coverage_Assessment")
        return Scene(
            name=name,
            platform=platform,
            day=day,
            cloud=cloud if cloud is not None and cloud >= 0 else None,
            offset=_sentinel_offset(name, text) if sensor.offset_probe else sensor.offset,
            files=addresses,
            rasters=rasters,
            tiled={band: tiled for band, file in chosen.items() if (tiled := file.tiled())},
            grid=grid,
            version={band: file_stamp(file.on_disk) for band, file in chosen.items()},
            sizes={band: file.size for band, file in chosen.items()},
            checks=safe_checks(files.get(product.home / "manifest.safe"), list(chosen.values())),
            processed="".join(re.findall(r"(?<!\d)\d{8}(?:T\d{6})?", name)[-1:]),
        )

    def _band_files(self, product: _Product, platform: str) -> dict[str, Download]:
        by_ending = defaultdict(list)
        for ending, file in product.files:
            by_ending[ending.lower()].append(file)
        chosen, names = {}, self._sensor.file_names(platform)
        for band in (band for band in [*self._bands, QA] if band in names):
            if found := [file for name in names[band] for file in by_ending[name.lower()]]:
                chosen[band] = found[0]
            else:
                raise InputError(
                    f"{product.home}: the product {product.name} has no {names[band][0]} file, "
                    f"which holds {'the cloud mask' if band == QA else band}. Download it, or "
                    "check data.sensor and the processing level."
                )
        return chosen


def _value(metadata: str, keys: str) -> float | None:
    """From `KEY = 1.5` or `<KEY unit="none">1.5</KEY>`."""
    found = re.search(rf"\b(?:{keys})(?: *= *|(?: [^<>]*)?>\s*)(-?\d+\.?\d*)", metadata)
    return float(found[1]) if found else None


def _day_in(name: str) -> date | None:
    for digits in re.findall(r"(?<!\d)((?:19|20)\d\d-?\d\d-?\d\d)(?!\d)", name):
        with suppress(ValueError):
            return date.fromisoformat(digits)
    return None


def _solar_day(name: str, metadata: str, grid: Grid) -> date | None:
    day = _day_in(name)
    clock = re.search(r"\d{8}T(\d\d)(\d\d)", name) or re.search(
        r"SCENE_CENTER_TIME\W+(\d\d):(\d\d)", metadata
    )
    if not (day and clock):
        return day
    longitude = outline(grid.part(grid.box._replace(height=1, width=1)), LON_LAT).bounds[0]
    return solar_day(datetime.combine(day, time(int(clock[1]), int(clock[2]))), longitude)


def _sentinel_offset(name: str, metadata: str) -> float:
    if (offset := _value(metadata, "BOA_ADD_OFFSET")) is not None:
        return offset / (_value(metadata, "BOA_QUANTIFICATION_VALUE") or 10_000)
    if (baseline := _value(metadata, "PROCESSING_BASELINE")) is not None:
        return sentinel_offset(baseline)
    return offset_by_name(name)
