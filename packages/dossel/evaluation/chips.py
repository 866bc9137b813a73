"""Scores of chips: overall and by region, counted and weighted by loss area."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.evaluation.metrics import class_scores, mean_of, scores_of
from dossel.evaluation.tags import f2_by_chip


@dataclass(frozen=True)
class Verdicts:
    """Labelled chips. Both layers are over chip and class."""

    classes: Sequence[str]
    tagging: bool
    reference: NDArray[np.bool_]
    predicted: NDArray[np.bool_]
    hectares: NDArray[np.float64]
    """NaN where no area is given."""
    regions: NDArray[np.object_]

    def summarised(self, chosen: NDArray[np.bool_]) -> dict[str, Any]:
        """One split's entry of metrics.json."""
        names = sorted(set(self.regions[chosen]) - {""})
        regions = {name: self._entry(chosen & (self.regions == name)) for name in names}
        return {"overall": self._entry(chosen), "regions": regions, "sites": {}}

    def _entry(self, chosen: NDArray[np.bool_]) -> dict[str, Any]:
        reference, predicted = self.reference[chosen], self.predicted[chosen]
        scores = _tag_scores if self.tagging else _class_scores
        entry = scores(reference, predicted, np.ones(len(reference), np.int64), self.classes)
        if not np.isnan(hectares := self.hectares[chosen]).any():
            entry["by_area"] = scores(reference, predicted, hectares, self.classes)
            areas = zip(self.classes, hectares @ predicted, hectares @ reference, strict=True)
            for name, mapped, true in areas:
                entry["classes"][name] |= {"mapped_ha": float(mapped), "reference_ha": float(true)}
        return entry


def _class_scores(
    reference: NDArray[np.bool_],
    predicted: NDArray[np.bool_],
    weights: NDArray[Any],
    classes: Sequence[str],
) -> dict[str, Any]:
    return scores_of((reference.T * weights) @ predicted, classes)


def _tag_scores(
    reference: NDArray[np.bool_],
    predicted: NDArray[np.bool_],
    weights: NDArray[Any],
    classes: Sequence[str],
) -> dict[str, Any]:
    total, tags = weights.sum().item(), {}
    for name, true, given in zip(classes, reference.T, predicted.T, strict=True):
        confusion = np.bincount(2 * true + given, weights, 4).reshape(2, 2)
        accuracy = float(confusion.trace() / total) if total else None
        support = (weights @ true).item()
        tags[name] = {**class_scores(confusion)[1], "accuracy": accuracy, "support": support}
    return {
        "count": total,
        "f2": float(weights @ f2_by_chip(reference, predicted) / total) if total else None,
        "accuracy": mean_of(tag["accuracy"] for tag in tags.values()),
        "miou": mean_of(tag["iou"] for tag in tags.values()),
        "macro_f1": mean_of(tag["f1"] for tag in tags.values()),
        "classes": tags,
    }
