"""The page of `dossel check`, and its pictures of labels and splits over imagery."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import Colour, class_colours
from dossel.cube.grid import Box
from dossel.cube.store.layout import Cube
from dossel.report import drawing
from dossel.report.html import write_page
from dossel.report.preview import Thinning, bands_to_show, end_times, thinned, thinned_imagery
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import CELL, Survey, cells_to_pixels

_CLOSE_UP = 384
_FAR_STRIDE = 4
_NO_LABEL: Colour = (0, 200, 220)
_SPLIT_COLOURS: dict[str, Colour] = {
    Split.CUT.key: (20, 20, 20),
    Split.TRAIN.key: (140, 200, 190),
    Split.VAL.key: (40, 80, 200),
    Split.TEST.key: (220, 50, 150),
}


@dataclass(frozen=True)
class Inspection:
    facts: dict[str, str]
    sites: dict[str, dict[str, str]]
    counts: dict[str, dict[str, int]]
    share_read: float
    notes: list[str]
    pictures: dict[str, drawing.Picture]
    """By their titles."""


def write_check_page(path: Path, name: str, found: Inspection) -> None:
    facts = {"facts": found.facts, "sites": found.sites, "notes": found.notes}
    write_page(path, "check.html", found.pictures, name=name, **facts)


def site_pictures(
    survey: Survey, blocks: Sequence[Box], splits: SplitTable | None
) -> dict[str, drawing.Picture]:
    """The whole sample, and where that is too small to judge the labels by, a part of it."""
    cube = survey.cube
    with drawing.style():
        pictures = {cube.name: _picture(cube, cube.grid.box, blocks, splits)}
        if Thinning(cube.grid.box).stride >= _FAR_STRIDE:
            frame = _where_classes_meet(survey, blocks)
            pictures[f"{cube.name}, close up"] = _picture(cube, frame, blocks, None)
    return pictures


def _where_classes_meet(survey: Survey, blocks: Sequence[Box]) -> Box:
    """It lies within one block, as those around it may not have been read."""
    mixed = np.minimum(survey.counts[..., :1].sum(axis=2), survey.counts[..., 1:].sum(axis=2))
    worth = mixed + survey.imaged
    block = max(blocks, key=lambda box: int(worth[box.coarsened(CELL).slices].sum()))
    own = worth[block.coarsened(CELL).slices]
    cells, sides = np.argwhere(own == own.max()), np.minimum(block.shape, _CLOSE_UP)
    corner = np.clip(cells[len(cells) // 2] * CELL - sides // 2, 0, block.shape - sides)
    return Box(*(corner + block[:2]).tolist(), *sides.tolist())


def _picture(
    cube: Cube, frame: Box, blocks: Sequence[Box], splits: SplitTable | None
) -> drawing.Picture:
    times, bands = end_times(cube), bands_to_show(cube.bands)
    thinning = Thinning(frame)
    imagery = np.zeros((len(bands), len(times), *thinning.shape), np.float32)
    valid = np.zeros(imagery.shape[1:], bool)
    labels, dealt = np.full((2, *thinning.shape), UNLABELLED, np.uint8)
    for box in filter(None, (block.intersection(frame) for block in blocks)):
        part, place = box.within(frame), thinning.place(box.within(frame))
        valid[place] = thinned(cube, "valid", box, times, frame)
        imagery[place] = thinned_imagery(cube, box, times, frame)
        labels[place] = thinning.take(part, cube.read_labels(box))
        if splits is not None:
            cells = splits[box.coarsened(CELL).slices]
            dealt[place] = thinning.take(part, cells_to_pixels(cells, box))

    pictures, seen = drawing.stretched(imagery, valid), valid.all(axis=0)
    panels = dict(zip(drawing.date_titles(cube, times), pictures, strict=True))
    legend: dict[str, Colour] = {}
    if cube.labelled:
        colours = dict(list(enumerate(class_colours(len(cube.classes))))[1:])
        title = f"Labels; {cube.classes[0]:.20} is left clear"
        panels[title] = _tinted(pictures[-1], labels, seen, colours | {UNLABELLED: _NO_LABEL})
        named = zip(cube.classes[1 : drawing.MOST_CLASSES_TO_LABEL], colours.values(), strict=False)
        legend |= dict(named) | {"unlabelled": _NO_LABEL}
    present = [Split(value) for value in np.unique(dealt[seen]) if value != UNLABELLED]
    if len(present) > 1:
        colours = {split: _SPLIT_COLOURS[split.key] for split in present}
        panels["Splits"] = _tinted(pictures[-1], dealt, seen & (labels != UNLABELLED), colours)
        legend |= {f"split: {split.key}": _SPLIT_COLOURS[split.key] for split in present}
    return drawing.panel_figure(panels, legend | {"invalid or not read": drawing.BLANK})


def _tinted(
    picture: NDArray[np.uint8],
    codes: NDArray[np.uint8],
    shown: NDArray[np.bool_],
    colours: Mapping[int, Colour],
) -> NDArray[np.uint8]:
    """The imagery turns grey, so that no colour of its own passes for a class."""
    tinted = picture.mean(axis=2, keepdims=True).repeat(3, axis=2)
    for code, colour in colours.items():
        tinted[codes == code] = 0.45 * tinted[codes == code] + 0.55 * np.array(colour)
    tinted[~shown] = drawing.BLANK
    return tinted.astype(np.uint8)
