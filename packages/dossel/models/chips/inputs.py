"""What a chip model is given, and how it reads what is not imagery."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

# The drivers study's ranges, and its largest loss of 331,836 pixels of 15 m.
_LOWEST = -46.8300900321, -159.750944987
_HIGHEST = 69.540393609, 178.358085338
_LARGEST_LOSS_HA = 7466.31
_FREQUENCIES = 5
_WAVES_ROUND_THE_GLOBE = 1, 4, 16, 64, 256


class ChipInputs(NamedTuple):
    frames: Tensor
    """Over chip, date, band, row and column; or over chip and the values of its embedding."""
    present: Tensor
    """Over chip and date: whether there is an image."""
    regions: Tensor
    places: Tensor
    hectares: Tensor
    features: Tensor
    complete: bool = False
    """Whether all dates are known to be present, so that a GPU need not be asked."""

    @classmethod
    def of(cls, frames: Tensor, context: Tensor, dates: int, complete: bool = False) -> Self:
        sizes = [dates, 1, 2, 1, context.shape[1] - dates - 4]
        present, regions, places, hectares, features = context.split(sizes, dim=1)
        return cls(frames, present > 0, regions[:, 0].long(), places, hectares, features, complete)

    def taking(self, chosen: Tensor) -> "ChipInputs":
        return ChipInputs._make([*(field[chosen] for field in self[:-1]), self.complete])


@cache
def constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Sent to the device once. A CUDA graph cannot hold a copy from the host."""
    return torch.tensor(values, dtype=torch.float32, device=device)


def context_of(
    present: NDArray[np.bool_],
    regions: NDArray[np.int64],
    places: NDArray[np.float64],
    hectares: NDArray[np.float64],
    features: NDArray[np.float64],
) -> NDArray[np.float32]:
    """One row of numbers for each chip, which `ChipInputs.of` takes apart again."""
    return np.column_stack([present, regions, places, hectares, features]).astype(np.float32)


def extras(inputs: ChipInputs, kinds: Sequence[str], regions: int) -> Tensor:
    """Joined in the study's order, whatever that of `kinds`."""
    parts = {
        "features": lambda: inputs.features,
        "coordinates": lambda: study_coordinates(inputs.places),
        "globe": lambda: periodic_coordinates(inputs.places),
        "region": lambda: functional.one_hot(inputs.regions, regions).float(),
        "area": lambda: inputs.hectares / _LARGEST_LOSS_HA,
    }
    chosen = [part() for kind, part in parts.items() if kind in kinds]  # type: ignore[no-untyped-call]
    return torch.cat([inputs.places[:, :0], *chosen], dim=1)


def extras_width(kinds: Sequence[str], regions: int, features: int) -> int:
    widths = {"features": features, "region": regions, "area": 1}
    return sum(widths.get(kind, 4 * _FREQUENCIES) for kind in set(kinds))


def study_coordinates(places: Tensor) -> Tensor:
    """Its angles stay within a radian, so the twenty values say little more than two would."""
    low, high = constant((_LOWEST, _HIGHEST), places.device)
    divisors = 10 ** (torch.arange(_FREQUENCIES, device=places.device) / _FREQUENCIES)
    return _waves(((places - low) / (high - low))[..., None] / divisors)


def periodic_coordinates(places: Tensor) -> Tensor:
    """Tells places 50 km apart, and has no seam at the antimeridian."""
    return _waves(
        places[..., None] * constant(_WAVES_ROUND_THE_GLOBE, places.device) * math.pi / 180
    )


def _waves(angles: Tensor) -> Tensor:
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
