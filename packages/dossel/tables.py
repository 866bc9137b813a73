"""Tables as people and spreadsheets save them."""

import csv
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.errors import InputError, listing
from dossel.spelling import plain

MAX_TITLE_ROWS = 50
SPREADSHEETS = ".xlsx", ".xls", ".ods"
NO_VALUE = "", "na", "n/a", "#n/a", "nan", "null"
_SEPARATORS = ",;\t|"
_RULINGS = "-=` "
_LARGEST = sys.float_info.max
_DECIMALS_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_FORMULA = re.compile(r"^(?![+-][\d.,]+(?:[eE][+-]?\d+)?$)([=+\-@\t\r])")


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    cells: pd.DataFrame
    """As text, under the names that were asked for, and by line of the file."""

    def named(self, column: str) -> str:
        """As the table spells it."""
        names = list(self.cells.columns)
        return names[_fitting(names, column)[0]]

    def has(self, column: str) -> bool:
        return bool(_fitting(list(self.cells.columns), column))

    def matching(self, pattern: str) -> list[str]:
        expression = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.IGNORECASE)
        return list(filter(expression.fullmatch, self.cells.columns))

    def numbers(
        self, column: str, low: float = -_LARGEST, high: float = _LARGEST, *, required: bool = False
    ) -> NDArray[np.float64]:
        """NaN where a cell is empty, unless a number is `required`."""
        text = self._with_decimal_points(column, high)
        values = pd.to_numeric(text, errors="coerce").astype(float)
        blank = text.str.lower().isin(NO_VALUE)
        if (wrong := ~blank & ~values.between(low, high)).any():
            bounds = f" from {low:g} to {high:g}" if low > -_LARGEST else ""
            raise self.fault(wrong.idxmax(), column, f"Give a number{bounds}")
        if required and blank.any():
            raise self.fault(blank.idxmax(), column, "Fill it in, or remove the row")
        return np.asarray(values, np.float64)

    def _with_decimal_points(self, column: str, high: float) -> pd.Series:
        """1,234 and 1.234 are each two numbers. Other cells must settle which one is meant."""
        text = self.cells[column]
        if self._decimal_mark == "." and text.str.fullmatch(r"-?[0-9]*\.?[0-9]*").all():
            return text
        text = text.str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-")
        doubtful, settled = text.str.fullmatch(_DECIMALS_OR_THOUSANDS), high < 1000
        for gap, marks in (" ", ".,"), (",", "."), (".", ","):
            pattern = rf"[-+]?[1-9]\d{{0,2}}(?:[{gap}]\d{{3}})+(?:[{marks}]\d+)?"
            grouped = text.str.fullmatch(pattern)
            if (grouped & ~doubtful).any():
                text, settled = text.mask(grouped, text.str.replace(gap, "")), True
        marked = {mark: text.str.contains(mark, regex=False) for mark in ".,"}
        if marked["."].any() and marked[","].any():
            rarer = min(marked.values(), key=pd.Series.sum)
            way_out = "Write the column's numbers with one decimal mark, and no thousands separator"
            raise self.fault(rarer.idxmax(), column, way_out)
        for mark, cells in marked.items():
            if cells.any() and doubtful[cells].all() and not settled and mark != self._decimal_mark:
                way_out = (
                    f"Its '{mark}' may mark decimals or thousands. Write numbers without a "
                    f"thousands separator, and with '{self._decimal_mark}' before their decimals"
                )
                raise self.fault(cells.idxmax(), column, way_out)
        return text.str.replace(",", ".")

    @cached_property
    def _decimal_mark(self) -> str:
        """Semicolons come from spreadsheets that write decimal commas, where any comma is one."""
        if self.separator == ",":  # a quoted "3,7" may as well be a list
            return "."
        for name in self.cells:
            text = self.cells[name][self.cells[name].str.contains(",", regex=False)]
            commas = text[text.str.fullmatch(r"[-+]?[\d.]+,\d+")]
            if (~commas.str.fullmatch(_DECIMALS_OR_THOUSANDS) | (self.separator == ";")).any():
                return ","
        return "."

    def fault(self, line: object, column: str, way_out: str) -> InputError:
        value = self.cells[column].loc[line]  # type: ignore[call-overload]
        return InputError(f"{self.path}, line {line}: {column} is '{value:.60}'. {way_out}.")


def read_table(
    path: Path, columns: Sequence[str], *, whole: bool = False, named_by: str = ""
) -> Table:
    """The header is the first line that names all `columns`, however it spells them.

    With `whole`, all columns are kept, as the file spells them. `named_by` is the option
    that chooses `columns`.
    """
    with _reading(path):
        above, separator, names = _header(path, columns, named_by)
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
    cells.index += above + 2
    if (spilt := cells[len(names)].str.strip() != "").any():
        raise InputError(
            f"{path}, line {spilt.idxmax()}: it has more cells than the header. Put quotes around "
            f"values that hold '{separator}'."
        )
    cells = cells[list(positions)].rename(columns=positions).apply(lambda text: text.str.strip())
    filled = cells.apply(lambda text: text.str.strip(_RULINGS)) != ""
    return Table(path, separator, cells[filled.any(axis=1)])


def read_whole_table(path: Path) -> Table:
    """For one whose columns are not known: the header is its first line with several cells."""
    with _reading(path):
        lines = (max(splits.values(), key=len) for splits in _first_lines(path))
        names = next((cells for cells in lines if sum(map(bool, cells)) > 1), [])
    return read_table(path, [name for name in names if names.count(name) == 1], whole=True)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if path.suffix.lower() in SPREADSHEETS:
        raise InputError(f"{path} is a workbook. Save its sheet as CSV in UTF-8, and give that.")
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot read the table {path}: {error.strerror}. Check the path."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{path} is in another encoding than UTF-8. Save it as CSV in UTF-8, which Excel "
            "calls 'CSV UTF-8'."
        ) from None
    except (csv.Error, pd.errors.ParserError) as error:
        raise InputError(
            f"Cannot read the table {path} ({str(error).strip():.200}). Put quotes around values "
            "that hold the separator, and close each quote."
        ) from None


def _first_lines(path: Path) -> Iterator[dict[str, list[str]]]:
    """The cells of each, by separator."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(islice(file, MAX_TITLE_ROWS))
    for line in lines:
        readers = {s: csv.reader([line], delimiter=s, skipinitialspace=True) for s in _SEPARATORS}
        yield {s: [cell.strip() for cell in next(reader, [])] for s, reader in readers.items()}


def _bare(name: str) -> str:
    return re.sub(r"[ _-]", "", plain(name))


def _fitting(names: Sequence[str], column: str) -> list[int]:
    """The positions of a column in any letter case, or failing that, as `Loss area` too."""
    for form in plain, _bare:
        if found := [place for place, name in enumerate(names) if form(name) == form(column)]:
            return found
    return []


def _positions(path: Path, names: list[str], columns: Sequence[str], whole: bool) -> dict[int, str]:
    if twice := [column for column in columns if len(_fitting(names, column)) > 1]:
        raise InputError(f"{path} has two columns named {twice[0]}. Rename one.")
    if not whole:
        return {_fitting(names, column)[0]: column for column in columns}
    lower = [name.lower() for name in names]
    return {
        position: name
        if name and lower.index(name.lower()) == position
        else f"{name or 'Unnamed'}: {position}"
        for position, name in enumerate(names)
    }


def _header(path: Path, columns: Sequence[str], named_by: str) -> tuple[int, str, list[str]]:
    nearest, absent = list[str](), list(columns)
    for number, splits in enumerate(_first_lines(path)):
        for separator, names in splits.items():
            present = set(map(_bare, names))
            if not (lacking := [column for column in columns if _bare(column) not in present]):
                return number, separator, names
            if (len(lacking), -len(names)) < (len(absent), -len(nearest)):
                nearest, absent = names, lacking
    where = f" with {named_by}" if named_by else ""
    raise InputError(
        f"{path} has no column {listing(sorted(set(absent)))}. Its header seems to be: "
        f"{listing(nearest, 30)}. Name the right columns{where}, or add a first line that "
        "names them."
    )


def as_csv(rows: pd.DataFrame, *, header: bool = True) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = rows.rename(columns=lambda name: _FORMULA.sub(r"'\1", str(name)))
    for column in safe.select_dtypes(["object", "string"]):
        safe[column] = safe[column].replace(_FORMULA, r"'\1", regex=True)
    return safe.to_csv(header=header, index=False, float_format="%.9g").encode()


def append_rows(path: Path, rows: pd.DataFrame) -> None:
    with path.open("ab") as file:
        file.write(as_csv(rows, header=not file.tell()))


def replace_rows(path: Path, rows: pd.DataFrame) -> None:
    """The file is whole, or as it was."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            append_rows(unfinished := Path(folder, "rows.csv"), rows)
            unfinished.replace(path)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Give another place.") from None
