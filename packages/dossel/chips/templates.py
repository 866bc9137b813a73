"""From a row of a table to the files of its dates."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dossel.spelling import path_spellings

type Series = tuple[str | None, ...]
"""A file for each date, and None in a gap."""

_LAST_PART = "|name"


@dataclass(frozen=True)
class Template:
    """`{column}` is a cell, and `{column|name}` the last part of the path in it."""

    text: str

    @cached_property
    def _parts(self) -> list[str]:
        return re.split(r"\{([^{}]+)\}", self.text)

    @property
    def columns(self) -> list[str]:
        return [field.removesuffix(_LAST_PART).strip() for field in self._parts[1::2]]

    def shown(self, row: Mapping[str, str], folder: Path) -> str:
        return os.path.join(folder, os.path.expanduser("".join(self._filled(row))))

    def files(self, row: Mapping[str, str], folder: Path) -> Series:
        if not any("*" in part for part in self._parts[::2]):
            return (next(filter(_is_image, path_spellings(self.shown(row, folder))), None),)
        parts = (
            "*".join(map(glob.escape, part.split("*"))) if index % 2 == 0 else glob.escape(part)
            for index, part in enumerate(self._filled(row))
        )
        patterns = path_spellings(os.path.expanduser("".join(parts)))
        found = next(filter(None, (glob.glob(one, root_dir=folder) for one in patterns)), ())
        return _by_date([os.path.join(folder, name) for name in found])

    def _filled(self, row: Mapping[str, str]) -> Iterator[str]:
        columns = iter(self.columns)
        for index, part in enumerate(self._parts):
            if index % 2:
                cell = row[next(columns).lower()].replace("\\", "/")
                part = cell.rstrip("/").rpartition("/")[2] if part.endswith(_LAST_PART) else cell
            yield part


def _is_image(path: str) -> bool:
    return os.path.isfile(path) or (path.rstrip("/").endswith(".zarr") and os.path.isdir(path))


def _by_date(paths: list[str]) -> Series:
    """In the order of their numbers. Names that differ by just a year keep a gap for a lost one."""
    split = {path: re.split(r"(\d+)", path) for path in paths}
    paths.sort(key=lambda path: [int(p) if i % 2 else p for i, p in enumerate(split[path])])
    varying = [
        parts for parts in zip(*map(split.__getitem__, paths), strict=False) if len(set(parts)) > 1
    ]
    if len(varying) == 1 and all(re.fullmatch(r"(19|20)\d\d", part) for part in varying[0]):
        years = dict(zip(map(int, varying[0]), paths, strict=True))
        if len(years) == len(paths):
            return tuple(map(years.get, range(min(years), max(years) + 1)))
    return tuple(paths)


def series_of(
    templates: Sequence[Template], fallback: Template | None, row: Mapping[str, str], folder: Path
) -> Series:
    found = tuple(path for template in templates for path in template.files(row, folder))
    return fallback.files(row, folder) if fallback and not any(found) else found
