"""What a pipeline file may hold. Descriptions here are the reference in docs/pipeline.md."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    field_validator,
    model_validator,
)

MAX_CLASSES = 250
_CUBE_NAMES = {"x", "y", "time", "valid", "labels", "spatial_ref", "zarr.json"}


def _as_list(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _file_name(name: str) -> str:
    if not re.fullmatch(r'[^./\\:*?"<>|\x00-\x1f][^/\\:*?"<>|\x00-\x1f]{0,99}', name):
        raise ValueError(
            f"'{name}' becomes a file name. Use 1 to 100 characters, "
            'none of / \\ : * ? " < > |, and no leading dot'
        )
    return name


def _repeated[T](values: Iterable[T]) -> list[T]:
    return [value for value, count in Counter(values).items() if count > 1]


def _parse_date(text: object) -> date:
    """Year first only: 01/02/2020 is two different days."""
    parts = re.fullmatch(r"(\d{4})(?:[-/._](\d\d?)[-/._](\d\d?)|(\d\d)(\d\d))", str(text))
    if not parts:
        raise ValueError(f"'{text}' is not a date. Write year, month and day, as in 2017-07-18")
    return date(*(int(part) for part in parts.groups() if part))


AnyCase = BeforeValidator(_lower)
FileName = Annotated[str, AfterValidator(_file_name)]
Text = Annotated[str, Field(min_length=1)]
Patterns = Annotated[list[Text], BeforeValidator(_as_list), Field(min_length=1)]
LabelValues = Annotated[list[int | float], BeforeValidator(_as_list), Field(min_length=1)]
Share = Annotated[float, Field(gt=0, lt=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
    )


class Site(Section):
    name: FileName
    """Names the site's cube and maps."""
    images: list[Patterns] = Field(min_length=1, max_length=1000)
    """A file, glob or list of files for each date, oldest first; or a mapping by date."""
    dates: list[date] | None = None
    """The date of each entry of `images`. Filled in when `images` is a mapping."""
    labels: Patterns | None = None
    """A raster of label values, or several to unite. Optional for `predict`."""
    split: Annotated[Literal["train", "val", "test"] | None, AnyCase] = None
    """What the site is for. Without it, the site's ground is dealt out to all three."""
    region: Text | None = None
    """Sites with the same region are also scored together."""

    @model_validator(mode="before")
    @classmethod
    def _unfold_images(cls, site: Any) -> Any:
        if not isinstance(site, dict) or "images" not in site:
            return site
        if not isinstance(site["images"], dict):
            return {**site, "images": _as_list(site["images"])}
        dated = [(_parse_date(day), files) for day, files in site["images"].items()]
        dated.sort(key=lambda entry: entry[0])
        return {**site, "dates": [day for day, _ in dated], "images": [f for _, f in dated]}

    @model_validator(mode="after")
    def _dates_fit_images(self) -> Self:
        if self.dates and (
            len(self.dates) != len(self.images) or self.dates != sorted(set(self.dates))
        ):
            given = ", ".join(map(str, self.dates))
            raise ValueError(f"dates {given}: give each image a date of its own, oldest first")
        return self


class Regions(Section):
    file: Text
    """Polygons in any CRS: a GeoPackage, Shapefile or GeoJSON."""
    attribute: Text
    """The column that holds each polygon's region."""
    layer: Text | None = None
    """The layer to read, where the file has several."""


class Holdout(Section):
    val: Share = 0.15
    """Share of dealt ground that validates."""
    test: Share = 0.2
    """Share of dealt ground that tests."""
    seed: int = Field(0, ge=0)
    """Seeds the deal. It is apart from `train.seed`, so that runs share their test ground."""

    @model_validator(mode="after")
    def _leaves_training_ground(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(f"val {self.val} and test {self.test} must add up to less than 1")
        return self


class Data(Section):
    bands: Annotated[list[FileName], BeforeValidator(_as_list)] = Field(
        min_length=1, max_length=500
    )
    """Band names, in their order within a file, or in the order of a glob's sorted matches."""
    sites: list[Site] = Field(min_length=1, max_length=20_000)
    """The places to train on, test on or map."""
    classes: dict[Text, LabelValues] | None = Field(None, min_length=2, max_length=MAX_CLASSES)
    """Each class's label values; the first class is the background. Other values are ignored."""
    regions: Regions | None = None
    """Polygons to score by. They may divide a site."""
    nodata: float | None = None
    """The images' fill value, where their tag is absent or wrong."""
    crs: Text | None = None
    """The CRS of files that carry none, such as `EPSG:32722`."""
    shared_ground: Annotated[Literal["cut", "keep"], AnyCase] = "cut"
    """`cut` takes ground under a held-out site out of training. `keep` suits later years."""
    holdout: Holdout = Holdout()
    """How ground is dealt out."""

    @field_validator("bands")
    @classmethod
    def _distinct_bands(cls, bands: list[str]) -> list[str]:
        lowered = [band.lower() for band in bands]
        if twice := _repeated(lowered):
            raise ValueError(f"'{twice[0]}' is listed twice. List the bands of one date, once each")
        if taken := sorted(_CUBE_NAMES.intersection(lowered)):
            raise ValueError(f"cubes use the name '{taken[0]}' themselves. Rename the band")
        return bands

    @field_validator("sites")
    @classmethod
    def _distinct_sites(cls, sites: list[Site]) -> list[Site]:
        if twice := _repeated(site.name.lower() for site in sites):
            raise ValueError(f"two sites are named '{twice[0]}'. Give each a name of its own")
        return sites

    @field_validator("classes")
    @classmethod
    def _distinct_values(cls, classes: dict[str, Any] | None) -> dict[str, Any] | None:
        if twice := _repeated(v for values in (classes or {}).values() for v in set(values)):
            raise ValueError(f"label value {twice[0]} is in two classes. Keep it in one")
        return classes


class Model(Section):
    name: Annotated[str, AnyCase] = "resunet"
    """`resunet` or `unet`."""
    width: int = Field(16, ge=1, le=256)
    """Channels at full resolution. They double at each level."""
    depth: int = Field(4, ge=1, le=6)
    """How many times the network halves the picture."""


class Train(Section):
    epochs: int = Field(10, ge=1, le=100_000)
    """Epochs to train. The weights of the best one on validation ground are kept."""
    window: int = Field(64, ge=16, le=2048)
    """Side of a training window, in pixels."""
    batch: int = Field(16, ge=1, le=4096)
    """Windows in a step, over all workers together."""
    windows_per_epoch: int | None = Field(None, ge=1, le=100_000_000)
    """By default, enough to cover the training ground once, and at least 2 million pixels."""
    lr: float = Field(0.002, gt=0, allow_inf_nan=False)
    """AdamW's peak learning rate: reached after a tenth of the run, then lowered along a cosine."""
    weight_decay: float = Field(0.01, ge=0, allow_inf_nan=False)
    """AdamW's weight decay."""
    loss: Annotated[Literal["bce_dice", "focal"], AnyCase] = "bce_dice"
    """Cross-entropy plus Dice, or focal loss with gamma 2."""
    augment: bool = True
    """Turn and mirror windows, and vary their brightness."""
    normalise: Annotated[Literal["auto", "global", "site", "date"], AnyCase] = "auto"
    """Whose statistics scale the imagery. `auto` takes what carries over best between sites."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the first weights, the windows and their augmentation."""


class Map(Section):
    tile: int = Field(544, ge=32, le=4096)
    """Side of the tiles that the network maps, in pixels."""
    overlap: int = Field(32, ge=0)
    """Pixels over which neighbouring tiles are blended. At most half a tile."""

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if 2 * self.overlap > self.tile:
            raise ValueError(f"overlap {self.overlap} is over half of tile {self.tile}. Lower it")
        return self


class Compute(Section):
    workers: int | None = Field(None, ge=1, le=1024)
    """Processes that train and map. By default, one for each GPU, or one where there is none."""
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    """`auto` uses GPUs where there are any, one for each worker."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], AnyCase] = "auto"
    """`auto` takes bf16 where the processor has instructions for it."""
    compile: Annotated[Literal["auto"] | bool, AnyCase] = "auto"
    """Use `torch.compile`. `auto` does so on a single GPU, for runs long enough to repay it."""
    cache_gb: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Decoded imagery that a worker may keep. By default, its share of a quarter of free memory."""


class Pipeline(Section):
    name: FileName
    """Names the MLflow experiment and the default output folder."""
    task: Annotated[Literal["segmentation"], AnyCase]
    """What the model learns."""
    description: str | None = None
    """Shown under the report's title and in MLflow."""
    data: Data
    model: Model = Model()
    train: Train = Train()
    map: Map = Map()
    compute: Compute = Compute()

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @property
    def folder(self) -> Path:
        """What the pipeline's paths are relative to."""
        return self._folder

    def relative_to(self, folder: Path) -> Self:
        moved = self.model_copy()
        moved._folder = folder.absolute()
        return moved
