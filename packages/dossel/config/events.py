"""What the file given to `dossel events` may hold."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from dossel.config.imagery import Imagery
from dossel.config.labels import Label
from dossel.config.places import AnyArea, Regions
from dossel.config.schema import Compute, Document
from dossel.config.values import FileName, Number, OneOrMore, Patterns, Section, Text, short_for

MAX_TILES = 20_000

Codes = dict[Text, Annotated[list[Number], OneOrMore]]


class Drivers(Section):
    file: Text
    """A raster of drivers. A plain path stands for this key."""
    classes: Codes = {
        "commodity": [1],
        "shifting agriculture": [2],
        "forestry": [3],
        "wildfire": [4],
        "urbanisation": [5],
    }
    """Each driver's values. The default is the legend of Curtis et al. 2018."""


class Feature(Section):
    raster: Patterns | None = None
    """A raster, or its tiles. A plain path stands for this key."""
    band: int = Field(1, ge=1)
    """The band to read, counted from 1."""
    nodata: float | None = None
    """The raster's fill value, where its tag is absent or wrong."""
    classes: Codes = {}
    """Makes the raster one of classes, whose shares are the features."""
    table: Patterns | None = None
    """CSV files of points, such as FIRMS's fires."""
    columns: Annotated[list[Text], OneOrMore] = []
    """The table's columns to aggregate. The points are always counted."""
    latitude: Text = "latitude"
    """The table's column of latitudes."""
    longitude: Text = "longitude"
    """The table's column of longitudes."""
    date: Text | None = None
    """The table's column of dates. With it, only points of an event's own year count."""

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        if self.one_of("raster", "table") == "raster":
            self.refuse(["columns", "latitude", "longitude", "date"], "with `raster`")
        else:
            self.refuse(["band", "nodata", "classes"], "with `table`")
        return self


class Tiles(Section):
    images: Patterns | None = None
    """Downloaded products to take scenes from. Without them, `data.catalogue` is searched."""
    size_km: float = Field(10, gt=0, le=100)
    """The side of the tile around each event."""
    years: int = Field(4, ge=1, le=50)
    """How many of the years after the loss get a composite."""
    largest: int | None = Field(None, ge=1, le=MAX_TILES)
    """Only this many events get a tile, the largest first. By default, all."""


class Events(Section):
    loss: Label
    """A `gfc` or `prodes` entry, as in a site's `labels`. Its `period` picks years."""
    area: AnyArea | None = None
    """As a site's `area`. By default, the whole map."""
    min_pixels: int = Field(3, ge=1)
    """The fewest touching pixels, lost in one year, that make an event."""
    regions: Regions | None = None
    """Polygons that give each event its region."""
    region: Text | None = None
    """The region of events that lie in no such polygon."""
    drivers: Annotated[Drivers, short_for("file")] | None = None
    """A map that gives each event its label."""
    features: dict[FileName, Annotated[Feature, short_for("raster")]] = {}
    """Rasters and point tables by name, aggregated over 1 and 10 km around each event."""
    tiles: Tiles | None = None
    """Builds a cube around each event, from the imagery that `data` describes."""

    @model_validator(mode="after")
    def _loss_has_years(self) -> Self:
        if self.loss.kind not in ("gfc", "prodes"):
            raise ValueError(f"`loss` has `{self.loss.kind}`. Give it `gfc` or `prodes`")
        return self


class EventPipeline(Document):
    events: Events
    data: Imagery | None = None
    compute: Compute = Compute()

    @model_validator(mode="after")
    def _tiles_have_imagery(self) -> Self:
        tiles, data = self.events.tiles, self.data
        if tiles and not (data and data.sensor and (tiles.images or data.catalogue)):
            raise ValueError(
                "events.tiles needs data.sensor and data.bands, and either data.catalogue or "
                "events.tiles.images. Add them"
            )
        if data and not tiles:
            raise ValueError(
                "`data` has no effect without events.tiles. Add `tiles: {}` to `events`"
            )
        if data and tiles and tiles.images:
            data.refuse(["catalogue"], "beside events.tiles.images")
        if data:
            data.composite.refuse(["every", "period"], "on tiles, which get a date for each year")
        return self
