"""From a pipeline's patterns to files, in the order of the bands."""

import glob
import re
from collections.abc import Iterator, Sequence
from itertools import chain, combinations
from pathlib import Path

from dossel.cube.bucket_files import bucket_matches, on_s3
from dossel.errors import InputError
from dossel.spelling import path_spellings

_SIDE_FILES = (".ovr", ".msk", ".tfw", ".prj", ".xml", ".qml", ".vat.dbf", ".vat.cpg")


def matches(
    pattern: str, folder: Path, owner: str, *, folders: bool = False, stream: bool = False
) -> list[Path]:
    """`owner` starts the error's message, as in "Site x01". `stream` leaves GeoTIFFs on S3."""
    if on_s3(pattern):
        objects = bucket_matches(pattern, stream=stream, folders=folders)
        if kept := [path for path in objects if not _is_side_file(path)]:
            return kept
        raise InputError(f"{owner}: no file matches '{pattern}'. Check the spelling and case.")
    wanted = Path.exists if folders else Path.is_file
    for spelt in path_spellings(pattern):
        if wanted(literal := folder / Path(spelt).expanduser()):
            return [literal]
        for found in _globbed(literal):
            if files := [p for p in found if wanted(p) and not _is_side_file(p)]:
                return files
    if literal.is_dir():
        raise InputError(
            f"{owner}: '{pattern}' is a folder. Give its files, as in '{pattern}/*.tif', or "
            "name its sensor in data.sensor if it is a Landsat or Sentinel-2 product."
        )
    raise InputError(
        f"{owner}: no file matches '{pattern}' in {folder}. Check the spelling and "
        "letter case; paths are relative to the pipeline file."
    )


def _globbed(pattern: Path) -> Iterator[list[Path]]:
    """Brackets are part of a name in folders that exist, and where they match nothing else."""
    root = next(filter(Path.is_dir, pattern.parents), Path())
    rest = str(pattern.relative_to(root))
    for spelt in dict.fromkeys([rest, rest.replace("[", "[[]")]):
        yield [root / name for name in sorted(glob.glob(spelt, root_dir=root, recursive=True))]


def _is_side_file(path: Path) -> bool:
    return path.name.lower().endswith(_SIDE_FILES)


def all_matches(patterns: Sequence[str], folder: Path, owner: str, **how: bool) -> list[Path]:
    found = (matches(pattern, folder, owner, **how) for pattern in patterns)
    return list(dict.fromkeys(chain(*found)))


def band_files(pattern: str, folder: Path, owner: str, bands: Sequence[str]) -> list[Path]:
    """A glob's sorted matches, unless their names give the order or put it in doubt."""
    paths = matches(pattern, folder, owner, stream=True)
    if len(paths) != len(bands):
        return paths
    named = [
        [path for path in paths if band.lower() in re.split(r"[\W_]", path.stem.lower())]
        for band in bands
    ]
    if all(len(found) == 1 for found in named) and len({found[0] for found in named}) == len(paths):
        return [found[0] for found in named]
    pieces = [(path, re.split(r"(\d+)", re.sub("[ -]", "_", path.name.lower()))) for path in paths]
    for (early, first), (late, second) in combinations(pieces, 2):
        if first[::2] == second[::2] and list(map(int, first[1::2])) > list(map(int, second[1::2])):
            raise InputError(
                f"{owner}: among matches of '{pattern}', {early.name} sorts before {late.name}, "
                "so their bands are in doubt. Give this date as a list in the order of "
                'data.bands, such as ["*B[1-9].tif", "*B1[01].tif"].'
            )
    return paths
