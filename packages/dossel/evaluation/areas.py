"""Areas and accuracies from a stratified sample, after Olofsson et al. 2014."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import beta

from dossel.evaluation.counts import Floats

Z = 1.96
_EXPECTED_ACCURACY = 0.8
_OMISSION_AT_EDGES = 0.75
_NEGLIGIBLE = 0.05


@dataclass(frozen=True)
class Strata:
    """Parts of a map that are sampled apart. Each lies within one mapped class."""

    hectares: Floats
    mapped: NDArray[np.int64]
    edge: NDArray[np.bool_]
    """Whether it is background beside another class, where most missed change lies."""


def allocate(strata: Strata, precision: float, fewest: int) -> NDArray[np.int64]:
    """Points for each stratum, so that each class's margin is about `precision` of its area.

    This is Neyman's allocation, for a map that is right on four fifths of each class and misses as
    much as it wrongly adds.
    """
    hectares, points = strata.hectares, np.full(len(strata.hectares), float(fewest))
    for position in set(strata.mapped.tolist()) - {0}:
        own = strata.mapped == position
        if hectares[own].sum() < _NEGLIGIBLE * hectares[strata.mapped > 0].sum():
            continue  # to find what was missed of it would take nearly a census
        missed = (1 - _EXPECTED_ACCURACY) * hectares[own].sum()
        shares = np.where(own, _EXPECTED_ACCURACY, 0.0)
        for part, share in (
            (strata.edge, _OMISSION_AT_EDGES),
            (~strata.edge & ~own, 1 - _OMISSION_AT_EDGES),
        ):
            if part.any():
                shares[part] = min(0.5, missed * share / hectares[part].sum())
        spread = hectares * np.sqrt(shares * (1 - shares))
        points = np.maximum(
            points, spread * spread.sum() / (precision * hectares[own].sum() / Z) ** 2
        )
    return np.ceil(points).astype(np.int64)


def estimate(strata: Strata, answers: NDArray[np.int64], classes: list[str]) -> dict[str, Any]:
    """`answers` counts the points of each stratum by their reference class."""
    hectares, mapped, points = strata.hectares, strata.mapped, answers.sum(axis=1, keepdims=True)
    shares, weights = answers / points, hectares[:, None]
    variances = weights**2 * shares * (1 - shares) / np.maximum(points - 1, 1)
    areas, own = weights * shares, mapped[:, None] == np.arange(len(classes))
    below, above = _reach(strata, points[:, 0], areas, variances)
    found = {}
    for position, name in enumerate(classes):
        inside, area = own[:, position], float(areas[:, position].sum())
        right, on_map = areas[inside, position].sum(), float(hectares[inside].sum())
        hits, misses = variances[inside, position].sum(), variances[~inside, position].sum()
        recall = right / area if area else math.nan
        found[name] = {
            "ha": area,
            "low_ha": max(0.0, area - float(below[position])),
            "high_ha": min(float(hectares.sum()), area + float(above[position])),
            "margin_ha": Z * math.sqrt(hits + misses),
            "mapped_ha": on_map,
            "users_accuracy": _ratio(right, hits, on_map),
            "producers_accuracy": _ratio(
                right, (1 - recall) ** 2 * hits + recall**2 * misses, area
            ),
        }
    return {
        "points": int(points.sum()),
        "accuracy": _ratio(areas[own].sum(), variances[own].sum(), hectares.sum()),
        "classes": found,
    }


def _reach(strata: Strata, points: NDArray[np.int64], areas: Floats, variances: Floats) -> Floats:
    """How far each class's interval reaches below and above its area.

    The paper's margin takes a stratum in which no change was found for one that has none, and so
    is too narrow for rare change. Here the like strata of all regions are pooled at their effective
    sample size (Korn and Graubard), each pool gets Jeffreys's interval, and the pools' reaches are
    added as standard errors would be (Zou and Donner's MOVER).
    """
    kinds, reaches = 2 * strata.mapped + strata.edge, []
    for pool in (kinds == kind for kind in np.unique(kinds)):
        whole = strata.hectares[pool].sum()
        shares = np.minimum(areas[pool].sum(axis=0) / whole, 1)
        by_weights = whole**2 / (strata.hectares[pool] ** 2 / points[pool]).sum()
        with np.errstate(invalid="ignore", divide="ignore"):
            by_variance = shares * (1 - shares) * whole**2 / variances[pool].sum(axis=0)
        size = np.where(by_variance > 0, np.fmin(by_weights, by_variance), by_weights)
        low, high = beta.ppf([[0.025], [0.975]], size * shares + 0.5, size * (1 - shares) + 0.5)
        reaches.append(whole * np.maximum([shares - low, high - shares], 0))
    return np.asarray(np.hypot.reduce(reaches))


def _ratio(part: float, variance: float, whole: float) -> dict[str, float] | None:
    if not whole:
        return None
    return {"value": float(part / whole), "margin": float(Z * math.sqrt(variance) / whole)}
