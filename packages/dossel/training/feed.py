"""Turns a plan into one worker's batches: blocks go to the device, and windows are cut there."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, chain
from operator import methodcaller
from typing import TYPE_CHECKING

import numpy as np
import torch

from dossel.parallel import Spread, Threads
from dossel.training.device import Device
from dossel.training.task import Batch
from dossel.training.team import Team

if TYPE_CHECKING:  # these need zarr, which this layer must do without
    from dossel.sampling.blocks import Block, BlockRequest
    from dossel.sampling.plan import Plan

type _Window = tuple[Batch, int, int]
"""A whole block on the device, and a corner in it."""

_UPLOAD_THREADS = 4


class WindowFeed:
    """If the worker's blocks fit in `cache_bytes`, each is decoded once; if not, they stream.

    The batches are the same either way.
    """

    def __init__(
        self,
        plan: "Plan",
        epochs: range,
        team: Team,
        device: Device,
        spread: Spread,
        cache_bytes: float,
    ) -> None:
        self._plan, self._team, self._device = plan, team, device
        self._validation = plan.validation[team.share]
        validating = [request for request, _ in self._validation]
        self.cached = sum(block.nbytes for block in plan.blocks + validating) <= cache_bytes
        self.bytes_read = 0
        requests: Iterable[BlockRequest] = chain.from_iterable(
            [plan.blocks[row.block] for rows in plan.rounds(epoch) for row in rows[team.share]]
            + validating
            for epoch in epochs
        )
        if self.cached:
            requests = list(dict.fromkeys(requests))
        self._arrivals = self._load(spread, requests)
        self._cache = dict(zip(requests, self._arrivals, strict=True)) if self.cached else {}

    def close(self) -> None:
        self._arrivals.close()

    def training(self, epoch: int) -> Iterator[Batch]:
        for rows in self._plan.rounds(epoch):
            lanes = [
                self._windows(self._plan.blocks[row.block], self._plan.corners(row).tolist())
                for row in rows[self._team.share]
            ]
            for windows in zip(*lanes, strict=True):
                yield _cut(windows, self._plan.window)

    def validation(self) -> Iterator[Batch]:
        windows = chain.from_iterable(
            self._windows(request, corners.tolist()) for request, corners in self._validation
        )
        for some in batched(windows, 64 if self._device.is_gpu else 4):
            yield _cut(some, self._plan.validation_window)

    def _windows(self, request: "BlockRequest", corners: list[list[int]]) -> list[_Window]:
        block = self._cache[request] if self.cached else next(self._arrivals)
        return [(block, top, left) for top, left in corners]

    def _load(self, spread: Spread, requests: Iterable["BlockRequest"]) -> Generator[Batch]:
        with closing(spread(methodcaller("read"), requests)) as blocks:
            if self._device.is_gpu:
                lanes = self._team.share_of(self._plan.batch)
                loaded: Iterator[Batch] = Threads(_UPLOAD_THREADS, lanes)(self._upload, blocks)
            else:
                loaded = map(self._on_device, blocks)
            for block in loaded:
                self.bytes_read += block.pixels.nbytes
                yield block

    def _on_device(self, block: "Block") -> Batch:
        arrays = block.pixels, block.targets, block.scaling
        if self.cached and not block.pixels.flags.writeable:  # make room in Ray's object store
            arrays = block.pixels.copy(), block.targets.copy(), block.scaling.copy()
        return Batch(*map(self._device.load, arrays))

    def _upload(self, block: "Block") -> Batch:
        """Copy on a side stream, while the main one trains."""
        stream = self._device.copy_stream
        with torch.cuda.stream(stream):
            loaded = self._on_device(block)
        stream.synchronize()
        for tensor in loaded:
            tensor.record_stream(torch.cuda.default_stream(self._device.place))
        return loaded


def _cut(windows: Sequence[_Window], side: int) -> Batch:
    def crops(layer: int) -> torch.Tensor:
        return _stack([block[layer][..., y : y + side, x : x + side] for block, y, x in windows])

    return Batch(crops(0), crops(1), _stack([block.context for block, _, _ in windows]))


def _stack(views: list[torch.Tensor]) -> torch.Tensor:
    if views[0].is_cpu:  # numpy copies strided integers three times as fast
        return torch.from_numpy(np.stack([view.numpy() for view in views]))
    return torch.stack(views)
