"""Burnt ground, by how far NBR fell between a sample's first and last dates."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dossel.config.imagery import INDICES
from dossel.cube.grid import Box, Grid
from dossel.cube.indices import normalised_difference
from dossel.cube.labels.ranks import BACKGROUND, UNLISTED, Ranks, class_rank
from dossel.cube.store.layout import CHUNK, Cube

# Char is dark in the near infrared alone. Water and shadow are dark in the short-wave too.
_DARK_SHARE_OF_USUAL = 0.25
_USUAL_PERCENTILE = 75  # high, as a site may be mostly sea
_MOST_SAMPLED_BLOCKS = 256
_SAMPLED_PIXELS = 2**19

type _Reflectance = NDArray[np.float32]
"""Over NBR's two bands, the two dates, and the pixels."""


@dataclass(frozen=True)
class DnbrLabels:
    threshold: float
    background: float | None
    dark: NDArray[np.float32] | None = None
    """Over band and date."""

    def __str__(self) -> str:
        if self.background is None:
            return f"dNBR over {self.threshold:g}"
        return f"dNBR over {self.threshold:g} beyond a background of {self.background:.3f}"

    def identity(self) -> object:
        return self.threshold, self.background

    def measured(self, cube: Cube) -> "DnbrLabels":
        """Find what is dark on each date, and how far NBR fell where nothing burnt."""
        boxes = list(cube.grid.box.divide(CHUNK, CHUNK))
        order = np.random.default_rng(0).permutation(len(boxes))[:_MOST_SAMPLED_BLOCKS]
        step = math.ceil(sum(math.prod(boxes[i].shape) for i in order) / _SAMPLED_PIXELS) | 1
        found = (_read(cube, boxes[index]) for index in order)
        sample = np.concatenate(
            [values[..., valid][..., ::step].copy() for values, valid in found], 2
        )
        if not sample.size:
            return replace(self, dark=np.zeros((2, 2), np.float32), background=self.background or 0)
        dark = _DARK_SHARE_OF_USUAL * np.percentile(sample, _USUAL_PERCENTILE, axis=2)
        lit = replace(self, dark=dark.astype(np.float32))
        if self.background is not None:
            return lit
        return replace(lit, background=_densest(_fall(sample)[~lit._water_or_shadow(sample)]))

    def ranks(self, cube: Cube, box: Box) -> Ranks:
        assert self.background is not None
        values, valid = _read(cube, box)
        burnt = _fall(values) > self.background + self.threshold
        ranks = np.where(burnt, np.uint8(class_rank(1)), np.uint8(BACKGROUND))
        ranks[~valid | self._water_or_shadow(values.reshape(2, 2, -1)).reshape(box.shape)] = (
            UNLISTED
        )
        return ranks

    def _water_or_shadow(self, values: _Reflectance) -> NDArray[np.bool_]:
        assert self.dark is not None
        dark: NDArray[np.bool_] = (values < self.dark[..., None]).all(axis=0).any(axis=0)
        return dark

    def values_found(self, site: Grid) -> str:
        return "the first class and the second"


def _read(cube: Cube, box: Box) -> tuple[_Reflectance, NDArray[np.bool_]]:
    ends = cube.times[0], cube.times[-1]
    values = [
        [band.physical(cube.read_date(box, band.name, time)) for time in ends]
        for band in cube.select(INDICES["nbr"])
    ]
    before, after = (cube.read_date(box, "valid", time) for time in ends)
    for green in (band for band in cube.bands if band.name.lower() == "green"):
        # Unlike darkness, this finds water in raw digital numbers too. Smoke would fool it later.
        before &= green.physical(cube.read_date(box, green.name, ends[0])) <= values[0][0]
    return np.array(values), before & after


def _fall(values: _Reflectance) -> NDArray[np.float32]:
    before, after = normalised_difference(*values)
    fall: NDArray[np.float32] = before - after
    return fall


def _densest(values: NDArray[np.float32]) -> float:
    """The middle of the narrowest half. Unlike the median, a large burn does not drag it up."""
    if not len(values):
        return 0
    ordered, half = np.sort(values), (len(values) + 1) // 2
    start = np.argmin(ordered[half - 1 :] - ordered[: len(ordered) - half + 1])
    return float(ordered[start + half // 2])
