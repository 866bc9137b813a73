"""Deals the rows of a table to training, validation and testing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from dossel.config.chips import ChipHoldout
from dossel.cube.ground import geocentric
from dossel.sampling.splits import Split

_USUAL_KM = 10
_MOST_CUT = 0.2
_HALVINGS = 8
_FEWEST_GROUPS = 25
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Deal:
    splits: NDArray[np.uint8]
    """A `Split` for each row."""
    groups: NDArray[np.int64]
    """Rows of one group are too alike to be parted."""
    distance_km: float
    """The least between dealt splits."""


def in_space(places: NDArray[np.float64]) -> NDArray[np.float64]:
    """In km from the Earth's centre, where neither the poles nor the antimeridian are special."""
    lat, lon = places.T
    return geocentric(lon, lat) / 1000


def deal_rows(
    declared: NDArray[np.object_],
    strata: NDArray[np.bool_],
    places: NDArray[np.float64],
    images: NDArray[np.int64],
    holdout: ChipHoldout,
) -> Deal:
    """Rows that share a number in `images` stay together. Declared test rows are never moved."""
    given = np.array([Split[name.upper()] if name else Split.TRAIN for name in declared], np.uint8)
    shares = {Split.VAL: holdout.val} | ({} if declared.any() else {Split.TEST: holdout.test})
    shares = {} if (given == Split.VAL).any() else shares
    shares = {Split.TRAIN: 1 - sum(shares.values()), **shares}
    free = given == Split.TRAIN
    points = None if np.isnan(places).any() else in_space(places)
    distances = [_USUAL_KM / 2**halving for halving in range(_HALVINGS)]
    if points is None or holdout.distance_km is not None:
        distances = [holdout.distance_km or 0]
    for distance in distances:
        groups = _groups(images, points if distance else None, distance)
        splits = given.copy()
        hands = deal_groups(groups[free], strata[free], list(shares.values()), holdout.seed)
        splits[free] = np.array(list(shares))[hands]
        if points is not None and distance:
            for higher in Split.TEST, Split.VAL:
                lower, held = free & (splits < higher), free & (splits == higher)
                splits[lower & near(points, held, distance)] = Split.CUT
        served = all(split in splits for split, share in shares.items() if share)
        if served and (splits == Split.CUT).sum() <= _MOST_CUT * free.sum():
            break
    return Deal(splits, groups, distance)


def near(points: NDArray[np.float64], others: NDArray[np.bool_], km: float) -> NDArray[np.bool_]:
    """Which points lie within `km` of one of the `others` among them."""
    gaps, _ = KDTree(points[others]).query(points, distance_upper_bound=km)
    return np.asarray(np.isfinite(gaps))


def deal_groups(
    groups: NDArray[np.int64], strata: NDArray[np.bool_], shares: Sequence[float], seed: int
) -> NDArray[np.int64]:
    """Each row's position in `shares`. A group goes where its rarest stratum is most wanted."""
    names, members = np.unique(groups, return_inverse=True)
    counts = np.zeros((len(names), strata.shape[1] + 1))
    np.add.at(counts, members, np.column_stack([strata, np.ones(len(strata))]))
    totals = counts.sum(axis=0)
    rarest = np.where(counts > 0, totals, np.inf).argmin(axis=1)
    chance = np.random.default_rng(seed).random(len(names))
    held, hands = np.zeros((len(shares), len(totals))), np.zeros(len(names), np.int64)
    for group in np.lexsort([chance, totals[rarest]]):
        own = held[:, rarest[group]]
        lacking = np.multiply(shares, own.sum() + counts[group, rarest[group]]) - own
        hands[group] = lacking.argmax()
        held[hands[group]] += counts[group]
    return hands[members]


def _groups(
    images: NDArray[np.int64], points: NDArray[np.float64] | None, km: float
) -> NDArray[np.int64]:
    """Chains of neighbours. One that is too long to deal is halved, and halved again."""
    if points is None:
        return images
    count = len(points)
    _, nearest = KDTree(points).query(points, _NEIGHBOURS, distance_upper_bound=km)
    _, firsts, same = np.unique(images, return_index=True, return_inverse=True)
    links = np.column_stack([nearest, firsts[same]])
    rows, columns = np.nonzero(links < count)
    graph = coo_array((np.ones(len(rows)), (rows, links[rows, columns])), (count, count))
    last, found = connected_components(graph, directed=False)
    groups, most = np.asarray(found, np.int64), max(count // _FEWEST_GROUPS, 1)
    waiting = [np.flatnonzero(groups == one) for one in np.flatnonzero(np.bincount(groups) > most)]
    while waiting:
        members = waiting.pop()
        along = points[members, np.ptp(points[members], axis=0).argmax()]
        beyond = along > (along.min() + along.max()) / 2
        if len(members) > most and np.ptp(along) > 2 * km:
            groups[members[beyond]], last = last, last + 1
            waiting += [members[beyond], members[~beyond]]
    return groups
