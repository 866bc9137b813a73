"""The output folder. Results are staged out of sight, and replace earlier ones only when whole."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dossel.cube.sources import SiteSources
from dossel.cube.store import Cube, read_record
from dossel.errors import InputError

MAP_FOLDERS = "maps", "probabilities"
_FOLDERS = *MAP_FOLDERS, "cubes", "model"
_IN_THE_WAY = "is in the way of a result. Move it, or give another --out."


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def private(self) -> Path:
        return self.out / ".dossel"

    @property
    def staged(self) -> Path:
        """Mirrors `out`."""
        return self.private / "results"

    @property
    def staged_cubes(self) -> Path:
        """Outlives a failure, for the next try to carry on from."""
        return self.private / "cubes"

    @property
    def holds_run(self) -> bool:
        return any(name.startswith("model/") for name in self._published())

    def check_clear(self, sources: Sequence[SiteSources]) -> None:
        """Refuse at the start what would stop the results, or be lost under them, at the end."""
        for folder in (self.out / name for name in _FOLDERS):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, and {_IN_THE_WAY}")
        inputs = {path.resolve() for site in sources for path in site.files}
        for site in sources:
            for path in (self.out / name / f"{site.name}.tif" for name in MAP_FOLDERS):
                if path.resolve() in inputs:
                    raise InputError(f"{path} is an input, and {_IN_THE_WAY}")
            try:
                if (cube := self.cube_path(site.name)).exists():
                    read_record(cube)
            except InputError:
                raise InputError(f"{cube} is no cube of this Dossel, and {_IN_THE_WAY}") from None

    def cube_path(self, site: str) -> Path:
        return self.out / "cubes" / f"{site}.zarr"

    def publish_cubes(self, cubes: Sequence[Cube]) -> list[Path]:
        for cube in cubes:
            place = self.cube_path(cube.name)
            if cube.path != place:
                outdated = self.staged_cubes / f"{cube.name}.outdated"
                place.parent.mkdir(exist_ok=True)
                if place.exists():
                    shutil.move(place, outdated)
                shutil.move(cube.path, place)
                shutil.rmtree(outdated, ignore_errors=True)
        return [self.cube_path(cube.name) for cube in cubes]

    def publish(self, *, as_run: bool) -> None:
        """Move the staged files into place one by one, so that other files are left alone.

        What the last command wrote and this one does not would mislead beside the new report, and
        goes. Maps from `predict` stay: they are often gathered a few sites at a time.
        """
        before = self._published()
        files = sorted(file for file in self.staged.rglob("*") if file.is_file())
        names = [file.relative_to(self.staged).as_posix() for file in files]
        for name in names:
            (self.out / name).parent.mkdir(exist_ok=True)
            shutil.move(self.staged / name, self.out / name)
        for name in set(before) - set(names):
            if (self.out / name).resolve().is_relative_to(self.out.resolve()):
                (self.out / name).unlink(missing_ok=True)
        replaceable = [name for name in names if as_run or "/" not in name]
        (self.private / "published.json").write_text(json.dumps(replaceable))

    def _published(self) -> list[str]:
        record = self.private / "published.json"
        return list(json.loads(record.read_text())) if record.exists() else []


@contextmanager
def open_workspace(out: str | os.PathLike[str]) -> Iterator[Workspace]:
    workspace = Workspace(Path(out).expanduser().absolute())
    lock = FileLock(workspace.private / "lock", blocking=False)
    try:
        workspace.private.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another Dossel command is writing to {workspace.out}. Wait, or give another --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {workspace.out}: {error.strerror}. Give another --out."
        ) from None
    try:
        shutil.rmtree(workspace.staged, ignore_errors=True)
        workspace.staged.mkdir()
        yield workspace
    finally:
        shutil.rmtree(workspace.staged, ignore_errors=True)
        lock.release()
