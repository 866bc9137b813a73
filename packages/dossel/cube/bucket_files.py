"""Inputs on S3. Rasters are read where they lie, and other files are copied to a cache."""

import os
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import obstore

from dossel.cube.store.folders import DiskFolder, S3Folder, open_folder, storage_faults
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.spelling import path_spellings

STREAMED = "/vsis3/"
_DOWNLOADS_AT_ONCE = 16


def on_s3(text: str) -> bool:
    return text.startswith("s3://")


def local_file(text: str, folder: Path) -> Path:
    """The one file that a pipeline's key names."""
    if not on_s3(text):
        paths = [folder / Path(spelt).expanduser() for spelt in path_spellings(text)]
        return next(filter(Path.exists, paths), paths[0])
    for path in bucket_matches(text):
        return path
    raise InputError(f"There is no file {text}. Check the spelling and letter case.")


def bucket_matches(pattern: str, *, stream: bool = False, folders: bool = False) -> list[Path]:
    """Sorted. With `stream`, GeoTIFFs come as paths that only GDAL can open."""
    source, rest = _fixed_part(pattern.rstrip("/"), r"[*?[]")
    tags, steps = _tags(source), rest.split("/")

    def fits(parts: list[str]) -> bool:
        if "**" in steps:
            return fnmatchcase("/".join(parts), rest.replace("**/", "*"))
        return len(parts) == len(steps) and all(map(fnmatchcase, parts, steps))

    depth = len(steps) if folders else None
    found = sorted({"/".join(p) for key in tags if fits(p := key.split("/")[:depth])})
    left = {key for key in found if stream and key.lower().endswith((".tif", ".tiff"))}
    # A shapefile needs its companions, and a product its whole folder.
    stems = tuple(
        f"{PurePosixPath(key).with_suffix('')}." if key in tags else f"{key}/"
        for key in set(found) - left
    )
    cache = _mirror(source, tags, lambda key: key.startswith(stems))
    far = Path(STREAMED, source.bucket, source.prefix)
    return [(far if key in left else cache) / key for key in found]


def local_template(template: str) -> str:
    """Copies all that lies below the template's fixed folder, and points the template there."""
    if not on_s3(template):
        return template
    source, rest = _fixed_part(template, r"[*{]")
    ending = re.split(r"[*}]", rest)[-1].rstrip("/")
    cache = _mirror(source, _tags(source), lambda key: key.endswith(ending) or f"{ending}/" in key)
    return f"{cache}/{rest}"


def version_tag(address: str) -> str:
    """Changes with the object's content."""
    source, key = _fixed_part(address, "$")
    with storage_faults("read", source):
        return str(obstore.head(source.client, key)["e_tag"])


def _fixed_part(pattern: str, wildcard: str) -> tuple[S3Folder, str]:
    fixed = re.split(wildcard, pattern, maxsplit=1)[0].rpartition("/")[0]
    if not isinstance(source := open_folder(fixed), S3Folder):
        raise InputError(f"'{pattern}' names no bucket. Write it as s3://BUCKET/FOLDER/FILE.")
    return source, pattern[len(fixed) + 1 :]


def _tags(source: S3Folder) -> dict[str, str]:
    with storage_faults("read", source):
        return {key: str(file["e_tag"]) for key, file in source.files().items()}


def _mirror(source: S3Folder, tags: Mapping[str, str], wanted: Callable[[str], bool]) -> Path:
    home = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "dossel").expanduser()
    files, copied = (
        DiskFolder(home / kind / source.bucket / source.prefix) for kind in ("s3", "s3-tags")
    )

    def fetch(key: str) -> None:
        if files.holds(key) and copied.read(key) == tags[key].encode():
            return
        files.write(key, source.read(key) or b"")
        copied.write(key, tags[key].encode())

    with storage_faults("read", source):
        files.remove(list(files.sizes().keys() - tags.keys()))
        list(Threads(_DOWNLOADS_AT_ONCE)(fetch, filter(wanted, tags)))
    return files.path
