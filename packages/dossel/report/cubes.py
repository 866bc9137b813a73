"""A picture of a new cube: some of its dates, its clear observations and its labels."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import Colour, class_colours
from dossel.cube.describe import count_labels, shares
from dossel.cube.grid import Box
from dossel.cube.store.layout import SHARD, Cube
from dossel.report import drawing
from dossel.report.preview import Thinning, thinned, thinned_imagery

_MOST_DATES = 4
_CLEAR_FROM = 1, 2, 3, 5, 10
_CLEAR_COLOURS: dict[str, Colour] = {
    "1 clear": (253, 212, 158),
    "2": (199, 233, 180),
    "3 or 4": (100, 190, 195),
    "5 to 9": (40, 120, 180),
    "10 or more": (30, 45, 125),
}


@dataclass(frozen=True)
class Glimpse:
    """A thinned piece of a cube."""

    box: Box
    layers: dict[str, NDArray[np.generic]]
    counts: NDArray[np.int64]


def glimpse_parts(cube: Cube) -> list[tuple[Cube, Box]]:
    return [(cube, box) for box in cube.grid.box.divide(SHARD, SHARD)]


def _times(cube: Cube) -> list[int]:
    spaced = np.linspace(cube.times[0], cube.times[-1], _MOST_DATES).round()
    return sorted({int(time) for time in spaced})


def glimpse(part: tuple[Cube, Box]) -> Glimpse:
    cube, box = part
    times, take = _times(cube), Thinning(cube.grid.box).take
    layers: dict[str, NDArray[np.generic]] = {
        "imagery": thinned_imagery(cube, box, times),
        "valid": thinned(cube, "valid", box, times),
        "labels": take(box, cube.read_labels(box)),
    }
    if cube.counted:
        layers["clear"] = take(box, cube.read_date(box, "clear", times[-1]))
    return Glimpse(box, layers, count_labels(cube, box))


def cube_picture(cube: Cube, glimpses: Iterable[Glimpse]) -> tuple[str, drawing.Picture]:
    """Return the shares of valid pixels and of classes too."""
    thinning, counts = Thinning(cube.grid.box), np.zeros(256, np.int64)
    whole: dict[str, np.ndarray] = {}
    for piece in glimpses:
        counts += piece.counts
        for name, layer in piece.layers.items():
            if name not in whole:
                whole[name] = np.zeros((*layer.shape[:-2], *thinning.shape), layer.dtype)
            whole[name][thinning.place(piece.box)] = layer
    pictures = drawing.stretched(whole["imagery"], whole["valid"])
    panels = dict(zip(drawing.date_titles(cube, _times(cube)), pictures, strict=True))
    legend: dict[str, Colour] = {}
    if cube.labelled:
        colours = class_colours(len(cube.classes))
        labels = np.where(whole["valid"].all(axis=0), whole["labels"], np.uint8(UNLABELLED))
        panels["Labels"] = drawing.painted(labels, colours)
        legend |= zip(cube.classes[: drawing.MOST_CLASSES_TO_LABEL], colours, strict=False)
    if cube.counted:
        steps = (np.digitize(whole["clear"], _CLEAR_FROM) - 1).astype(np.uint8)
        title = f"Clear observations, {cube.dates[-1]}"
        panels[title] = drawing.painted(steps, list(_CLEAR_COLOURS.values()))
        legend |= _CLEAR_COLOURS
    legend["none"] = drawing.BLANK
    summary = f"{cube.name}: {shares(cube, counts)}"
    with drawing.style():
        return summary, drawing.panel_figure(panels, legend, summary)
