"""The files under a user's folder, and what their names tell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from dossel.chips.rows import SPLITS
from dossel.config.values import parse_period
from dossel.errors import InputError
from dossel.workflows.common.workspace import PRIVATE

MAX_FILES = 250_000
MAX_DEPTH = 12
RASTERS = ".tif", ".tiff", ".jp2", ".vrt", ".img"
PICTURES = ".png", ".jpg", ".jpeg"
CHIPS = *PICTURES, ".tif", ".tiff"
FEWEST_CHIPS = 10

_DATE = re.compile(
    r"(?<!\d)((?:19[7-9]|20[0-4])\d)(?:([-_./]?)([01]\d)(?!m\b)(?:\2([0-3]\d))?)?(?!\d)"
)
_LABEL_WORDS = {"label", "labels", "mask", "masks", "gt", "truth"}


def list_files(root: Path) -> list[PurePosixPath]:
    """Relative to `root`. Hidden files, cubes and Dossel's own results are passed over."""
    files, seen, entries = [], set(), 0
    for folder, folders, names in root.walk(follow_symlinks=True):
        place, real = PurePosixPath(folder.relative_to(root)), folder.resolve()
        if real in seen or (PRIVATE in folders and folder != root):
            folders.clear()
            continue
        seen.add(real)
        entries += len(names) + len(folders)
        if entries > MAX_FILES or len(place.parts) > MAX_DEPTH:
            raise InputError(
                f"{root} holds over {MAX_FILES:,} files or {MAX_DEPTH} levels of folders, at "
                f"{place}. Give the folder that holds just the imagery and its labels."
            )
        folders[:] = sorted(name for name in folders if _shown(name) and not name.endswith(".zarr"))
        files += [place / name for name in names if _shown(name) and (folder / name).is_file()]
    return sorted(files)


def _shown(name: str) -> bool:
    return name.isprintable() and not name.startswith((".", "~", "__MACOSX"))


def with_suffix(files: Sequence[PurePosixPath], *suffixes: str) -> list[PurePosixPath]:
    return [file for file in files if file.suffix.lower() in suffixes]


def words(name: object) -> list[str]:
    """`PreFire_2` is pre and fire."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", str(name))]


def speaks_of_labels(path: PurePosixPath) -> bool:
    return bool(_LABEL_WORDS & set(words(path)))


def dates_in(path: PurePosixPath) -> list[str]:
    """Days, months and years, written year first."""
    found = []
    for year, _, month, day in _DATE.findall(str(path)):
        with suppress(ValueError):
            parse_period(text := "-".join(filter(None, [year, month, day])))
            found.append(text)
    return found


def split_of(name: object) -> str | None:
    """The one split that a name speaks of."""
    named = {SPLITS[word] for word in words(name) if word in SPLITS}
    return named.pop() if len(named) == 1 else None
