"""The page of area estimates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from dossel.report import drawing
from dossel.report.html import write_page

_MOST_ROWS = 40


def write_estimate(path: Path, result: Mapping[str, Any]) -> None:
    parts = [
        ("All ground", result["overall"]),
        *result["regions"].items(),
        *result["pairs"].items(),
    ]
    rows = [
        (f"{part}: {name}", found)
        for part, estimate in parts
        for name, found in list(estimate["classes"].items())[1:]
    ][:_MOST_ROWS]
    with drawing.style():
        figure = Figure((10, 1.2 + 0.3 * len(rows)), layout="constrained")
        axes, places = figure.subplots(), range(len(rows))
        low, area, high, mapped = (
            [found[key] for _, found in rows] for key in ("low_ha", "ha", "high_ha", "mapped_ha")
        )
        axes.hlines(places, low, high, color=drawing.INK, label="95% interval")
        axes.plot(area, places, "o", color=drawing.INK, label="estimate")
        axes.plot(mapped, places, "x", color=drawing.ACCENT, label="sum of map pixels")
        axes.set(yticks=places, yticklabels=[title for title, _ in rows], xlabel="hectares")
        axes.set(xlim=(0, None), ylim=(len(rows) - 0.5, -0.5))
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        picture = drawing.encoded(figure, "png")
    write_page(
        path, "estimate.html", {"areas": picture}, name="Area estimate", parts=parts, **result
    )
