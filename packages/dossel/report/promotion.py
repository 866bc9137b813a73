"""The page that shows why a challenger was promoted or refused."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from dossel.evaluation.promotion import Verdict
from dossel.report.drawing import ACCENT, INK, Picture, encoded, style
from dossel.report.html import write_page

_MOST_REGIONS = 30


def write_decision(path: Path, name: str, verdict: Verdict, champion: int) -> dict[str, Picture]:
    rows = [("Overall", verdict.overall), *sorted(verdict.regions.items(), key=lambda r: r[1].gain)]
    names, scores = zip(*rows[: 1 + _MOST_REGIONS][::-1], strict=True)
    before, after = np.array(scores, float).T
    with style():
        figure = Figure((10, 1.1 + 0.3 * len(names)), layout="constrained")
        axes, places = figure.subplots(), np.arange(len(names))
        axes.hlines(places, before, after, color="lightgrey", linewidth=3)
        axes.plot(before, places, "o", color="grey", label=f"champion, version {champion}")
        axes.plot(after, places, "D", color=INK, label="challenger")
        axes.plot(
            before[:-1] - verdict.margin, places[:-1], "|", color=ACCENT, label="lowest allowed"
        )
        axes.set(xlabel=f"test {verdict.score}", ylim=(-0.6, len(names) - 0.4))
        axes.set_yticks(places, names)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        pictures = {"decision": encoded(figure, "png")}
    write_page(path, "decision.html", pictures, name=name, verdict=verdict, rows=rows)
    return pictures
