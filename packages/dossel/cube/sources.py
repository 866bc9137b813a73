"""Finds a site's files, checks that they belong together, and chooses their common grid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import chain, compress, islice
from pathlib import Path

from pyproj import CRS
from pyproj.exceptions import CRSError

from dossel.config.schema import Data, Site
from dossel.cube.files import band_files, matches
from dossel.cube.grid import Grid
from dossel.cube.ground import covering_box, north_up, place_name
from dossel.cube.rasters import Raster, inspect_raster
from dossel.errors import InputError
from dossel.fingerprints import file_fingerprint, fingerprint

MAX_LABEL_FINENESS = 16


@dataclass(frozen=True)
class SiteSources:
    """Everything that decides what a site's cube holds."""

    name: str
    grid: Grid
    bands: list[str]
    images: list[list[Raster]]
    """The files of each date."""
    dates: list[date] | None
    labels: list[Raster]
    classes: dict[str, list[int | float]]

    @property
    def files(self) -> list[Path]:
        return [path for raster in chain(*self.images, self.labels) for path in raster.files]

    def fingerprint(self) -> str:
        def identity(raster: Raster) -> object:
            return (
                [file_fingerprint(file) for file in raster.files],
                raster.indexes,
                raster.grid,
                raster.nodata,
                raster.scales,
                raster.offsets,
            )

        images = [[identity(raster) for raster in files] for files in self.images]
        labels = [identity(raster) for raster in self.labels]
        return fingerprint([self.bands, self.dates, images, labels, self.classes])


def find_sources(
    site: Site, data: Data, folder: Path, only: Sequence[str] | None = None
) -> SiteSources:
    """With `only`, other bands are left out, and have no say in the grid or in what is valid."""
    wanted = {band.lower() for band in only or data.bands}
    kept = [band.lower() in wanted for band in data.bands]
    crs = _assumed_crs(data)
    images = []
    for patterns in site.images:
        paths = [p for pattern in patterns for p in band_files(pattern, folder, site, data.bands)]
        files = [inspect_raster(path, crs) for path in paths]
        if data.nodata is not None:
            files = [replace(file, nodata=data.nodata) for file in files]
        if sum(file.count for file in files) > len(data.bands):
            files = [file.with_alpha_as_mask() for file in files]
        _check_band_count(site, data.bands, files)
        flags = iter(kept)
        files = [file.keeping(list(islice(flags, file.count))) for file in files]
        images.append([file for file in files if file.count])
    grid = _common_grid([file for files in images for file in files])
    for files in images:
        for file in files:
            _check_overlap(site, [file], grid, "the site's other imagery")
    labels = []
    if site.labels and data.classes:
        paths = [path for pattern in site.labels for path in matches(pattern, folder, site)]
        labels = [inspect_raster(path, crs) for path in paths]
        _check_labels(site, labels, grid, min(f.pixel_metres for fs in images for f in fs))
    classes = data.classes if labels and data.classes else {}
    return SiteSources(
        site.name, grid, list(compress(data.bands, kept)), images, site.dates, labels, classes
    )


def _assumed_crs(data: Data) -> str | None:
    try:
        return CRS(data.crs).to_wkt() if data.crs else None
    except CRSError:
        raise InputError(
            f"data.crs: '{data.crs}' is no known CRS. Write it as EPSG:32722."
        ) from None


def _check_band_count(site: Site, bands: Sequence[str], files: Sequence[Raster]) -> None:
    found = sum(file.count for file in files)
    if found != len(bands):
        listing = ", ".join(f"{file.path.name} ({file.count})" for file in files[:20])
        raise InputError(
            f"Site {site.name}: data.bands names {len(bands)} bands, but one date's files in "
            f"{files[0].path.parent} hold {found}: {listing}. Name every band in data.bands, and "
            "give `images` one entry for each date that matches just that date's files."
        )


def _common_grid(files: Sequence[Raster]) -> Grid:
    """The commonest of the finest grids, so that the fewest pixels are resampled."""
    finest = min(file.pixel_metres for file in files)
    votes: Counter[Grid] = Counter()
    for file in files:
        if file.pixel_metres < finest * 1.05:
            votes[file.grid] += file.count
    return north_up(votes.most_common(1)[0][0])


def _check_overlap(site: Site, files: Sequence[Raster], grid: Grid, other: str) -> None:
    if not any(covering_box(file.grid, grid) for file in files):
        raise InputError(
            f"Site {site.name}: {files[0].path} does not overlap {other}. It lies at "
            f"{place_name(files[0].grid)} and the imagery at {place_name(grid)}. Check that it "
            "belongs to this site and that its CRS is right."
        )


def _check_labels(site: Site, labels: Sequence[Raster], grid: Grid, image_metres: float) -> None:
    _check_overlap(site, labels, grid, "the imagery that it should label")
    for file in labels:
        if file.count != 1:
            raise InputError(
                f"Site {site.name}: the labels {file.path} have {file.count} bands. "
                "Give a raster with one band of class values."
            )
        if file.pixel_metres * MAX_LABEL_FINENESS < image_metres:
            raise InputError(
                f"Site {site.name}: {file.path} has pixels of {file.pixel_metres:.2g} m, "
                f"over {MAX_LABEL_FINENESS} times finer than the imagery's {image_metres:.0f} m. "
                "Coarsen the labels with `gdalwarp -r mode`."
            )
