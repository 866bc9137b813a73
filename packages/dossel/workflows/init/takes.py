"""From files to takes, each one date of one place; and from takes to places, oldest date first."""

import glob
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

import shapely
from shapely.geometry.base import BaseGeometry

from dossel.config.imagery import check_variable_names
from dossel.config.values import parse_period
from dossel.cube.files import band_files
from dossel.errors import InputError
from dossel.workflows.init.draft import Draft, as_name
from dossel.workflows.init.files import dates_in, words
from dossel.workflows.init.layers import RasterFile, band_in, band_order

SAME_GROUND = 0.5
"""The share of two footprints' union that both must cover."""
_ORDER_WORDS = ("pre", "before", "antes"), ("post", "after", "depois")


@dataclass(frozen=True)
class Take:
    path: PurePosixPath
    """Of its first file, or its product."""
    patterns: list[str]
    bands: tuple[str, ...]
    footprint: BaseGeometry
    date: str | None = None
    file: RasterFile | None = None


@dataclass(frozen=True)
class Place:
    name: str
    takes: list[Take]
    order: str | None
    """What tells the order of several takes. None where nothing does."""

    @property
    def footprint(self) -> BaseGeometry:
        return self.takes[0].footprint

    @property
    def dates(self) -> list[str]:
        return [take.date for take in self.takes if take.date]


def overlap(first: BaseGeometry, second: BaseGeometry) -> float:
    return first.intersection(second).area / (first.union(second).area or 1)


def plain_takes(draft: Draft, files: Sequence[RasterFile], crs: str | None) -> list[Take]:
    """Those that have the usual bands."""
    takes, by_folder = [], defaultdict(list)
    for file in files:
        in_name, folder = band_in(file.path.stem), file.path.parent
        in_folder = band_in(folder.name)
        if file.count == 1 and in_name:
            by_folder[folder].append((*in_name, file))
        elif file.count == 1 and in_folder and not in_folder[1]:
            by_folder[folder.parent].append((in_folder[0], file.path.stem, file))
        else:
            bands, footprint = _band_names(file), file.footprint(crs)
            takes.append(Take(file.path, [str(file.path)], bands, footprint, file=file))
    for found in by_folder.values():
        # Where no band comes twice, the folder is one take, however irregular its names are.
        alone = len({band for band, _, _ in found}) == len(found)
        groups: dict[str, dict[str, RasterFile]] = defaultdict(dict)
        for band, rest, file in found:
            if groups["" if alone else rest].setdefault(band, file) != file:
                draft.leave_out(file.path, "as second copies of a band")
        takes += [_of_bands(draft.root, group, crs) for group in groups.values()]

    weights = Counter(take.bands for take in takes for _ in take.bands)
    usual = max(weights, key=lambda bands: (weights[bands], len(bands)), default=())
    for take in (take for take in takes if take.bands != usual):
        draft.leave_out(take.patterns[0], "for having other bands than most")
    return sorted((take for take in takes if take.bands == usual), key=lambda take: take.path)


def _band_names(file: RasterFile) -> tuple[str, ...]:
    """Descriptions that tell no band, such as the file's own name, differ from file to file."""
    if file.names and all(
        len(name) <= 12 and not dates_in(PurePosixPath(name)) for name in file.names
    ):
        with suppress(ValueError):
            check_variable_names(names := [as_name(name) for name in file.names])
            return tuple(names)
    return tuple(f"band{number}" for number in range(1, file.count + 1))


def _of_bands(root: Path, files: dict[str, RasterFile], crs: str | None) -> Take:
    bands = sorted(files, key=band_order)
    paths = [str(files[band].path) for band in bands]
    start = _common_start(paths)
    end = _common_start([path.removeprefix(start)[::-1] for path in paths])[::-1]
    pattern, patterns = f"{glob.escape(start)}*{glob.escape(end)}", paths
    with suppress(InputError):  # a glob reads better, where it gives just these, in this order
        if len(paths) > 1 and band_files(pattern, root, "", bands) == [root / p for p in paths]:
            patterns = [pattern]
    first = files[bands[0]]
    return Take(first.path, patterns, tuple(bands), first.footprint(crs), file=first)


def _common_start(texts: Sequence[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*texts, strict=False))
    return "".join(letters[0] for letters in alike)


def places_of(takes: Sequence[Take], folder_name: str) -> list[Place]:
    index, taken, groups = shapely.STRtree([take.footprint for take in takes]), set[int](), []
    for position, take in enumerate(takes):
        if position not in taken:
            near = set(index.query(take.footprint).tolist()) - taken
            same = {i for i in near if overlap(take.footprint, takes[i].footprint) > SAME_GROUND}
            taken |= same
            groups.append([takes[i] for i in sorted(same | {position})])
    names = _names(groups) if len(groups) > 1 else [as_name(folder_name)]
    return [Place(name, *_ordered(group)) for name, group in zip(names, groups, strict=True)]


def _names(groups: Sequence[Sequence[Take]]) -> list[str]:
    """The first kind of name that tells all the places apart."""

    def shared(texts: Sequence[str]) -> str:
        start = _common_start(texts)
        return start if len(set(texts)) == 1 else re.sub(r"[^\W_]*$", "", start)

    def stem(take: Take) -> str:
        return (band_in(take.path.stem) or ("", take.path.stem))[1]

    folders = [os.path.commonpath([take.path.parent for take in group]) for group in groups]
    kinds = (
        [os.path.basename(folder) for folder in folders],
        [shared([stem(take) for take in group]) for group in groups],
        [str(group[0].path.parent / stem(group[0])) for group in groups],
    )
    for names in kinds:
        if all(names) and len({as_name(name).lower() for name in names}) == len(groups):
            return list(map(as_name, names))
    return [f"site{number}" for number in range(1, len(groups) + 1)]


def _ordered(takes: list[Take]) -> tuple[list[Take], str | None]:
    if not all(take.date for take in takes) and len(takes) > 1:
        for dates in zip(*(dates_in(take.path) for take in takes), strict=False):
            if len({parse_period(date).first for date in dates}) == len(takes):
                takes = [replace(take, date=date) for take, date in zip(takes, dates, strict=True)]
                break
    if all(take.date for take in takes):
        return sorted(takes, key=lambda take: parse_period(take.date)), "the dates in the names"
    if len(takes) == 2:
        for parts in zip(takes[0].path.parts, takes[1].path.parts, strict=False):
            if (stages := list(map(_stage, parts))) in ([0, 1], [1, 0]):
                step = 1 if stages == [0, 1] else -1
                return takes[::step], _evidence(takes[::step], parts[::step])
    return takes, None


def _stage(name: str) -> int | None:
    """0 where a name says before, and 1 where it says after."""
    said = [any(word.startswith(starts) for word in words(name)) for starts in _ORDER_WORDS]
    return said.index(True) if sum(said) == 1 else None


def _evidence(takes: Sequence[Take], parts: Sequence[str]) -> str:
    told = f"the names {parts[0]} and {parts[1]}"
    for stage, take in enumerate(takes):
        if any(_stage(part) == 1 - stage for part in take.path.parts):
            told += f", though {take.path} also says the opposite. Check it in the pictures"
    return told
