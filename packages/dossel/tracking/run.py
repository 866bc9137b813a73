"""One MLflow run. Its calls go through the outbox, so training never waits for them."""

import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dossel.cube.store.folders import Folder
from dossel.tracking.names import flat_settings
from dossel.tracking.outbox import Outbox
from dossel.tracking.store import RunName

_KEY_FILE = "mlflow-key"


@dataclass(frozen=True)
class TrackedRun:
    outbox: Outbox
    name: RunName

    def child(self, number: int, title: str) -> "TrackedRun":
        own = self.name
        return TrackedRun(
            self.outbox, RunName(own.experiment, f"{own.key}-{number}", title, own.key)
        )

    def set_status(self, status: str) -> None:
        self.outbox.send("set_status", self.name, status=status)

    def log_settings(self, settings: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        """Tags may change when a run is resumed, and parameters may not."""
        params = dict(flat_settings(settings))
        self.outbox.send("log_values", self.name, params=params, tags=tags, metrics=[])

    def log_metrics(self, metrics: Iterable[tuple[str, float | None]], step: int = 0) -> None:
        self.outbox.send(
            "log_values", self.name, params={}, tags={}, metrics=_points(metrics, step)
        )

    def log_epoch(self, number: int, curves: Mapping[str, float | None], *, again: bool) -> None:
        """`again` marks one that may have been logged before."""
        named = [(f"epoch/{name}", value) for name, value in curves.items()]
        if again:
            self.outbox.send("log_epoch", self.name, metrics=_points(named, number))
        else:
            self.log_metrics(named, number)

    @contextmanager
    def files(self) -> Iterator[Path]:
        """Logs what is put into the folder."""
        folder = self.outbox.new_folder()
        yield folder
        self.outbox.send("log_files", self.name, folder=folder.name)

    def register(self, tags: Mapping[str, str], *, crown: bool) -> None:
        self.outbox.send("register", self.name, tags=tags, crown=crown)

    @property
    def run_id(self) -> str:
        return self.outbox.store.run_id(self.name)

    @property
    def how_to_view(self) -> str:
        return self.outbox.store.how_to_view(self.name)


@contextmanager
def tracked_run(
    outbox: Outbox, experiment: str, folder: Folder, title: str | None = None
) -> Iterator[TrackedRun]:
    """Its key is kept in `folder`, so that resumed work goes on in the same run."""
    key = (folder.read(_KEY_FILE) or uuid.uuid4().hex.encode()).decode()
    folder.write(_KEY_FILE, key.encode())
    run = TrackedRun(outbox, RunName(experiment, key, title))
    try:
        outbox.store.run_id(run.name)
    except Exception as error:  # each kind of store has errors of its own
        raise outbox.store.unreachable(error) from None
    run.set_status("RUNNING")
    try:
        yield run
    except BaseException as error:
        run.set_status("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    run.set_status("FINISHED")


def _points(metrics: Iterable[tuple[str, float | None]], step: int) -> list[list[Any]]:
    now = int(time.time() * 1000)
    return [[name, float(value), now, step] for name, value in metrics if value is not None]
