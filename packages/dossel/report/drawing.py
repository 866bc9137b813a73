"""What all figures share: style, encoding, and panels of imagery and classes."""

import io
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib as mpl
import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from numpy.typing import NDArray
from shapely.plotting import patch_from_polygon

from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import Colour
from dossel.cube.store.layout import Cube
from dossel.report.preview import bands_to_show

INK, ACCENT = "#1b5e3f", "#c8641e"
BLANK: Colour = (255, 255, 255)
MOST_CLASSES_TO_LABEL = 12
ERROR_COLOURS: dict[str, Colour] = {
    "right": (200, 205, 200),
    "false alarm": (205, 40, 60),
    "missed": (30, 100, 210),
    "other class": (150, 60, 170),
}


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


def encoded(figure: Figure, kind: str) -> Picture:
    content = io.BytesIO()
    options = {"quality": 90, "subsampling": 0} if kind == "jpeg" else {}
    figure.savefig(content, format=kind, dpi=140, pil_kwargs=options)
    return Picture(content.getvalue(), kind)


def as_hex(colour: Colour) -> str:
    return f"#{bytes(colour).hex()}"


def as_map(axes: Axes, latitude: float) -> None:
    axes.set(xlabel="longitude", ylabel="latitude")
    axes.set_aspect(1 / math.cos(math.radians(latitude)), "datalim")
    axes.ticklabel_format(useOffset=False)


def draw_polygons(axes: Axes, shapes: NDArray[np.object_], colour: str, line: float) -> None:
    """They are in longitude and latitude, and make the axes a map."""
    together = shapely.MultiPolygon(list(shapely.get_parts(shapes)))
    axes.add_patch(patch_from_polygon(together, color=colour, linewidth=line))
    axes.autoscale()
    as_map(axes, together.centroid.y)


def panel_figure(
    panels: Mapping[str, NDArray[np.uint8]], legend: Mapping[str, Colour], title: str = ""
) -> Picture:
    """Pictures of the same ground, side by side."""
    height, width = next(iter(panels.values())).shape[:2]
    in_one_row = len(panels) <= 3 or (height > width * 1.1 and len(panels) <= 6)
    across = len(panels) if in_one_row else min(4, math.ceil(len(panels) / 2))
    rows = math.ceil(len(panels) / across)
    tall = rows * (min(10 / across * height / width, 5) + 0.25) + 0.4 + 0.3 * bool(title)
    figure = Figure((10, tall), layout="constrained")
    for index, (caption, picture) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, across, index)
        axes.imshow(picture)
        axes.set(title=caption, xticks=[], yticks=[])
        axes.spines[:].set(visible=True, color="lightgrey")
    handles = [Patch(facecolor=as_hex(colour), edgecolor="grey") for colour in legend.values()]
    figure.legend(handles, list(legend), loc="outside lower center", ncols=7, frameon=False)
    if title:
        figure.suptitle(title, wrap=True)
    return encoded(figure, "jpeg")


@dataclass(frozen=True)
class Stretch:
    """From values over pixel and band to levels of brightness."""

    low: NDArray[np.float32]
    span: NDArray[np.float32]

    @classmethod
    def of(cls, values: NDArray[np.float32]) -> "Stretch":
        low, usual, high = np.percentile(values[:: 1 + len(values) // 50_000], [1, 85, 99], axis=0)
        span = np.minimum(high - low, 2.5 * (usual - low))  # cloud would leave all else dark
        return cls(low.astype("f4"), np.where(span > 0, span, 1).astype("f4"))

    def __call__(self, values: NDArray[np.float32]) -> NDArray[np.uint8]:
        return (255 * np.clip((values - self.low) / self.span, 0, 1) ** 0.8).astype(np.uint8)


def stretched(imagery: NDArray[np.float32], valid: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """From band, date, row and column to a colour picture for each date.

    All dates share one stretch, so that what changed on the ground changes in the picture.
    """
    imaged = np.broadcast_to(valid, imagery.shape[1:])
    shown = np.full((*imaged.shape, 3), BLANK, np.uint8)
    if imaged.any():
        values = imagery[:, imaged].T
        shown[imaged] = Stretch.of(values)(values)
    return shown


def date_titles(cube: Cube, times: Sequence[int]) -> list[str]:
    names = ", ".join(band.name for band in bands_to_show(cube.bands))
    undated = [f"Date {time + 1}" for time in times] if len(times) > 1 else ["Imagery"]
    return [
        f"{cube.all_dates[t] or other} ({names})" for t, other in zip(times, undated, strict=True)
    ]


def painted(positions: NDArray[np.uint8], colours: Sequence[Colour]) -> NDArray[np.uint8]:
    table = np.full((256, 3), BLANK, np.uint8)
    table[: len(colours)] = colours
    return table[positions]


def error_kinds(reference: NDArray[np.uint8], mapped: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Positions in `ERROR_COLOURS`. False alarms and misses are against the background class."""
    unscored = (reference == UNLABELLED) | (mapped == UNLABELLED)
    cases = [unscored, reference == mapped, reference == 0, mapped == 0]
    return np.select(cases, [UNLABELLED, 0, 1, 2], 3).astype(np.uint8)


def error_legend(classes: int) -> dict[str, Colour]:
    return dict(list(ERROR_COLOURS.items())[: 3 if classes == 2 else 4])
