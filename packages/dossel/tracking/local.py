"""The SQLite store that an output folder holds when there is no tracking server."""

import os
import sqlite3
import uuid
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote


def sqlite_uri(file: Path) -> str:
    return f"sqlite:///{quote(str(file), safe='/ ')}"


def create_store(file: Path) -> None:
    """MLflow's migrations wait for the disk hundreds of times, and a kill spoils them.

    So they run on a draft, without waiting.
    """
    from mlflow import MlflowClient
    from sqlalchemy import Engine, event

    for left in file.parent.glob("*.draft"):
        left.unlink()
    draft = file.with_name(f"{uuid.uuid4().hex}.draft")  # MLflow remembers each address

    def hurry(connection: Any, _: object) -> None:
        if isinstance(connection, sqlite3.Connection):
            (_, _, opened), *_ = connection.execute("PRAGMA database_list")
            if Path(opened) == draft.resolve():
                connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    event.listen(Engine, "connect", hurry)  # the migrations make an engine of their own
    try:
        MlflowClient(sqlite_uri(draft)).search_experiments(max_results=1)
    finally:
        event.remove(Engine, "connect", hurry)
    with draft.open("rb+") as written:
        os.fsync(written.fileno())
    draft.replace(file)


def follow_move(artifacts: Path) -> None:
    """MLflow stores absolute paths and has no call to change them, but output folders get moved."""
    here = artifacts.as_uri()
    with closing(sqlite3.connect(artifacts.with_name("mlflow.db"))) as database, database:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE ?"
        for (before,) in database.execute(query, ["file:%/mlflow/artifacts"]).fetchall():
            for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
                update = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(update, [before, here])
