"""One satellite product, as far as its name and metadata tell."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from dossel.cube.addresses import Address
from dossel.cube.grid import Grid
from dossel.cube.rasters import Raster
from dossel.cube.scenes.tiles import TiledFile

_FIRST_BASELINE_WITH_OFFSET = 4.0


@dataclass(frozen=True)
class Scene:
    name: str
    platform: str
    day: date
    """By the sun at the scene, so that midnight in Greenwich does not divide a pass."""
    cloud: float | None
    """In percent."""
    offset: float
    """What its pixels need, beside the sensor's scale, to be reflectance."""
    files: dict[str, Address] = field(repr=False)
    grid: Grid = field(repr=False)
    """Of its finest band among those that are wanted."""
    version: object = field(repr=False)
    """Changes when its pixels do."""
    sizes: dict[str, int] = field(repr=False)
    """Each file's bytes, or those of its pixels where no size is known."""
    processed: str = ""
    """Sorts its duplicates from oldest to newest."""
    collection: str = ""
    fault: str | None = None
    """Why it cannot be read, which matters only if it is chosen."""
    checks: tuple[Callable[[], None], ...] = field(default=(), repr=False)
    """Each raises an error if one of its files is damaged."""
    rasters: dict[str, Raster] = field(default_factory=dict, repr=False)
    """The files' headers, where they have been read already."""
    tiled: dict[str, TiledFile] = field(default_factory=dict, repr=False)
    """Those that can be decoded directly."""

    @property
    def requester_pays(self) -> bool:
        return any(file.requester_pays for file in self.files.values())

    @property
    def overpass(self) -> tuple[str, date]:
        """Scenes of one pass are one observation: neighbouring tiles, parts, or duplicates."""
        return self.platform, self.day


def solar_day(moment: datetime, longitude: float) -> date:
    return (moment + timedelta(hours=longitude / 15)).date()


def sentinel_offset(baseline: float) -> float:
    """Reprocessed old scenes carry the offset too, so the date of a scene says nothing."""
    return -0.1 if baseline >= _FIRST_BASELINE_WITH_OFFSET else 0.0


def offset_by_name(product: str) -> float:
    """NaN where the name holds no baseline, which data.scene_offsets must then settle."""
    named = re.search(r"_N(\d{4})_", product)
    return sentinel_offset(int(named[1]) / 100) if named else math.nan
