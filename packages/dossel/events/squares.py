"""The squares around an event that features are aggregated over, and the features' names.

The first is the square kilometre centred on the event. The other hundred tile its 10 km square.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

KILOMETRE = 1000.0
ACROSS = 10
_STEPS = (np.arange(ACROSS) - (ACROSS - 1) / 2) * KILOMETRE
EAST = np.concatenate([[0], np.tile(_STEPS, ACROSS)])
NORTH = np.concatenate([[0], np.repeat(_STEPS, ACROSS)])
"""Each square's centre, in metres from the event."""

type Columns = dict[str, NDArray[np.float64]]


@dataclass(frozen=True)
class Sums:
    """Over event and square."""

    count: NDArray[np.float64]
    total: NDArray[np.float64]
    of_squares: NDArray[np.float64]
    highest: NDArray[np.float64]

    @classmethod
    def none(cls, events: int) -> "Sums":
        shape = events, len(EAST)
        return cls(np.zeros(shape), np.zeros(shape), np.zeros(shape), np.full(shape, -np.inf))

    def shares(self, name: str) -> Columns:
        """Of a layer of ones and zeros."""
        found = self.columns(name, np.nan)
        return {f"{name}_{size}_share": found[f"{name}_{size}_mean"] for size in ("1km", "10km")}

    def columns(self, name: str, empty_sum: float) -> Columns:
        """`empty_sum` is 0 where nothing was there, and NaN where nothing is known."""
        known = self.count > 1e-9
        count, total = np.where(known, self.count, np.nan), np.where(known, self.total, empty_sum)
        highest = np.where(known & (self.highest > -np.inf), self.highest, np.nan)
        means, wide = total / count, np.where(known[:, 1:].any(axis=1), 1, np.nan)
        wide_count = np.nansum(count[:, 1:], axis=1) * wide
        mean = np.nansum(total[:, 1:], axis=1) / wide_count
        variance = self.of_squares[:, 1:].sum(axis=1) / wide_count - mean**2
        found = {
            "1km_mean": means[:, 0],
            "1km_max": highest[:, 0],
            "1km_sum": total[:, 0],
            "10km_mean": mean,
            "10km_max": _highest(highest),
            "10km_sum": np.where(wide == 1, np.nansum(total[:, 1:], axis=1), empty_sum),
            "10km_std": np.sqrt(np.maximum(variance, 0)),
            "10km_max_of_1km_mean": _highest(means),
            "10km_max_of_1km_sum": _highest(total),
            "10km_mean_of_1km_max": _mean(highest),
            "10km_mean_of_1km_sum": _mean(total),
        }
        return {f"{name}_{suffix}": values for suffix, values in found.items()}


def _highest(values: NDArray[np.float64]) -> NDArray[np.float64]:
    highest: NDArray[np.float64] = np.fmax.reduce(values[:, 1:], axis=1)
    return highest


def _mean(values: NDArray[np.float64]) -> NDArray[np.float64]:
    known = np.count_nonzero(~np.isnan(values[:, 1:]), axis=1)
    mean: NDArray[np.float64] = np.nansum(values[:, 1:], axis=1) / np.where(known, known, np.nan)
    return mean
