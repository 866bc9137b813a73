"""The table of sensors in sensors.yaml, joined with what a pipeline declares."""

from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from ruamel.yaml import YAML

from dossel.config.imagery import INDICES, Imagery, Qa, QaRule
from dossel.cube.store.layout import Band
from dossel.errors import InputError, suggest

QA = "qa"
"""The quality band's name among a scene's files."""
FILL, MASKED, CLEAR = range(3)


class Platform(BaseModel):
    prefix: list[str]
    bands: dict[str, list[str]] = {}


class SensorFacts(BaseModel):
    name: str = "the declared sensor"
    bands: dict[str, list[str]]
    dtype: str = "uint16"
    scale: float = 1
    offset: float = 0
    nodata: float = 0
    qa: Qa | None = None
    platforms: dict[str, Platform] = {}
    fallback: list[list[str]] = []
    offset_probe: str | None = None
    """A dark band. It shows whether an offset that differs between scenes is right."""
    collections: dict[str, str] = {}

    def file_names(self, platform: str) -> dict[str, list[str]]:
        """What the files of each band, and of the quality band, may be called."""
        own = self.platforms[platform].bands if platform in self.platforms else {}
        names = {band: own.get(band, names) for band, names in self.bands.items()}
        return {band: names for band, names in names.items() if names} | (
            {QA: self.qa.band} if self.qa else {}
        )

    def platform_of(self, product: str) -> str:
        for name, platform in self.platforms.items():
            if product.upper().startswith(tuple(platform.prefix)):
                return name
        return ""

    @property
    def fill(self) -> float:
        """What files hold where nothing was measured, as a value of their type."""
        return self.nodata if self.dtype == "float32" else self.stored("").blank

    def stored(self, name: str) -> Band:
        kind = np.dtype(self.dtype)
        if kind.kind == "f":
            return Band(name, self.dtype, self.scale, self.offset)
        limits = np.iinfo(kind)
        spared = self.nodata if limits.min <= self.nodata <= limits.max else limits.max
        return Band(name, self.dtype, self.scale, self.offset, int(spared))


@cache
def _table() -> dict[str, Any]:
    return dict(YAML(typ="safe").load((files(__package__) / "sensors.yaml").read_text()))


def sensors_by_product() -> dict[str, str]:
    """By the pattern of their products' names."""
    return {facts["products"]: name for name, facts in _table().items() if "products" in facts}


def find_sensor(data: Imagery) -> SensorFacts:
    assert data.sensor
    declared, known = data.sensor.model_dump(exclude_none=True), {}
    if name := data.sensor.name:
        if name not in _table():
            raise InputError(
                f"data.sensor: '{name}' is no known sensor. {suggest(name, _table())} "
                "Another can be declared with its `bands` and `qa`."
            )
        known = _table()[name]
    if data.sensor.bands:  # the user's names hold for every platform
        known = known | {
            "platforms": {n: {"prefix": p["prefix"]} for n, p in known.get("platforms", {}).items()}
        }
    sensor = SensorFacts.model_validate(known | declared)
    for band in data.bands:
        if band.lower() not in sensor.bands:
            way_out = "List it in data.indices." if band.lower() in INDICES else None
            raise InputError(
                f"data.bands: {sensor.name} has no band '{band}'. "
                + (way_out or f"Its bands are: {', '.join(sensor.bands)}.")
            )
    named = [
        *data.composite.min_ndvi,
        *(p for tier in data.composite.platforms or () for p in tier),
    ]
    for platform in named:
        if sensor.platforms and platform not in sensor.platforms:
            raise InputError(
                f"data.composite: {sensor.name} has no platform '{platform}'. "
                + suggest(platform, sensor.platforms)
            )
    return sensor


def qa_states(values: NDArray[Any], qa: Qa) -> NDArray[np.uint8]:
    """`FILL`, `MASKED` or `CLEAR` for each pixel."""
    return _states(qa.model_dump_json()).take(values.astype(np.uint16, copy=False))


@lru_cache(maxsize=8)
def _states(layout: str) -> NDArray[np.uint8]:
    qa, states = Qa.model_validate_json(layout), np.full(2**16, CLEAR, np.uint8)
    for state, rules in (MASKED, qa.mask), (FILL, qa.fill):
        for rule in rules:
            states[_holds(rule, np.arange(2**16))] = state
    return states


def _holds(rule: QaRule, values: NDArray[np.int64]) -> NDArray[np.bool_]:
    if rule.bits:
        spelt = [(values >> bit & 1) << place for place, bit in enumerate(sorted(rule.bits))]
        values = np.sum(spelt, axis=0)
    return np.isin(values, rule.values) if rule.values else values.astype(bool)
