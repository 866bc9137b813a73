"""The page that compares models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.inference.agreement import Agreement
from dossel.report import drawing
from dossel.report.html import write_page
from dossel.report.preview import Thinning

_MOST_PANELS = 16


class ErrorMaps:
    """Each model's errors on one map, thinned."""

    def __init__(self, site: Box, names: Sequence[str]) -> None:
        self._thinning, self._names = Thinning(site), names
        self._kinds = np.full((len(names), *self._thinning.shape), UNLABELLED, np.uint8)

    def add(self, found: Agreement) -> None:
        reference, mapped = (
            self._thinning.take(found.box, a) for a in (found.reference, found.mapped)
        )
        self._kinds[self._thinning.place(found.box)] = drawing.error_kinds(reference, mapped)

    def picture(self, classes: int) -> drawing.Picture:
        colours = list(drawing.ERROR_COLOURS.values())
        panels = dict(
            zip(self._names[:_MOST_PANELS], drawing.painted(self._kinds, colours), strict=False)
        )
        return drawing.panel_figure(
            panels, drawing.error_legend(classes) | {"not compared": drawing.BLANK}
        )


def _intervals(models: Mapping[str, Any]) -> drawing.Picture:
    figure = Figure((10, 1 + 0.3 * len(models)), layout="constrained")
    titles = {"f1": "F1", "area_error": "Mapped area against the reference"}
    for axes, (key, title) in zip(figure.subplots(1, 2, sharey=True), titles.items(), strict=True):
        found = [model["intervals"][key] for model in models.values()]
        value, low, high = (
            np.array([one[end] for one in found], float) for end in ("value", "low", "high")
        )
        axes.hlines(range(len(models)), low, high, color=drawing.INK)
        axes.plot(value, range(len(models)), "o", color=drawing.INK)
        axes.set(title=title, yticks=range(len(models)), yticklabels=list(models))
        axes.set_ylim(len(models) - 0.5, -0.5)
    axes.axvline(0, color="grey", linestyle=":")
    axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:+.3g}%")
    return drawing.encoded(figure, "png")


def write_comparison(
    path: Path, result: Mapping[str, Any], errors: Mapping[str, ErrorMaps]
) -> None:
    with drawing.style():
        pictures = {
            f"errors-{name}": one.picture(len(result["classes"])) for name, one in errors.items()
        }
        pictures["intervals"] = _intervals(result["models"])
    write_page(path, "comparison.html", pictures, name="Comparison", maps=list(errors), **result)
