"""Whether models differ: McNemar's test, and intervals from resampling blocks of ground."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import chi2

from dossel.evaluation.counts import Floats

RESAMPLES = 2000
_RESAMPLES_AT_ONCE = 100


def mcnemar(only_first: int, only_second: int) -> dict[str, Any]:
    """With continuity correction. The counts are of pixels that just one model has right."""
    differing = only_first + only_second
    statistic = (abs(only_first - only_second) - 1) ** 2 / differing if differing else None
    p = None if statistic is None else float(chi2.sf(statistic, 1))
    return {"only_first": only_first, "only_second": only_second, "statistic": statistic, "p": p}


def scores(confusions: Floats) -> dict[str, Floats]:
    """Of any number of matrices at once. `f1` and `area_error` leave the background out."""
    hits, support = np.diagonal(confusions, axis1=-2, axis2=-1), confusions.sum(axis=-1)
    mapped, count = confusions.sum(axis=-2), confusions.sum(axis=(-2, -1))

    def mean(values: Floats, first: int) -> Floats:
        """Over the classes in the reference, which are the same for every model."""
        present = support[..., first:] > 0
        return np.asarray(
            np.sum(values[..., first:], axis=-1, where=present) / present.sum(axis=-1)
        )

    with np.errstate(invalid="ignore", divide="ignore"):
        chance = (support * mapped).sum(axis=-1) / count**2
        return {
            "f1": mean(2 * hits / (support + mapped), 1),
            "miou": mean(hits / (support + mapped - hits), 0),
            "kappa": (hits.sum(axis=-1) / count - chance) / (1 - chance),
            "area_error": mapped[..., 1:].sum(axis=-1) / support[..., 1:].sum(axis=-1) - 1,
        }


def resampled_scores(blocks: NDArray[np.int64]) -> dict[str, Floats]:
    """From matrices over block and model, to scores over resample and model.

    All models get the same draws, so that their differences can be taken draw by draw.
    """
    rng, count = np.random.default_rng(0), len(blocks)
    flat = blocks.reshape(count, -1).astype(np.float64)
    sums = [
        rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES_AT_ONCE) @ flat
        for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
    ]
    return scores(np.concatenate(sums).reshape(RESAMPLES, *blocks.shape[1:]))


def with_interval(value: float, draws: Floats) -> dict[str, float | None]:
    defined = draws[np.isfinite(draws)]
    if not (np.isfinite(value) and len(defined)):
        return dict.fromkeys(["value", "low", "high"])
    low, high = np.percentile(defined, [2.5, 97.5]).tolist()
    return {"value": float(value), "low": low, "high": high}
