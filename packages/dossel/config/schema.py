"""What a pipeline file may hold. Descriptions here are the reference in docs/pipeline.md."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PrivateAttr, field_validator, model_validator

from dossel.config.fitting import Fitting
from dossel.config.imagery import INDICES, Imagery, Layers, check_variable_names
from dossel.config.labels import Classes, Labels
from dossel.config.places import AnyArea, Regions
from dossel.config.values import (
    AnyCase,
    Days,
    FileName,
    OneOrMore,
    Patterns,
    Percent,
    Section,
    Share,
    Text,
    as_list,
    parse_period,
    repeated,
)
from dossel.errors import listing

MAX_DATES = 1000
BLANK = "FILL_IN"
"""What `dossel init` writes where the files do not settle a value."""


class Site(Section):
    name: FileName
    """Names the site's cube and maps."""
    images: list[Patterns] | None = Field(None, min_length=1, max_length=MAX_DATES)
    """A file, glob or list of files for each date, oldest first; or a mapping by date."""
    dates: list[Days] | None = None
    """The date of each entry of `images`. Filled in when `images` is a mapping."""
    area: AnyArea | None = None
    """Bounds the cube, sampling and scoring. A list stands for `bbox`, and a path for `file`."""
    periods: Annotated[list[Days], OneOrMore, Field(min_length=1, max_length=MAX_DATES)] | None = (
        None
    )
    """Pools the site's scenes and gives a date for each of these, as in `2020-06/2020-08`."""
    layers: Layers = {}
    """As `data.layers`, for this site alone."""
    labels: Labels | None = None
    """A raster or vector file, a mapping as below, or a list to unite. Optional for `predict`."""
    split: Annotated[Literal["train", "val", "test"] | None, AnyCase] = None
    """What the site is for. Without it, the site's ground is dealt out to all three."""
    region: Text | None = None
    """Sites with the same region are also scored together."""

    @model_validator(mode="before")
    @classmethod
    def _unfold_images(cls, site: Any) -> Any:
        if not isinstance(site, dict) or site.get("images") is None:
            return site
        if not isinstance(site["images"], dict):
            return {**site, "images": as_list(site["images"])}
        dated = [(parse_period(day), files) for day, files in site["images"].items()]
        dated.sort(key=lambda entry: entry[0])
        return {**site, "dates": [day for day, _ in dated], "images": [f for _, f in dated]}

    @model_validator(mode="after")
    def _dates_fit_images(self) -> Self:
        starts = [period.first for period in self.dates or ()]
        if starts and (len(starts) != len(self.images or ()) or starts != sorted(set(starts))):
            given = ", ".join(map(str, self.dates or ()))
            raise ValueError(f"dates {given}: give each image a date of its own, oldest first")
        firsts = [period.first for period in self.periods or ()]
        if firsts != sorted(set(firsts)):
            given = ", ".join(map(str, self.periods or ()))
            raise ValueError(f"periods {given}: give each a start of its own, oldest first")
        return self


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


class Data(Imagery):
    sites: list[Site] = Field(min_length=1, max_length=20_000)
    """The places to train on, test on or map."""
    classes: Classes | None = None
    """Each class's label values, or just the names. The first class is the background."""
    pairs: Annotated[Literal["consecutive"] | None, AnyCase] = None
    """`consecutive` makes each two neighbouring dates a sample. Otherwise all dates are stacked."""
    regions: Regions | None = None
    """Polygons to score by. They may divide a site."""
    shared_ground: Annotated[Literal["cut", "keep"], AnyCase] = "cut"
    """`cut` takes ground under a held-out site out of training. `keep` suits later years."""
    holdout: Holdout = Holdout()
    """How ground is dealt out."""

    @field_validator("sites")
    @classmethod
    def _distinct_sites(cls, sites: list[Site]) -> list[Site]:
        if twice := repeated(site.name.lower() for site in sites):
            raise ValueError(f"two sites are named '{twice[0]}'. Give each a name of its own")
        return sites

    @field_validator("classes")
    @classmethod
    def _distinct_values(cls, classes: dict[str, Any] | None) -> dict[str, Any] | None:
        if twice := repeated(v for values in (classes or {}).values() for v in set(values)):
            raise ValueError(f"label value {twice[0]} is in two classes. Keep it in one")
        return classes

    @model_validator(mode="after")
    def _sites_fit(self) -> Self:
        for site in self.sites:
            try:
                self._check_imagery(site)
                self._check_labels(site)
            except ValueError as error:
                raise ValueError(f"site {site.name}: {error}") from None
        if all(site.periods for site in self.sites):
            self.composite.refuse(["every"], "where every site has `periods`")
        return self

    def _check_imagery(self, site: Site) -> None:
        check_variable_names(self.variables(site))
        if not self.sensor:
            site.refuse(["periods"], "without data.sensor")
        if site.dates and (site.periods or self.composite.every):
            raise ValueError("its scenes are pooled, and bring their own dates. List `images`")
        if site.images:
            return
        if not self.catalogue:
            raise ValueError("`images` is required. Add it, or search data.catalogue")
        if not site.area:
            raise ValueError("a search of the catalogue needs the site's `area`. Add it")
        if not (site.periods or self.composite.period):
            raise ValueError(
                "a search of the catalogue needs dates. Give data.composite.period, as in "
                "2019/2021, or the site's `periods`"
            )

    def _check_labels(self, site: Site) -> None:
        for label in site.labels or ():
            if label.pair and not self.pairs:
                raise ValueError("`labels` is keyed by date. Add `pairs: consecutive` to `data`")
            if label.dnbr:
                self.require_bands(INDICES["nbr"], "dnbr")
            if not (label.file or self.classes):
                raise ValueError(
                    f"{label.kind} labels need data.classes. Add it, as in [unchanged, changed]"
                )

    def variables(self, site: Site) -> list[str]:
        """What the site's cube holds for each date."""
        return [*self.bands, *(self.layers | site.layers), *self.indices]


class Model(Section):
    name: Annotated[str, AnyCase] = "slimunet"
    """One of the [models](models.md)."""
    width: int = Field(16, ge=1, le=256)
    """Channels at full resolution. They grow at each level."""
    depth: int = Field(4, ge=1, le=6)
    """How many times the network halves the picture."""
    differences: bool = True
    """Also gives the network each band's change between neighbouring dates."""
    members: int | None = Field(None, ge=1, le=32)
    """How many `slimunet` networks vote. By default up to 8, and fewer the more data there is."""
    encoder: Annotated[Text, AnyCase] = "resnet18"
    """The timm network under `timm_unet` and `timm_fpn`."""
    pretrained: bool = True
    """Whether that encoder starts from timm's pretrained weights."""
    weights: Text | None = None
    """Starts it from a SeCo checkpoint, a pretraining run's encoder or a chip model's folder."""
    trees: int = Field(500, ge=1, le=10_000)
    """Of a `forest`."""
    pixels: int = Field(50_000, ge=100, le=10_000_000)
    """How many training pixels a `forest` is grown on."""
    threshold: float = Field(0.1, gt=-2, lt=2)
    """Of the model `dnbr`."""
    majority: int | None = Field(None, ge=1, le=15)
    """The odd side of a majority filter over the map. By default, 3 for `forest` and `mlp`."""
    inputs: Annotated[list[FileName], OneOrMore, Field(min_length=1)] | None = None
    """The bands, layers and indices that the model reads. By default, all."""

    @field_validator("majority")
    @classmethod
    def _has_a_centre(cls, side: int | None) -> int | None:
        if side and side % 2 == 0:
            raise ValueError(f"got {side}. Give an odd number, or 1 for no filter")
        return side


class Train(Fitting):
    window: int | None = Field(None, ge=16, le=2048)
    """Side of a training window, in pixels. By default 32 to 128, by the amount of ground."""
    windows_per_epoch: int | None = Field(None, ge=1, le=100_000_000)
    """By default, enough to cover the training ground once, and more often where it is small."""
    overlap: int | None = Field(None, ge=0)
    """Takes windows from a fixed grid with this overlap in pixels, each once an epoch."""
    loss: Annotated[Literal["bce_dice", "focal"], AnyCase] = "bce_dice"
    """Cross-entropy plus Dice, or focal loss with gamma 2."""
    augment: bool = True
    """Turn and mirror windows, and vary their brightness and the strength of their change."""
    normalise: Annotated[Literal["auto", "global", "site", "date"], AnyCase] = "auto"
    """Whose statistics scale the imagery. `auto` takes what carries over best between sites."""

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if self.overlap is not None and 2 * self.overlap > (self.window or -1):
            raise ValueError(f"overlap {self.overlap} needs a window at least twice as large")
        return self


class Map(Section):
    tile: int = Field(544, ge=32, le=4096)
    """Side of the tiles that the network maps, in pixels."""
    overlap: int = Field(32, ge=0)
    """Pixels over which neighbouring tiles are blended. At most half a tile."""
    flips: bool = False
    """Averages the maps of each tile's four mirror images, which takes four times as long."""

    @model_validator(mode="after")
    def _overlap_fits(self) -> Self:
        if 2 * self.overlap > self.tile:
            raise ValueError(f"overlap {self.overlap} is over half of tile {self.tile}. Lower it")
        return self


class Compute(Section):
    workers: int | None = Field(None, ge=1, le=1024)
    """Processes that train and map. By default, one for each GPU, or else for each node."""
    device: Annotated[Literal["auto", "cpu", "cuda"], AnyCase] = "auto"
    """`auto` uses GPUs where there are any, one for each worker."""
    precision: Annotated[Literal["auto", "bf16", "fp32"], AnyCase] = "auto"
    """`auto` takes bf16 where the processor has instructions for it."""
    compile: Annotated[Literal["auto"] | bool, AnyCase] = "auto"
    """Use `torch.compile`. `auto` does so on a single GPU, for runs long enough to repay it."""
    cache_gb: float | None = Field(None, ge=0, allow_inf_nan=False)
    """Decoded imagery that a worker may keep. By default, its share of a quarter of free memory."""


class Chips(Section):
    size_km: float = Field(3, gt=0, le=100)
    """The side of the chips that `dossel chips` cuts."""
    max_cloud: Percent = 5
    """A chip with more masked pixels is left out, in percent."""
    max_gap: Percent = 0
    """A chip with more pixels that no scene covers is left out, in percent."""


class Monitor(Section):
    change: Text | None = None
    """The model that `dossel monitor` maps change with. By default `models:/<name>@champion`."""
    drivers: Text | None = None
    """A chip model that gives each alert its driver."""
    known: Annotated[list[Text], OneOrMore] = []
    """Clearings that raise no alert: polygons, or rasters that are above zero there."""
    min_ha: float = Field(1, ge=0, allow_inf_nan=False)
    """The smallest alert, in hectares."""
    sure: float = Field(0.9, ge=0, le=1)
    """Alerts with a lower confidence are queued for the crowd. 1 queues all, and 0 none."""


def _blanks(value: Any, key: str = "") -> Iterator[str]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _blanks(inner, f"{key}.{step}")
    elif isinstance(value, str) and value == BLANK:
        yield key[1:]


class Document(Section):
    """A whole file of settings."""

    name: FileName
    """Names the results, the MLflow experiment and the default output folder."""
    root: Text | None = Field(None, exclude=True)
    """The folder that paths are relative to. By default, the one that holds this file."""

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="before")
    @classmethod
    def _filled_in(cls, settings: Any) -> Any:
        if blanks := list(_blanks(settings)):
            raise ValueError(
                f"{BLANK} still stands in {listing(blanks)}. Replace each as the comments "
                "above it say"
            )
        return settings

    @property
    def folder(self) -> Path:
        """What the file's paths are relative to."""
        return self._folder

    def relative_to(self, folder: Path) -> Self:
        moved = self.model_copy()
        moved._folder = folder.absolute()
        return moved


class Pipeline(Document):
    task: Annotated[Literal["segmentation", "pretraining", "classification", "tagging"], AnyCase]
    """What the model learns. The last two take a [table](#chips), or sites for `predict`."""
    description: str | None = None
    """Shown under the report's title and in MLflow."""
    data: Data
    model: Model = Model()
    train: Train = Train()
    map: Map = Map()
    chips: Chips = Chips()
    monitor: Monitor = Monitor()
    compute: Compute = Compute()
    probe: Text | None = None
    """For pretraining: a pipeline of labelled chips, to compare the encoder with random weights."""

    @model_validator(mode="after")
    def _probe_fits(self) -> Self:
        if self.task != "pretraining":
            self.refuse(["probe"], f"in {self.task}")
        return self

    @property
    def inputs(self) -> list[str]:
        """What the model reads."""
        return self.model.inputs or self.data.variables(self.data.sites[0])
