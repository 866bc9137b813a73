"""A folder on disk or on S3, with the few operations that cubes and results need."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import obstore
from obstore.exceptions import BaseError
from zarr.storage import LocalStore, ObjectStore

from dossel.errors import InputError, without_credentials
from dossel.parallel import Threads

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import S3Store

type Place = str | os.PathLike[str]
type Folder = DiskFolder | S3Folder

_S3_REQUESTS_AT_ONCE = 32


def open_folder(place: Place) -> Folder:
    text = os.fspath(place)
    if "://" not in text:
        return DiskFolder(Path(text).expanduser().absolute())
    scheme, bucket, prefix, query, _ = urlsplit(text, allow_fragments=False)
    if scheme != "s3" or not bucket or "@" in bucket or query:
        raise InputError(
            f"{without_credentials(text)} is no place for results. Give a folder, or "
            "s3://BUCKET/FOLDER with the credentials in the environment."
        )
    return S3Folder(bucket, prefix.strip("/"))


@contextmanager
def storage_faults(verb: str, folder: Folder) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError, BaseError) as error:  # zarrs raises RuntimeError for all
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise InputError(
            f"Cannot {verb} {folder}: {without_credentials(cause)}. Check its free space and your "
            "access. The same command carries on from what was finished."
        ) from None


@dataclass(frozen=True)
class DiskFolder:
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def __truediv__(self, name: str) -> "DiskFolder":
        return DiskFolder(self.path / name)

    @property
    def location(self) -> Path:
        return self.path

    @property
    def access(self) -> None:
        return None

    def zarr_store(self) -> LocalStore:
        return LocalStore(self.path)

    def sizes(self) -> dict[str, int]:
        """Of every file below, by its key."""
        files = (folder / name for folder, _, names in self.path.walk() for name in names)
        sizes = {}
        for file in files:
            with suppress(FileNotFoundError):  # a writer may be at work
                sizes[file.relative_to(self.path).as_posix()] = file.stat().st_size
        return sizes

    def read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return (self.path / key).read_bytes()
        return None

    def holds(self, key: str) -> bool:
        return (self.path / key).is_file()

    def write(self, key: str, content: bytes, *, durably: bool = False) -> None:
        """All at once, as on S3. What is written `durably` outlasts a power cut."""
        file = self.path / key
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f"{file.name}.{os.getpid()}.draft")
        with draft.open("wb") as opened:
            opened.write(content)
            if durably:
                opened.flush()
                os.fsync(opened.fileno())
        draft.replace(file)

    def take(self, key: str, file: Path) -> None:
        """Store a local file of any size, which may be gone afterwards."""
        (self.path / key).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, self.path / key)

    def clear(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            (self.path / key).unlink(missing_ok=True)

    def move(self, keys: Sequence[str], target: Folder) -> None:
        for key in keys:
            (place := Path(target.location, key)).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(self.path / key, place)

    def tidy(self) -> None:
        """Remove empty folders."""
        for folder, _, _ in self.path.walk(top_down=False):
            with suppress(OSError):
                folder.rmdir()


@dataclass(frozen=True)
class S3Folder:
    bucket: str
    prefix: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}"

    def __truediv__(self, name: str) -> "S3Folder":
        return S3Folder(self.bucket, self._key(name))

    @property
    def location(self) -> str:
        return str(self)

    @property
    def access(self) -> int:
        """Changes when the credentials are renewed, after which stores must be opened again."""
        return hash(_access(self.bucket)[1].get_frozen_credentials())

    @property
    def client(self) -> "S3Store":
        """Its keys are relative to this folder."""
        return _client(self.bucket, self.prefix)

    def zarr_store(self) -> ObjectStore["S3Store"]:
        return ObjectStore(self.client)

    def files(self) -> dict[str, "ObjectMeta"]:
        """Consoles mark a folder with an empty `name/`, which obstore lists as the file `name`."""
        listing = obstore.list(_client(self.bucket), self.prefix, chunk_size=1000).collect()
        homes = {item["path"].rpartition("/")[0] for item in listing} | {self.prefix}
        folders = homes | {str(above) for home in homes for above in PurePosixPath(home).parents}
        return {
            item["path"].removeprefix(self._key("")): item
            for item in listing
            if item["size"] or item["path"] not in folders
        }

    def sizes(self) -> dict[str, int]:
        return {key: file["size"] for key, file in self.files().items()}

    def holds(self, key: str) -> bool:
        with suppress(FileNotFoundError):
            return bool(obstore.head(_client(self.bucket), self._key(key)))
        return False

    def read(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(obstore.get(_client(self.bucket), self._key(key)).bytes())
        return None

    def write(self, key: str, content: bytes, *, durably: bool = True) -> None:
        obstore.put(_client(self.bucket), self._key(key), content)

    def take(self, key: str, file: Path) -> None:
        obstore.put(_client(self.bucket), self._key(key), file)

    def clear(self) -> None:
        self.remove(list(self.sizes()))

    def remove(self, keys: Sequence[str]) -> None:
        if keys:
            obstore.delete(_client(self.bucket), [self._key(key) for key in keys])

    def move(self, keys: Sequence[str], target: Folder) -> None:
        """Within the bucket. The server copies, so no pixels travel."""
        assert isinstance(target, S3Folder)

        def move(key: str) -> None:
            obstore.rename(_client(self.bucket), self._key(key), target._key(key))

        list(Threads(_S3_REQUESTS_AT_ONCE)(move, keys))

    def tidy(self) -> None:
        """S3 has no empty folders."""

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}".lstrip("/")


def copy_files(source: Folder, target: Folder) -> None:
    """For files that fit in memory."""
    for key in source.sizes():
        target.write(key, source.read(key) or b"")


def _client(bucket: str, prefix: str = "") -> "S3Store":
    return _client_with(bucket, prefix, _access(bucket)[1].get_frozen_credentials())


@lru_cache(maxsize=1024)
def _client_with(bucket: str, prefix: str, keys: Any) -> "S3Store":
    """The keys are fixed. Calling back into Python for fresh ones deadlocks zarrs on the GIL."""
    from obstore.store import S3Store

    secrets = {"access_key_id": keys.access_key, "secret_access_key": keys.secret_key}
    secrets |= {"session_token": keys.token} if keys.token else {}
    return S3Store(bucket, prefix=prefix or None, **secrets, **_access(bucket)[0])


@lru_cache(maxsize=16)
def _access(bucket: str) -> tuple[dict[str, Any], Any]:
    """Endpoint and region, and credentials that renew themselves, as the AWS command finds them."""
    import boto3
    from botocore.exceptions import BotoCoreError, ClientError

    try:
        session = boto3.Session()
        client = session.client("s3")
        headers = client.head_bucket(Bucket=bucket)["ResponseMetadata"]["HTTPHeaders"]
    except (BotoCoreError, ClientError) as error:
        raise InputError(
            without_credentials(f"Cannot use the bucket {bucket}: {error}\n")
            + "Check its name, your AWS credentials, and AWS_ENDPOINT_URL for other services."
        ) from None
    endpoint = client.meta.endpoint_url
    region = headers.get("x-amz-bucket-region") or client.meta.region_name
    access: dict[str, Any] = {"region": region}
    if not endpoint.endswith(".amazonaws.com"):
        access |= {"endpoint": endpoint, "client_options": {"allow_http": True}}
    return access, session.get_credentials()
