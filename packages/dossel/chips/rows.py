"""A table of chips, read and checked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.chips.templates import Template
from dossel.config.chips import ChipData
from dossel.cube.bucket_files import local_file
from dossel.errors import InputError, listing, suggest
from dossel.spelling import look_alikes, plain, spellings
from dossel.tables import Table, read_table

MAX_ROWS = 2_000_000
MAX_CLASSES = 1000
_SENTINEL = -1e30
SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLITS |= dict.fromkeys(["val", "valid", "validation", "dev"], "val")


@dataclass(frozen=True)
class Rows:
    """Every field has an entry for each row. What the pipeline does not name is empty or NaN."""

    cells: pd.DataFrame
    """All of the table's columns, as text."""
    picks: pd.DataFrame
    """The cells that go into the images' templates, by their names there in lower case."""
    origins: NDArray[np.object_]
    """The file and line."""
    splits: NDArray[np.object_]
    """As the table has them."""
    labels: NDArray[np.object_]
    regions: NDArray[np.object_]
    places: NDArray[np.float64]
    """Latitude and longitude."""
    hectares: NDArray[np.float64]
    features: pd.DataFrame

    def __len__(self) -> int:
        return len(self.origins)

    def __getitem__(self, chosen: NDArray[np.bool_]) -> Self:
        return replace(self, **{f.name: getattr(self, f.name)[chosen] for f in fields(self)})

    def refuse(self, wrong: NDArray[np.bool_], values: Any, fault: str) -> None:
        """Name the first wrong row. `{}` in the fault stands for its value."""
        if wrong.any():
            first, others = wrong.argmax(), int(wrong.sum()) - 1
            more = f" The same goes for {others:,} more row{'s' * (others > 1)}." * bool(others)
            told = fault.replace("{}", f"{values[first]!s:.80}", 1)
            raise InputError(f"{self.origins[first]}: {told}{more}")


def by_code(legend: Mapping[str, Iterable[str]]) -> dict[str, str]:
    return {plain(code): name for name, codes in legend.items() for code in codes}


def read_rows(data: ChipData, folder: Path, *, tagging: bool) -> Rows:
    parts = [
        _read(local_file(file, folder), split, data, tagging) for split, file in data.table.items()
    ]
    for part in parts[1:]:
        if differing := set(part.features.columns) ^ set(parts[0].features.columns):
            raise InputError(
                f"data.features: only some of the tables have {listing(sorted(differing))}. "
                "Name columns that all have."
            )
    columns = {f.name: [getattr(part, f.name) for part in parts] for f in fields(Rows)}
    joined: dict[str, Any] = {
        name: pd.concat(some, ignore_index=True).fillna("")
        if isinstance(some[0], pd.DataFrame)
        else np.concatenate(some)
        for name, some in columns.items()
    }
    rows = Rows(**joined)
    if not 0 < len(rows) <= MAX_ROWS:
        raise InputError(
            f"data.table: {listing(list(data.table.values()))} gives {len(rows):,} rows, after "
            f"data.where and data.ignore. Give 1 to {MAX_ROWS:,}."
        )
    names = by_code(data.region_names) if data.region_names else spellings(rows.regions)
    if not data.region_names and (alike := look_alikes(names.values())):
        raise InputError(
            f"data.region: '{data.region}' holds {alike}. Correct one, or list both in "
            "data.region_names."
        )
    regions = np.array([names.get(plain(region), "") for region in rows.regions], object)
    unnamed = (regions == "") & (rows.regions != "")
    rows.refuse(unnamed, rows.regions, "the region '{}' is not in data.region_names. Add it there.")
    return replace(rows, regions=regions)


def checked_splits(rows: Rows, data: ChipData) -> NDArray[np.object_]:
    """For training, where each row must have one if any has."""
    if data.split:
        fault = "the split is '{}'. Write train, val or test, or leave it out with data.where."
        rows.refuse(~np.isin(rows.splits, list(SPLITS.values())), rows.splits, fault)
    return rows.splits


def _read(path: Path, split: str, data: ChipData, tagging: bool) -> Rows:
    templates = [Template(text) for text in [*(data.image or ()), data.fallback or ""]]
    picked = sorted({name.lower() for template in templates for name in template.columns})
    # With a table for each split, `{split}` is the table's own.
    filled = [name for name in picked if name != "split" or split == "all"]
    keyed = [data.label, data.split, data.latitude, data.longitude, data.region, data.area]
    named = [*filter(None, keyed), *data.where, *filled]
    table = read_table(path, [*named, *(f for f in data.features if "*" not in f)], whole=True)

    def text(column: str | None) -> NDArray[np.object_]:
        blank = np.full(len(table.cells), "", object)
        return table.cells[table.named(column)].to_numpy(object) if column else blank

    def holds(column: str | None, codes: Sequence[str]) -> NDArray[np.bool_]:
        return np.isin([plain(cell) for cell in text(column)], [plain(code) for code in codes])

    kept = [holds(column, codes) for column, codes in data.where.items()]
    kept.append(~holds(data.label, [] if tagging else data.ignore))
    table = replace(table, cells=table.cells[np.all(kept, axis=0)])
    splits = text(data.split) if split == "all" else np.full(len(table.cells), split, object)
    index, latitudes = table.cells.index, _required(table, data.latitude, -90, 90)
    return Rows(
        table.cells,
        pd.DataFrame({name: text(name) if name in filled else splits for name in picked}, index),
        np.array([f"{path}, line {line}" for line in index], object),
        np.array([SPLITS.get(plain(name), name) for name in splits], object),
        text(data.label),
        text(data.region),
        np.column_stack([latitudes, _required(table, data.longitude, -180, 180)]),
        _required(table, data.area, 0, 1e15) * data.area_unit_ha,
        _features(table, data.features, [table.named(column) for column in keyed if column]),
    )


def _required(table: Table, column: str | None, low: float, high: float) -> NDArray[np.float64]:
    if not column:
        return np.full(len(table.cells), np.nan)
    return table.numbers(table.named(column), low, high, required=True)


def _features(table: Table, wanted: Sequence[str], keyed: Sequence[str]) -> pd.DataFrame:
    """Blanks, and the fill that GIS exports leave, become 0. A pattern never takes the label."""
    columns: dict[str, str] = {}
    for name in wanted:
        found = table.matching(name) if "*" in name else [table.named(name)]
        if not (found := [column for column in found if "*" not in name or column not in keyed]):
            raise InputError(
                f"data.features: no column of {table.path} matches '{name}'. "
                f"{suggest(name, table.cells.columns[:50])}"
            )
        columns |= {(column if "*" in name else name).lower(): column for column in found}
    numbers = {name: table.numbers(column, -np.inf, -_SENTINEL) for name, column in columns.items()}
    features = pd.DataFrame(numbers, table.cells.index)
    return features.where(features > _SENTINEL, 0)
