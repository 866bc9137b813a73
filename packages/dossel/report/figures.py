"""The report's figures, as encoded images."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import class_colours
from dossel.report.drawing import (
    ACCENT,
    BLANK,
    ERROR_COLOURS,
    INK,
    MOST_CLASSES_TO_LABEL,
    Picture,
    date_titles,
    encoded,
    error_kinds,
    error_legend,
    painted,
    panel_figure,
    stretched,
)
from dossel.report.preview import Preview
from dossel.training.checkpoint import Epoch, kept_epoch

_MOST_REGIONS = 7
_MOST_CLASSES_IN_MATRIX = 20


def curves(history: Sequence[Epoch], score_name: str) -> Picture:
    figure = Figure((10, 3), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    numbers = [epoch.number for epoch in history]
    losses.plot(numbers, [epoch.loss for epoch in history], ".-", color=INK, label="training")
    losses.plot(
        numbers, [epoch.val_loss for epoch in history], ".-", color=ACCENT, label="validation"
    )
    losses.set(title="Loss", ylim=(0, None))
    losses.legend(frameon=False)
    scores.plot(
        numbers, np.array([epoch.val_score for epoch in history], float), ".-", color=ACCENT
    )
    scores.axvline(kept_epoch(history).number, color="grey", linestyle=":", label="weights kept")
    scores.set(title=f"Validation {score_name}")
    scores.legend(frameon=False)
    for axes in losses, scores:
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return encoded(figure, "png")


def matrices_of(scores: Mapping[str, Any], whole: str) -> dict[str, Sequence[Sequence[int]]]:
    """One split's confusion matrices: overall, and of its first regions."""
    regions = list(scores["regions"].items()) if len(scores["regions"]) > 1 else []
    parts = [(whole, scores["overall"]), *regions[:_MOST_REGIONS]]
    return {name: entry["confusion"] for name, entry in parts}


def confusions(
    matrices: Mapping[str, Sequence[Sequence[int]]], classes: Sequence[str], given: str = "mapped"
) -> Picture:
    """Each row is shaded by its shares, so that a rare class shows as clearly as a common one."""
    across = 4 if len(classes) <= 3 else 2 if len(classes) <= 10 else 1
    rows = math.ceil(len(matrices) / across)
    figure = Figure((10, 9.6 / across * rows), layout="constrained")
    for index, (title, matrix) in enumerate(matrices.items(), start=1):
        axes, pixels = figure.add_subplot(rows, across, index), np.array(matrix)
        shares = pixels / np.maximum(pixels.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
        axes.set(title=title[:30], xlabel=given, ylabel="reference")
        if len(classes) <= _MOST_CLASSES_IN_MATRIX:
            names = [name[: 16 if across > 1 else 36] for name in classes]
            slanted = len(names) > 3 or max(map(len, names)) > 8
            axes.set_xticks(
                range(len(names)), names, rotation=40 * slanted, ha="right" if slanted else "center"
            )
            axes.set_yticks(range(len(names)), names)
            for (row, column), share in np.ndenumerate(shares):
                text = (
                    f"{share:.1%}\n{pixels[row, column]:,}" if len(names) <= 6 else f"{share:.0%}"
                )
                colour = "white" if share > 0.6 else "black"
                axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    return encoded(figure, "png")


def site_panels(preview: Preview, classes: Sequence[str]) -> Picture:
    cube, colours = preview.cube, class_colours(len(classes))
    legend = dict(zip(classes[:MOST_CLASSES_TO_LABEL], colours, strict=False))
    imagery = stretched(preview.imagery, preview.mapped != UNLABELLED)
    panels = dict(zip(date_titles(cube, preview.times), imagery, strict=True))
    if cube.labelled:
        panels["Reference"] = painted(preview.reference, colours)
    panels["Prediction"] = painted(preview.mapped, colours)
    if cube.labelled:
        scored = np.where(preview.scored, preview.reference, np.uint8(UNLABELLED))
        errors = error_kinds(scored, preview.mapped)
        panels["Errors on scored ground"] = painted(errors, list(ERROR_COLOURS.values()))
        legend |= error_legend(len(classes))
    return panel_figure(panels, legend | {"no image, no label or not scored": BLANK})
