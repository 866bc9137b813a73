"""Turns a plan into one worker's batches of chips."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from itertools import batched, chain, islice
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
import torch

from dossel.parallel import Spread
from dossel.training.device import Device
from dossel.training.task import Batch
from dossel.training.team import Team

if TYPE_CHECKING:  # these need zarr, which this layer must do without
    from dossel.sampling.chip_plan import Arrays, ChipPlan, Positions

READ_BYTES = 2**24
"""A reader takes the batches of several steps at once, up to this."""


class ChipFeed:
    """Chips that fit in `cache_bytes` stay on the device. Others stream, to the same batches."""

    def __init__(
        self,
        plan: "ChipPlan",
        epochs: range,
        team: Team,
        device: Device,
        spread: Spread,
        cache_bytes: float,
    ) -> None:
        self._plan, self._team, self._device, self._spread = plan, team, device, spread
        self._rows = rows = plan.training + plan.validation
        self._room = max(READ_BYTES // rows.chip_bytes, 1)
        own = np.arange(len(plan.training), len(rows))[team.share]
        size = max(team.share_of(plan.batch), 1)
        self._validating = [own[start : start + size] for start in range(0, len(own), size)]
        steps = chain.from_iterable([*self._training(epoch), *self._validating] for epoch in epochs)
        self.cached = len(rows) * rows.chip_bytes <= cache_bytes
        self._batches = self._from_memory(steps) if self.cached else self._streamed(steps, size)

    def close(self) -> None:
        self._batches.close()

    def training(self, epoch: int) -> Iterator[Batch]:
        return islice(self._batches, self._plan.steps)

    def validation(self) -> Iterator[Batch]:
        return islice(self._batches, len(self._validating))

    def _training(self, epoch: int) -> "Positions":
        return self._plan.order(epoch)[:, self._team.share]

    def _read(self, groups: Iterable["Positions"]) -> closing[Generator["Arrays"]]:
        return closing(self._spread(methodcaller("read"), map(self._rows.__getitem__, groups)))

    def _from_memory(self, steps: Iterable["Positions"]) -> Generator[Batch]:
        rows, load = self._rows, self._device.load
        starts, first = range(0, len(rows), self._room), load(rows[:1].read()[0])
        pixels = first.new_empty((len(rows), *first.shape[1:]))
        with self._read(np.split(np.arange(len(rows)), starts[1:])) as parts:
            for start, part in zip(starts, parts, strict=True):
                pixels[start : start + self._room] = load(part[0])
        # Torch selects rows of only some unsigned types.
        rowed = pixels.view(torch.int16) if pixels.dtype == torch.uint16 else pixels
        marks, context = load(rows.marks), load(rows.context)
        for step in map(load, map(np.ascontiguousarray, steps)):
            yield Batch(rowed[step].view(pixels.dtype), marks[step], context[step])

    def _streamed(self, steps: Iterable["Positions"], size: int) -> Generator[Batch]:
        sizes: list[list[int]] = []

        def groups() -> Iterator["Positions"]:
            for some in batched(steps, max(self._room // size, 1)):
                sizes.append([len(step) for step in some])
                yield np.concatenate(some)

        with self._read(groups()) as parts:
            for part in parts:
                cuts = np.cumsum(sizes.pop(0))[:-1]
                for arrays in zip(*(np.split(array, cuts) for array in part), strict=True):
                    yield Batch(*map(self._device.load, arrays))
