"""Downloaded files, be they on disk or inside a .tar or .zip."""

import hashlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath
from typing import Any

from dossel.cube.scenes.tiles import TiledFile
from dossel.errors import InputError
from dossel.fingerprints import file_stamp

MAX_FILES = 2_000_000
_MOST_METADATA_BYTES = 2**22
_ARCHIVE_FAULTS = OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error
_NOT_READ = ".tar.gz", ".tgz", ".tar.bz", ".tar.bz2", ".7z", ".rar", ".part", ".crdownload"


@dataclass(frozen=True)
class Download:
    on_disk: Path
    size: int
    member: str | None = None
    """Its name within the archive `on_disk`."""
    offset: int | None = 0
    """Where it starts on disk, unless it is in a .zip."""

    @property
    def place(self) -> PurePosixPath:
        """With any archive as one of its folders."""
        return PurePosixPath(self.on_disk, self.member or "")

    @property
    def href(self) -> str:
        """GDAL reads members where they are."""
        if self.member is None:
            return str(self.on_disk)
        return (
            f"/vsi{self.on_disk.suffix.lower()[1:]}/{{{self.on_disk}}}/{PurePosixPath(self.member)}"
        )

    def tiled(self) -> TiledFile | None:
        if self.offset is None or self.place.suffix.lower() == ".jp2":
            return None
        return TiledFile.open(str(self.place), self.on_disk, self.offset)

    def text(self) -> str:
        with self.opened() as file:
            return str(file.read(_MOST_METADATA_BYTES).decode(errors="replace"))

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with _damage_named(self.on_disk):
            if self.member is None:
                with self.on_disk.open("rb") as file:
                    yield file
            elif self.offset is None:
                with zipfile.ZipFile(self.on_disk) as zipped, zipped.open(self.member) as member:
                    yield member
            else:
                with tarfile.open(self.on_disk, "r:") as tarred:
                    yield tarred.extractfile(self.member)


@contextmanager
def _damage_named(path: Path) -> Iterator[None]:
    try:
        yield
    except _ARCHIVE_FAULTS as error:
        raise InputError(f"{path} is truncated or damaged ({error}). Download it again.") from None


def files_under(path: Path) -> Iterator[Download]:
    inside = (f / name for f, _, names in path.walk(follow_symlinks=True) for name in names)
    for count, file in enumerate(inside if path.is_dir() else [path]):
        if count > MAX_FILES:
            raise InputError(f"{path} holds over {MAX_FILES:,} files. Give the products' folder.")
        if file.name.startswith("._") or not file.is_file():
            continue
        if file.suffix.lower() in (".tar", ".zip"):
            yield from _members(file)
        elif file.name.lower().endswith(_NOT_READ) and re.search(r"\d{8}", file.name):
            if not file.with_name(file.name.partition(".")[0]).is_dir():
                raise InputError(
                    f"{file} looks like a scene, and would be left out. Unpack it into a folder of "
                    "its name, finish its download, or move it away."
                )
        else:
            yield Download(file, file.stat().st_size)


def _members(archive: Path) -> list[Download]:
    with _damage_named(archive):
        if archive.suffix.lower() == ".zip":
            with zipfile.ZipFile(archive) as zipped:
                return [Download(archive, m.file_size, m.filename, None) for m in zipped.infolist()]
        with tarfile.open(archive, "r:") as tarred:
            found = [Download(archive, m.size, m.name, m.offset_data) for m in tarred if m.isfile()]
        if not found:  # an unfinished download is often all zeros
            raise tarfile.ReadError("it is empty")
        return found


def safe_checks(
    manifest: Download | None, files: Sequence[Download]
) -> tuple[Callable[[], None], ...]:
    """JPEG 2000 decodes a damaged stream without complaint, but a SAFE lists its checksums."""
    entry = (
        r'href="[^"]*?([^"/]+)"[^<]*(?:</fileLocation>\s*)?<checksum checksumName="([\w-]+)">(\w+)'
    )
    listed = {name: sum_ for name, *sum_ in re.findall(entry, manifest.text() if manifest else "")}
    return tuple(
        partial(_verify, file, file_stamp(file.on_disk), *listed[file.place.name])
        for file in files
        if file.place.name in listed
    )


@lru_cache(maxsize=4096)
def _verify(file: Download, stamp: object, algorithm: str, expected: str) -> None:
    with file.opened() as content:
        found = hashlib.file_digest(content, algorithm.lower().replace("-", "_")).hexdigest()
    if found != expected.lower():
        raise InputError(
            f"{file.place} is truncated or damaged: its checksum is not the one in manifest.safe. "
            "Download it again, or remove the manifest if you changed the file yourself."
        )
