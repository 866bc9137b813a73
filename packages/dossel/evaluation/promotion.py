"""Whether a challenger should replace the champion."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from dossel.evaluation.metrics import mean_of


class Scores(NamedTuple):
    champion: float | None
    challenger: float | None

    @property
    def gain(self) -> float:
        """An undefined score is no evidence either way."""
        if self.champion is None or self.challenger is None:
            return 0
        return self.challenger - self.champion

    def __str__(self) -> str:
        return " to ".join("undefined" if score is None else f"{score:.4f}" for score in self)


@dataclass(frozen=True)
class Verdict:
    score: str
    overall: Scores
    regions: dict[str, Scores]
    margin: float
    """The most that a region's score may fall."""

    @classmethod
    def of(
        cls, champion: Mapping[str, Any], challenger: Mapping[str, Any], score: str, margin: float
    ) -> Self:
        """From both models' entries of metrics.json, for the same test data."""
        regions = {
            name: Scores(*(_of_region(one, score) for one in (champion["regions"].get(name), own)))
            for name, own in challenger["regions"].items()
        }
        overall = Scores(champion["overall"][score], challenger["overall"][score])
        return cls(score, overall, regions, margin)

    @property
    def fallen(self) -> dict[str, Scores]:
        return {name: one for name, one in self.regions.items() if one.gain < -self.margin}

    @property
    def promotes(self) -> bool:
        return self.overall.gain > 0 and not self.fallen

    @property
    def reason(self) -> str:
        overall = f"Test {self.score} went from {self.overall}"
        if self.overall.gain <= 0:
            return f"{overall}, which is no gain."
        if self.fallen:
            falls = "; ".join(f"{name} from {one}" for name, one in list(self.fallen.items())[:10])
            return f"{overall}, but it fell by more than {self.margin} in {falls}."
        return (
            overall + f", and no region fell by more than {self.margin}" * bool(self.regions) + "."
        )


def _of_region(scores: Mapping[str, Any] | None, score: str) -> float | None:
    """One stray pixel of a class that a region lacks would halve its plain macro F1."""
    if scores is None or score != "macro_f1":
        return None if scores is None else scores[score]
    return mean_of(one["f1"] for one in scores["classes"].values() if one["support"])
