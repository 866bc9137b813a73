"""Writes the pipeline for a table of chips, or of labelled places."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from dossel.chips.rows import MAX_CLASSES, SPLITS
from dossel.chips.tags import tags_by_cell
from dossel.chips.templates import Template
from dossel.errors import InputError, listing
from dossel.tables import SPREADSHEETS, Table, read_whole_table
from dossel.workflows.init.draft import Draft, as_yaml, counted
from dossel.workflows.init.files import (
    CHIPS,
    FEWEST_CHIPS,
    PICTURES,
    RASTERS,
    speaks_of_labels,
    split_of,
    with_suffix,
)

MAX_TABLES = 50
MAX_TABLE_BYTES = 2**28
_LABELS = "label", "labels", "class", "tags", "category", "driver", "target"
_PLACES = ("latitude", "longitude"), ("lat", "lon"), ("lat", "lng"), ("lat", "long")

type _Index = Mapping[str, list[tuple[str, str]]]
"""By what a cell may hold, what goes before and after it to give an image's path."""


class _Fit(NamedTuple):
    template: str
    column: str
    images: int


@dataclass(frozen=True)
class _Candidate:
    path: PurePosixPath
    table: Table
    template: str | None
    column: str | None
    """The one that names the images."""
    pictured: int
    """How many of the images that it names are there."""
    rivals: list[str]
    """Other templates that fit as well."""

    @property
    def cells(self) -> pd.DataFrame:
        return self.table.cells

    def named(self, names: Sequence[str]) -> list[str]:
        return [column for column in map(str, self.cells) if column.lower() in names]


def draft_chips(draft: Draft, files: Sequence[PurePosixPath]) -> bool:
    """Return whether a table names the images, or holds places where there are no images."""
    paths, images = with_suffix(files, ".csv", ".tsv"), with_suffix(files, *PICTURES, *RASTERS)
    index = _index(with_suffix(images, *CHIPS)) if paths else {}
    for path in with_suffix(files, *SPREADSHEETS):
        draft.leave_out(path, "as workbooks", "Save a sheet of labels as CSV in UTF-8.")
    for path in paths[MAX_TABLES:]:
        draft.leave_out(path, f"as tables past the first {MAX_TABLES}")
    tables = [found for path in paths[:MAX_TABLES] if (found := _read(draft, path, index))]
    if images:
        # A list of a few scenes is no table of chips, and nor is one of images that have masks.
        masked = any(map(speaks_of_labels, images))
        tables = [one for one in tables if one.pictured >= FEWEST_CHIPS and _label_columns(one)]
        tables = [one for one in tables if one.named(_LABELS) or not masked]
    else:
        tables = [one for one in tables if _coordinates(one)]
    if not tables:
        return False

    best = max(tables, key=lambda one: (bool(one.named(_LABELS)), one.pictured / len(one.cells)))
    parts = _by_split(tables, best) or {"all": best}
    for table in (one for one in tables if one.path not in {part.path for part in parts.values()}):
        draft.leave_out(table.path, "as other tables")
    _write(draft, parts)
    return True


def _index(images: Sequence[PurePosixPath]) -> _Index:
    index = defaultdict(list)
    for image in images:
        for depth in range(len(image.parts)):
            before, rest = (
                "".join(f"{p}/" for p in image.parts[:depth]),
                "/".join(image.parts[depth:]),
            )
            index[rest].append((before, ""))
            index[rest.removesuffix(image.suffix)].append((before, image.suffix))
    return index


def _read(draft: Draft, path: PurePosixPath, index: _Index) -> _Candidate | None:
    if (draft.root / path).stat().st_size > MAX_TABLE_BYTES:
        draft.leave_out(path, f"as tables of over {MAX_TABLE_BYTES >> 20} MiB")
        return None
    try:
        table = read_whole_table(draft.root / path)
    except InputError as error:
        draft.remark(f"Left out: {error}")
        return None
    if not len(table.cells):
        return None
    fits = [fit for column in map(str, table.cells) for fit in _fits(table, column, index)]

    def worth(fit: _Fit) -> tuple[bool, int, bool]:
        """Row numbers name the images 0.png and 1.png too, so other text comes first."""
        numbers = bool(table.cells[fit.column].str.isdecimal().all())
        own_folder = split_of(fit.template.partition("{")[0]) == split_of(path.stem)
        return not numbers and fit.images >= FEWEST_CHIPS, fit.images, own_folder

    fits.sort(key=worth, reverse=True)
    if not fits:
        return _Candidate(path, table, None, None, 0, [])
    if _header_is_a_row(table, fits[0], draft.root):
        draft.leave_out(path, "for having no header", "Add a first line that names the columns.")
        return None
    rivals = [fit.template for fit in fits[1:] if worth(fit) == worth(fits[0])]
    return _Candidate(path, table, *fits[0], rivals)


def _header_is_a_row(table: Table, fit: _Fit, root: Path) -> bool:
    """It is if it names an image that no row names."""
    header = {column.lower(): column for column in table.cells.columns}
    pictured = any(Template(fit.template).files(header, root))
    return pictured and not (table.cells[fit.column] == fit.column).any()


def _fits(table: Table, column: str, index: _Index) -> list[_Fit]:
    """By whole cells, or else by the last part of the paths in them."""
    if not index or column.startswith("Unnamed: "):
        return []
    cells = table.cells[column].str.replace("\\", "/").str.removeprefix("./")
    for form, names in ("", cells), ("|name", cells.str.replace(r".*/", "", regex=True)):
        found = Counter(ends for name in set(names) for ends in index.get(name, ()))
        if found:
            fits = (
                _Fit(f"{a}{{{column}{form}}}{z}", column, n)
                for (a, z), n in sorted(found.most_common(8))
            )
            return list(dict.fromkeys(_with_folders(fit, table, index) for fit in fits))
    return []


def _with_folders(fit: _Fit, table: Table, index: _Index) -> _Fit:
    """Other columns may name the folders, as in {split}/{label}/{name}.png."""
    before, brace, rest = fit.template.partition("{")
    folders = before.split("/")
    for column in table.cells.columns.drop(fit.column):
        values = set(table.cells[column].unique()) - {""}
        folders = [f"{{{column}}}" if folder in values else folder for folder in folders]
    template = Template("/".join(folders) + brace + rest)
    if template.text == fit.template:
        return fit
    rows: Any = table.cells[template.columns].rename(columns=str.lower).to_dict("records")
    paths = {os.path.normpath(template.shown(row, Path())) for row in rows}
    images = sum(("", "") in index.get(path, ()) for path in paths)
    return _Fit(template.text, fit.column, images) if images > fit.images else fit


def _by_split(tables: Sequence[_Candidate], best: _Candidate) -> dict[str, _Candidate]:
    """Tables that are named for their splits, and have the same columns and images."""
    parts = {
        split: one
        for one in tables
        if (split := split_of(one.path.stem)) and set(one.cells) == set(best.cells)
    }
    shared = len({_template(split, one) for split, one in parts.items()}) == 1
    alike = shared or len({one.template for one in parts.values()}) == 1
    return parts if "train" in parts and len(parts) > 1 and alike else {}


def _template(split: str, table: _Candidate) -> str | None:
    return table.template and re.sub(rf"(?<![^/]){split}(?=/)", "{split}", table.template)


def _label_columns(table: _Candidate) -> list[str]:
    """Their values recur."""
    most = min(MAX_CLASSES, len(table.cells) // 2)
    return [
        column
        for column in map(str, table.cells)
        if column != table.column
        and column not in _split_columns(table.cells)
        and (column.lower() in _LABELS or 1 < table.cells[column].nunique() <= most)
        and not table.cells[column].str.lower().str.endswith(CHIPS).any()
    ]


def _split_columns(cells: pd.DataFrame) -> list[str]:
    found = {str(column): set(cells[column].str.lower().unique()) for column in cells}
    return [name for name, values in found.items() if len(values) > 1 and values <= SPLITS.keys()]


def _coordinates(table: _Candidate) -> tuple[str, str] | None:
    for names in _PLACES:
        if len(found := [column for name in names for column in table.named([name])]) == 2:
            return found[0], found[1]
    if len(found := [*table.named(["y"]), *table.named(["x"])]) == 2:
        north, east = (pd.to_numeric(table.cells[name], errors="coerce") for name in found)
        if north.abs().le(90).all() and east.abs().le(180).all() and (east % 1).any():
            return found[0], found[1]
    return None


def _write(draft: Draft, parts: Mapping[str, _Candidate]) -> None:
    first, cells = next(iter(parts.values())), pd.concat([one.cells for one in parts.values()])
    columns = _label_columns(first)
    named = [column for column in columns if column.lower() in _LABELS]
    label = named[0] if len(named) == 1 else None
    draft.found = (
        f"a table of {counted(len(cells), 'row')}, {'with' if first.column else 'without'} images"
    )
    _write_task(draft, label, cells)
    with draft.under("data"):
        paths = {split: str(one.path) for split, one in parts.items()}
        draft.put("table", paths.get("all", paths))
        _write_images(draft, parts)
        if label:
            draft.put("label", label, _values(cells, label))
        else:
            evidence = (_values(cells, column) for column in columns[:12])
            draft.ask("label", "Which column holds the labels?", *evidence)
        if "all" in parts and (splits := _split_columns(cells)):
            draft.put("split", splits[0], _values(cells, splits[0]))
        if places := _coordinates(first):
            draft.put("latitude", places[0], "With these, rows that are dealt out are kept apart.")
            draft.put("longitude", places[1])
        for column in first.named(["region"]):
            draft.put("region", column, "Each region is scored too.")
    if not first.template:
        reads = (
            "With no images, it learns from the places. Name columns of numbers in data.features."
        )
        draft.put("model", {"name": "forest", "inputs": ["coordinates"]}, reads)


def _write_task(draft: Draft, label: str | None, cells: pd.DataFrame) -> None:
    if label is None:
        return draft.put("task", "classification", "Write `tagging` if a row has several labels.")
    whole = set(cells[label]) - {""}
    settled = tags_by_cell(whole)
    split = [set(settled.get(cell, [cell])) for cell in whole]
    tags = set[str]().union(*split)
    evidence = f"{label} has {counted(len(whole), 'value')}, made of {counted(len(tags), 'part')}."
    if all(len(some) == 1 for some in split) and label.lower() != "tags":
        return draft.put("task", "classification")
    if len(tags) < len(whole) or label.lower() == "tags":
        draft.remark(f"Tags are read from {label}: {listing(sorted(tags))}.")
        return draft.put("task", "tagging", evidence, "Each part is taken for a tag.")
    told = "Each value is taken for one class. Write `tagging` if each part is a label."
    return draft.put("task", "classification", evidence, told)


def _write_images(draft: Draft, parts: Mapping[str, _Candidate]) -> None:
    split, first = next(iter(parts.items()))
    if not first.column:
        return
    if first.rivals:
        evidence = f"These fit the table equally well: {as_yaml([first.template, *first.rivals])}."
        draft.ask("image", "Which names the images? Give one, or a [list] of dates.", evidence)
        return
    differ = len({one.template for one in parts.values()}) > 1
    named = sum(one.cells[first.column].nunique() for one in parts.values())
    pictured = sum(one.pictured for one in parts.values())
    evidence = f"The column {first.column} names {counted(pictured, 'file')} so."
    draft.put("image", _template(split, first) if differ else first.template, evidence)
    if pictured < named:
        absent = f"Only {pictured:,} of the {named:,} images that the rows name are here."
        draft.remark(f"{absent} The other rows are skipped.")
        draft.put("missing", "skip", absent)


def _values(cells: pd.DataFrame, column: str) -> str:
    counts = cells[column].value_counts()
    told = [f"{str(value)[:40] or 'nothing'} ({count:,})" for value, count in counts.items()]
    return f"{column} holds {listing(told, 6)}."
