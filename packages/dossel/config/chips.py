"""What a pipeline for classification or tagging may hold."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from dossel.config.fitting import Fitting
from dossel.config.schema import Compute, Document, Holdout
from dossel.config.values import (
    AnyCase,
    Name,
    OneOrMore,
    Patterns,
    Positive,
    Section,
    Text,
    repeated,
)

MAX_FRAMES = 64
MAX_SIDE = 2048

Extra = Annotated[Literal["features", "coordinates", "globe", "region", "area"], AnyCase]
Preset = Literal["turns", "none", "flip", "affine", "cloud", "sap", "random", "aggressive"]


def _by_name(names: object) -> object:
    return {str(name): name for name in names} if isinstance(names, list | tuple) else names


def _by_split(table: object) -> object:
    return table if isinstance(table, dict) else {"all": table}


Legend = Annotated[dict[Text, Patterns], BeforeValidator(_by_name), Field(min_length=1)]
Tables = Annotated[
    dict[Annotated[Literal["all", "train", "val", "test"], AnyCase], Text],
    BeforeValidator(_by_split),
    Field(min_length=1),
]


class ChipHoldout(Holdout):
    distance_km: float | None = Field(None, ge=0, le=5000)
    """Kept between splits; 0 deals at random. By default 10, or less where rows lie densely."""


class ChipData(Section):
    table: Tables
    """A CSV file with a row for each chip, or one each for `train`, `val` and `test`."""
    image: Annotated[Patterns, Field(max_length=MAX_FRAMES)] | None = None
    """A template over the columns, as in `train/{name}.jpg`. A list, glob or cube is a series."""
    fallback: Text | None = None
    """A template for the image of a row that has none under `image`."""
    missing: Annotated[Literal["error", "skip"], AnyCase] = "error"
    """`skip` leaves out rows that have no image."""
    dates: int | None = Field(None, ge=1, le=MAX_FRAMES)
    """Keeps only this many dates from the start of each series."""
    bands: Patterns | None = None
    """Picks among the bands that files name, or else names them in order. By default, all."""
    nodata: float | None = None
    """The images' fill, where their tag is absent or wrong."""
    label: Text | None = None
    """The column of the class, or of tags between spaces or semicolons. Optional for `predict`."""
    classes: Legend | None = None
    """Each class's labels, or just the names. By default, all labels in the table, sorted."""
    ignore: Annotated[list[str], OneOrMore] = []
    """Labels to leave out: the row for a class, and just the tag for a tag."""
    where: dict[Text, Patterns] = {}
    """Keeps only the rows that have one of these values in each of these columns."""
    split: Text | None = None
    """The column that says `train`, `val` or `test`. Without it, rows are dealt out."""
    latitude: Text | None = None
    """A column, in degrees."""
    longitude: Text | None = None
    """A column, in degrees."""
    region: Text | None = None
    """A column. Rows with the same region are also scored together."""
    region_names: Legend | None = None
    """Each region's codes, where the column does not hold names."""
    area: Text | None = None
    """The column of the loss area. Scores are then also weighted by it."""
    area_unit_ha: Positive = 1
    """Hectares in one unit of that column."""
    features: Annotated[list[Text], OneOrMore] = []
    """Columns of numbers for the model. `Fire_*` names all that start so."""
    holdout: ChipHoldout = ChipHoldout()
    """How rows are dealt out. It takes `val`, `test` and `seed`, as for sites."""

    @field_validator("classes", "region_names")
    @classmethod
    def _distinct(cls, legend: dict[str, list[str]] | None) -> dict[str, list[str]] | None:
        if twice := repeated(v.lower() for values in (legend or {}).values() for v in set(values)):
            raise ValueError(f"'{twice[0]}' is listed twice. Keep it under one name")
        return legend

    @model_validator(mode="after")
    def _keys_fit(self) -> Self:
        if bool(self.latitude) != bool(self.longitude):
            raise ValueError("give both `latitude` and `longitude`, or neither")
        if "all" not in self.table:
            self.refuse(["split"], "with a table for each split")
        elif len(self.table) > 1:
            raise ValueError("give one `table`, or one each for train, val and test")
        if not self.image:
            self.refuse(["fallback", "missing", "dates", "bands", "nodata"], "without `image`")
        if not self.region:
            self.refuse(["region_names"], "without `region`")
        if not self.area:
            self.refuse(["area_unit_ha"], "without `area`")
        if self.holdout.distance_km and not self.latitude:
            raise ValueError("holdout.distance_km needs `latitude` and `longitude`. Add them")
        return self


class ChipModel(Section):
    name: Name = "probe"
    """One of the [chip models](chip-models.md#models), or a backbone, which stands for `cnn`."""
    encoder: Name | None = None
    """The timm backbone. By default DINOv2's small ViT if it is frozen, and `resnet18` if not."""
    pretrained: bool = True
    """Whether the backbone starts from timm's pretrained weights."""
    weights: Text | None = None
    """Starts the backbone from a SeCo checkpoint, a pretrained encoder or a chip model's folder."""
    dates: Annotated[Literal["mean", "stack", "lstm"], AnyCase] = "mean"
    """How a network joins a series: the mean of its dates, a widened stem, or an LSTM."""
    inputs: Annotated[list[Extra], OneOrMore] | None = None
    """Read beside the image: `features`, `coordinates`, `globe`, `region`, `area`."""
    grid: Annotated[Literal["small", "study"], AnyCase] = "small"
    """The settings that `forest` and `logistic` search."""
    nearest: bool = True
    """Whether those two take the nearest training row's class when no class is above 0.5."""


class ChipTrain(Fitting):
    batch: int = Field(32, ge=1, le=4096)
    """Chips in a step, over all workers together."""
    window: int | None = Field(None, ge=16, le=MAX_SIDE)
    """Side of what the model sees. By default the chips' own, up to 336 if frozen, or else 128."""
    resize: int | None = Field(None, ge=16, le=MAX_SIDE)
    """Chips are resized to this side, and the window is cut from that. By default, the window."""
    augment: Annotated[Preset, AnyCase] = "turns"
    """An [augmentation preset](chip-models.md#training). A frozen backbone takes none."""
    balance: Annotated[Literal["none", "oversample", "weights"], AnyCase] = "none"
    """Draws rare labels more often, or weighs the loss by inverse frequency."""
    normalise: Annotated[Literal["data", "imagenet", "unit"], AnyCase] = "data"
    """Scales by the training chips' statistics, by ImageNet's, or just from 0 to 1."""
    brightness: Positive = 1
    """Multiplies the images before `imagenet` or `unit` scaling."""
    score: Annotated[Literal["macro_f1", "accuracy"], AnyCase] = "macro_f1"
    """What validates a classifier. Tags are validated by F2."""

    @model_validator(mode="after")
    def _sizes_fit(self) -> Self:
        if self.resize and self.window and self.resize < self.window:
            raise ValueError(f"resize {self.resize} is under window {self.window}. Raise it")
        if self.normalise == "data":
            self.refuse(["brightness"], "with `normalise: data`")
        return self


class ChipPipeline(Document):
    task: Annotated[Literal["classification", "tagging"], AnyCase]
    """One label for each chip, or several."""
    description: str | None = None
    """Shown under the report's title and in MLflow."""
    data: ChipData
    model: ChipModel = ChipModel()
    train: ChipTrain = ChipTrain()
    compute: Compute = Compute()
