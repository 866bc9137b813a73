"""Scores of tags, and the thresholds that turn probabilities into them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

USUAL_THRESHOLD = 0.2
_CANDIDATES = np.arange(1, 19) / 20
_ENOUGH_TO_TUNE = 100


def f2_by_chip(reference: Any, predicted: Any) -> Any:
    """For arrays or tensors over chip and tag. A chip that rightly gets no tag scores 1."""
    hits, asked = (reference & predicted).sum(1), 4 * reference.sum(1) + predicted.sum(1)
    return (5 * hits + (asked == 0)) / (asked + (asked == 0))


def choose_thresholds(reference: NDArray[np.bool_], shares: NDArray[np.float32]) -> list[float]:
    """The best for F2: one for all tags, then its own for each tag that is common enough."""

    def best(options: NDArray[np.float64]) -> NDArray[np.float64]:
        scores = np.array([f2_by_chip(reference, shares > option).mean() for option in options])
        # With few chips the curve is ragged, so each threshold is judged with its neighbours.
        smoothed = np.convolve(np.pad(scores, 1, "edge"), [1, 2, 1], "valid")
        nearness = np.abs(_CANDIDATES - USUAL_THRESHOLD)
        return np.asarray(options[np.lexsort([nearness, -smoothed.round(9)])[0]])

    tags = reference.shape[1]
    thresholds = best(_CANDIDATES[:, None].repeat(tags, axis=1))
    rarer_side = np.minimum(reference.sum(axis=0), (~reference).sum(axis=0))
    for tag in np.flatnonzero(rarer_side >= _ENOUGH_TO_TUNE):
        thresholds = best(np.where(np.arange(tags) == tag, _CANDIDATES[:, None], thresholds))
    return list(thresholds.tolist())
