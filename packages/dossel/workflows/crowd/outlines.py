"""Asks the crowd about outlined ground in a cube, such as an alert or a point of an area sample."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import shapely
from PIL import ImageDraw
from shapely.geometry.base import BaseGeometry

from dossel.chips.images import Frames, cube_frames
from dossel.cube.grid import Box
from dossel.cube.ground import LON_LAT, box_around, in_pixels, pixel_steps, projected
from dossel.cube.store.folders import Place
from dossel.cube.store.layout import Band, Cube
from dossel.cube.store.record import load_cube
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.drawing import Stretch
from dossel.workflows.crowd import pictures
from dossel.workflows.crowd.sources import chosen_dates, date_names
from dossel_crowd.campaign import Campaign, start_campaign
from dossel_crowd.chips import Chip, check_room, images_by_id, insert_chips

_AHEAD_OF_CHIPS = 2
_LEAST_WINDOW, _MOST_WINDOW = 33, 2048
_SURROUNDINGS = 2
_LINE, _EDGE = (0, 255, 255), (0, 0, 0)


@dataclass(frozen=True)
class Outline:
    id: str
    shape: BaseGeometry
    """Polygons in longitude and latitude, or a point, which stands for its pixel."""
    cube: Place
    dates: Sequence[str] | None = None
    """One or two of the cube's. By default, its last two."""
    question: str = "Did people clear forest inside the blue outline?"


@dataclass(frozen=True)
class _View:
    chip: Chip
    cube: Cube
    bands: Sequence[Band]
    times: Sequence[int]
    shape: BaseGeometry
    """In columns and rows of the cube."""

    @property
    def window(self) -> Box:
        """A square about the shape. It may reach beyond the cube."""
        left, top, right, bottom = self.shape.bounds
        wanted = math.ceil(_SURROUNDINGS * max(right - left, bottom - top))
        side = min(max(wanted, _LEAST_WINDOW), _MOST_WINDOW)
        return Box(round((top + bottom - side) / 2), round((left + right - side) / 2), side, side)

    def frames(self) -> list[Frames]:
        window, dates = self.window, []
        inside = window.intersection(self.cube.grid.box)
        assert inside
        for time in self.times:
            part = cube_frames(self.cube, inside, self.bands, range(time, time + 1))
            values = np.zeros((1, len(self.bands), *window.shape), part.values.dtype)
            valid, place = np.zeros((1, *window.shape), bool), inside.within(window).slices
            values[..., *place], valid[..., *place] = part.values, part.valid
            dates.append(Frames(values, valid, part.bands))
        return dates


def add_outlines(
    campaign: Place,
    outlines: Iterable[Outline],
    *,
    bands: Sequence[str] | None = None,
    progress: bool = True,
    **settings: Any,
) -> int:
    """Add a chip for each outline whose id is new, ahead of other chips, and return how many.

    The campaign is started if there is none, with `settings` as for `add_chips`.
    """
    shown, by_id = Progress(show=progress), {outline.id: outline for outline in outlines}
    with start_campaign(campaign, **settings) as opened:
        there, by_cube = images_by_id(opened), defaultdict(list)
        check_room(len(there.keys() | by_id.keys()))
        for outline in (outline for name, outline in by_id.items() if name not in there):
            by_cube[str(outline.cube)].append(outline)
        cubes = {place: load_cube(place) for place in by_cube}
        views = [[_view(one, cubes[place], bands) for one in own] for place, own in by_cube.items()]
        chips: list[Chip] = []
        for own in views:
            stretch = pictures.shared_stretch(f for v in pictures.evenly(own) for f in v.frames())
            with closing(Threads()(partial(_finished, opened, stretch), own)) as drawn:
                chips += shown.track(f"Drawing outlines in {own[0].cube.site}", drawn, len(own))
        return insert_chips(opened, chips)


def _view(outline: Outline, cube: Cube, bands: Sequence[str] | None) -> _View:
    on_grid = projected(outline.shape, LON_LAT, cube.grid.crs, np.inf)
    shape = in_pixels(on_grid, cube.grid)
    whole = shapely.box(0, 0, cube.grid.width, cube.grid.height)
    if not (np.isfinite(shape.bounds).all() and shapely.envelope(shape).centroid.within(whole)):
        raise InputError(
            f"{outline.id} lies outside {cube.folder}. Give the cube that it was mapped from, and "
            "its place in longitude and latitude."
        )
    if shape.geom_type == "Point":
        pixel = box_around(on_grid, cube.grid)
        shape = shapely.box(pixel.left, pixel.top, pixel.right, pixel.bottom)
    names = pictures.shown_bands(own := [band.name for band in cube.bands], bands)
    if absent := {name.lower() for name in names} - {name.lower() for name in own}:
        raise InputError(f"--bands: {cube.folder} lacks {min(absent)}. It has {', '.join(own)}.")
    all_dates = date_names(cube)
    times = list(map(all_dates.index, chosen_dates(all_dates, outline.dates, cube.folder)))
    centre, days = outline.shape.centroid, [cube.all_dates[time] for time in times]
    place: dict[str, Any] = {"latitude": centre.y, "longitude": centre.x}
    chip = Chip(outline.id, outline.question, dates=days, priority=_AHEAD_OF_CHIPS, **place)
    return _View(chip, cube, cube.select(names), times, shape)


def _finished(campaign: Campaign, stretch: Stretch | None, view: _View) -> Chip:
    names, window = [], view.window
    for frames in view.frames():
        image = pictures.coloured(frames, stretch)
        pen, scale = ImageDraw.Draw(image), image.width / window.width
        # The line runs just outside, so that it hides none of the ground in question.
        around = view.shape.buffer(3 / scale, join_style="mitre")
        for ring in shapely.get_rings(shapely.get_parts(around)):
            points = (shapely.get_coordinates(ring) - (window.left, window.top)) * scale
            for colour, width in (_EDGE, 5), (_LINE, 3):
                pen.line(points.ravel().tolist(), colour, width, "curve")
        names.append(campaign.keep_picture(pictures.as_jpeg(image)))
    km = pixel_steps(view.cube.grid)[0] * window.height / 1000
    return replace(view.chip, pictures=names, km=km)
