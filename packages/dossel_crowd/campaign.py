"""A campaign: a folder with pictures, a token for experts, and the way to its database."""

import hashlib
import json
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from dossel.errors import InputError
from dossel_crowd import schema
from dossel_crowd.database import Database, postgres_url
from dossel_crowd.settings import Settings

RECORD, TOKEN, SQLITE, PICTURES = "campaign.json", "expert-token", "votes.sqlite", "pictures"
_SHORTEST_TOKEN = 16
_SETTINGS = sa.select(schema.campaign.c.settings)


@dataclass(frozen=True)
class Campaign:
    folder: Path
    id: str
    database: Database

    def settings(self, connection: sa.Connection | None = None) -> Settings:
        if connection:
            return Settings(**connection.execute(_SETTINGS).scalar_one())
        with self.database.reading() as connection:
            return self.settings(connection)

    def change(self, **changes: Any) -> None:
        with self.database.writing() as connection:
            settings = asdict(replace(self.settings(connection), **changes))
            connection.execute(sa.update(schema.campaign).values(settings=settings))

    def expert_token(self) -> str:
        path = self.folder / TOKEN
        if not path.exists():
            _write_whole(path, f"{secrets.token_urlsafe(24)}\n".encode())
        if len(token := path.read_text(errors="replace").strip()) < _SHORTEST_TOKEN:
            raise InputError(
                f"{path} holds {len(token)} characters, and a token needs {_SHORTEST_TOKEN}. "
                "Delete the file to get a new one."
            )
        return token

    def picture_path(self, name: str) -> Path:
        return self.folder.joinpath(PICTURES, name[:2], name)

    def keep_picture(self, jpeg: bytes) -> str:
        """Named by its content, so browsers may keep it and the name gives nothing away."""
        name = f"{hashlib.sha256(jpeg).hexdigest()[:32]}.jpg"
        _write_whole(self.picture_path(name), jpeg)
        return name


@contextmanager
def open_campaign(folder: str | os.PathLike[str]) -> Iterator[Campaign]:
    """Several processes may have a campaign open, while it is being served too."""
    path = Path(folder).expanduser().absolute()
    record = _read_record(path)
    if not (record["database"] or (path / SQLITE).exists()):
        raise InputError(f"{path / SQLITE} is gone, with the campaign's votes. Restore it.")
    with _connected(path, record["database"]) as database:
        if _resident(database) != record["id"]:
            raise InputError(
                f"The vote database {database.name} does not hold the campaign in {path}. "
                f"Restore it, or correct `database` in {RECORD}."
            )
        yield Campaign(path, record["id"], database)


@contextmanager
def start_campaign(
    folder: str | os.PathLike[str], *, database: str | None = None, **settings: Any
) -> Iterator[Campaign]:
    """Open a campaign, making it first if there is none, and change the given `Settings`."""
    path = Path(folder).expanduser().absolute()
    chosen = replace(Settings(path.resolve().name), **settings)
    if not (path / RECORD).exists():
        _create(path, database, chosen)
    elif database and database != _read_record(path)["database"]:
        raise InputError(
            f"--database: the campaign in {path} has another database, and votes are not moved. "
            "Leave the option out, or start a campaign in another folder."
        )
    with open_campaign(path) as campaign:
        if settings:
            campaign.change(**settings)
        yield campaign


def _create(folder: Path, url: str | None, settings: Settings) -> None:
    if url:
        postgres_url(url)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make {folder}: {error.strerror}. Give another folder.") from None
    with _connected(folder, url) as database:
        # A SQLite file in the folder is this campaign's own, from a start that was cut short.
        if (identity := _resident(database)) and url:
            raise InputError(
                f"--database: {database.name} holds another campaign. Give each its own database."
            )
        if not identity:
            identity = secrets.token_hex(6)
            row = {"id": identity, "settings": asdict(settings), "revision": 0, "prior": 0.5}
            with database.writing() as connection:
                connection.execute(sa.insert(schema.campaign), row)
    _write_whole(folder / RECORD, json.dumps({"id": identity, "database": url}).encode())


@contextmanager
def _connected(folder: Path, url: str | None) -> Iterator[Database]:
    database = Database(postgres_url(url) if url else folder / SQLITE)
    try:
        database.upgrade()
        yield database
    finally:
        database.engine.dispose()


def _resident(database: Database) -> str | None:
    with database.reading() as connection:
        identity: str | None = connection.scalar(sa.select(schema.campaign.c.id))
    return identity


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return {"id": record["id"], "database": record["database"]}
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} is no campaign: it has no sound {RECORD}. Check the path, or start one "
            "with `dossel crowd serve FOLDER --from CHIPS`."
        ) from None


def _write_whole(path: Path, content: bytes) -> None:
    """The file is its owner's alone, as some hold secrets."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".partial", delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Free some space, or check its permissions."
        ) from None
