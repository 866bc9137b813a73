"""Pipeline keys that say where labels come from."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dossel.config.values import (
    AnyCase,
    Days,
    Number,
    Patterns,
    Percent,
    Section,
    Text,
    Value,
    Values,
    as_list,
    short_for,
)

MAX_CLASSES = 250
VECTOR_KEYS = "layer", "attribute", "where", "date", "outside"
_KEYS_OF_KIND = {
    "file": {*VECTOR_KEYS, "period"},
    "prodes": {"legend", "period"},
    "gfc": {"cover", "min_cover", "period"},
    "dnbr": {"background"},
}


def _unfold_classes(classes: Any) -> Any:
    """A name's label value is its position, but a number is its own."""
    if not isinstance(classes, list | tuple):
        return classes
    names = (str(name).strip() for name in classes)
    return {name: name if name.isdecimal() else position for position, name in enumerate(names)}


Classes = Annotated[
    dict[Text, Values],
    Field(min_length=2, max_length=MAX_CLASSES),
    BeforeValidator(_unfold_classes),
]


class Label(Section):
    file: Patterns | None = None
    """A raster of label values, or polygons. A plain path stands for this key."""
    layer: Text | None = None
    """The layer to read, where a vector file has several."""
    attribute: Text | None = None
    """The column whose values `data.classes` lists. Without it, polygons mark the second class."""
    where: dict[Text, Values] = {}
    """Takes only polygons whose columns hold one of these values."""
    date: Text | None = None
    """The column with each polygon's date or year. Only polygons within `period` are taken."""
    outside: Annotated[Literal["auto", "background", "ignore"], AnyCase] = "auto"
    """Ground outside all polygons. `auto` is background, unless some polygons mark background."""
    prodes: Patterns | None = None
    """A PRODES raster."""
    legend: Any = None
    """PRODES's `.qml` file, or a mapping as in `{1: forest, 27: 2019}`. By default, its own."""
    gfc: Patterns | None = None
    """Global Forest Change `lossyear` tiles."""
    cover: Patterns | None = None
    """The `treecover2000` tiles. By default, those beside the `lossyear` tiles."""
    min_cover: Percent = 30
    """Loss counts where cover in 2000 was above this percentage."""
    period: Days | None = None
    """When the change took place, as in `2018/2020`. By default, between the images' dates."""
    dnbr: float | None = Field(None, gt=0, lt=2)
    """Marks ground where NBR fell by more than this, beyond the fall of the unburnt background."""
    background: Number | None = None
    """The dNBR of unburnt ground. By default it is measured; 0 gives plain dNBR."""
    pair: Days | None = None
    """The later date of the one pair that this labels. Filled in when `labels` is keyed by date."""

    @property
    def kind(self) -> str:
        return self.one_of(*_KEYS_OF_KIND)

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        others = set().union(*_KEYS_OF_KIND.values()) - _KEYS_OF_KIND[self.kind]
        self.refuse(others, f"with `{self.kind}`")
        if self.file and not self.date:
            self.refuse(["period"], "without `date`")
        if not isinstance(self.legend, str | dict | None):
            raise ValueError(
                f"legend: got {self.legend!r:.60}. Give a .qml file, or a mapping as in "
                "{1: forest, 27: 2019}"
            )
        return self


def _unfold_labels(labels: Any) -> Any:
    """Labels keyed by date become a list whose entries know their pair."""
    if not (isinstance(labels, dict) and labels and all(str(key)[:1].isdigit() for key in labels)):
        return as_list(labels)
    return [
        {**(entry if isinstance(entry, dict) else {"file": entry}), "pair": day}
        for day, entries in labels.items()
        if entries is not None
        for entry in as_list(entries)
    ]


Labels = Annotated[
    list[Annotated[Label, short_for("file")]], Field(min_length=1), BeforeValidator(_unfold_labels)
]
type ClassValues = dict[str, list[Value]]
