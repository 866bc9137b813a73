"""The masked median, compiled by numba. It works on stored values, without turning them to floats.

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


def lay_over(
    layer: NDArray[Any], values: NDArray[Any], wanted: NDArray[np.bool_], fill: Any
) -> None:
    """Fill the gaps of `layer` with the wanted values that are neither `fill` nor NaN."""
    kind = layer.dtype.type
    _lay_over(layer.ravel(), values.ravel(), wanted.ravel(), kind(fill), missing_value(layer.dtype))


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
def _lay_over(layer: Any, values: Any, wanted: Any, fill: Any, missing: Any) -> None:
    for i in range(len(layer)):
        value, old = values[i], layer[i]
        layer[i] = (
            value if wanted[i] & (old == missing) & (value != fill) & (value < missing) else old
        )


@numba.njit(nogil=True, cache=True)
def _median(stack: Any, pairs: Any, missing: Any, whole: bool, median: Any, count: Any) -> None:
    scenes, pixels = stack.shape
    rows = np.empty((scenes, _RUN), stack.dtype)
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
            found = max(int(counts[i]), 1)
            middle = (np.float64(rows[(found - 1) >> 1, i]) + np.float64(rows[found >> 1, i])) / 2
            medians[i] = np.rint(middle) if whole else middle
