"""Pixels and hectares by reference and mapped class. Sums of these are all that scores need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Counts:
    """Rows are the reference classes, then the unlabelled pixels; columns are as mapped."""

    pixels: NDArray[np.int64]
    hectares: Floats

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.pixels + other.pixels, self.hectares + other.hectares)

    @classmethod
    def none(cls, classes: int) -> Self:
        return cls(np.zeros((classes + 1, classes), np.int64), np.zeros((classes + 1, classes)))

    @classmethod
    def of(
        cls,
        reference: NDArray[np.uint8],
        mapped: NDArray[np.uint8],
        hectares: Floats,
        classes: int,
        within: NDArray[np.bool_],
    ) -> Self:
        size = (classes + 1) * classes
        pairs = np.minimum(reference, classes).astype(np.min_scalar_type(size)) * classes + mapped
        np.copyto(pairs, size, where=~within | (mapped == UNLABELLED))
        # Neighbours are mostly alike, so runs of pixels are counted at once.
        flat = pairs.ravel()
        starts = np.flatnonzero(np.concatenate([[flat.size > 0], flat[1:] != flat[:-1]]))
        runs = np.diff(starts, append=flat.size), np.add.reduceat(hectares.ravel(), starts)
        pixels, areas = (np.bincount(flat[starts], run, size + 1)[:size] for run in runs)
        return cls(pixels.astype(np.int64).reshape(-1, classes), areas.reshape(-1, classes))

    @property
    def confusion(self) -> NDArray[np.int64]:
        return self.pixels[:-1]


@dataclass
class Tally:
    """Counts for each site, each region, and each pair by its later date."""

    classes: int
    sites: dict[str, Counts] = field(default_factory=dict)
    regions: dict[str, Counts] = field(default_factory=dict)
    pairs: dict[str, Counts] = field(default_factory=dict)

    def add(
        self,
        site: str,
        counts: Counts,
        regions: Iterable[tuple[str, Counts]],
        pair: str | None = None,
    ) -> None:
        none = Counts.none(self.classes)
        if pair:
            self.pairs[pair] = self.pairs.get(pair, none) + counts
        self.sites[site] = self.sites.get(site, none) + counts
        for region, part in regions:
            if part.pixels.any():
                self.regions[region] = self.regions.get(region, none) + part

    @property
    def overall(self) -> Counts:
        return sum(self.sites.values(), Counts.none(self.classes))

    def summarised(self, summary: Callable[[Counts], object]) -> dict[str, object]:
        pairs = {date: summary(counts) for date, counts in sorted(self.pairs.items())}
        return {
            "overall": summary(self.overall),
            "regions": {name: summary(counts) for name, counts in sorted(self.regions.items())},
            "sites": {name: summary(counts) for name, counts in self.sites.items()},
            **({"pairs": pairs} if pairs else {}),
        }
