"""One pass over a sample that gathers all that splits, scaling and planning need to know."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import SHARD, Band, Cube, common_dtype
from dossel.sampling.normalisation import PixelSample

CELL = 32
"""Side of the smallest piece of ground that is counted, dealt to a split or drawn from."""

SAMPLED_PIXELS = 16_384
_SAMPLED_FROM_SPARSE_BLOCK = 64


@dataclass(frozen=True)
class Survey:
    cube: Cube
    bands: list[Band]
    imaged: NDArray[np.bool_]
    """Whether each cell has any valid pixel."""
    counts: NDArray[np.uint16]
    """Valid pixels of each class in each cell: over cell row, cell column and class."""
    sample: PixelSample
    sample_cells: NDArray[np.int64]
    """The row and column of each sampled pixel's cell."""

    @property
    def name(self) -> str:
        return self.cube.name

    @property
    def site(self) -> str:
        return self.cube.site

    def sample_in(self, cells: NDArray[np.bool_]) -> PixelSample:
        return self.sample[cells[tuple(self.sample_cells.T)]]


type SurveyPart = tuple[Cube, list[Band], Box]


def survey_parts(cube: Cube, band_names: Sequence[str]) -> list[SurveyPart]:
    return [(cube, cube.select(band_names), box) for box in cube.grid.box.divide(SHARD, SHARD)]


def survey_part(part: SurveyPart) -> Survey:
    cube, bands, box = part
    valid = cube.read_valid(box)
    labels = np.where(valid, cube.read_labels(box), np.uint8(UNLABELLED))
    cells = box.coarsened(CELL)
    counts = np.zeros((*cells.shape, len(cube.classes)), np.uint16)
    for position in range(len(cube.classes)):
        counts[..., position] = _sum_cells(labels == position)

    layers = ((band, cube.read_pixels(box, [band], common_dtype([band]))[0]) for band in bands)
    share = SAMPLED_PIXELS / (cube.grid.height * cube.grid.width)
    sample, places = sample_pixels(box, valid, labels, layers, share)
    return Survey(cube, bands, _sum_cells(valid) > 0, counts, sample, places // CELL)


def sample_pixels(
    box: Box,
    valid: NDArray[np.bool_],
    labels: NDArray[np.uint8],
    layers: Iterable[tuple[Band, NDArray[Any]]],
    share: float,
) -> tuple[PixelSample, NDArray[np.int64]]:
    """A share of a box's valid pixels, and the row and column of each in its site."""
    candidates = np.flatnonzero(valid)
    floor = min(_SAMPLED_FROM_SPARSE_BLOCK, math.ceil(valid.size * share))
    size = min(len(candidates), max(floor, math.ceil(len(candidates) * share)))
    chosen = np.random.default_rng(box[:2]).choice(candidates, size, replace=False)
    rows, columns = np.divmod(chosen, box.width)
    beside = np.where(columns + 1 < box.width, columns + 1, columns - 1)
    beside = np.where(valid[rows, beside], beside, columns)
    drawn = [
        [stored[:, rows, at].T * band.scale + band.offset for at in (columns, beside)]
        for band, stored in layers
    ]
    values, neighbours = np.ascontiguousarray(np.moveaxis(np.array(drawn, np.float32), 0, 2))
    sample = PixelSample(values, np.abs(values - neighbours), labels[rows, columns])
    return sample, np.column_stack([rows + box.top, columns + box.left])


def join_survey(parts: Sequence[SurveyPart], surveyed: Iterator[Survey]) -> Survey:
    """Take the next `len(parts)` results of `survey_part`, which cover one cube."""
    cube, bands, _ = parts[0]
    shape = cube.grid.box.coarsened(CELL).shape
    imaged, counts = np.zeros(shape, bool), np.zeros((*shape, len(cube.classes)), np.uint16)
    samples, sample_cells = [], []
    for _, _, box in parts:
        piece, cells = next(surveyed), box.coarsened(CELL).slices
        imaged[cells], counts[cells] = piece.imaged, piece.counts
        samples.append(piece.sample)
        sample_cells.append(piece.sample_cells)
    return Survey(
        cube, bands, imaged, counts, PixelSample.join(samples), np.concatenate(sample_cells)
    )


def by_site(surveys: Sequence[Survey]) -> dict[str, Survey]:
    """Each site's ground over all its pairs: a cell counts as it does in the pair that has most."""
    merged: dict[str, Survey] = {}
    for survey in surveys:
        if seen := merged.get(survey.site):
            counts = np.maximum(seen.counts, survey.counts)
            survey = replace(seen, imaged=seen.imaged | survey.imaged, counts=counts)
        merged[survey.site] = replace(survey, cube=replace(survey.cube, pair=None))
    return merged


def _sum_cells(pixels: NDArray[np.bool_]) -> NDArray[np.uint16]:
    padded = np.pad(pixels, [(0, -side % CELL) for side in pixels.shape]).view(np.uint8)
    strips = padded.reshape(-1, CELL, padded.shape[1]).sum(axis=1, dtype=np.uint8)
    sums: NDArray[np.uint16] = strips.reshape(len(strips), -1, CELL).sum(axis=2, dtype=np.uint16)
    return sums


def cells_to_pixels[T: np.generic](cells: NDArray[T], box: Box) -> NDArray[T]:
    """Spread the values of the cells that `box` touches over its pixels."""
    top, left = box.top % CELL, box.left % CELL
    wide = cells.repeat(CELL, axis=1)[:, left : left + box.width]
    return wide.repeat(CELL, axis=0)[top : top + box.height]
