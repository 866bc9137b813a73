"""Pipeline keys that say where imagery comes from and how it is prepared."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, field_validator, model_validator

from dossel.config.values import (
    AnyCase,
    Days,
    FileName,
    Name,
    Number,
    OneOrMore,
    Patterns,
    Percent,
    Positive,
    Section,
    Text,
    repeated,
    short_for,
)
from dossel.errors import without_credentials

INDICES = {"ndvi": ("nir", "red"), "nbr": ("nir", "swir2"), "ndmi": ("nir", "swir1")}
"""Each is the difference of two bands over their sum."""

_CUBE_NAMES = {"x", "y", "time", "valid", "clear", "observed", "labels", "spatial_ref", "zarr.json"}

Url = Annotated[Text, PlainSerializer(without_credentials, when_used="json")]
Resampling = Annotated[Literal["bilinear", "nearest"], AnyCase]
Tiers = Annotated[list[Annotated[list[Name], OneOrMore]], OneOrMore, Field(min_length=1)]


class QaRule(Section):
    bits: Annotated[list[Annotated[int, Field(ge=0, le=15)]], OneOrMore] = []
    """The bits to look at, counted from 0. By default, the whole value."""
    values: Annotated[list[int], OneOrMore] = []
    """What those bits must spell. By default, anything but 0."""

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if not self.changed():
            raise ValueError("give `bits`, `values` or both")
        top = 2 ** (len(self.bits) or 16) - 1
        if wrong := [value for value in self.values if not 0 <= value <= top]:
            raise ValueError(f"these bits spell 0 to {top}, never {wrong[0]}. Correct the values")
        return self


class Qa(Section):
    band: Patterns
    """The quality band, named as in `bands`."""
    fill: Annotated[list[QaRule], OneOrMore] = []
    """Rules, any of which marks a pixel as outside the scene."""
    mask: Annotated[list[QaRule], OneOrMore]
    """Rules, any of which marks a pixel as cloud, shadow or otherwise unusable."""


class Sensor(Section):
    name: Name | None = None
    """`landsat-c2-l2` or `sentinel-2-l2a`, whose settings the other keys then replace."""
    bands: dict[Name, Patterns] | None = None
    """For each band, what its file's name ends in or its STAC asset is called, as in `red: B4`."""
    dtype: Annotated[Literal["uint8", "uint16", "int16", "float32"], AnyCase] | None = None
    """The type of the bands' files. `uint16` unless given."""
    scale: Positive | None = None
    """Reflectance is the stored value times this, plus `offset`. 1 unless given."""
    offset: Number | None = None
    """0 unless given."""
    nodata: float | None = None
    """The bands' fill value. 0 unless given."""
    qa: Qa | None = None
    """How the quality band marks pixels."""

    @model_validator(mode="after")
    def _named_or_declared(self) -> Self:
        if not (self.name or self.bands):
            raise ValueError("give the `name` of a known sensor, or declare its `bands`")
        return self


class Catalogue(Section):
    url: Url
    """`earth-search`, `planetary-computer`, a STAC API's address, or a static catalogue's file."""
    collection: Text | None = None
    """By default, the preset's collection for the sensor, or the sensor's name."""
    token_url: Url | None = None
    """A service that signs the collection's links, as Planetary Computer's does."""
    requester_pays: bool = False
    """Agrees that AWS bills your account for reading a requester-pays bucket."""


class Composite(Section):
    every: Annotated[Literal["pass", "month", "season", "year", "all"] | None, AnyCase] = None
    """Pools a site's scenes and gives a date for each of these. Seasons start in December."""
    period: Days | None = None
    """The days to take scenes from, as in `2019/2021` or `2019-06-15/2019-09-30`."""
    months: Annotated[list[Annotated[int, Field(ge=1, le=12)]], OneOrMore] = []
    """The months to take scenes from. A year starts with the first one listed."""
    skip_empty: bool = False
    """Leaves out a date that has no scene within the limits, which is otherwise an error."""
    max_cloud: Percent = 100
    """Drops scenes with more cloud, in percent: by their metadata, or else over the site."""
    clearest: int | None = Field(None, ge=1, le=1000)
    """Takes this many of the scenes that cover a pixel, least masked first. By default, all."""
    bright: Positive | None = None
    """Also masks pixels whose blue reflectance is above this."""
    min_ndvi: dict[Name, Annotated[float, Field(ge=-1, le=1)]] = {}
    """Drops a platform's scenes whose mean NDVI is lower, as in `{landsat-7: 0.46}`."""
    platforms: Tiers | None = None
    """Each fills what those before it left empty. For Landsat: 8 and 9 together, then 7, 5, 4."""

    @field_validator("months")
    @classmethod
    def _distinct_months(cls, months: list[int]) -> list[int]:
        return list(dict.fromkeys(months))


class Layer(Section):
    file: Patterns | None = None
    """A raster, or its tiles, for all dates. A plain path stands for this key."""
    by_date: list[Patterns] | None = None
    """The files of each date, oldest first. Where several overlap, their median is taken."""
    band: int = Field(1, ge=1)
    """The band to read, counted from 1."""
    resampling: Resampling = "bilinear"
    """`nearest` suits classes."""

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        self.one_of("file", "by_date")
        return self


Layers = dict[FileName, Annotated[Layer, short_for("file")]]


def check_variable_names(names: list[str]) -> None:
    lowered = [name.lower() for name in names]
    if twice := repeated(lowered):
        raise ValueError(f"'{twice[0]}' is listed twice. List the bands of one date, once each")
    if taken := sorted(_CUBE_NAMES.intersection(lowered)):
        raise ValueError(f"cubes use the name '{taken[0]}' themselves. Rename the band")


def _index(name: Any) -> Any:
    if str(name).strip().lower() not in INDICES:
        raise ValueError(f"'{name}' is no known index. Choose from: {', '.join(INDICES)}")
    return name.strip().lower()


class Imagery(Section):
    bands: Annotated[list[FileName], OneOrMore] = Field(min_length=1, max_length=500)
    """Band names, in their order within a file or a glob's matches; or a choice of the sensor's."""
    sensor: Annotated[Sensor, short_for("name")] | None = None
    """Makes `images` product folders or archives, which are scaled and masked."""
    catalogue: Annotated[Catalogue, short_for("url")] | None = None
    """Where sites without `images` find their scenes. A plain value stands for `url`."""
    composite: Composite = Composite()
    """Which scenes make up each date."""
    scene_offsets: dict[Text, Number] = {}
    """The true reflectance offset of a collection or a scene, where its metadata is wrong."""
    indices: Annotated[list[Annotated[str, BeforeValidator(_index)]], OneOrMore] = []
    """Any of `ndvi`, `nbr` and `ndmi`, which join the bands."""
    layers: Layers = {}
    """Further rasters by name, such as elevation or radar, which join the bands."""
    resolution: float | None = Field(None, ge=0.01, le=100_000)
    """The cubes' pixel size in metres. By default, that of the finest band."""
    resampling: Resampling = "bilinear"
    """How imagery is brought to a grid other than its own."""
    nodata: float | None = None
    """The images' fill value, where their tag is absent or wrong."""
    scale: Positive | None = None
    """Physical values are the stored ones times this, plus `offset`. By default, as tagged."""
    offset: Number | None = None
    """By default, as tagged."""
    crs: Text | None = None
    """The CRS of files that carry none, such as `EPSG:32722`."""

    @field_validator("bands")
    @classmethod
    def _distinct_bands(cls, bands: list[str]) -> list[str]:
        check_variable_names(bands)
        return bands

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.sensor:
            self.refuse(["nodata", "scale", "offset"], "beside `sensor`, which has its own")
        else:
            self.refuse(["catalogue", "composite", "scene_offsets"], "without `sensor`")
        check_variable_names([*self.bands, *self.layers, *self.indices])
        for index in self.indices:
            self.require_bands(INDICES[index], f"the index {index}")
        return self

    def require_bands(self, names: tuple[str, ...], user: str) -> None:
        if missing := set(names) - {band.lower() for band in self.bands}:
            raise ValueError(
                f"{user} needs {' and '.join(sorted(missing))}, and `bands` has "
                f"{', '.join(self.bands)}. Add them under those names"
            )
