"""Digests that tell whether inputs and settings are the same as before."""

import hashlib
import json
from pathlib import Path


def fingerprint(settings: object) -> str:
    text = json.dumps(settings, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_fingerprint(path: Path) -> str:
    """Digest the content: copying changes a file's date, and an edit can keep it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
