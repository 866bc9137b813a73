"""Assigns each cell of ground to training, validation or testing."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.features import shapes
from shapely.geometry.base import BaseGeometry

from dossel.config.schema import Data
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, covered, covering_box, outline, reprojected
from dossel.sampling.survey import CELL, Survey, by_site

type SplitTable = NDArray[np.uint8]
"""A `Split` for each cell of a site."""

_FEWEST_PLOTS = 48
_MOST_CELLS_ACROSS_PLOT = 16
_STRATA = 4


class Split(IntEnum):
    """Where sites overlap, ground goes to the highest split that claims it."""

    CUT = 0
    TRAIN = 1
    VAL = 2
    TEST = 3

    @property
    def key(self) -> str:
        return self.name.lower()


def whole_site(survey: Survey, split: str) -> SplitTable:
    return np.full(survey.imaged.shape, Split[split.upper()], np.uint8)


def assign_splits(surveys: Sequence[Survey], data: Data) -> dict[str, SplitTable]:
    """A table for each site, which all its pairs share. The order of the sites plays no part."""
    surveys = sorted(by_site(surveys).values(), key=lambda survey: survey.name)
    declared = {site.name: site.split for site in data.sites}
    tables = {
        survey.name: whole_site(survey, declared[survey.name] or "train") for survey in surveys
    }
    neighbours = overlapping(surveys)
    if data.shared_ground == "cut":
        _cut_shared_ground(surveys, tables, neighbours)

    val, test = data.holdout.val, data.holdout.test
    offers: dict[str | None, dict[Split, float]] = {
        None: {Split.TRAIN: 1 - val - test, Split.VAL: val, Split.TEST: test}
    }
    if "val" not in declared.values():
        offers["train"] = {Split.TRAIN: 1 - val, Split.VAL: val}
    rng = np.random.default_rng(data.holdout.seed)
    dealt: set[str] = set()
    for declaration, shares in offers.items():
        tally: Counter[Split] = Counter()
        for survey in (survey for survey in surveys if declared[survey.name] == declaration):
            table = tables[survey.name]
            free = table == Split.TRAIN
            # Ground seen by two sites is dealt once.
            for other in (other for other in neighbours[survey.name] if other.name in dealt):
                for split in shares:
                    ground = _ground(other, tables[other.name] == split, survey.cube.grid)
                    inherited = free & covered(ground, survey.cube.grid.coarsened(CELL))
                    table[inherited] = split
                    free &= ~inherited
            _deal(survey, table, free, shares, tally, rng)
            dealt.add(survey.name)

    if data.shared_ground == "cut":
        _cut_shared_ground(surveys, tables, neighbours)
    return tables


def _deal(
    survey: Survey,
    table: SplitTable,
    free: NDArray[np.bool_],
    shares: Mapping[Split, float],
    tally: Counter[Split],
    rng: np.random.Generator,
) -> None:
    """Deal square plots, richest in the rarest class first, so that each split gets some."""
    labelled = free & survey.counts.any(axis=2)
    if not labelled.any():
        return
    side = _MOST_CELLS_ACROSS_PLOT
    while side > 1 and labelled.sum() < _FEWEST_PLOTS * side**2:
        side //= 2
    rows, columns = np.nonzero(labelled)
    _, plots = np.unique(rows // side * table.shape[1] + columns // side, return_inverse=True)
    counts = survey.counts[labelled]
    totals = counts.sum(axis=0, dtype=np.float64)
    rarest = np.argmin(np.where(totals > 0, totals, np.inf))
    richness = np.bincount(plots, counts[:, rarest])
    edges = np.quantile(richness[richness > 0], np.arange(_STRATA) / _STRATA)
    strata = np.searchsorted(edges, richness, side="right")
    hands = np.zeros(len(richness), np.uint8)
    for plot in np.lexsort([rng.random(len(richness)), -strata]):
        due = tally.total() + 1
        hand = max(shares, key=lambda split: (not tally[split], shares[split] * due - tally[split]))
        hands[plot] = hand
        tally[hand] += 1
    table[labelled] = hands[plots]


def overlapping(surveys: Sequence[Survey]) -> dict[str, list[Survey]]:
    outlines = [outline(survey.cube.grid, LON_LAT) for survey in surveys]
    neighbours: dict[str, list[Survey]] = {survey.name: [] for survey in surveys}
    for first, second in sorted(shapely.STRtree(outlines).query(outlines).T.tolist()):
        if first != second and covering_box(surveys[first].cube.grid, surveys[second].cube.grid):
            neighbours[surveys[first].name].append(surveys[second])
    return neighbours


def _cut_shared_ground(
    surveys: Sequence[Survey],
    tables: Mapping[str, SplitTable],
    neighbours: Mapping[str, Sequence[Survey]],
) -> None:
    """Take away every cell that touches ground which another site holds for a higher split."""
    for split in Split.TEST, Split.VAL:
        for survey in surveys:
            grid, table = survey.cube.grid, tables[survey.name]
            for other in neighbours[survey.name]:
                touched = cells_touching(_ground(other, tables[other.name] == split, grid), grid)
                table[touched & (table < split)] = Split.CUT


def _ground(survey: Survey, cells: NDArray[np.bool_], seen_from: Grid) -> BaseGeometry:
    return ground_of(survey.cube.grid, cells & survey.imaged, seen_from)


def ground_of(grid: Grid, cells: NDArray[np.bool_], seen_from: Grid) -> BaseGeometry:
    """The ground of some cells, in the CRS of another grid."""
    found = shapes(cells.view(np.uint8), cells, transform=grid.coarsened(CELL).transform)
    ground = shapely.union_all([shapely.geometry.shape(shape) for shape, _ in found])
    return shapely.make_valid(
        reprojected(ground.intersection(outline(grid)), grid.crs, seen_from.crs)
    )


def cells_touching(ground: BaseGeometry, grid: Grid) -> NDArray[np.bool_]:
    """Sharing an edge is not sharing ground."""
    inner = ground.intersection(outline(grid)).buffer(-grid.transform.a / 4)
    return covered(inner, grid.coarsened(CELL), touched=True)
