"""The report of a chip model's scan over whole sites."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import rasterio
from matplotlib.figure import Figure

from dossel.cube.store.layout import SHARD, Cube
from dossel.report.drawing import Picture, encoded, stretched, style
from dossel.report.html import write_page
from dossel.report.preview import Thinning, bands_to_show, thinned, thinned_imagery

_MOST_VIEWS, _MOST_CLASSES, _LONGEST_SIDE = 6, 3, 640


def write_scan_report(
    folder: Path,
    name: str,
    classes: Sequence[str],
    views: Mapping[str, tuple[Cube, range]],
    counts: Mapping[str, Sequence[int]],
    facts: Mapping[str, str],
) -> None:
    """`folder` holds the rasters already. `counts` are each view's chips of each class."""
    with style():
        pictures = {
            view: _picture(folder, view, cube, times[-1], classes, counts[view])
            for view, (cube, times) in islice(views.items(), _MOST_VIEWS)
        }
    write_page(
        folder / "report.html",
        "scan.html",
        pictures,
        name=name,
        classes=classes,
        counts=counts,
        facts=facts,
    )


def _picture(
    folder: Path, view: str, cube: Cube, time: int, classes: Sequence[str], counts: Sequence[int]
) -> Picture:
    grid, thinning = cube.grid, Thinning(cube.grid.box)
    imagery = np.zeros((len(bands_to_show(cube.bands)), 1, *thinning.shape), np.float32)
    valid = np.zeros(thinning.shape, bool)
    for box in grid.box.divide(SHARD, SHARD):
        imagery[thinning.place(box)] = thinned_imagery(cube, box, [time])
        valid[thinning.place(box)] = thinned(cube, "valid", box, [time])[0]
    shown = np.argsort(np.negative(counts), kind="stable")[:_MOST_CLASSES]
    kinds = [kind for kind in ("scores", "heat") if (folder / kind).exists()]
    tall = len(kinds) * (min(9 / (len(shown) + 1) * grid.height / grid.width, 4) + 0.4)
    figure = Figure((10, tall), layout="constrained")
    panels = figure.subplots(len(kinds), len(shown) + 1, squeeze=False)
    for axes in panels.flat:
        axes.set_axis_off()
    panels[0, 0].imshow(stretched(imagery, valid)[0])
    panels[0, 0].set_title("Imagery")
    for row, kind in zip(panels, kinds, strict=True):
        with rasterio.open(folder / kind / f"{view}.tif") as file:
            shape = tuple(min(side, _LONGEST_SIDE) for side in file.shape)
            layers = file.read((shown + 1).tolist(), out_shape=shape, masked=True)
            right, bottom = ~grid.transform @ (file.transform @ (file.width, file.height))
        for axes, position, layer in zip(row[1:], shown, layers, strict=True):
            drawn = axes.imshow(
                layer, cmap="viridis", vmin=0, vmax=100, extent=(0, right, bottom, 0)
            )
            axes.set(
                title=f"{classes[position][:24]}: {kind}",
                xlim=(0, grid.width),
                ylim=(grid.height, 0),
            )
    figure.colorbar(drawn, ax=panels, label="percent", shrink=0.8)
    return encoded(figure, "jpeg")
