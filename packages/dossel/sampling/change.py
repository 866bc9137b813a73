"""Makes dates comparable, so that what is left of their difference is change on the ground."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED

type Values = NDArray[np.floating[Any]]
"""Over pixel, band and date."""

_MARGIN, _MOST_REMOVED = 0.15, 0.5
_FEWEST_PIXELS = 10


@dataclass(frozen=True)
class ClassChange:
    """How one class changes between dates, beside the background."""

    typical: list[float]
    """For each band."""
    gauge: list[float]
    """Weights that measure any change in multiples of `typical`."""
    limit: float
    """How much of it a whole site may show and still be taken for haze or season."""


def drift(values: Values, changes: Sequence[ClassChange]) -> Values:
    """What all of a site's ground has in common at each date, over band and date.

    Where most of a site burnt, that is the burn itself, so `changes` bound what is taken away.
    """
    levels = np.median(values - values[..., :1], axis=0)
    for change in changes:
        typical = np.array(change.typical)
        # Haze may pass for the change by one measure, but seldom by both.
        multiples = np.minimum(change.gauge @ levels, typical @ levels / (typical @ typical))
        levels -= np.outer(typical, np.maximum(multiples - change.limit, 0))
    return np.asarray(levels - levels.mean(axis=1, keepdims=True))


def fit_changes(sites: Sequence[Values], labels: Sequence[NDArray[np.uint8]]) -> list[ClassChange]:
    """A linear discriminant for each class but the background, on the first and last dates."""
    overall = [values[..., -1] - values[..., 0] for values in sites]
    backgrounds = [moved[own == 0] for moved, own in zip(overall, labels, strict=True)]
    stable = np.concatenate(backgrounds)
    if len(stable) < _FEWEST_PIXELS:
        return []
    usual = [np.median(part if len(part) else stable, axis=0) for part in backgrounds]
    beside = np.concatenate([moved - level for moved, level in zip(overall, usual, strict=True)])
    pooled, changes = np.concatenate(labels), []
    for label in np.setdiff1d(pooled, [0, UNLABELLED]):
        typical = beside[pooled == label].mean(axis=0)
        gauge = np.linalg.solve(_scatter(stable), typical)
        if (length := gauge @ typical) > 0:
            limit = min(max(0, *(usual @ gauge / length)) + _MARGIN, _MOST_REMOVED)
            changes.append(ClassChange(typical.tolist(), (gauge / length).tolist(), float(limit)))
    return changes


def whitening(values: Values) -> list[list[float]]:
    """Unmixes the bands' changes. Most of each is shared brightness, which hides the rest."""
    steps = np.diff(values, axis=2).swapaxes(1, 2).reshape(-1, values.shape[1])
    ordinary = (np.abs(steps) <= np.percentile(np.abs(steps), 98, axis=0)).all(axis=1)
    variances, axes = np.linalg.eigh(_scatter(steps[ordinary] if ordinary.sum() > 1 else steps))
    matrix: list[list[float]] = (axes / np.sqrt(variances) @ axes.T).tolist()
    return matrix


def _scatter(steps: Values) -> Values:
    scatter = np.atleast_2d(np.cov(steps, rowvar=False, bias=True))
    return scatter + (0.01 * scatter.diagonal().mean() + 1e-4) * np.eye(len(scatter))
