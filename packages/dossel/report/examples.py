"""Pictures of events, chips and clearings."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from dossel.cube.colours import class_colours
from dossel.cube.imagery import read_date
from dossel.cube.rasters import inspect_raster
from dossel.cube.store.layout import Band
from dossel.cube.vectors import Shapes
from dossel.report.drawing import (
    ACCENT,
    INK,
    Picture,
    as_hex,
    as_map,
    draw_polygons,
    encoded,
    stretched,
    style,
)
from dossel.report.preview import positions_to_show

CHIPS_SHOWN = 18


def event_picture(largest: pd.DataFrame, hectares: pd.DataFrame) -> Picture:
    """`hectares` has a row for each year and a column for each driver."""
    with style():
        figure = Figure((11, 4.6), layout="constrained")
        places, years = figure.subplots(1, 2, width_ratios=[3, 2])
        sizes = 1 + 150 * largest["area_ha"] / largest["area_ha"].max()
        dots = places.scatter(
            largest["longitude"], largest["latitude"], sizes, largest["year"], linewidths=0
        )
        places.set(title=f"The {len(largest):,} largest events")
        as_map(places, largest["latitude"].mean())
        figure.colorbar(dots, ax=places, ticks=MaxNLocator(integer=True), format="%d")
        below = np.zeros(len(hectares))
        for driver, colour in zip(hectares, class_colours(hectares.shape[1]), strict=True):
            heights = hectares[driver].to_numpy()
            years.bar(hectares.index, heights, bottom=below, color=as_hex(colour))
            below += heights
        years.legend(years.containers, list(hectares.columns), frameon=False, loc="upper left")
        years.set(title="Hectares in all events, by year")
        years.xaxis.set_major_locator(MaxNLocator(integer=True))
        return encoded(figure, "jpeg")


def chip_picture(rows: pd.DataFrame, folder: Path, bands: Mapping[str, Sequence[Band]]) -> Picture:
    """Some of the chips that were kept, and how cloudy and gappy all were."""
    kept = rows[rows["image"].notna()]
    shown = kept.iloc[np.unique(np.linspace(0, len(kept) - 1, CHIPS_SHOWN).astype(int))]
    with style():
        down = math.ceil(len(shown) / 6)
        figure = Figure((10, 1.8 * down + 2.2), layout="constrained")
        parts = figure.add_gridspec(2, height_ratios=[1.8 * down, 2.2])
        gallery, screening = figure.add_subfigure(parts[0]), figure.add_subfigure(parts[1])
        for index, chip in enumerate(shown.to_dict("records"), start=1):
            file = inspect_raster(folder / chip["image"], None)
            layers, valid = read_date([file], file.grid, smooth=False)
            positions = positions_to_show([band.name for band in bands[chip["site"]]])
            axes = gallery.add_subplot(down, 6, index)
            axes.imshow(stretched(np.array(layers, np.float32)[positions, None], valid)[0])
            axes.set_title(f"{chip['date']}, {chip['row']}_{chip['column']}", size=7)
            axes.set_axis_off()
        gallery.suptitle(f"{len(kept):,} of {len(rows):,} chips were kept")
        for axes, column in zip(screening.subplots(1, 2), ["cloud", "gap"], strict=True):
            shares = [kept[column], rows[column].drop(kept.index)]
            axes.hist(shares, range(0, 101, 2), stacked=True, color=[INK, ACCENT])
            axes.legend(["kept", "left out"], frameon=False)
            axes.set(xlabel=f"{column}, percent of the chip", ylabel="chips")
        return encoded(figure, "jpeg")


def clearing_picture(largest: Shapes, hectares: NDArray[np.float64]) -> Picture:
    """Draws the `largest` polygons, and counts the `hectares` of all."""
    with style():
        figure = Figure((11, 4.6), layout="constrained")
        places, sizes = figure.subplots(1, 2, width_ratios=[3, 2])
        places.set(title=f"The largest {len(largest):,} of {len(hectares):,} polygons")
        sizes.set(title="Hectares in polygons of each size", xlabel="hectares of a polygon")
        if len(hectares):
            draw_polygons(places, largest, ACCENT, 0.2)
            bins = np.geomspace(0.9 * hectares.min(), 1.1 * hectares.max(), 25).tolist()
            sizes.hist(hectares, bins, weights=hectares, color=INK)
            sizes.set_xscale("log")
            sizes.xaxis.set_major_formatter("{x:,g}")
            sizes.xaxis.set_minor_formatter("")
        return encoded(figure, "jpeg")
