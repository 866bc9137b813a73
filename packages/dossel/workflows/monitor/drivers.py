"""Gives each alert the driver that a chip model sees around it."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from shapely.geometry.base import BaseGeometry

from dossel.alerts.glance import Glance
from dossel.alerts.ledger import REJECTED, Ledger
from dossel.cube.grid import Box
from dossel.cube.ground import LON_LAT, box_around, reprojected
from dossel.cube.store.layout import Cube
from dossel.events.chips import chip_shape
from dossel.inference.scan import Scanner, Strip
from dossel.models.folder import load_network
from dossel.training.device import repeatable
from dossel.workflows.chip_models.scan import check_site_units, chip_size, region_number
from dossel.workflows.chip_models.scoring import scorer_of
from dossel.workflows.common.stages import Setting
from dossel.workflows.monitor.watch import Watch
from dossel.workflows.site_models.sites import survey_samples


def attribute(watch: Watch, cubes: Mapping[str, Cube], ledger: Ledger, setting: Setting) -> None:
    """Alerts that have none get one from the date of their detection, or the next clear one."""
    if watch.drivers is None:
        return
    card, progress, rows = watch.drivers.card, setting.progress, ledger.rows
    lacking = (rows["driver"] == "") & (rows["status"] != REJECTED) & rows["site"].isin(cubes)
    waiting = {
        int(index): [t for t, day in enumerate(cubes[site].all_dates) if day >= detected]
        for index, site, detected in zip(
            np.flatnonzero(lacking), *rows[lacking][["site", "detected"]].T.values, strict=True
        )
    }
    if not (waiting := {index: times for index, times in waiting.items() if times}):
        return
    first = {rows["site"].iloc[index]: times[0] for index, times in waiting.items()}
    dates = [Glance.of(cubes[site], time, 1, ()) for site, time in first.items()]
    for survey in survey_samples(dates, card.bands, progress):
        check_site_units(card, survey)
    scorer = scorer_of(load_network(watch.drivers.folder), card, setting.workers)
    scanner, spread = Scanner(scorer, card, with_heat=False), setting.workers.for_networks(progress)
    while waiting:
        chips = [
            _chip(watch, cubes[row["site"]], times.pop(0), ledger.shapes[index], row)
            for index, times in waiting.items()
            for row in [rows.iloc[index]]
        ]
        with repeatable(threads=1), closing(spread(scanner, chips)) as scanned:
            found = [one.shares[:, 0, 0] for one in progress.track("Drivers", scanned, len(chips))]
        for index, shares in zip(list(waiting), found, strict=True):
            if seen := not np.isnan(shares[0]):
                rows.loc[index, "driver"] = card.names(card.decide(shares[None]))[0] or "none"
                rows.loc[index, "driver_confidence"] = round(float(shares.max()), 3)
            if seen or not waiting[index]:
                del waiting[index]


def _chip(watch: Watch, cube: Cube, time: int, shape: BaseGeometry, row: Any) -> Strip:
    """Centred on the alert, as far as the cube allows."""
    assert watch.drivers
    card, grid = watch.drivers.card, cube.grid
    size = chip_shape(cube.site, grid, chip_size(watch.pipeline, card))
    box = box_around(reprojected(shape, LON_LAT, grid.crs), grid)
    top, left = np.clip(
        np.add(box[:2], np.subtract(box.shape, size) // 2), 0, np.subtract(grid.box.shape, size)
    ).tolist()
    tag = next(site.region for site in watch.pipeline.data.sites if site.name == cube.site)
    times = range(max(time + 1 - card.architecture.dates, 0), time + 1)
    region = region_number(cube.site, tag, card)
    return Strip(cube, times, size, Box(0, 0, 1, 1), region, (top, left), row["area_ha"])
