"""Delivers calls to the store in order, from a thread, and keeps them while a server is away."""

import json
import tempfile
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from threading import Condition, Thread
from types import TracebackType
from typing import Any, Self

from dossel.cube.store.folders import DiskFolder, Folder, copy_files
from dossel.errors import without_credentials
from dossel.fingerprints import fingerprint
from dossel.progress import Progress
from dossel.tracking.store import RunName, Store

SECONDS_OF_PATIENCE = 20
_SECONDS_BETWEEN_TRIES = 2
_TRIES_WHILE_IT_ANSWERS = 5
_CALLS, _ADDRESS = "calls.json", "address"

type Call = tuple[str, dict[str, Any], dict[str, Any]]
"""A method of `Store`, the run's name, and the other arguments."""


def waiting_stores(folder: Folder) -> list[str]:
    """The addresses for which records are kept."""
    keys = (key for key in folder.sizes() if key.split("/")[1:] == [_ADDRESS])
    return [(folder.read(key) or b"").decode() for key in keys]


class Outbox:
    """What is undelivered at the end stays in `folder`, for the next command with that store."""

    def __init__(self, store: Store, folder: Folder, progress: Progress) -> None:
        self.store, self._progress = store, progress
        self._address = without_credentials(store.uri).rstrip("/")
        self._folder = folder / fingerprint(self._address)
        self._calls: deque[Call] = deque()
        self._changed = Condition()
        self._away: Exception | None = None
        self._refusals: list[Exception] = []
        self._closed = False
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._scratch = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        if left := self._folder.read(_CALLS):
            copy_files(self._folder, DiskFolder(self._scratch))
            self._calls.extend(json.loads(left))
            self._progress.note(f"Sending {len(self._calls)} earlier records to MLflow")
        Thread(target=self._deliver, daemon=True).start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, _: object, __: TracebackType | None
    ) -> None:
        with self._stack:
            try:
                self.wait()
            finally:
                self._close()
        if kind is None and self._refusals:
            comfort = "The results are complete in the output folder. "
            raise self.store.unreachable(self._refusals[0], comfort)

    def send(self, method: str, name: RunName, **arguments: Any) -> None:
        with self._changed:
            self._calls.append((method, asdict(name), arguments))
            self._changed.notify_all()

    def new_folder(self) -> Path:
        """For files to log. It lasts until they are delivered."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def wait(self) -> None:
        """Until all is delivered, or the server has been away for too long."""
        deadline = time.monotonic() + SECONDS_OF_PATIENCE
        with self._changed:
            while self._calls and not (self._away and time.monotonic() > deadline):
                self._changed.wait(0.2)

    def require_delivery(self, comfort: str) -> None:
        self.wait()
        if fault := next(iter(self._refusals), self._away if self._calls else None):
            raise self.store.unreachable(fault, comfort)

    def _close(self) -> None:
        with self._changed:
            self._closed, left = True, list(self._calls)
            self._changed.notify_all()
        if not left:
            self._folder.clear()
            return
        (self._scratch / _CALLS).unlink(missing_ok=True)
        copy_files(DiskFolder(self._scratch), self._folder)
        self._folder.write(_ADDRESS, self._address.encode())
        self._folder.write(_CALLS, json.dumps(left).encode())
        self._progress.note(
            f"Note: {len(left)} records have not reached MLflow. They go with the next run that "
            "has this --out, or with `dossel flush --out`."
        )

    def _deliver(self) -> None:
        failures = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._closed)
                if self._closed:
                    return
                method, name, arguments = self._calls[0]
            if "folder" in arguments:
                arguments = {"folder": str(self._scratch / arguments["folder"])}
            try:
                getattr(self.store, method)(RunName(**name), **arguments)
            except Exception as error:  # each kind of store has errors of its own
                # A call that keeps failing on a sound server must not hold up the others for ever.
                if self.store.may_recover(error) and failures < _TRIES_WHILE_IT_ANSWERS:
                    failures += self.store.answers()
                    self._bear(error)
                    continue
                self._refusals.append(error)
            with self._changed:
                self._away, failures = None, 0
                self._calls.popleft()
                self._changed.notify_all()

    def _bear(self, error: Exception) -> None:
        if not self._away:
            self._progress.note(
                f"MLflow at {self._address} does not answer. Its records are kept for later"
            )
        self._away = error
        time.sleep(_SECONDS_BETWEEN_TRIES)
