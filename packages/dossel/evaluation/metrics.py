"""Scores from counts. An undefined score is None, and is left out of means."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.evaluation.counts import Counts


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def mean_of(scores: Iterable[float | None]) -> float | None:
    defined = [score for score in scores if score is not None]
    return _ratio(sum(defined), len(defined))


def class_scores(confusion: NDArray[Any]) -> list[dict[str, float | None]]:
    totals = zip(np.diag(confusion), confusion.sum(axis=1), confusion.sum(axis=0), strict=True)
    return [
        {
            "precision": _ratio(hits, mapped),
            "recall": _ratio(hits, support),
            "f1": _ratio(2 * hits, support + mapped),
            "iou": _ratio(hits, support + mapped - hits),
        }
        for hits, support, mapped in totals
    ]


def macro_f1(confusion: NDArray[np.int64]) -> float | None:
    return mean_of(scores["f1"] for scores in class_scores(confusion))


def kappa(confusion: NDArray[np.int64]) -> float | None:
    # In Python's integers: the square of a continent's pixels overflows 64 bits.
    count, hits = confusion.sum().item(), np.trace(confusion).item()
    margins = zip(confusion.sum(axis=0).tolist(), confusion.sum(axis=1).tolist(), strict=True)
    chance = sum(mapped * support for mapped, support in margins)
    return _ratio(count * hits - chance, count**2 - chance)


def scores_of(confusion: NDArray[Any], classes: Sequence[str]) -> dict[str, Any]:
    scores = class_scores(confusion)
    return {
        "count": confusion.sum().item(),
        "accuracy": _ratio(np.trace(confusion), confusion.sum()),
        "kappa": kappa(confusion),
        "miou": mean_of(of_class["iou"] for of_class in scores),
        "macro_f1": macro_f1(confusion),
        "confusion": confusion.tolist(),
        "classes": {
            name: {**own, "support": support}
            for name, own, support in zip(
                classes, scores, confusion.sum(axis=1).tolist(), strict=True
            )
        },
    }


def summarise(counts: Counts, classes: Sequence[str]) -> dict[str, Any]:
    """One entry of metrics.json. Both areas cover the same pixels: the valid, labelled ones."""
    entry, hectares = scores_of(counts.confusion, classes), counts.hectares[:-1]
    for name, mapped, true in zip(classes, hectares.sum(axis=0), hectares.sum(axis=1), strict=True):
        entry["classes"][name] |= {"mapped_ha": float(mapped), "reference_ha": float(true)}
    return entry


def mapped_hectares(counts: Counts, classes: Sequence[str]) -> dict[str, float]:
    """One entry of areas.json: all mapped pixels, labelled or not."""
    return dict(zip(classes, counts.hectares.sum(axis=0).tolist(), strict=True))
