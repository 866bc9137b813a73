"""Tables as people and spreadsheets save them."""

import csv
import re
import tempfile
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.errors import InputError, listing

MAX_TITLE_ROWS = 50
_LONGEST_HEADER = 2**20
_SEPARATORS = ",;\t|"
_FORMULA = re.compile(r"^(?![+-][\d.,]+(?:[eE][+-]?\d+)?$)([=+\-@\t\r])")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    cells: pd.DataFrame
    """As text, under the names that were asked for, and by line of the file."""

    def named(self, column: str) -> str:
        """As the table spells it."""
        return next(name for name in self.cells.columns if name.lower() == column.lower())

    def matching(self, pattern: str) -> list[str]:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.IGNORECASE)
        return list(filter(expression.fullmatch, self.cells.columns))

    def numbers(
        self, column: str, low: float = -np.inf, high: float = np.inf
    ) -> NDArray[np.float64]:
        """NaN where a cell is empty. The decimal mark may be a comma."""
        text = self.cells[column]
        commas = text[text.str.contains(",", regex=False)]
        thousands = commas.str.fullmatch(r"-?[1-9]\d{0,2},\d{3}").all() and self.separator != ";"
        if len(commas) and (thousands or text.str.contains(".", regex=False).any()):
            raise self.fault(commas.index[0], column, "Write numbers without a thousands separator")
        values = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
        blank = text.str.lower().isin(["", "na", "nan", "n/a", "null"])
        if (wrong := ~blank & ~values.between(low, high)).any():
            bounds = f" from {low:g} to {high:g}" if np.isfinite(low) else ""
            raise self.fault(wrong.idxmax(), column, f"Give a number{bounds}")
        return np.asarray(values, np.float64)

    def fault(self, line: object, column: str, way_out: str) -> InputError:
        value = self.cells[column].loc[line]  # type: ignore[call-overload]
        return InputError(f"{self.path}, line {line}: {column} is '{value:.60}'. {way_out}.")


def read_table(path: Path, columns: Sequence[str], *, whole: bool = False) -> Table:
    """The header is the first line that names all `columns`, in any letter case.

    With `whole`, all columns are kept, as the file spells them.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            above, separator, names = _header(path, list(islice(file, MAX_TITLE_ROWS)), columns)
        positions = _positions(path, names, columns, whole)
        warnings.filterwarnings("ignore", "Length of header", pd.errors.ParserWarning)  # see below
        cells = pd.read_csv(
            path,
            sep=separator,
            encoding="utf-8-sig",
            skiprows=above + 1,
            names=range(len(names) + 1),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        ).fillna("")
    except (OSError, UnicodeError, csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"Cannot read the table {path} ({error!s:.200}). Save it as CSV in UTF-8."
        ) from None
    cells.index += above + 2
    if (spilt := cells[len(names)].str.strip() != "").any():
        raise InputError(
            f"{path}, line {spilt.idxmax()}: it has more cells than the header. Put quotes around "
            f"values that hold '{separator}'."
        )
    cells = cells[list(positions)].rename(columns=positions).apply(lambda text: text.str.strip())
    return Table(path, separator, cells[(cells != "").any(axis=1)])


def read_whole_table(path: Path) -> Table:
    """For one whose columns are not known: the header is its first line."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            line = file.readline(_LONGEST_HEADER)
        headers = (next(csv.reader([line], delimiter=mark), []) for mark in _SEPARATORS)
        names = [name.strip() for name in max(headers, key=len)]
    except (OSError, csv.Error) as error:
        raise InputError(f"Cannot read the table {path} ({error!s:.200}).") from None
    return read_table(path, [name for name in names if names.count(name) == 1], whole=True)


def _positions(path: Path, names: list[str], columns: Sequence[str], whole: bool) -> dict[int, str]:
    lower = [name.lower() for name in names]
    if not whole:
        return {lower.index(column.lower()): column for column in columns}
    if twice := [column for column in columns if lower.count(column.lower()) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    return {
        position: name
        if name and lower.index(name.lower()) == position
        else f"{name or 'Unnamed'}: {position}"
        for position, name in enumerate(names)
    }


def _header(path: Path, lines: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted, widest = {column.lower() for column in columns}, list[str]()
    for number, line in enumerate(lines):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [cell.strip().lower() for cell in cells]
            if wanted <= set(names):
                return number, separator, [cell.strip() for cell in cells]
            widest = max(widest, names, key=lambda row: (len(wanted & set(row)), len(row)))
    raise InputError(
        f"{path} has no column {listing(sorted(wanted - set(widest)))}. Its header seems to be: "
        f"{listing(widest, 30)}. Name the right columns."
    )


def append_rows(path: Path, rows: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = rows.rename(
        columns=lambda name: pd.Series([name]).replace(_FORMULA, r"'\1", regex=True)[0]
    )
    for column in safe.select_dtypes(["object", "string"]):
        safe[column] = safe[column].replace(_FORMULA, r"'\1", regex=True)
    safe.to_csv(path, mode="a", header=not path.exists(), index=False, float_format="%.9g")


def replace_rows(path: Path, rows: pd.DataFrame) -> None:
    """As `append_rows`, to a file that is whole or as it was."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            append_rows(unfinished := Path(folder, "rows.csv"), rows)
            unfinished.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another place.") from None
