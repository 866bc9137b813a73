"""Spectral indices, stored as ten-thousandths."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.imagery import INDICES
from dossel.cube.store.layout import Band

_STEP = 0.0001


def index_band(name: str) -> Band:
    return Band(name, "int16", _STEP, 0, -32768)


def normalised_difference(
    first: NDArray[np.float32], second: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Reflectance below zero is noise on dark ground, and would carry the index beyond 1."""
    first, second = np.maximum(first, 0), np.maximum(second, 0)
    total = first + second
    index: NDArray[np.float32] = (first - second) / np.where(total == 0, np.float32(1), total)
    return index


def stored_index(name: str, layers: Mapping[Band, NDArray[Any]]) -> NDArray[np.int16]:
    by_name = {band.name.lower(): band for band in layers}
    first, second = (by_name[band].physical(layers[by_name[band]]) for band in INDICES[name])
    index = np.nan_to_num(normalised_difference(first, second), copy=False)
    return np.rint(index / np.float32(_STEP)).astype(np.int16)
