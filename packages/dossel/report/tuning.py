"""The report of a hyperparameter sweep."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dossel.report.drawing import ACCENT, INK, Picture, encoded, style
from dossel.report.html import write_page
from dossel.tuning.importance import as_numbers, importances, varied_settings
from dossel.tuning.trials import Trial

_MARKS = {"finished": (INK, "o"), "stopped": ("darkgrey", "v")}
_MOST_KEYS, _ACROSS = 12, 4
_SPAN_FOR_LOGARITHMS = 20


def write_tuning_report(
    path: Path,
    name: str,
    trials: Sequence[Trial],
    best: Trial,
    score: str,
    facts: Mapping[str, str],
) -> dict[str, Picture]:
    weights = importances(trials)
    with style():
        pictures = {"progress": _progress(trials, best, score)}
        if weights:
            pictures["importance"] = _importance(weights)
        if keys := list(weights or varied_settings(trials).columns)[:_MOST_KEYS]:
            pictures["settings"] = _by_setting(trials, keys, score)
    ranked = sorted(trials, key=lambda t: (t.status != "finished", -(t.score or 0), t.number))
    write_page(
        path, "tuning.html", pictures, name=name, trials=ranked, best=best, score=score, facts=facts
    )
    return pictures


def _scatter(axes: Axes, trials: Sequence[Trial], places: Sequence[float]) -> None:
    for status, (colour, marker) in _MARKS.items():
        shown = [(x, t.score) for x, t in zip(places, trials, strict=True) if t.status == status]
        if shown:
            axes.plot(*np.array(shown, float).T, marker, color=colour, label=status, markersize=4)


def _progress(trials: Sequence[Trial], best: Trial, score: str) -> Picture:
    figure = Figure((10, 3.4), layout="constrained")
    scores, curves = figure.subplots(1, 2)
    numbers = [trial.number for trial in trials]
    whole = np.array([t.score if t.status == "finished" else None for t in trials], float)
    scores.step(numbers, np.fmax.accumulate(whole), where="post", color=ACCENT, label="best so far")
    _scatter(scores, trials, numbers)
    if failed := [trial.number for trial in trials if trial.status == "failed"]:
        floor = scores.get_xaxis_transform()
        scores.plot(failed, [0.03] * len(failed), "rx", transform=floor, label="failed")
    scores.set(title=f"Validation {score}", xlabel="trial")
    scores.legend(frameon=False)
    for trial in (t for t in [*trials, best] if t.curve and t.status in _MARKS):
        colour = ACCENT if trial is best else _MARKS[trial.status][0]
        points = [point[1] for point in trial.curve]
        curves.plot(range(1, len(points) + 1), points, ".-", color=colour, linewidth=0.8)
    curves.set(title="Each trial's best score so far", xlabel="epoch")
    for axes in scores, curves:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return encoded(figure, "png")


def _importance(weights: Mapping[str, float]) -> Picture:
    keys = list(weights)[:_MOST_KEYS][::-1]
    figure = Figure((10, 0.7 + 0.28 * len(keys)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(keys, [weights[key] for key in keys], color=INK), fmt=" {:.0%}")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return encoded(figure, "png")


def _by_setting(trials: Sequence[Trial], keys: Sequence[str], score: str) -> Picture:
    table, rows = varied_settings(trials), math.ceil(len(keys) / _ACROSS)
    figure = Figure((10, 2.6 * rows), layout="constrained")
    for index, key in enumerate(keys):
        axes = figure.add_subplot(rows, min(len(keys), _ACROSS), index + 1)
        if (numbers := as_numbers(table[key])) is None:
            codes, names = table[key].fillna("not set").factorize(sort=True)
            _scatter(axes, trials, list(codes))
            axes.set_xticks(range(len(names)), [f"{name:.20}" for name in names], rotation=20)
            axes.set_xlim(-0.5, len(names) - 0.5)
        else:
            _scatter(axes, trials, list(numbers))
            if numbers.min() > 0 and numbers.max() > _SPAN_FOR_LOGARITHMS * numbers.min():
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter("")
        axes.set(title=key, ylabel="" if index % _ACROSS else score)
    return encoded(figure, "png")
