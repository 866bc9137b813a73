"""Maps a new date, looks again at the open alerts, and raises new ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import shapely
from numpy.typing import NDArray

from dossel.alerts.glance import Glance
from dossel.alerts.ledger import DETECTED, REJECTED, Ledger
from dossel.alerts.verdicts import second_look
from dossel.cube.grid import Box
from dossel.cube.ground import LON_LAT, outline, projected
from dossel.cube.store.layout import CHUNK, Cube, date_part
from dossel.cube.vectors import Shapes
from dossel.inference.clearings import ClearingFinder
from dossel.inference.results import SavedMap, gather_index, open_maps, write_index
from dossel.parallel import Threads
from dossel.sampling.splits import whole_site
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.monitor.watch import Watch
from dossel.workflows.site_models.mapping import SiteToMap, map_sites
from dossel.workflows.site_models.sites import survey_samples

type Step = tuple[Cube, int]
"""A site, and the position of one of its dates."""


def unmapped_dates(cubes: Mapping[str, Cube], ledger: Ledger, span: int) -> list[list[Step]]:
    """Oldest first. A date counts as new again when its scenes have changed."""
    by_date = defaultdict(list)
    for cube in cubes.values():
        for time in cube.times[span - 1 :]:
            day = str(cube.all_dates[time])
            if ledger.mapped.get(f"{cube.site}/{day}") != cube.parts[date_part(time)]:
                by_date[day].append((cube, time))
    return [by_date[day] for day in sorted(by_date)]


def forget_looks(steps: Sequence[Step], ledger: Ledger) -> None:
    """A date that has gained scenes gives its verdicts anew."""
    rows = ledger.rows
    for cube, time in steps:
        own = (rows["site"] == cube.site) & (rows["looked"] == cube.all_dates[time])
        rows.loc[own, ["second_look", "looked"]] = ""


def detect(
    steps: Sequence[Step], watch: Watch, ledger: Ledger, workspace: Workspace, setting: Setting
) -> None:
    card, progress, workers = watch.change.card, setting.progress, setting.workers
    progress.note(f"Looking at {steps[0][0].all_dates[steps[0][1]]}")
    glances = [
        Glance.of(cube, time, card.dates, _doubted(ledger, cube, time)) for cube, time in steps
    ]
    spread = workers.unless_embedded().for_blocks(progress)
    tags = {site.name: site.region for site in watch.pipeline.data.sites}
    sites = [
        SiteToMap(one, whole_site(one, "test"), [], True, tags[one.site], watch.regions[one.site])
        for one in survey_samples(glances, card.bands, progress, spread)
        if one.imaged.any()
    ]
    if sites:
        outcome = map_sites(
            watch.change.folder, sites, watch.pipeline.map, workspace, workers, progress
        )
        for note in outcome.notes:
            progress.note(f"Note: {note}")
        # All dates are listed together, whichever champion mapped them.
        facts = {"model": watch.change.name, "weights": "monitor", "seconds": {}, "notes": []}
        write_index(workspace.staged, outcome.maps, classes=card.classes, **facts)
        by_site = {glance.site: glance for glance in glances}
        for saved in open_maps(workspace.staged).maps:
            _look_again(ledger, by_site[saved.entry.site], saved)
            _raise_alerts(ledger, by_site[saved.entry.site], saved, watch, setting)
        gather_index(workspace.staged, workspace.home)
        workspace.publish_in(workspace.home)
    for glance in glances:
        ledger.mapped[glance.name] = glance.parts[date_part(glance.times[-1])]


def _open_before(ledger: Ledger, site: str, day: str | None) -> NDArray[np.bool_]:
    rows = ledger.rows
    own = (rows["site"] == site) & (rows["detected"] < day) & (rows["status"] == DETECTED)
    return own.to_numpy(bool)


def _on_grid(shapes: Shapes, cube: Cube) -> Shapes:
    return projected(shapes, LON_LAT, cube.grid.crs, 1)


def _doubted(ledger: Ledger, cube: Cube, time: int) -> list[tuple[int, shapely.MultiPolygon]]:
    chosen = _open_before(ledger, cube.site, cube.all_dates[time])
    days, shapes = ledger.rows["detected"][chosen].to_numpy(), _on_grid(ledger.shapes[chosen], cube)
    return [
        (position, shapely.MultiPolygon(list(shapely.get_parts(shapes[days == day]))))
        for position, day in enumerate(cube.all_dates)
        if day in days
    ]


def _look_again(ledger: Ledger, glance: Glance, saved: SavedMap) -> None:
    if glance.span > 2:  # its dates have moved on, and may no longer hold the change
        return
    chosen = _open_before(ledger, glance.site, glance.dates[-1])
    shapes = _on_grid(ledger.shapes[chosen], glance)
    looks = list(Threads()(lambda shape: second_look(shape, saved), shapes))
    ledger.rows.loc[chosen, "second_look"] = looks
    ledger.rows.loc[chosen, "looked"] = [look and str(glance.dates[-1]) for look in looks]


def _raise_alerts(
    ledger: Ledger, glance: Glance, saved: SavedMap, watch: Watch, setting: Setting
) -> None:
    """Ground whose alert was rejected on an earlier date may raise another."""
    rows, day = ledger.rows, glance.dates[-1]
    standing = ((rows["status"] != REJECTED) | (rows["detected"] >= day)).to_numpy(bool)
    near = standing & shapely.intersects(ledger.shapes, outline(glance.grid, LON_LAT))
    taken = list(_on_grid(ledger.shapes[near], glance))
    finder = ClearingFinder(saved, watch.change.card.classes, watch.known, taken)
    for found in finder.find(watch.pipeline.monitor.min_ha, setting.progress):
        inner = shapely.point_on_surface(_on_grid(found.shapes, glance))
        before = _last_clear(glance, inner)
        ledger.add(found.rows.assign(detected=day, last_clear=before), found.shapes)


def _last_clear(glance: Glance, points: Shapes) -> list[str]:
    """The date at each point. They are looked up a chunk at a time."""
    columns, rows = ~glance.grid.transform @ tuple(shapely.get_coordinates(points).T)
    pixels = np.column_stack([rows, columns]).clip(0, np.subtract(glance.grid.box.shape, 1))
    corners, within = np.divmod(pixels.astype(int), CHUNK)
    times = np.full(len(points), -1)
    for corner in np.unique(corners, axis=0):
        here, (top, left) = (corners == corner).all(axis=1), (corner * CHUNK).tolist()
        chunk = Box(top, left, CHUNK, CHUNK)
        trusted = glance.last_trusted(chunk.intersection(glance.grid.box) or chunk)
        times[here] = trusted[*within[here].T]
    return [str(glance.all_dates[time]) if time >= 0 else "" for time in times]
