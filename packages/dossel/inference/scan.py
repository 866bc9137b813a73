"""Runs a chip model over a cube, chip by chip."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import shapely
import torch
from numpy.typing import NDArray
from torch.nn import functional

from dossel.chips.images import cube_frames
from dossel.cube.grid import Box
from dossel.cube.ground import LON_LAT, outline
from dossel.cube.store.layout import SHARD, Cube
from dossel.inference.chips import HEAT_SIDE, Scorer
from dossel.models.chips.card import ChipCard
from dossel.models.chips.inputs import context_of

_LEAST_VALID = 0.5


class Strip(NamedTuple):
    """Neighbouring chips, which are decoded together."""

    cube: Cube
    times: range
    shape: tuple[int, int]
    """A chip's pixels."""
    cells: Box
    """On the grid of chips."""
    region: int
    corner: tuple[int, int] = (0, 0)
    """The pixel at which the grid of chips starts."""
    hectares: float = 0


class Scanned(NamedTuple):
    """NaN where a chip is mostly masked."""

    shares: NDArray[np.float32]
    """Over class and the rows and columns of chips."""
    heat: NDArray[np.float32]
    """The same, as probabilities on a grid `HEAT_SIDE` times as fine."""
    places: NDArray[np.float64]


def strips(cube: Cube, times: range, shape: tuple[int, int], region: int) -> Iterator[Strip]:
    cells = Box(0, 0, math.ceil(cube.grid.height / shape[0]), math.ceil(cube.grid.width / shape[1]))
    for some in cells.divide(*(min(max(SHARD // side, 1), 8) for side in shape)):
        yield Strip(cube, times, shape, some, region)


@dataclass(frozen=True)
class Scanner:
    scorer: Scorer
    card: ChipCard
    with_heat: bool = True

    def __call__(self, strip: Strip) -> Scanned:
        cube, cells, (height, width), card = strip.cube, strip.cells, strip.shape, self.card
        top, left = strip.corner[0] + cells.top * height, strip.corner[1] + cells.left * width
        box = Box(top, left, cells.height * height, cells.width * width)
        inside = box.intersection(cube.grid.box) or box
        frames = cube_frames(cube, inside, cube.select(card.bands), strip.times)
        rim = [
            (0, card.architecture.dates - len(strip.times)),
            (0, box.height - inside.height),
            (0, box.width - inside.width),
        ]
        values, valid = np.pad(frames.values, [rim[0], (0, 0), *rim[1:]]), np.pad(frames.valid, rim)
        chips = list(box.divide(height, width))
        centres = [outline(cube.grid.part(chip), LON_LAT).centroid for chip in chips]
        places = shapely.get_coordinates(centres)[:, ::-1]
        cuts = [(..., *chip.within(box).slices) for chip in chips]
        present = np.array([valid[cut].mean(axis=(1, 2)) >= _LEAST_VALID for cut in cuts])
        shares = np.full((len(chips), len(card.classes)), np.nan, np.float32)
        heat = np.full((*shares.shape, HEAT_SIDE, HEAT_SIDE), np.nan, np.float32)
        if count := (seen := present.any(axis=1)).sum():
            pixels = np.stack(
                [
                    replace(frames, values=values[cut], valid=valid[cut]).resized(card.side)
                    for cut, wanted in zip(cuts, seen, strict=True)
                    if wanted
                ]
            )
            regions, nothing = np.full(count, strip.region), np.zeros((count, 0))
            hectares = np.full(count, strip.hectares)
            context = context_of(present[seen], regions, places[seen], hectares, nothing)
            arrays = pixels, nothing.astype(bool), context
            shares[seen] = self.scorer.probabilities_of(arrays)
            if card.has_heat and self.with_heat:
                seen_side = round(HEAT_SIDE * card.architecture.window / card.side / 2) * 2
                local = functional.interpolate(
                    torch.from_numpy(self.scorer.heat(arrays)), seen_side, mode="bilinear"
                )
                local = functional.pad(local, [(HEAT_SIDE - seen_side) // 2] * 4, value=torch.nan)
                heat[seen] = self.scorer.task.probabilities(local).numpy()
        tiled = heat.reshape(*cells.shape, *heat.shape[1:]).transpose(2, 0, 3, 1, 4)
        fine = tiled.reshape(len(card.classes), cells.height * HEAT_SIDE, -1)
        return Scanned(shares.T.reshape(-1, *cells.shape), fine, places)
