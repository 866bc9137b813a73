"""The report's figures, as encoded images."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.inference.cog import Colour, class_colours
from dossel.report.preview import Preview
from dossel.training.checkpoint import Epoch, best_epoch

_INK, _ACCENT = "#1b5e3f", "#c8641e"
_BLANK: Colour = (255, 255, 255)
_ERROR_COLOURS: dict[str, Colour] = {
    "right": (200, 205, 200),
    "false alarm": (205, 40, 60),
    "missed": (30, 100, 210),
    "other class": (150, 60, 170),
}
_MOST_CLASSES_TO_LABEL = 12


@dataclass(frozen=True)
class Picture:
    content: bytes
    kind: str


@contextmanager
def style() -> Iterator[None]:
    # Without parse_math, a dollar sign in a user's name would start a formula.
    with mpl.rc_context(
        {
            "text.parse_math": False,
            "font.size": 9,
            "axes.spines.top": False,
            "axes.spines.right": False,
        }
    ):
        yield


def _encoded(figure: Figure, kind: str) -> Picture:
    content = io.BytesIO()
    options = {"quality": 90, "subsampling": 0} if kind == "jpeg" else {}
    figure.savefig(content, format=kind, dpi=140, pil_kwargs=options)
    return Picture(content.getvalue(), kind)


def curves(history: Sequence[Epoch]) -> Picture:
    figure = Figure((10, 3), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    numbers = [epoch.number for epoch in history]
    losses.plot(numbers, [epoch.loss for epoch in history], ".-", color=_INK, label="training")
    losses.plot(
        numbers, [epoch.val_loss for epoch in history], ".-", color=_ACCENT, label="validation"
    )
    losses.set(title="Loss", ylim=(0, None))
    losses.legend(frameon=False)
    scores.plot(
        numbers, np.array([epoch.val_score for epoch in history], float), ".-", color=_ACCENT
    )
    scores.axvline(
        best_epoch(list(history)).number, color="grey", linestyle=":", label="weights kept"
    )
    scores.set(title="Validation macro F1")
    scores.legend(frameon=False)
    for axes in losses, scores:
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _encoded(figure, "png")


def confusions(matrices: Mapping[str, Sequence[Sequence[int]]], classes: Sequence[str]) -> Picture:
    """Each row is shaded by its shares, so that a rare class shows as clearly as a common one."""
    across = 4 if len(classes) <= 3 else 2
    rows = math.ceil(len(matrices) / across)
    figure = Figure((10, 9.6 / across * rows), layout="constrained")
    for index, (title, matrix) in enumerate(matrices.items(), start=1):
        axes, pixels = figure.add_subplot(rows, across, index), np.array(matrix)
        shares = pixels / np.maximum(pixels.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Greens", vmin=0, vmax=1)
        axes.set(title=title[:30], xlabel="mapped", ylabel="reference")
        if len(classes) <= _MOST_CLASSES_TO_LABEL:
            names = [name[:16] for name in classes]
            axes.set_xticks(range(len(names)), names, rotation=45 if len(names) > 3 else 0)
            axes.set_yticks(range(len(names)), names)
            for (row, column), share in np.ndenumerate(shares):
                text = (
                    f"{share:.1%}\n{pixels[row, column]:,}" if len(names) <= 6 else f"{share:.0%}"
                )
                colour = "white" if share > 0.6 else "black"
                axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
    return _encoded(figure, "png")


def site_panels(preview: Preview, classes: Sequence[str]) -> Picture:
    colours = class_colours(len(classes))
    legend = dict(zip(classes[:_MOST_CLASSES_TO_LABEL], colours, strict=False))
    panels = dict(_imagery(preview))
    labelled = bool(preview.cube.classes)
    if labelled:
        panels["Reference"] = _painted(preview.reference, colours)
    panels["Prediction"] = _painted(preview.mapped, colours)
    if labelled:
        panels["Errors on scored ground"] = _painted(
            _errors(preview), list(_ERROR_COLOURS.values())
        )
        legend |= dict(list(_ERROR_COLOURS.items())[: 3 if len(classes) == 2 else 4])

    height, width = preview.mapped.shape
    across = len(panels) if height > width * 1.1 or len(panels) <= 3 else math.ceil(len(panels) / 2)
    rows = math.ceil(len(panels) / across)
    figure = Figure(
        (10, rows * (min(10 / across * height / width, 5) + 0.25) + 0.4), layout="constrained"
    )
    for index, (title, picture) in enumerate(panels.items(), start=1):
        _show(figure.add_subplot(rows, across, index), title, picture)
    legend["no image, no label or not scored"] = _BLANK
    handles = [
        Patch(facecolor=f"#{bytes(colour).hex()}", edgecolor="grey") for colour in legend.values()
    ]
    figure.legend(handles, list(legend), loc="outside lower center", ncols=7, frameon=False)
    return _encoded(figure, "jpeg")


def _show(axes: Axes, title: str, picture: NDArray[np.uint8]) -> None:
    axes.imshow(picture)
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color="lightgrey")


def _imagery(preview: Preview) -> Iterator[tuple[str, NDArray[np.uint8]]]:
    """All dates share one stretch, so that what changed on the ground changes in the picture."""
    imaged = preview.mapped != UNLABELLED
    shown = np.full((len(preview.dates), *imaged.shape, 3), _BLANK, np.uint8)
    if imaged.any():
        values = preview.imagery[:, :, imaged].transpose(1, 2, 0)
        low, usual, high = np.percentile(values, [1, 85, 99], axis=(0, 1))
        span = np.minimum(high - low, 2.5 * (usual - low))  # cloud would leave all else dark
        shown[:, imaged] = 255 * np.clip((values - low) / np.where(span > 0, span, 1), 0, 1) ** 0.8
    names = ", ".join(band.name for band in preview.bands)
    for date, picture in zip(preview.dates, shown, strict=True):
        when = preview.cube.dates[date] or (f"Date {date + 1}" if len(shown) > 1 else "Imagery")
        yield f"{when} ({names})", picture


def _painted(positions: NDArray[np.uint8], colours: Sequence[Colour]) -> NDArray[np.uint8]:
    table = np.full((256, 3), _BLANK, np.uint8)
    table[: len(colours)] = colours
    return table[positions]


def _errors(preview: Preview) -> NDArray[np.uint8]:
    """Positions in `_ERROR_COLOURS`. False alarms and misses are against the background class."""
    reference, mapped = preview.reference, preview.mapped
    unscored = ~preview.scored | (reference == UNLABELLED) | (mapped == UNLABELLED)
    cases = [unscored, reference == mapped, reference == 0, mapped == 0]
    return np.select(cases, [UNLABELLED, 0, 1, 2], 3).astype(np.uint8)
