"""Finds scenes in a STAC catalogue. Only metadata is fetched here."""

import json
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import islice
from pathlib import Path
from typing import Any

import pystac
import shapely
from odc.stac import parse_item
from pystac_client import Client, ConformanceClasses
from pystac_client.errors import ClientTypeError
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO
from shapely.geometry.base import BaseGeometry

from dossel.config.imagery import Catalogue
from dossel.config.values import Period
from dossel.cube.addresses import TIMEOUT_SECONDS, Address, retry_policy
from dossel.cube.grid import Grid
from dossel.cube.rasters import inspect_raster
from dossel.cube.scenes.scene import Scene, offset_by_name, sentinel_offset, solar_day
from dossel.cube.scenes.sensors import QA, SensorFacts
from dossel.errors import InputError, suggest, without_credentials

MAX_ITEMS = 50_000
_PAGE = 100
_SEARCH_FAULTS = (
    APIError,
    ClientTypeError,
    pystac.STACError,
    pystac.STACTypeError,
    OSError,
    ValueError,
    AttributeError,
    KeyError,
    TypeError,
)


@dataclass(frozen=True)
class Preset:
    url: str
    token_url: str | None = None


PRESETS = {
    "earth-search": Preset("https://earth-search.aws.element84.com/v1"),
    "planetary-computer": Preset(
        "https://planetarycomputer.microsoft.com/api/stac/v1",
        "https://planetarycomputer.microsoft.com/api/sas/v1/token",
    ),
}


class _Connection(StacApiIO):
    """Its first document tells what kind of catalogue it is, and is kept for pystac to open."""

    def __init__(self, url: str) -> None:
        super().__init__(max_retries=retry_policy(), timeout=TIMEOUT_SECONDS)
        self._url = url
        self.first: Any = super().read_json(url)

    def read_json(self, source: Any, *args: Any, **kwargs: Any) -> Any:
        if source == self._url and not (args or kwargs):
            return deepcopy(self.first)
        return super().read_json(source, *args, **kwargs)


class Search:
    def __init__(
        self,
        settings: Catalogue,
        sensor: SensorFacts,
        bands: Sequence[str],
        shown: Sequence[str],
        folder: Path,
    ) -> None:
        """Of the `bands` that are read, those `shown` in the cube decide its grid."""
        self._sensor, self._bands, self._shown, self._settings = sensor, bands, shown, settings
        name = re.sub(r"[\s_]", "-", settings.url.lower())
        name = next((n for n, p in PRESETS.items() if p.url == settings.url.rstrip("/")), name)
        preset = PRESETS.get(name, Preset(settings.url))
        self._remote = preset.url.startswith(("http://", "https://"))
        self.url = preset.url if self._remote else str(folder / Path(preset.url).expanduser())
        if not self._remote and not Path(self.url).is_file():
            raise InputError(
                f"data.catalogue: '{without_credentials(settings.url)}' is no preset, address or "
                f"file. {suggest(name, PRESETS)}"
            )
        self.collection = settings.collection or sensor.collections.get(name, sensor.name)
        tokens = settings.token_url or preset.token_url
        self._token_url = tokens and re.sub(r"/*(\?|$)", rf"/{self.collection}\1", tokens, count=1)
        self._client: Client | None = None
        self._listed: list[pystac.Item] | None = None

    def scenes(self, ground: BaseGeometry, days: Period, owner: str) -> list[Scene]:
        """`ground` is in longitude and latitude."""
        # Days are by the sun at the scene, and the catalogue's are by Greenwich.
        wider = Period(days.first - timedelta(1), days.last + timedelta(1))
        try:  # pystac warns of what it cannot bring up to date in old items, which plays no part
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                items = list(islice(self._items(ground, wider), MAX_ITEMS + 1))
        except _SEARCH_FAULTS as e:
            raise InputError(
                f"{owner}: the search of {without_credentials(self.url)} failed "
                f"({without_credentials(str(e)):.300}). Check data.catalogue and the connection."
            ) from None
        if len(items) > MAX_ITEMS:
            raise InputError(
                f"{owner}: the search finds over {MAX_ITEMS:,} scenes. "
                "Divide the area or the period."
            )
        scenes = [
            self._scene(item)
            for item in {item.id: item for item in items}.values()
            if item.geometry and ground.intersects(_footprint(item)) and days.holds(_day(item))
        ]
        return sorted(scenes, key=lambda scene: (scene.day, scene.name))

    def _items(self, ground: BaseGeometry, days: Period) -> Iterator[pystac.Item]:
        if self._listed is None and self._client is None:
            self._connect()
        if self._client is None:
            return iter(self._listed or ())
        search = self._client.search(
            collections=[self.collection],
            bbox=ground.bounds,
            datetime=f"{days.first}/{days.last}",
            limit=_PAGE,
        )
        return (pystac.Item.from_dict(item) for item in search.items_as_dicts())

    def _connect(self) -> None:
        """A static catalogue, or a saved search, is read whole."""
        content = (io := _Connection(self.url)).first
        if isinstance(content, list) or content.get("type") in ("Feature", "FeatureCollection"):
            saved = content if isinstance(content, list) else content.get("features", [content])
            if self._remote and "features" in content:  # it may be an API's first page
                saved = (item for page in io.get_pages(self.url) for item in page["features"])
            self._keep(pystac.Item.from_dict(item, self.url) for item in saved)
            return
        if content.get("type") == "Collection":  # it lists items alike, but Client refuses it
            if not any(link["rel"] in ("item", "child") for link in content["links"]):
                raise ValueError(
                    "it lists no items: give the root of its API as `url`, and "
                    f"'{content['id']}' as `collection`"
                )
            content["type"] = "Catalog"
        client = Client.open(self.url, stac_io=io, timeout=TIMEOUT_SECONDS)
        if client.conforms_to(ConformanceClasses.ITEM_SEARCH):
            self._client = client
        else:
            self._keep(pystac.Catalog.get_items(client, recursive=True))

    def _keep(self, items: Iterator[pystac.Item]) -> None:
        named = self._settings.collection
        wanted = (item for item in items if named in (None, item.collection_id))
        self._listed = list(islice(wanted, MAX_ITEMS + 1))

    def _scene(self, item: pystac.Item) -> Scene:
        sensor, facts = self._sensor, item.properties
        platform = re.sub(r"[\s_]", "-", str(facts.get("platform", "")).lower())
        platform = platform or sensor.platform_of(item.id)
        names = sensor.file_names(platform)
        wanted = {
            band: _asset_key(item, names[band]) for band in [*self._bands, QA] if band in names
        }
        keys = {band: key for band, key in wanted.items() if key}
        fault = None
        for band in wanted.keys() - keys.keys():
            fault = (
                f"The item {item.id} has no asset {' or '.join(names[band])} for {band}. Check "
                "data.catalogue.collection, or name one of these in data.sensor: "
                f"{', '.join(item.assets)}."
            )
            if not keys:
                raise InputError(fault)
        # Versions of the storage extension keep this flag in different places.
        pays = 'requester_pays": true' in json.dumps(item.to_dict(transform_hrefs=False))
        files = {band: self._address(item, key, pays) for band, key in keys.items()}
        grids = _grids(item, keys, files)
        cloud = facts.get("eo:cloud_cover")
        return Scene(
            name=item.id,
            platform=platform,
            day=_day(item),
            cloud=cloud if cloud is not None and cloud >= 0 else None,
            offset=_offset(item, keys.get(sensor.offset_probe))
            if sensor.offset_probe
            else sensor.offset,
            files=files,
            grid=grids[
                min(grids, key=lambda band: (band not in self._shown, grids[band].transform.a))
            ],
            fault=fault,
            version=[
                (files[band].name, item.assets[key].extra_fields.get("file:checksum"))
                for band, key in keys.items()
            ],
            sizes={
                band: item.assets[key].extra_fields.get("file:size")
                or 2 * math.prod(grids[band].box.shape)
                for band, key in keys.items()
            },
            processed=str(facts.get("s2:generation_time") or facts.get("created") or ""),
            collection=item.collection_id or "",
        )

    def _address(self, item: pystac.Item, key: str, pays: bool) -> Address:
        asset = item.assets[key]
        href = asset.get_absolute_href() or asset.href
        address = Address(
            href,
            alone=True,
            token_url=self._token_url,
            requester_pays=href.startswith("s3://") and (pays or self._settings.requester_pays),
        )
        if self._remote and not address.remote:
            raise InputError(
                f"The item {item.id} links to {without_credentials(href):.200}. A catalogue on a "
                "server must link to http, https or s3 addresses. Use another catalogue."
            )
        return address


def _footprint(item: pystac.Item) -> BaseGeometry:
    return shapely.make_valid(shapely.geometry.shape(item.geometry or {}))


def _day(item: pystac.Item) -> date:
    moment = item.datetime or item.common_metadata.start_datetime
    assert moment
    if moment.time() == time.min:  # only the day was given
        return moment.date()
    return solar_day(moment, _footprint(item).representative_point().x)


def _asset_key(item: pystac.Item, names: Sequence[str]) -> str | None:
    """Copernicus's own catalogue adds the pixel size, as in B04_10m."""
    for name in names:
        for key in sorted(item.assets):
            if re.fullmatch(rf"(?i){re.escape(name)}(_\d+m|\.tif)?", key):
                return key
    return None


def _grids(item: pystac.Item, keys: dict[str, str], files: dict[str, Address]) -> dict[str, Grid]:
    """From the item's projection fields, or where it has none, from the files' headers."""
    try:
        sources = parse_item(item).bands
    except ValueError:  # some asset, be it one that goes unread, has only some of the fields
        sources = {}
    boxes = {key: getattr(source, "geobox", None) for (key, _), source in sources.items()}
    grids = {}
    for band, key in keys.items():
        if (box := boxes.get(key)) and box.crs:
            grids[band] = Grid(box.crs.to_wkt(), box.transform, *box.shape)
        else:
            grids[band] = inspect_raster(files[band], None).grid
    return grids


def _offset(item: pystac.Item, key: str | None) -> float:
    """Earth Search declares an offset even where it says that it has taken it out of the pixels."""
    facts, asset = item.properties, item.assets[key].extra_fields if key else {}
    if facts.get("earthsearch:boa_offset_applied") or facts.get("sentinel:boa_offset_applied"):
        return 0.0
    # STAC 1.1 has moved it from `raster:bands` to the band, or to whatever holds the band.
    places = *(asset.get("bands") or [])[:1], asset, facts
    old = [band.get("offset") for band in (asset.get("raster:bands") or [])[:1]]
    for declared in *old, *(place.get("raster:offset") for place in places):
        if declared is not None:
            return float(declared)
    if baseline := facts.get("s2:processing_baseline") or facts.get("sentinel:processing_baseline"):
        return sentinel_offset(float(baseline))
    return offset_by_name(
        f"{facts.get('s2:product_uri')} {facts.get('sentinel:product_id')} {item.id}"
    )
