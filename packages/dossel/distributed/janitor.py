"""Clears away an embedded Ray when the program that started it ends, even by `kill -9`.

It runs as a process of its own, and knows Ray's processes by their private home.
"""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil


@contextmanager
def janitor(home: str) -> Iterator[None]:
    # In a session of its own, so that Ctrl-C does not reach it.
    command = [sys.executable, "-P", __file__, home]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    try:
        yield
    finally:
        process.communicate(b".")


def _residents(home: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == home:
                found.append(process)
    return found


def _clear(home: str) -> None:
    while residents := _residents(home):  # again, in case one was just starting another
        for process in residents:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(residents, timeout=0.1)
    shutil.rmtree(home, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read(1)  # returns on a word from the program, or on its death
    _clear(sys.argv[1])
