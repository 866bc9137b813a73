"""A PostgreSQL server of the tests' own, on loopback."""

import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.system.processes import free_port, wait_for


def programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    return Path(found).resolve().parent if found else None


@dataclass
class Postgres:
    folder: Path
    port: int
    password: str
    process: subprocess.Popen | None = None

    @property
    def url(self):
        return f"postgresql://dossel:{self.password}@127.0.0.1:{self.port}/postgres"

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        command = [programs() / program, *map(str, arguments)]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        return subprocess.Popen(command, user=user, cwd=self.folder, **quiet)

    def start(self):
        place = "-h", "127.0.0.1", "-p", self.port
        self.process = self.run("postgres", "-D", "data", "-k", self.folder, *place)
        wait_for(lambda: self.run("pg_isready", *place).wait() == 0)

    def kill(self):
        first = psutil.Process(self.process.pid)
        first.suspend()  # or it might start others meanwhile
        family = [*first.children(), first]
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        psutil.wait_procs(family, 10)


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder), free_port(), secrets.token_hex(8))
        (server.folder / "password").write_text(server.password)
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        access = "-U", "dossel", "-A", "scram-sha-256", "--pwfile", "password"
        assert (
            server.run("initdb", "-D", "data", "-E", "UTF8", "--no-locale", "-N", *access).wait()
            == 0
        )
        server.start()
        try:
            yield server
        finally:
            server.run("pg_ctl", "-D", "data", "stop", "-m", "fast").wait()
            server.process.wait()
