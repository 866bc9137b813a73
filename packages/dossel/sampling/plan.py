"""Which windows each step trains on. An epoch follows from the seed and its number alone.

A batch of B windows comes from B lanes. A lane holds one block at a time, for a round of up to 32
steps, and gives one window to each step. Workers share out the lanes, so they all take the same
number of steps, and the batches do not depend on how many workers there are.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.schema import Train
from dossel.cube.codes import NO_IMAGE, UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import common_dtype
from dossel.errors import InputError
from dossel.sampling.blocks import BlockRequest, block_boxes, grid_boxes
from dossel.sampling.sizing import epoch_pixels, window_for
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import CELL, Survey

ROUND_STEPS = 32
VALIDATION_WINDOW = 128
_FEWEST_EPOCH_STEPS = 8

type Corners = NDArray[np.int64]
"""The top row and left column of windows within their block."""


@dataclass(frozen=True)
class SplitSite:
    """A surveyed site, with its ground assigned and its scaling known."""

    survey: Survey
    splits: SplitTable
    scaling: NDArray[np.float32]


@dataclass(frozen=True)
class Row:
    """One lane's work for one round."""

    block: int
    seed: int
    quota: int


@dataclass(frozen=True)
class Plan:
    window: int
    batch: int
    steps: int
    """In each epoch."""
    seed: int
    blocks: list[BlockRequest]
    weights: list[NDArray[np.float32]]
    """For each block, how likely each of its cells is to be drawn."""
    block_sites: NDArray[np.int64]
    validation: list[tuple[BlockRequest, Corners]]
    fixed: bool = False
    """Whether each block is one window of a fixed grid."""
    validation_window: int = VALIDATION_WINDOW

    def rounds(self, epoch: int) -> list[list[Row]]:
        """The epoch's rounds, each with a row for every lane."""
        rng = np.random.default_rng([self.seed, epoch])
        if self.fixed:  # the last batch is filled up from the start
            shuffled = np.resize(rng.permutation(len(self.blocks)), (self.steps, self.batch))
            return [[Row(block, 0, 1) for block in step] for step in shuffled.tolist()]
        count = math.ceil(self.steps / ROUND_STEPS)
        quotas = np.diff(np.linspace(0, self.steps, count + 1).round().astype(int))
        # Evenly spaced draws along the blocks give every site its share of every round.
        order = np.lexsort([rng.random(len(self.blocks)), self.block_sites])
        reach = np.cumsum([self.weights[block].sum(dtype=np.float64) for block in order])
        marks = (np.arange(count * self.batch) + rng.random()) / (count * self.batch) * reach[-1]
        drawn = order[np.searchsorted(reach[:-1], marks, side="right")].reshape(self.batch, count)
        drawn = rng.permuted(rng.permuted(drawn, axis=1), axis=0).T
        seeds = rng.integers(2**63, size=drawn.shape)
        return [
            [Row(block, seed, quota) for block, seed in zip(*lanes, strict=True)]
            for quota, *lanes in zip(quotas.tolist(), drawn.tolist(), seeds.tolist(), strict=True)
        ]

    def corners(self, row: Row) -> Corners:
        """Draw cells by weight, and lay a window over each at a random offset."""
        if self.fixed:
            return np.zeros((1, 2), np.int64)
        rng = np.random.default_rng(row.seed)
        weights, block = self.weights[row.block].astype(np.float64), self.blocks[row.block]
        cells = rng.choice(weights.size, row.quota, p=weights.ravel() / weights.sum())
        cell_corners = np.column_stack(np.unravel_index(cells, weights.shape)) * CELL
        # A point of the cell lands anywhere in the window but on its rim.
        points = cell_corners + rng.integers(CELL, size=cell_corners.shape)
        margin = min(CELL // 2, self.window // 4)
        offsets = rng.integers(margin, self.window - margin, size=points.shape)
        corners: Corners = np.clip(points - offsets, 0, np.subtract(block.shape, self.window))
        return corners


def class_pixels(survey: Survey, splits: SplitTable, split: Split) -> NDArray[np.int64]:
    pixels: NDArray[np.int64] = survey.counts[splits == split].sum(axis=0, dtype=np.int64)
    return pixels


def make_plan(sites: Sequence[SplitSite], train: Train) -> Plan:
    pixels = np.sum([class_pixels(site.survey, site.splits, Split.TRAIN) for site in sites], axis=0)
    shares = pixels / pixels.sum()
    # A rare class is drawn until it has half of an equal share.
    boosts = (np.maximum(shares, 0.5 / len(shares)) / shares).astype(np.float32)
    dtype = common_dtype([band for site in sites for band in site.survey.bands])
    sides = [min(site.survey.cube.grid.box.shape) for site in sites]
    window = train.window or window_for(int(pixels.sum()), sides)

    blocks, weights, block_sites, validation = [], [], [], []
    for number, site in enumerate(sites):
        whole, counts = site.survey.cube.grid.box, site.survey.counts
        for box in (
            block_boxes(whole, window)
            if train.overlap is None
            else grid_boxes(whole, window, train.overlap)
        ):
            cells = box.coarsened(CELL).slices
            cell_weights = (counts[cells] @ boosts) * (site.splits[cells] == Split.TRAIN)
            if cell_weights.any():
                shape = max(box.height, window), max(box.width, window)
                blocks.append(_request(site, box, shape, Split.TRAIN, dtype))
                weights.append(cell_weights)
                block_sites.append(number)
        validation += _validation_blocks(site, dtype)

    if not blocks:
        raise InputError(
            f"No whole window of {window} pixels on the fixed grid holds training ground. "
            "Lower train.window, or leave out train.overlap."
        )
    if train.windows_per_epoch:
        steps = math.ceil(train.windows_per_epoch / train.batch)
    elif train.overlap is not None:
        steps = math.ceil(len(blocks) / train.batch)
    else:
        covering = epoch_pixels(int(pixels.sum())) / (window**2 * train.batch)
        steps = max(_FEWEST_EPOCH_STEPS, math.ceil(covering))
    return Plan(
        window,
        train.batch,
        steps,
        train.seed,
        blocks,
        weights,
        np.array(block_sites),
        validation,
        fixed=train.overlap is not None,
    )


def _validation_blocks(site: SplitSite, dtype: np.dtype[Any]) -> list[tuple[BlockRequest, Corners]]:
    """Windows side by side, so that each validation pixel is scored once."""
    wanted = (site.splits == Split.VAL) & site.survey.counts.any(axis=2)
    side = VALIDATION_WINDOW
    found = []
    for box in block_boxes(site.survey.cube.grid.box, side):
        windows = [w for w in box.divide(side, side) if wanted[w.coarsened(CELL).slices].any()]
        if windows:
            height, width = (side * count for count in box.coarsened(side).shape)
            corners = np.array([window.within(box)[:2] for window in windows])
            found.append((_request(site, box, (height, width), Split.VAL, dtype), corners))
    return found


def _request(
    site: SplitSite, box: Box, shape: tuple[int, int], split: Split, dtype: np.dtype[Any]
) -> BlockRequest:
    masks = np.full(len(Split), NO_IMAGE, np.uint8)
    masks[[Split.TRAIN, Split.VAL]] = UNLABELLED
    masks[split] = 0
    cells = site.splits[box.coarsened(CELL).slices]
    return BlockRequest(
        site.survey.cube, site.survey.bands, dtype, box, shape, masks[cells], site.scaling
    )
