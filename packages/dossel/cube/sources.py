"""Finds all that goes into a site's cube, and checks that it belongs together."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from shapely.geometry.base import BaseGeometry

from dossel.config.imagery import INDICES
from dossel.config.schema import Data, Site
from dossel.config.values import Period
from dossel.cube.area import Ground, at_resolution, find_ground
from dossel.cube.files import band_files
from dossel.cube.grid import Grid
from dossel.cube.ground import aligned_box, covering_box, north_up, place_name
from dossel.cube.imagery import FileDate, stored_band
from dossel.cube.indices import index_band
from dossel.cube.labels.sources import LabelFinder, LabelSet
from dossel.cube.layers import LayerDate, find_layer
from dossel.cube.rasters import Raster, inspect_raster, parse_crs
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.scenes.selection import Archive
from dossel.cube.store.folders import Folder
from dossel.cube.store.layout import Band, Cube, date_part, label_part
from dossel.errors import InputError
from dossel.fingerprints import fingerprint
from dossel.parallel import Threads


@dataclass(frozen=True)
class DateSources:
    imagery: FileDate | SceneDate
    layers: list[LayerDate]
    indices: list[str]

    def identity(self) -> tuple[object, object]:
        return self.imagery.identity(), [layer.identity() for layer in self.layers]


@dataclass(frozen=True)
class SiteSources:
    """Everything that decides what a site's cube holds."""

    name: str
    grid: Grid
    outline: BaseGeometry | None
    """Of the area of interest, in the grid's CRS."""
    bands: list[Band]
    """The imagery's, then the layers, then the indices."""
    dates: list[DateSources]
    periods: list[Period] | None
    paired: bool
    labels: dict[int | None, LabelSet]
    """By the position of each pair's later date, or under None where dates are stacked."""
    classes: dict[str, list[int | float | str]]

    @property
    def sample_dates(self) -> int:
        return 2 if self.paired else len(self.dates)

    @property
    def first_input(self) -> str:
        imagery = self.dates[0].imagery
        return (
            imagery.scenes[0].name if isinstance(imagery, SceneDate) else str(imagery.files[0].path)
        )

    @property
    def files(self) -> list[Path]:
        """The plain rasters, which a result must not overwrite."""
        rasters = [file for labels in self.labels.values() for file in labels.rasters]
        for date in self.dates:
            for source in date.imagery, *date.layers:
                rasters += [] if isinstance(source, SceneDate) else source.files
        return [path for raster in rasters for path in raster.files]

    @property
    def local_files(self) -> set[Path]:
        """What a process must find on its own machine to build the cube."""
        composites = (date.imagery for date in self.dates if isinstance(date.imagery, SceneDate))
        addresses = (a for one in composites for scene in one.scenes for a in scene.files.values())
        return {*self.files, *(address.on_disk for address in addresses if not address.remote)}

    def cube(self, folder: Folder) -> Cube:
        """The handle that the cube will have. Its fingerprints take a pass over plain files."""
        layout = self.grid, self.bands, self.outline and self.outline.wkb_hex
        contents = Threads()(DateSources.identity, self.dates)
        parts = {
            date_part(time): fingerprint([layout, day, *content])
            for time, (day, content) in enumerate(zip(self.days, contents, strict=True))
        }
        for time, labels in self.labels.items():
            ends = (0, len(self.dates) - 1) if time is None else (time - 1, time)
            imagery = [parts[date_part(end)] for end in ends if labels.follows_imagery]
            identity = [layout, list(self.classes), labels.identity(), imagery]
            parts[label_part(time)] = fingerprint(identity)
        return self.handle(folder, parts)

    @property
    def days(self) -> list[str | None]:
        return [
            str(self.periods[t].first) if self.periods else None for t in range(len(self.dates))
        ]

    def handle(self, folder: Folder, parts: dict[str, str]) -> Cube:
        return Cube(
            site=self.name,
            folder=folder,
            grid=self.grid,
            bands=tuple(self.bands),
            all_dates=tuple(self.days),
            classes=tuple(self.classes),
            paired=self.paired,
            counted=isinstance(self.dates[0].imagery, SceneDate),
            parts=parts,
        )


class SourceFinder:
    """With `only`, other bands are left out, and have no say in the grid or in what is valid."""

    def __init__(self, data: Data, folder: Path, only: Sequence[str] | None = None) -> None:
        self._data, self._folder, self._crs = data, folder, parse_crs(data.crs)
        self._only = only and {name.lower() for name in only}
        self._indices = [index for index in data.indices if self._wanted(index)]
        behind = {band for index in self._indices for band in INDICES[index]}
        if any(label.dnbr for site in data.sites for label in site.labels or ()):
            behind |= {*INDICES["nbr"], "green"}
        bands = [band for band in data.bands if self._wanted(band) or band.lower() in behind]
        self._bands = bands or data.bands[:1]  # something must give the grid
        self._archive = Archive(data, self._bands, folder) if data.sensor else None

    @property
    def unused_offsets(self) -> list[str]:
        """The keys of data.scene_offsets that have fitted no scene so far."""
        return sorted(self._archive.unused_offsets) if self._archive else []

    def _wanted(self, name: str) -> bool:
        return not self._only or name.lower() in self._only

    def find(self, site: Site) -> SiteSources:
        data, owner = self._data, f"Site {site.name}"
        ground = (
            find_ground(site.area, self._folder, self._crs, f"{owner}: area") if site.area else None
        )
        images: Sequence[FileDate | SceneDate]
        if self._archive:
            chosen = self._archive.select(site, ground)
            grid, outline, images = chosen.grid, chosen.outline, chosen.dates
            periods: list[Period] | None = chosen.periods
            bands = [self._archive.sensor.stored(name) for name in self._bands]
        else:
            dates = [self._plain_date(patterns, owner) for patterns in site.images or ()]
            images = dates
            grid, outline = self._plain_grid([f for d in dates for f in d.files], ground, owner)
            periods = site.dates
            origins = zip(*(date.origins for date in dates), strict=True)
            bands = list(map(stored_band, self._bands, origins))
        layers = [
            find_layer(name, layer, len(images), grid, self._folder, self._crs, owner)
            for name, layer in (data.layers | site.layers).items()
            if self._wanted(name)
        ]
        labels = self._labels(site, grid, periods, images)
        return SiteSources(
            name=site.name,
            grid=grid,
            outline=outline,
            bands=[*bands, *(band for band, _ in layers), *map(index_band, self._indices)],
            dates=[
                DateSources(images[time], [by_date[time] for _, by_date in layers], self._indices)
                for time in range(len(images))
            ],
            periods=periods,
            paired=bool(data.pairs),
            labels=labels,
            classes=data.classes if labels and data.classes else {},
        )

    def _plain_date(self, patterns: Sequence[str], owner: str) -> FileDate:
        data = self._data
        paths = [p for one in patterns for p in band_files(one, self._folder, owner, data.bands)]
        files = [self._as_stated(inspect_raster(path, self._crs)) for path in paths]
        if sum(file.count for file in files) > len(data.bands):
            files = [file.with_alpha_as_mask() for file in files]
        if (found := sum(file.count for file in files)) != len(data.bands):
            listing = ", ".join(f"{file.path.name} ({file.count})" for file in files[:20])
            raise InputError(
                f"{owner}: data.bands names {len(data.bands)} bands, but one date's files in "
                f"{paths[0].parent} hold {found}: {listing}. Name every band in data.bands, and "
                "give `images` one entry for each date that matches just that date's files."
            )
        kept = (band in self._bands for band in data.bands)
        files = [file.keeping(list(islice(kept, file.count))) for file in files]
        return FileDate([file for file in files if file.count], data.resampling == "bilinear")

    def _as_stated(self, file: Raster) -> Raster:
        data = self._data
        return replace(
            file,
            nodata=file.nodata if data.nodata is None else data.nodata,
            scales=file.scales if data.scale is None else (data.scale,) * file.count,
            offsets=file.offsets if data.offset is None else (data.offset,) * file.count,
        )

    def _plain_grid(
        self, files: Sequence[Raster], ground: Ground | None, owner: str
    ) -> tuple[Grid, BaseGeometry | None]:
        """The commonest of the finest grids, so that the fewest pixels are resampled."""
        finest = min(file.pixel_metres for file in files)
        votes: Counter[Grid] = Counter()
        for file in files:
            if file.pixel_metres < finest * 1.05:
                votes[file.grid] += file.count
        grid = at_resolution(north_up(votes.most_common(1)[0][0]), self._data.resolution, owner)
        outline, other = None, "the site's other imagery"
        if ground:
            over, outline = ground.laid_on(grid, owner)
            shared = (box := aligned_box(grid, over)) and box.intersection(grid.box)
            grid, other = grid.part(shared) if shared else over, "the site's area"
        for file in files:
            if not covering_box(file.grid, grid):
                raise InputError(
                    f"{owner}: {file.path} does not overlap {other}. It lies at "
                    f"{place_name(file.grid)} and the site at {place_name(grid)}. Check that it "
                    "belongs to this site and that its CRS is right."
                )
        return grid, outline

    def _labels(
        self,
        site: Site,
        grid: Grid,
        periods: list[Period] | None,
        images: Sequence[FileDate | SceneDate],
    ) -> dict[int | None, LabelSet]:
        data, dates = self._data, len(images)
        if data.pairs and not (periods and dates > 1):
            raise InputError(
                f"Site {site.name}: data.pairs needs two dates or more, each of them known. Give "
                "`images` as a mapping by date, as in {2017-07-18: a.tif, 2018-07-21: b.tif}."
            )
        if not (site.labels and data.classes):
            return {}
        own = {file.grid for date in images if isinstance(date, FileDate) for file in date.files}
        shared = own.pop() if len(own) == 1 else None
        finder = LabelFinder(site, data.classes, grid, self._folder, self._crs, shared)
        if data.pairs and periods:
            return dict(finder.by_pair(periods).items())
        return {None: finder.stacked(periods, dates)}
