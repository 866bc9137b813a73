"""Adds the chips of a cube or a folder to a campaign."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from dossel.chips.images import Frames, Reader
from dossel.config.schema import Chips
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, crs_name, outline, pixel_steps
from dossel.cube.store.folders import Place
from dossel.cube.store.record import load_cube
from dossel.errors import InputError
from dossel.events.chips import chip_shape
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.drawing import Stretch
from dossel.workflows.crowd import pictures
from dossel.workflows.crowd.sources import Found, chosen_dates, cut_cube, date_names, find_in_folder
from dossel_crowd.campaign import Campaign, start_campaign
from dossel_crowd.chips import Chip, check_room, images_by_id, insert_chips

_QUESTIONS = {
    1: "Have people cleared forest here?",
    2: "Did people clear forest between the two dates?",
}


def add_chips(
    campaign: Place,
    source: Place,
    *,
    dates: Sequence[str] | None = None,
    bands: Sequence[str] | None = None,
    size_km: float | None = None,
    question: str | None = None,
    prefix: str = "",
    progress: bool = True,
    **settings: Any,
) -> int:
    """Add a cube's or a folder's chips, and return how many were new.

    The campaign is started if there is none. `settings` are `database` and those of
    `dossel_crowd.settings.Settings`. Chips that are there already keep their votes.
    """
    shown, cube, found = Progress(show=progress), None, []
    if str(source).rstrip("/").endswith(".zarr"):
        cube, cutting = load_cube(source), _cutting(size_km)
        days = chosen_dates(date_names(cube), dates, source)
        chip_shape(cube.site, cube.grid, cutting)
    elif size_km:
        raise InputError(f"--size-km is for a cube, and {source} is cut already. Leave it out.")
    else:
        found = _some(find_in_folder(Path(source).expanduser().resolve(), dates, shown), source)
    with start_campaign(campaign, **settings) as opened:
        if cube:
            found = _some(cut_cube(cube, days, cutting, opened.folder, shown), source)
        drafts = _new_chips(opened, found, question, prefix)
        painter = _Painter(opened, Reader(bands, None))
        stretches = painter.stretches(drafts)
        with closing(Threads()(partial(painter.finished, stretches), drafts)) as painted:
            finished = list(shown.track("Drawing chips", painted, len(drafts))) if drafts else []
        added = insert_chips(opened, finished)
    shown.note(f"Added {added:,} chips; {len(found) - added:,} were there already")
    return added


def _cutting(size_km: float | None) -> Chips:
    try:
        return Chips() if size_km is None else Chips(size_km=size_km)
    except ValidationError as error:
        raise InputError(f"--size-km is {size_km}. {error.errors()[0]['msg']}.") from None


def _some(found: list[Found], source: Place) -> list[Found]:
    if not found:
        raise InputError(
            f"{source} gives no chips. Give a folder with JPEG, PNG or GeoTIFF files, a cube "
            "(SITE.zarr) with --dates that are clear of cloud, or the folder of an area sample."
        )
    return found


def _new_chips(
    campaign: Campaign, found: Sequence[Found], question: str | None, prefix: str
) -> list[Chip]:
    there, new = images_by_id(campaign), []
    for one in found:
        images = [
            str(path.relative_to(campaign.folder) if path.is_relative_to(campaign.folder) else path)
            for path in one.images
        ]
        if (name := prefix + one.id) not in there:
            asked, (row, column) = question or _QUESTIONS[len(images)], one.cell or (None, None)
            place: dict[str, Any] = {"scene": prefix + one.scene, "row": row, "column": column}
            new.append(Chip(name, asked, dates=one.dates, images=images, **place))
        elif there[name] != images:
            raise InputError(
                f"The campaign has a chip '{name}' from other files than {one.images[-1]}. Give "
                "the new chips a --prefix, such as --prefix second/."
            )
    check_room(len(there) + len(new))
    return new


@dataclass(frozen=True)
class _Painter:
    campaign: Campaign
    read: Reader

    def stretches(self, chips: Sequence[Chip]) -> dict[str | None, Stretch | None]:
        scenes = defaultdict(list)
        for chip in chips:
            scenes[chip.scene].append(chip)
        return {
            scene: pictures.shared_stretch(
                frames
                for chip in pictures.evenly(own)
                for frames, ready in map(self._frames, chip.images)
                if not ready
            )
            for scene, own in scenes.items()
        }

    def finished(self, stretches: dict[str | None, Stretch | None], chip: Chip) -> Chip:
        names = []
        for frames, ready in map(self._frames, chip.images):
            stretch = None if ready else stretches[chip.scene] or pictures.shared_stretch([frames])
            jpeg = pictures.as_jpeg(pictures.coloured(frames, stretch))
            names.append(self.campaign.keep_picture(jpeg))
        if frames.grid:
            chip = _located(chip, frames.grid)
        return replace(chip, pictures=names, scene=None if chip.row is None else chip.scene)

    def _frames(self, image: str) -> tuple[Frames, bool]:
        """The bands to show, and whether they are a finished picture."""
        try:
            frames = self.read(str(path := self.campaign.folder / image))
            frames = frames.picked(pictures.shown_bands(frames.bands, self.read.bands))
        except InputError as error:  # the reader words its faults for a pipeline's table
            told = str(error).replace("data.bands", "--bands").replace("the row", "it")
            raise InputError(told) from None
        if not frames.valid.any():
            raise InputError(f"{path} holds nothing but nodata. Remove the file.")
        ready = frames.values.dtype == "uint8" and path.suffix.lower() not in (".tif", ".tiff")
        return frames, ready


def _located(chip: Chip, grid: Grid) -> Chip:
    centre, km = outline(grid, LON_LAT).centroid, pixel_steps(grid)[0] * grid.height / 1000
    chip = replace(chip, latitude=centre.y, longitude=centre.x, km=km)
    if chip.row is not None:
        return chip
    west, south, east, north = outline(grid).bounds
    # The nudge keeps rounding from parting neighbours whose edges lie on whole multiples.
    row, column = (math.floor(at + 1e-3) for at in (-north / (north - south), west / (east - west)))
    scene = f"{chip.scene}, {km:.2g} km in {crs_name(grid.crs)}"
    return replace(chip, scene=scene, row=row, column=column)
