"""Which chips each step trains on. An epoch follows from the seed and its number alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.chips.store import ChipArray

type Positions = NDArray[np.int64]
type Arrays = tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.float32]]


@dataclass(frozen=True)
class Samples:
    """Some rows, with all that any process needs to read them."""

    array: ChipArray | None
    """Pixels or embeddings. None where the model reads no image."""
    positions: Positions
    """In the array."""
    marks: NDArray[np.bool_]
    context: NDArray[np.float32]

    def __len__(self) -> int:
        return len(self.positions)

    def __add__(self, other: "Samples") -> "Samples":
        pairs = (
            (self.positions, other.positions),
            (self.marks, other.marks),
            (self.context, other.context),
        )
        return Samples(self.array, *(np.concatenate(pair) for pair in pairs))  # type: ignore[arg-type]

    def __getitem__(self, chosen: Any) -> "Samples":
        return Samples(self.array, self.positions[chosen], self.marks[chosen], self.context[chosen])

    @property
    def chip_bytes(self) -> int:
        return self.array.chip_bytes if self.array else 1

    def read(self) -> Arrays:
        if self.array is None:
            return np.zeros((len(self), 0), np.float32), self.marks, self.context
        return self.array.read(self.positions), self.marks, self.context


@dataclass(frozen=True)
class ChipPlan:
    training: Samples
    validation: Samples
    window: int
    batch: int
    steps: int
    seed: int
    oversample: bool

    def order(self, epoch: int) -> Positions:
        """Training rows, over step and place in the batch. Each comes once before any recurs."""
        rng, marks = np.random.default_rng([self.seed, epoch]), self.training.marks
        count, wanted = len(marks), self.steps * self.batch
        if self.oversample:
            strata = np.column_stack([marks, ~marks.any(axis=1)])
            odds = (strata / np.maximum(strata.sum(axis=0), 1)).max(axis=1)
            drawn = rng.choice(count, wanted, p=odds / odds.sum())
        else:
            drawn = np.concatenate([rng.permutation(count) for _ in range(0, wanted, count)])
        return drawn[:wanted].reshape(self.steps, self.batch)
