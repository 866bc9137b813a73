"""All that a chip model's folder holds beside its weights."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dossel.models.chips.registry import CHIP_MODELS, ChipArchitecture
from dossel.sampling.chip_scaling import ChipScaling, FeatureScaling


@dataclass(frozen=True)
class ChipCard:
    task: str
    architecture: ChipArchitecture
    classes: list[str]
    bands: list[str]
    side: int
    """What chips are resized to. The window is their middle."""
    scaling: ChipScaling | None
    features: FeatureScaling
    regions: list[str]
    """Those that the model tells apart."""
    metres: float | None
    """The side of a chip on the ground, where the images told."""
    thresholds: list[float] = field(default_factory=list)
    """Of the tags."""

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "architecture": ChipArchitecture(**saved["architecture"]),
            "scaling": saved["scaling"] and ChipScaling(**saved["scaling"]),
            "features": FeatureScaling(**saved["features"]),
        }
        return cls(**saved | parts)

    @property
    def frozen(self) -> bool:
        return CHIP_MODELS[self.architecture.name].frozen

    @property
    def has_heat(self) -> bool:
        return not CHIP_MODELS[self.architecture.name].searched

    @property
    def reads_places(self) -> bool:
        plan = self.architecture
        return bool(plan.remembered or {"coordinates", "globe"} & set(plan.inputs))

    def decide(self, shares: NDArray[np.float32]) -> NDArray[np.bool_]:
        """From probabilities to labels, both over chip and class."""
        if self.architecture.tagging:
            return shares > np.array(self.thresholds)
        return np.asarray(shares.argmax(axis=1)[:, None] == np.arange(len(self.classes)))

    def names(self, marks: NDArray[np.bool_]) -> list[str]:
        classes = np.array(self.classes, object)
        between = "; " if any(" " in name for name in classes) else " "
        return [between.join(classes[own]) for own in marks]
