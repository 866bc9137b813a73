"""Makes a table of loss events, and the cubes around them."""

import os
import shutil
from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from dossel.config.events import MAX_TILES, EventPipeline
from dossel.config.loading import Settings, load_document
from dossel.config.schema import Data
from dossel.cube.rasters import parse_crs
from dossel.cube.scenes.selection import NoScenesError
from dossel.cube.sources import SiteSources, SourceFinder
from dossel.cube.store.folders import DiskFolder
from dossel.cube.vectors import append_polygons
from dossel.errors import InputError
from dossel.events.table import EventFinder
from dossel.progress import Progress
from dossel.report.examples import event_picture
from dossel.tables import append_rows
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.workspace import disk_folder, open_workspace
from dossel.workflows.cubes import StagedCube, draw_cubes, publish_cubes, stage_cubes
from dossel.workflows.inventory import inputs_of

_NO_DRIVER = "no driver given"


def find_events(
    pipeline: EventPipeline | Settings,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    dry_run: bool = False,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Path:
    """Write `out/events.csv` and `events.gpkg`, and return the first.

    With `events.tiles`, also a cube for each event, and `tiles.csv`. With `dry_run`, only the
    number of scenes and bytes that those would take is shown.
    """
    pipeline = load_document(EventPipeline, pipeline, with_workers(overrides, workers))
    settings, shown = pipeline.events, Progress(show=progress)
    crs = parse_crs(pipeline.data.crs) if pipeline.data else None
    finder = EventFinder(settings, pipeline.folder, crs)
    with (
        hire_workers(pipeline.compute, address, disk_folder(out), need_gpus=False) as hired,
        open_workspace(out) as workspace,
    ):
        workspace.check_clear([])
        largest, count = _write_events(finder, workspace.staged, shown)
        if settings.tiles:
            if count > MAX_TILES and not settings.tiles.largest:
                raise InputError(
                    f"There are {count:,} events, and {MAX_TILES:,} may have tiles. Set "
                    "events.tiles.largest, or raise events.min_pixels."
                )
            chosen = largest.head(settings.tiles.largest or count)
            sources = _tile_sources(pipeline, chosen, shown)
            inputs = inputs_of(sources)
            size = sum(entry.bytes for entry in inputs) / 1e6
            shown.note(
                f"{len(sources):,} tiles: {len(inputs):,} inputs, about {size:,.1f} MB to read"
            )
            if dry_run and (workspace.out / "tiles.csv").exists():
                shutil.copy(workspace.out / "tiles.csv", workspace.staged)  # or it would be removed
            elif not dry_run:
                new = stage_cubes(sources, DiskFolder(workspace.out), hired, shown)
                draw_cubes(new[:8], DiskFolder(workspace.out), hired, shown)
                append_rows(workspace.staged / "tiles.csv", _with_cubes(chosen, new))
                publish_cubes(new)
        workspace.publish("events")
    shown.note(f"Picture: {workspace.out / 'events.jpg'}")
    return workspace.out / "events.csv"


def _write_events(
    finder: EventFinder, folder: Path, progress: Progress
) -> tuple[pd.DataFrame, int]:
    """Only the largest events are kept in memory. Return those, and the number of all."""
    largest, sums = list[pd.DataFrame](), []
    with closing(finder.find(progress)) as batches:
        for batch in batches:
            append_rows(folder / "events.csv", batch.rows)
            append_polygons(folder / "events.gpkg", batch.shapes, batch.rows, finder.grid.crs)
            both = pd.concat([*largest, batch.rows], ignore_index=True)
            largest = [both.nlargest(MAX_TILES, "area_ha")]
            drivers = (
                batch.rows.reindex(columns=["driver"])["driver"].astype(object).fillna(_NO_DRIVER)
            )
            sums.append(batch.rows.groupby(["year", drivers])["area_ha"].agg(["sum", "count"]))
    if not sums:
        raise InputError(
            f"events.loss: there is no event from {finder.years[0]} to {finder.years[-1]}. Check "
            "events.area, and lower events.min_pixels or events.loss.min_cover."
        )
    totals = pd.concat(sums).groupby(level=["year", "driver"]).sum()
    for driver, (hectares, events) in totals.groupby(level="driver").sum().iterrows():
        progress.note(f"{events:,.0f} events of {hectares:,.0f} ha: {driver}")
    picture = event_picture(largest[0], totals["sum"].unstack(fill_value=0))
    (folder / "events.jpg").write_bytes(picture.content)
    return largest[0], int(totals["count"].sum())


def _tile_sources(
    pipeline: EventPipeline, events: pd.DataFrame, progress: Progress
) -> list[SiteSources]:
    """Years without a usable scene are left out, and so are events that have none."""
    tiles, imagery = pipeline.events.tiles, pipeline.data
    assert tiles
    assert imagery
    sites = [
        {
            "name": event["event"],
            "images": tiles.images and [tiles.images],
            "area": {key: event[key] for key in ("longitude", "latitude")}
            | {"size_km": tiles.size_km},
            "periods": [event["year"] + later for later in range(1, tiles.years + 1)],
        }
        for event in events.to_dict("records")
    ]
    composite = imagery.composite.model_dump() | {"skip_empty": True}
    data = Data.model_validate(imagery.model_dump() | {"sites": sites, "composite": composite})
    finder, sources = SourceFinder(data, pipeline.folder), []
    for site in progress.track("Finding scenes", data.sites, len(sites)):
        with suppress(NoScenesError):
            sources.append(finder.find(site))
    if not sources:
        finder.find(data.sites[0])  # says why
    if lacking := len(sites) - len(sources):
        progress.note(f"{lacking:,} of {len(sites):,} events have no usable scene, and get no tile")
    return sources


def _with_cubes(events: pd.DataFrame, staged: list[StagedCube]) -> pd.DataFrame:
    tiles = []
    for one in staged:
        years = [str(date)[:4] for date in one.cube.dates if date not in one.empty_dates]
        tiles.append((one.cube.site, f"cubes/{one.cube.site}.zarr", " ".join(years)))
    return pd.DataFrame(tiles, columns=["event", "cube", "years"]).merge(events, on="event")
