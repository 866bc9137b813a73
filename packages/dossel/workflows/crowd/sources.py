"""Finds the chips in a cube, in what `dossel chips` wrote, or in any folder of images."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from dossel.config.schema import Chips
from dossel.cube.store.layout import Cube, date_part
from dossel.errors import InputError, listing
from dossel.events.chips import ChipBlock, chip_blocks
from dossel.fingerprints import fingerprint
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.tables import read_table
from dossel_crowd.campaign import PICTURES, RECORD

_CUTS = "cuts"
IMAGE_SUFFIXES = ".jpg", ".jpeg", ".png", ".tif", ".tiff"
_WHEN = re.compile(r"(?<![a-z])(before|after)(?![a-z])", re.IGNORECASE)
_ROW_COLUMN = re.compile(r"(\d{1,7})[_-](\d{1,7})")


@dataclass(frozen=True)
class Found:
    id: str
    images: Sequence[Path]
    """One, or before and after."""
    scene: str
    cell: tuple[int, int] | None = None
    """Its row and column, where its name tells them."""
    dates: Sequence[str | None] = ()


def chosen_dates(own: Sequence[str], wanted: Sequence[str] | None, owner: object) -> list[str]:
    """By default the last two. A wanted date may be cut short, as in 2024 or 2024-07."""
    ordered = sorted(own, key=lambda date: (len(date), date))
    chosen = set()
    for start in wanted or ():
        fitting = [start] if start in own else [date for date in own if date.startswith(start)]
        if len(fitting) != 1 or len(wanted or ()) > 2:
            raise InputError(
                f"--dates {' '.join(wanted or ())}: '{start}' fits {len(fitting)} dates of "
                f"{owner}. Give one or two of: {listing(ordered)}."
            )
        chosen.add(fitting[0])
    return [date for date in ordered if date in chosen] or ordered[-2:]


def date_names(cube: Cube) -> list[str]:
    """As the folders of its chips are named."""
    return [date or str(time + 1) for time, date in enumerate(cube.all_dates)]


def cut_cube(
    cube: Cube, dates: Sequence[str], settings: Chips, campaign: Path, progress: Progress
) -> list[Found]:
    """A date is cut once. Its folder is named after its content, so none is ever overwritten."""
    files = []
    for date in dates:
        time = date_names(cube).index(date)
        out = campaign / _CUTS / fingerprint([cube.site, cube.parts[date_part(time)], settings])
        if not (out / "done").exists():
            blocks = [block for block in chip_blocks(cube, settings, out) if block.time == time]
            with closing(Threads()(ChipBlock.cut, blocks)) as cut:
                for _ in progress.track(f"Cutting chips of {date}", cut, len(blocks)):
                    pass
            (out / "done").mkdir(parents=True)
        files += sorted(out.glob("chips/*/*/*.tif"))
    return _paired(files, {cube.site: dates}, progress)


def find_in_folder(folder: Path, dates: Sequence[str] | None, progress: Progress) -> list[Found]:
    if not ((folder / "chips.csv").is_file() and (folder / "chips").is_dir()):
        if dates:
            raise InputError(f"--dates: the images in {folder} have none. Leave it out.")
        return _named(folder)
    table, files, own = read_table(folder / "chips.csv", ["image"]), [], defaultdict(set)
    for line, name in table.cells["image"].items():
        path = folder / name.replace("\\", "/")
        if not (_ROW_COLUMN.fullmatch(path.stem) and path.is_file()):
            raise table.fault(line, "image", "Name a file that `dossel chips` wrote")
        files.append(path)
        own[path.parts[-3]].add(path.parts[-2])
    wanted = {site: chosen_dates(list(some), dates, f"site {site}") for site, some in own.items()}
    return _paired(files, wanted, progress)


def _paired(
    files: Iterable[Path], dates: Mapping[str, Sequence[str]], progress: Progress
) -> list[Found]:
    """From files that are named SITE/DATE/ROW_COLUMN.tif."""
    places = defaultdict[tuple[str, str], dict[str, Path]](dict)
    for path in files:
        places[path.parts[-3], path.stem][path.parts[-2]] = path
    found = []
    for (site, name), images in places.items():
        if images.keys() >= set(dates[site]):
            scene = f"{site}/{'..'.join(dates[site])}"
            days = [None if date.isdecimal() else date for date in dates[site]]
            series = [images[date] for date in dates[site]]
            found.append(Found(f"{scene}/{name}", series, scene, _cell(name), days))
    if len(found) < len(places):
        progress.note(
            f"{len(places) - len(found):,} chips are not clear on each date, and are left out"
        )
    return found


def _named(folder: Path) -> list[Found]:
    """Files whose paths differ by `before` and `after` are a pair."""
    chips = defaultdict[str, dict[str, Path]](dict)
    for path in _images_under(folder):
        name, when = path.relative_to(folder).with_suffix("").as_posix(), ""
        if words := list(_WHEN.finditer(name)):
            head, tail = name[: words[-1].start()], name[words[-1].end() :]
            name = (head + tail[1:] if tail else head[:-1]) or folder.name
            when = words[-1][1].lower()
        if (other := chips[name].setdefault(when, path)) != path:
            raise InputError(f"{other} and {path} would both be the chip '{name}'. Rename one.")
    found = []
    for name, images in chips.items():
        if set(images) not in ({""}, {"after"}, {"before", "after"}):
            raise InputError(
                f"The chip '{name}' has {listing(list(images.values()))}. Give it one image, or "
                "two whose paths differ by `before` and `after`."
            )
        series = [images[when] for when in sorted(images, reverse=True)]
        parent, _, stem = name.rpartition("/")
        scene = (parent or folder.name) + ", before and after" * (len(series) > 1)
        found.append(Found(name, series, scene, _cell(stem)))
    return found


def _images_under(folder: Path) -> Iterable[Path]:
    """Not those of hidden folders, nor a campaign's own pictures."""
    for parent, folders, names in os.walk(folder):
        own = (PICTURES, _CUTS) if RECORD in names else ()
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in own)
        for name in sorted(names):
            if name[0] != "." and name.lower().endswith(IMAGE_SUFFIXES):
                yield Path(parent, name)


def _cell(name: str) -> tuple[int, int] | None:
    return (int(found[1]), int(found[2])) if (found := _ROW_COLUMN.fullmatch(name)) else None
