"""The output folder. Results are staged out of sight, and replace earlier ones only when whole."""

import errno
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from dossel.cube.sources import SiteSources
from dossel.errors import InputError, without_credentials
from dossel.inference.results import MAP_FOLDERS

PRIVATE = ".dossel"
_FOLDERS = *MAP_FOLDERS, "cubes", "model", "previews", "chips", "scores", "heat"
_IN_THE_WAY = "is in the way of a result. Move it, or give another --out."


@dataclass(frozen=True)
class Workspace:
    out: Path

    @property
    def private(self) -> Path:
        return self.out / PRIVATE

    @property
    def staged(self) -> Path:
        """Mirrors `out`."""
        return self.private / "results"

    def refuse_run(self) -> None:
        if any(name.startswith(("model/", "encoder.")) for name in self._published("maps")):
            raise InputError(
                f"{self.out} holds a training run, whose scores and report would be overwritten. "
                "Give another --out."
            )

    def check_clear(self, sources: Sequence[SiteSources]) -> None:
        """Refuse at the start what would stop the results, or be lost under them, at the end."""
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
        before = self._published(kind)
        files = sorted(file for file in self.staged.rglob("*") if file.is_file())
        names = [file.relative_to(self.staged).as_posix() for file in files]
        for name in names:
            (self.out / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.staged / name, self.out / name)
        for name in set(before) - set(names):
            if (self.out / name).resolve().is_relative_to(self.out.resolve()):
                (self.out / name).unlink(missing_ok=True)
        replaceable = [name for name in names if not gather or "/" not in name]
        (self.private / f"published-{kind}.json").write_text(json.dumps(replaceable))

    def _published(self, kind: str) -> list[str]:
        record = self.private / f"published-{kind}.json"
        return list(json.loads(record.read_text())) if record.exists() else []


@contextmanager
def open_workspace(out: str | os.PathLike[str]) -> Iterator[Workspace]:
    if "://" in os.fspath(out):
        raise InputError(
            f"--out is {without_credentials(os.fspath(out))}, and only `dossel cube build` writes "
            "to S3. Give a folder."
        )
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
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"Cannot write to {workspace.out}: {error.strerror}. Free some space. The same command "
            "carries on from what was finished."
        ) from None
    finally:
        shutil.rmtree(workspace.staged, ignore_errors=True)
        lock.release()
