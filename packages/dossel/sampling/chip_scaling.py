"""Statistics that bring chips and their features to a common scale."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_IMAGENET = {"red": (0.485, 0.229), "green": (0.456, 0.224), "blue": (0.406, 0.225)}
_OTHER_BAND = 0.449, 0.226


@dataclass(frozen=True)
class ChipScaling:
    """For each band. Values go from `low` to `high` onto 0 to 1, where they are augmented."""

    low: list[float]
    high: list[float]
    centre: list[float]
    spread: list[float]
    """Like `centre`, on the scale of 0 to 1."""
    fitted: bool
    """If so, an inverse sinh draws in the extremes. If not, they are clipped."""
    eight_bit: bool
    typical: float
    """The median magnitude of the training values, by which other units show."""

    @classmethod
    def of(cls, pixels: NDArray[Any], bands: list[str], method: str, brightness: float) -> Self:
        """From a sample over band and pixel."""
        eight_bit = pixels.dtype == np.uint8
        low, high = np.percentile(pixels, [0.1, 99.9], axis=1)
        if eight_bit:
            low, high = np.zeros_like(low), np.full_like(high, 255)
        span = np.where(high > low, high - low, 1) / brightness
        if method == "data":
            shares = (pixels - low[:, None]) / span[:, None]
            under, centre, over = np.percentile(shares, [16, 50, 84], axis=1)
            spread = np.where(over > under, (over - under) / 2, shares.std(axis=1))
            spread = np.where(spread > 0, spread, 1)
        elif method == "imagenet":
            centre, spread = np.array([_IMAGENET.get(b.lower(), _OTHER_BAND) for b in bands]).T
        else:
            centre, spread = np.zeros_like(low), np.ones_like(low)
        lists = low.tolist(), (low + span).tolist(), centre.tolist(), spread.tolist()
        return cls(*lists, method == "data", eight_bit, float(np.median(np.abs(pixels))))


@dataclass(frozen=True)
class FeatureScaling:
    names: list[str]
    mean: list[float]
    deviation: list[float]

    @classmethod
    def of(cls, names: list[str], values: NDArray[np.float64]) -> Self:
        deviation = values.std(axis=0, ddof=1)
        varies = np.ptp(values, axis=0) > 0
        return cls(names, values.mean(axis=0).tolist(), np.where(varies, deviation, 1).tolist())

    def __call__(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return (values - self.mean) / self.deviation
