"""Draws how many times as fast as its peer Dossel is at each job."""

from matplotlib.figure import Figure

_JOBS = {
    "feed": "Feeding windows\ntorchgeo",
    "feed-ray": "The same through Ray Data\ntorchgeo",
    "time-to-accuracy": "Reaching the peer's accuracy\ntorchgeo on Lightning",
    "composite": "Compositing 20 dates\nodc-stac with a tuned median",
    "map": "Mapping a Landsat pair\ntorchgeo",
    "chips": "Training on chips\ntimm",
    "sweep": "Searching settings, in epochs\nNNI",
}


def draw(figures, path):
    names = [name for name in _JOBS if name in figures][::-1]
    figure = Figure((7.5, 0.55 * len(names) + 0.8), dpi=110, layout="constrained")
    axes = figure.subplots()
    ratios = [figures[name]["ratio"] for name in names]
    bars = axes.barh([_JOBS[name] for name in names], ratios, 0.6, color="#2e7d4f")
    axes.bar_label(bars, fmt="%.1f", padding=4)
    axes.axvline(1, color="#333333", linestyle=":")
    axes.set_xlabel("Times as fast as the peer, which is the dotted line")
    axes.tick_params(axis="y", length=0, labelsize=9)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.margins(x=0.08)
    figure.savefig(path)
