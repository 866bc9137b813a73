"""The masked median and other loops that numba compiles. They work on values as they are stored.

A missing value is the type's highest, so that it sorts last.
"""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

_RUN = 512  # pixels that are sorted side by side: 32 scenes of them fit the first-level cache


def missing_value(dtype: np.dtype[Any]) -> Any:
    return dtype.type(np.inf if dtype.kind == "f" else np.iinfo(dtype).max)


def lay(layer: NDArray[Any], values: NDArray[Any], wanted: NDArray[np.bool_], fill: Any) -> None:
    """Copy the wanted values that are neither `fill` nor NaN, and mark the others as missing."""
    chosen, missing = wanted.ravel().view(np.uint8), missing_value(layer.dtype)
    _lay(layer.ravel(), values.ravel(), chosen, layer.dtype.type(fill), missing)


def masked_median(stack: NDArray[Any]) -> tuple[NDArray[Any], NDArray[np.uint16]]:
    """The median along the first axis, and how many values it is of.

    Between two integers it is rounded to the even one, as by `np.rint`.
    """
    median, count = np.empty(stack.shape[1:], stack.dtype), np.empty(stack.shape[1:], np.uint16)
    flat, whole = stack.reshape(len(stack), -1), stack.dtype.kind != "f"
    missing = missing_value(stack.dtype)
    _median(flat, _network(len(stack)), missing, whole, median.ravel(), count.ravel())
    return median, count


@lru_cache(maxsize=64)
def _network(size: int) -> NDArray[np.int64]:
    """The pairs that Batcher's merge exchange compares. It never branches on a value."""
    pairs = []
    top = part = 2 ** (size - 1).bit_length() // 2
    while part:
        reach, side, distance = top, 0, part
        while distance:
            pairs += [(i, i + distance) for i in range(size - distance) if i & part == side]
            reach, side, distance = reach // 2, part, reach - part
        part //= 2
    return np.array(pairs, np.int64).reshape(-1, 2)


@numba.njit(nogil=True, cache=True)
def _lay(layer: Any, values: Any, wanted: Any, fill: Any, missing: Any) -> None:
    for i in range(len(layer)):
        value = values[i]
        layer[i] = value if (wanted[i] != 0) & (value != fill) & (value < missing) else missing


@numba.njit(nogil=True, cache=True)
def _median(stack: Any, pairs: Any, missing: Any, whole: bool, median: Any, count: Any) -> None:
    scenes, pixels = stack.shape
    rows = np.empty((scenes, _RUN), stack.dtype)
    lower, upper = np.empty(_RUN, stack.dtype), np.empty(_RUN, stack.dtype)
    for start in range(0, pixels, _RUN):
        size = min(_RUN, pixels - start)
        counts, medians = count[start : start + size], median[start : start + size]
        counts[:] = 0
        for scene in range(scenes):
            source, row = stack[scene, start : start + size], rows[scene]
            for i in range(size):
                row[i] = source[i]
                counts[i] += source[i] != missing
        for pair in range(len(pairs)):
            low, high = rows[pairs[pair, 0]], rows[pairs[pair, 1]]
            for i in range(size):
                first, second = low[i], high[i]
                low[i], high[i] = min(first, second), max(first, second)
        for i in range(size):
            lower[i], upper[i] = rows[(max(counts[i], 1) - 1) >> 1, i], rows[counts[i] >> 1, i]
        for i in range(size):
            middle = (np.float64(lower[i]) + np.float64(upper[i])) * 0.5
            medians[i] = np.rint(middle) if whole else middle


@numba.njit(nogil=True, cache=True)
def copy_tile(
    tile: Any,
    row: int,
    column: int,
    out: Any,
    top: int,
    left: int,
    height: int,
    width: int,
    differenced: bool,
) -> None:
    """Copy part of a TIFF tile, whose rows may hold each pixel's step from the one before."""
    for i in range(height):
        source, target = tile[row + i, column : column + width], out[top + i, left : left + width]
        if not differenced:
            target[:] = source
            continue
        running = tile[row + i, :column].sum()
        for j in range(width):
            running += source[j]
            target[j] = running
