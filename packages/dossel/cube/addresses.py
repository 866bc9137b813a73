"""Where a raster is, and opening it there: on disk, in an archive, or on a server."""

import logging
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import rasterio
import rasterio.cache
from rasterio.errors import RasterioError
from rasterio.session import DummySession

from dossel.errors import InputError, without_credentials

if TYPE_CHECKING:
    from urllib3 import Retry

# GDAL's default, a twentieth of all memory, would make memory follow scene size.
GDAL_CACHE_BYTES = 32 * 2**20
TIMEOUT_SECONDS = 60
WAITS = 0.2, 1.0, 4.0, 10.0
"""Seconds before each further try at a server."""

_PRODUCT_DRIVERS = ["GTiff", "JP2OpenJPEG"]
_TOKEN_MARGIN = timedelta(minutes=5)
_tokens: dict[str, tuple[str, datetime]] = {}
_fetching_token = Lock()


@dataclass(frozen=True, repr=False)
class Address:
    href: str
    """A path as GDAL takes it, or a URL."""
    alone: bool = False
    """Whether it is a product's band, which has no side files to look for."""
    token_url: str | None = None
    requester_pays: bool = False

    def __repr__(self) -> str:
        return without_credentials(self.href) if self.remote else self.href

    @property
    def remote(self) -> bool:
        return self.href.startswith(("http://", "https://", "s3://"))

    @property
    def on_disk(self) -> Path:
        """The local file, or the archive that holds it."""
        path = Path(re.sub(r"^/vsi\w+/\{|\}(?=/)", "", self.href))
        return next((place for place in (path, *path.parents) if place.is_file()), path)

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def read[T](self, action: Callable[[Any], T]) -> T:
        """Apply `action` to the open data set. A server gets several tries."""
        waits = list(WAITS) if self.remote else []
        while True:
            path, settings = self._for_gdal()
            drivers = _PRODUCT_DRIVERS if self.alone else None
            try:
                with (
                    rasterio.Env(session=DummySession(), **settings),
                    rasterio.DatasetReader(path, driver=drivers) as dataset,
                ):
                    return action(dataset)
            except RasterioError as error:
                if self.remote:  # GDAL would remember the failure, and the token may be stale
                    rasterio.cache.invalidate(str(self))
                    _tokens.pop(self.token_url or "", None)
                if not waits:
                    raise InputError(self._fault(error.__cause__ or error)) from None
            time.sleep(waits.pop(0))

    def _for_gdal(self) -> tuple[str, dict[str, Any]]:
        # On its own threads, GDAL can lose a decoding error and hand back zeros.
        settings: dict[str, Any] = {"GDAL_CACHEMAX": GDAL_CACHE_BYTES, "GDAL_NUM_THREADS": 1}
        if self.alone:
            settings["GDAL_DISABLE_READDIR_ON_OPEN"] = "EMPTY_DIR"
        if not self.remote:
            return self.href, settings
        settings |= {
            "GDAL_HTTP_CONNECTTIMEOUT": TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_TIME": TIMEOUT_SECONDS,
            "GDAL_HTTP_LOW_SPEED_LIMIT": 1,
            "GDAL_INGESTED_BYTES_AT_OPEN": 2**15,
        }
        if self.href.startswith("s3://"):
            if self.requester_pays:
                settings["AWS_REQUEST_PAYER"] = "requester"
            if endpoint := os.environ.get(
                "AWS_ENDPOINT_URL_S3", os.environ.get("AWS_ENDPOINT_URL")
            ):
                settings |= {"AWS_S3_ENDPOINT": endpoint, "AWS_VIRTUAL_HOSTING": "FALSE"}
            return self.href.replace("s3://", "/vsis3/", 1), settings
        query = urlsplit(self.href).query
        if self.token_url and not query:
            return f"/vsicurl/{self.href}?{_token(self.token_url)}", settings
        return f"/vsicurl/{self.href}", settings

    def _fault(self, cause: BaseException) -> str:
        if not self.remote:
            return (
                f"{self} is truncated, damaged or not a raster ({cause}). "
                "Give a GeoTIFF, or copy or download this one again."
            )
        return (
            f"Cannot read {self} in {len(WAITS) + 1} tries ({without_credentials(str(cause))}). "
            "Check the connection and your access. The same command carries on from what was "
            "finished."
        )


def retry_policy() -> "Retry":
    from urllib3 import Retry

    busy = [408, 429, 500, 502, 503, 504]
    return Retry(len(WAITS), backoff_factor=WAITS[1], status_forcelist=busy, allowed_methods=None)


def _token(url: str) -> str:
    """Each process fetches its own, so that no token is stored or sent between machines."""
    import requests

    with _fetching_token:
        token, expiry = _tokens.get(url, ("", datetime.now(UTC)))
        if expiry - datetime.now(UTC) > _TOKEN_MARGIN:
            return token
        try:
            with requests.Session() as session:
                session.mount(url, requests.adapters.HTTPAdapter(max_retries=retry_policy()))
                response = session.get(url, timeout=TIMEOUT_SECONDS)
            response.raise_for_status()
            answer = response.json()
            token = str(answer["token"])
            _tokens[url] = token, datetime.fromisoformat(answer["msft:expiry"]).astimezone(UTC)
        except (requests.RequestException, KeyError, TypeError, ValueError) as error:
            raise InputError(
                without_credentials(f"Cannot get a token from {url} \n{error!r}\n")
                + "Check the connection and data.catalogue.token_url."
            ) from None
        return token


def _hide_signatures(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_credentials(record.getMessage()), None
    return True


# GDAL's messages, which these pass on, quote the signed URL.
for _logger in "rasterio._base", "rasterio._env", "rasterio._err", "rasterio._io":
    logging.getLogger(_logger).addFilter(_hide_signatures)
