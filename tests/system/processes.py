"""Runs the `dossel` command as a user would, and finds the processes that it starts."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from itertools import islice

import psutil

DOSSEL = [sys.executable, "-m", "dossel"]
_MARK = "DOSSEL_TEST_MARK"


def marked(mark):
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK) == str(mark):
                found.append(process)
    return found


@contextmanager
def started(command, mark, **environment):
    """All that it starts inherits `mark`, and is killed at the end."""
    environment = {**os.environ, _MARK: str(mark), **environment}
    with subprocess.Popen(
        [str(part) for part in command],
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
        finally:
            for leftover in marked(mark):
                with suppress(psutil.Error):
                    leftover.kill()


def read_until(process, words):
    lines = []
    for line in process.stdout:
        lines.append(line)
        if words in line:
            return
    raise AssertionError(f"'{words}' never came:\n{''.join(lines)}")


def wait_for(condition, seconds=60, every=0.2):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(every)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def free_ports(count):
    """Below the range that outgoing connections take theirs from."""
    return list(islice((port for port in range(21_000, 30_000) if not listens(port)), count))


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
