"""The one table of models."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dossel.errors import InputError, suggest


@dataclass(frozen=True)
class Architecture:
    """All that is needed to build a model again before loading its weights."""

    name: str
    channels: int
    """Bands times dates. They run through the dates of each band."""
    classes: int
    width: int = 16
    depth: int = 4
    dates: int = 1
    differences: bool = False
    encoder: str = "resnet18"
    trees: int = 500
    threshold: float = 0.1
    members: int = 1
    whitening: list[list[float]] | None = None
    """Unmixes the bands' changes between dates, for a network that takes `differences`."""

    def build(self) -> nn.Module:
        return family(self.name).build(self)

    @property
    def bands(self) -> int:
        return self.channels // self.dates


type Builder = Callable[[Architecture], nn.Module]


@dataclass(frozen=True)
class Family:
    build: Builder
    settings: tuple[str, ...]
    """The keys of a pipeline's `model` that it heeds."""
    fewest_dates: int = 1
    majority: int = 1
    """The side of the majority filter that its maps get by default."""
    reads: tuple[str, ...] = ()
    """The bands that it must be given, in physical units. Empty where any will do."""
    fitted: bool = False
    """Whether its module is `Fitted`."""


@runtime_checkable
class Fitted(Protocol):
    """A model that is fitted to a sample of pixels at once, and not by gradients."""

    def fit(self, pixels: NDArray[np.float32], labels: NDArray[np.uint8], seed: int) -> None: ...


_FAMILIES: dict[str, Family] = {}


def register(
    *settings: str,
    fewest_dates: int = 1,
    majority: int = 1,
    reads: tuple[str, ...] = (),
    fitted: bool = False,
) -> Callable[[Builder], Builder]:
    """Offer a model under its builder's name.

    It must map (batch, channels, height, width) to logits of (batch, classes, height, width), at
    any height and width.
    """

    def add(builder: Builder) -> Builder:
        if builder.__name__ in _FAMILIES:
            raise ValueError(f"two models are named {builder.__name__}")
        _FAMILIES[builder.__name__] = Family(
            builder, settings, fewest_dates, majority, reads, fitted
        )
        return builder

    return add


def model_names() -> list[str]:
    return sorted(_FAMILIES)


def family(name: str) -> Family:
    if name not in _FAMILIES:
        raise InputError(f"model.name: there is no model '{name}'. {suggest(name, _FAMILIES)}")
    return _FAMILIES[name]


class AnySize(nn.Module):
    """Pads the picture to a size that a network can halve as often as it does."""

    def __init__(self, network: nn.Module, divisor: int) -> None:
        super().__init__()
        self.network, self.divisor = network, divisor

    def forward(self, images: Tensor) -> Tensor:
        height, width = images.shape[-2:]
        below, right = -height % self.divisor, -width % self.divisor
        if not (below or right):
            return self.network(images)  # type: ignore[no-any-return]
        logits: Tensor = self.network(functional.pad(images, (0, right, 0, below)))
        return logits[..., :height, :width]
