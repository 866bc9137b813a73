"""The connection to SQLite or PostgreSQL, its format version, and its one writer at a time."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from dossel.errors import InputError, require_extra
from dossel_crowd import schema

_WAIT_SECONDS = 30
_POOL = {"pool_size": 8, "max_overflow": 0}  # an overflow connects anew for each request
_TAKE_LOCK = sa.update(schema.campaign).values(revision=schema.campaign.c.revision + 1)


class DatabaseError(InputError):
    """The database is down, full or damaged."""


def postgres_url(text: str) -> sa.URL:
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        url = sa.URL.create("unreadable")
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise InputError(  # the value is left out, as it may hold a password anywhere
            "--database is no PostgreSQL URL. Write it as postgresql://USER@HOST/DATABASE, or "
            "leave it out for SQLite."
        )
    require_extra("postgres", "psycopg", "A PostgreSQL database")
    return url.set(drivername="postgresql+psycopg")


class Database:
    def __init__(self, place: Path | sa.URL) -> None:
        self._writer = Lock()
        if isinstance(place, Path):
            self.name = str(place)
            url = sa.URL.create("sqlite", database=self.name)
            self.engine = sa.create_engine(url, connect_args={"timeout": _WAIT_SECONDS}, **_POOL)
            sa.event.listen(self.engine, "connect", _make_durable)
        else:
            self.name = f"{place.database} on {place.host or 'this machine'}"
            self.engine = sa.create_engine(place, connect_args={"connect_timeout": 10}, **_POOL)

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        try:
            # It ends in a commit, as a rollback makes psycopg forget its prepared statements.
            with self.engine.begin() as connection:
                yield connection
        except sa.exc.IntegrityError:
            raise
        except (sa.exc.DatabaseError, sa.exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DatabaseError(
                f"Cannot use the vote database {self.name} ({cause:.200}). Check that it is "
                "there, that you may write to it, and that its disk has room."
            ) from None

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is on disk once the block ends.

        Its first statement shuts out other processes' writers on either database. Threads queue
        at the lock instead, as SQLite would have them poll.
        """
        with self._writer, self.reading() as connection:
            connection.execute(_TAKE_LOCK)
            yield connection

    def upgrade(self) -> None:
        """Bring an empty or older database to the present format, wholly or not at all."""
        config = Config()
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        formats = [script.revision for script in ScriptDirectory(folder).walk_revisions()]
        with self.reading() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
            if found and found not in formats:
                raise InputError(
                    f"The vote database {self.name} has format {found}, and this Dossel reads up "
                    f"to {formats[0]}. Upgrade Dossel, or give a database of the campaign's own."
                )
            if found != formats[0]:
                if connection.dialect.name == "sqlite":  # its driver opens none for CREATE
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


def _make_durable(connection: sqlite3.Connection, _: object) -> None:
    for setting in "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON":
        connection.execute(f"PRAGMA {setting}")
