"""The report of a chip model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from dossel.report import figures
from dossel.report.drawing import INK, Picture, encoded, style
from dossel.report.html import write_page
from dossel.report.page import split_titles
from dossel.report.preview import positions_to_show
from dossel.training.checkpoint import Epoch

_ACROSS = 6
_MOST_LABELS = 30


class Example(NamedTuple):
    pixels: NDArray[Any]
    """Over band, row and column."""
    heat: NDArray[np.float32] | None
    caption: str
    origin: str


@dataclass(frozen=True)
class ChipFindings:
    name: str
    description: str | None
    classes: Sequence[str]
    thresholds: Sequence[float]
    """Empty for a classifier."""
    metrics: Mapping[str, Any]
    marks: NDArray[np.bool_]
    labelled: bool
    """Whether `marks` are the table's labels, or predictions."""
    galleries: Mapping[str, Sequence[Example]]
    bands: Sequence[str]
    facts: Mapping[str, str]
    notes: Sequence[str]
    history: Sequence[Epoch]
    score_name: str


def write_chip_report(path: Path, findings: ChipFindings) -> dict[str, Picture]:
    """Write the page, and return its pictures by name."""
    titles, pictures = split_titles(findings.metrics), {}
    with style():
        for split in () if findings.thresholds else titles:
            scores = findings.metrics[split]
            matrices = figures.matrices_of(scores, "All chips")
            if by_area := scores["overall"].get("by_area"):
                matrices["Weighted by hectares"] = (
                    np.rint(by_area["confusion"]).astype(int).tolist()
                )
            pictures[f"confusion-{split}"] = figures.confusions(
                matrices, findings.classes, "predicted"
            )
        pictures["labels"] = label_counts(
            findings.marks, findings.classes, bool(findings.thresholds)
        )
        for kind, examples in findings.galleries.items():
            pictures[kind] = gallery(examples, findings.bands)
        if findings.history:
            pictures["curves"] = figures.curves(findings.history, findings.score_name)
    write_page(path, "chips.html", pictures, splits=titles, **vars(findings))
    return pictures


def label_counts(marks: NDArray[np.bool_], classes: Sequence[str], tagging: bool) -> Picture:
    order = np.argsort(-marks.sum(axis=0), kind="stable")[:_MOST_LABELS]
    names, marks = [classes[position][:28] for position in order], marks[:, order]
    figure = Figure((10, 1.2 + 0.24 * len(names) + tagging), layout="constrained")
    counts = figure.add_subplot(1, 1 + tagging, 1)
    counts.bar_label(
        counts.barh(range(len(names)), marks.sum(axis=0), color=INK), fmt="{:,.0f}", padding=2
    )
    counts.set_yticks(range(len(names)), names)
    counts.set(title="Chips with each label", ylim=(len(names) - 0.5, -0.5))
    if tagging:
        together = marks.T.astype(float) @ marks
        pairs = figure.add_subplot(1, 2, 2)
        shares = together / np.maximum(together.diagonal(), 1)[:, None]
        figure.colorbar(pairs.imshow(shares, cmap="Greens", vmin=0, vmax=1, aspect="auto"))
        pairs.set_xticks(range(len(names)), names, rotation=90)
        pairs.set(title="Share of a row's chips that have the column's tag", yticks=[])
    return encoded(figure, "png")


def gallery(examples: Sequence[Example], bands: Sequence[str]) -> Picture:
    """Under each chip is its class activation map."""
    shown = positions_to_show(bands)
    stack = np.stack([example.pixels[shown] for example in examples]).astype(np.float32)
    low, high = np.percentile(stack[..., ::4, ::4], [1, 98])
    pictures = np.clip((stack - low) / ((high - low) or 1), 0, 1).transpose(0, 2, 3, 1) ** 0.8
    each = 1 if examples[0].heat is None else 2
    rows = math.ceil(len(examples) / _ACROSS)
    figure = Figure((10, rows * (1.65 * each + 0.55)), layout="constrained")
    grid = figure.subplots(rows * each, _ACROSS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for index, (example, picture) in enumerate(zip(examples, pictures, strict=True)):
        row, column = divmod(index, _ACROSS)
        axes = grid[row * each, column]
        axes.imshow(picture.squeeze(), cmap="gray", vmin=0, vmax=1)
        lines = [line[:30] for line in example.caption.splitlines()]
        axes.set_title("\n".join([*lines, example.origin[-30:]]), size=7.5)
        if example.heat is not None:
            under = grid[row * each + 1, column]
            under.imshow(picture.mean(axis=2), cmap="gray", extent=(0, 1, 0, 1))
            under.imshow(
                example.heat,
                cmap="inferno",
                alpha=0.55,
                extent=(0, 1, 0, 1),
                interpolation="bicubic",
            )
    return encoded(figure, "jpeg")
