"""Lets one command at a time write to a folder, and frees it when that command dies."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from threading import Event, Lock, Thread
from typing import Any

import obstore
from filelock import FileLock, Timeout
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from dossel.cube.store.folders import DiskFolder, Folder, S3Folder
from dossel.errors import BusyError

_KEY = "lock"
_SECONDS_BETWEEN_RENEWALS = 2
SECONDS_TO_LAPSE = 20


def locked(folder: Folder, busy: str) -> AbstractContextManager[Callable[[], None]]:
    """Yields a check that the lock is still held. `busy` is the error's message."""
    return _file_lock(folder, busy) if isinstance(folder, DiskFolder) else _leased(folder, busy)


@contextmanager
def _file_lock(folder: DiskFolder, busy: str) -> Iterator[Callable[[], None]]:
    folder.path.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder.path / _KEY).acquire(timeout=0)
    except Timeout:
        raise BusyError(busy) from None
    with held:
        yield lambda: None


@contextmanager
def _leased(folder: S3Folder, busy: str) -> Iterator[Callable[[], None]]:
    lease, ended = _Lease(folder, busy), Event()
    lease.take()

    def keep_alive() -> None:
        while not ended.wait(_SECONDS_BETWEEN_RENEWALS):
            with suppress(BusyError, BaseError, OSError):  # the holder's own check will tell
                lease.renew()

    keeper = Thread(target=keep_alive, daemon=True)
    keeper.start()
    try:
        yield lease.renew
    finally:
        ended.set()
        keeper.join()
        with suppress(BusyError, BaseError, OSError):
            lease.renew()
            folder.remove([_KEY])


class _Lease:
    """An object that its holder keeps rewriting. Others watch it, so no clocks need agree."""

    def __init__(self, folder: S3Folder, busy: str) -> None:
        self._folder, self._busy = folder, busy
        self._holder, self._writing = uuid.uuid4().hex, Lock()

    def take(self) -> None:
        first, deadline = self._read(), time.monotonic() + SECONDS_TO_LAPSE
        while first and time.monotonic() < deadline:
            time.sleep(0.5)
            if self._read() != first:
                raise BusyError(self._busy)
        self._write({"e_tag": first[1]} if first else "create")

    def renew(self) -> None:
        with self._writing:
            holder, tag = self._read() or ("", "")
            if holder != self._holder:
                raise BusyError(self._busy)
            self._write({"e_tag": tag})

    def _read(self) -> tuple[str, str | None] | None:
        with suppress(FileNotFoundError):
            answer = obstore.get(self._folder.client, _KEY)
            tag = answer.meta["e_tag"]
            return bytes(answer.bytes()).decode().partition(" ")[0], tag
        return None

    def _write(self, condition: Any) -> None:
        content = f"{self._holder} {uuid.uuid4().hex}".encode()
        try:
            obstore.put(self._folder.client, _KEY, content, mode=condition)
        except (AlreadyExistsError, PreconditionError):
            raise BusyError(self._busy) from None
