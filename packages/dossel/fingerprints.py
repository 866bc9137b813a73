"""Digests that tell whether inputs and settings are the same as before."""

import hashlib
import json
from functools import lru_cache
from pathlib import Path

import xxhash


def fingerprint(settings: object) -> str:
    text = json.dumps(settings, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_stamp(path: Path) -> tuple[int, int, int]:
    """Changes with every edit, even one that keeps the date; but also when the file is copied."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_fingerprint(path: Path) -> str:
    """Digest the content, once for all the sites that use the file."""
    return _digest(path, file_stamp(path))


@lru_cache(maxsize=2**18)
def _digest(path: Path, stamp: object) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()
