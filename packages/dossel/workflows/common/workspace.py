"""The output folder. Results are staged out of sight, and replace earlier ones only when whole."""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from dossel.cube.sources import SiteSources
from dossel.cube.store.folders import DiskFolder, Folder, Place, open_folder, storage_faults
from dossel.cube.store.locks import locked
from dossel.errors import InputError, without_credentials
from dossel.inference.results import MAP_FOLDERS

PRIVATE = ".dossel"
_FOLDERS = *MAP_FOLDERS, "cubes", "model", "previews", "chips", "scores", "heat"
_IN_THE_WAY = "is in the way of a result. Move it, or give another --out."


@dataclass(frozen=True)
class Workspace:
    home: Folder
    staged: Path
    """On this machine. It mirrors `home`."""
    check_held: Callable[[], None]

    @property
    def out(self) -> Path:
        """For the commands that write only to a disk."""
        assert isinstance(self.home, DiskFolder)
        return self.home.path

    @property
    def private(self) -> Folder:
        """What workers share, and what a later command carries on from."""
        return self.home / PRIVATE

    @property
    def outboxes(self) -> Folder:
        return self.private / "outbox"

    @property
    def journals(self) -> Folder:
        return self.private / "mapped"

    @property
    def holds_run(self) -> bool:
        return any(name.startswith(("model/", "encoder.")) for name in self._published("maps"))

    def refuse_run(self) -> None:
        if self.holds_run:
            raise InputError(
                f"{self.home} holds a training run, whose scores and report would be overwritten. "
                "Give another --out."
            )

    def check_clear(self, sources: Sequence[SiteSources]) -> None:
        """Refuse at the start what would stop the results, or be lost under them, at the end."""
        if not isinstance(self.home, DiskFolder):
            return
        for folder in (self.out / name for name in _FOLDERS):
            if folder.exists() and not folder.is_dir():
                raise InputError(f"{folder} is a file, and {_IN_THE_WAY}")
        inputs = {path.resolve() for site in sources for path in site.files}
        for site in sources:
            maps = [self.out / name / f"{site.name}.tif" for name in MAP_FOLDERS]
            maps += [
                path for name in MAP_FOLDERS for path in (self.out / name / site.name).glob("*")
            ]
            for path in (path for path in maps if path.resolve() in inputs):
                raise InputError(f"{path} is an input, and {_IN_THE_WAY}")

    def publish(self, kind: str, *, gather: bool = False) -> None:
        """Move the staged files into place one by one, so that other files are left alone.

        What the last command of this `kind` wrote and this one does not would mislead, and goes.
        With `gather`, files in folders stay: `predict` often maps a few sites at a time.
        """
        before, names = self._published(kind), self.publish_in(self.home)
        with storage_faults("write to", self.home):
            self.home.remove([name for name in set(before) - set(names) if self._is_inside(name)])
            replaceable = [name for name in names if not gather or "/" not in name]
            self.private.write(f"published-{kind}.json", json.dumps(replaceable).encode())

    def publish_in(self, folder: Folder) -> list[str]:
        self.check_held()
        names = sorted(DiskFolder(self.staged).sizes())
        with storage_faults("write to", folder):
            for name in names:
                folder.take(name, self.staged / name)
            self.journals.clear()
        return names

    def _is_inside(self, name: str) -> bool:
        if not isinstance(self.home, DiskFolder):
            return True
        return (self.out / name).resolve().is_relative_to(self.out.resolve())

    def _published(self, kind: str) -> list[str]:
        return list(json.loads(self.private.read(f"published-{kind}.json") or "[]"))


def disk_folder(out: Place) -> DiskFolder:
    if "://" in os.fspath(out):
        raise InputError(
            f"--out is {without_credentials(os.fspath(out))}, and only `run`, `predict`, `tune`, "
            "`retrain` and `cube build` write to S3. Give a folder."
        )
    return DiskFolder(Path(out).expanduser().absolute())


def home_of(name: str, out: Place | None) -> Folder:
    return open_folder(Path("runs", name) if out is None else out)


@contextmanager
def open_workspace(out: Folder | Place) -> Iterator[Workspace]:
    """A place that is given as a path must be on a disk."""
    home = disk_folder(out) if isinstance(out, str | os.PathLike) else out
    busy = f"Another Dossel command is writing to {home}. Wait, or give another --out."
    with ExitStack() as stack:
        with storage_faults("write to", home):
            check_held = stack.enter_context(locked(home / PRIVATE, busy))
        if isinstance(home, DiskFolder):
            staged = home.path / PRIVATE / "results"
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir()
        else:
            staged = Path(tempfile.mkdtemp(prefix="dossel-results-"))
        stack.callback(shutil.rmtree, staged, ignore_errors=True)
        try:
            yield Workspace(home, staged, check_held)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise InputError(
                f"Cannot write to {staged.parent}: {error.strerror}. Free some space. The same "
                "command carries on from what was finished."
            ) from None
