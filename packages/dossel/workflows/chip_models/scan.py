"""Scans whole sites with a chip model, for a grid of scores and heat maps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pandas as pd
from affine import Affine

from dossel.config.schema import Chips, Pipeline
from dossel.cube.grid import Box, Grid
from dossel.cube.store.layout import Cube
from dossel.errors import InputError, listing
from dossel.events.chips import chip_shape
from dossel.inference.chips import HEAT_SIDE, region_positions
from dossel.inference.cog import share_writer
from dossel.inference.scan import Scanned, Scanner, Strip, strips
from dossel.models.chips.card import ChipCard
from dossel.models.folder import load_network
from dossel.report.scans import write_scan_report
from dossel.sampling.survey import Survey
from dossel.tables import append_rows
from dossel.training.device import repeatable
from dossel.workflows.chip_models.findings import describe, with_predictions
from dossel.workflows.chip_models.predict import check_units
from dossel.workflows.chip_models.scoring import scorer_of
from dossel.workflows.chip_models.table import check_extent
from dossel.workflows.common.results import PREDICTIONS
from dossel.workflows.common.stages import Conclusion, Setting
from dossel.workflows.common.workspace import open_workspace
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.site_models.sites import check_inputs, survey_sites


def scan(
    model: Path,
    card: ChipCard,
    pipeline: Pipeline,
    setting: Setting,
) -> Conclusion:
    hired, progress = setting.workers, setting.progress
    plan, size = card.architecture, chip_size(pipeline, card)
    if not plan.encoder or {"features", "area"} & set(plan.inputs):
        raise InputError(
            f"The model reads {listing(plan.inputs)}, and a scan has only imagery and places. "
            "Give a table of chips instead."
        )
    check_extent(card, 1000 * size.size_km, "chips.size_km")
    check_inputs(pipeline, card.bands, "The model")
    regions = {
        site.name: region_number(site.name, site.region, card) for site in pipeline.data.sites
    }
    sources = find_all_sources(pipeline, progress, only=card.bands)
    shapes = {site.name: chip_shape(site.name, site.grid, size) for site in sources}
    for site in sources:
        if site.sample_dates > plan.dates > 1:
            raise InputError(
                f"Site {site.name} has {site.sample_dates} dates, and the model learnt from "
                f"{plan.dates}. Give fewer, or take two at a time with `data.pairs: consecutive`."
            )
    with open_workspace(setting.home) as workspace:
        workspace.refuse_run()
        workspace.check_clear(sources)
        new = stage_cubes(sources, workspace.home, hired.unless_embedded(), progress)
        cubes = [one.cube for one in new]
        for survey in survey_sites(sources, cubes, card.bands, progress):
            check_site_units(card, survey)
        views = {name: view for cube in cubes for name, view in _views(cube, plan.dates)}
        work = {
            name: list(strips(cube, times, shapes[cube.site], regions[cube.site]))
            for name, (cube, times) in views.items()
        }
        flat = [strip for some in work.values() for strip in some]
        scanner = Scanner(scorer_of(load_network(model), card, hired), card)
        with (
            repeatable(threads=1),
            closing(hired.for_networks(progress)(scanner, flat)) as results,
            closing(progress.track("Scanning", results, len(flat))) as scanned,
        ):
            counts = {
                name: _write(workspace.staged, name, some, scanned, card)
                for name, some in work.items()
            }
            next(scanned, None)  # ends the stage
        facts = describe(card) | {"Chips": f"{size.size_km:.3g} km a side", "Ran on": str(hired)}
        write_scan_report(workspace.staged, pipeline.name, card.classes, views, counts, facts)
        publish_cubes(new)
        workspace.publish("maps")
    maps = {name: f"scores/{name}.tif" for name in views}
    return Conclusion({}, {}, maps=maps, has_predictions=any(map(any, counts.values())))


def check_site_units(card: ChipCard, survey: Survey) -> None:
    eight_bit = all((band.dtype, band.scale) == ("uint8", 1) for band in survey.bands)
    if len(values := survey.sample.values):
        check_units(card, values.astype(np.uint8) if eight_bit else values, f"Site {survey.site}")


def chip_size(pipeline: Pipeline, card: ChipCard) -> Chips:
    if pipeline.chips.changed("size_km") or not card.metres:
        return pipeline.chips
    return Chips(size_km=card.metres / 1000)


def region_number(site: str, region: str | None, card: ChipCard) -> int:
    position = int(region_positions(card, [region or ""])[0])
    if card.regions and position < 0:
        raise InputError(
            f"Site {site} has the region {region}, and the model knows {listing(card.regions)}. "
            "Give it one of those."
        )
    return max(position, 0)


def _views(cube: Cube, dates: int) -> Iterator[tuple[str, tuple[Cube, range]]]:
    """A model of single images scans each date, and one of series takes the dates together."""
    if dates > 1 or len(cube.times) == 1:
        yield from ((sample.name, (sample, sample.times)) for sample in cube.samples())
    else:
        for time in cube.times:
            yield f"{cube.site}/{cube.dates[time] or time + 1}", (cube, range(time, time + 1))


def _write(
    folder: Path, name: str, work: Sequence[Strip], results: Iterator[Scanned], card: ChipCard
) -> list[int]:
    """Return how many chips got each class."""
    cube, last, (height, width) = work[0].cube, work[-1].cells, work[0].shape
    coarse = Grid(
        cube.grid.crs, cube.grid.transform @ Affine.scale(width, height), last.bottom, last.right
    )
    fine = Grid(
        coarse.crs,
        coarse.transform @ Affine.scale(1 / HEAT_SIDE),
        *(HEAT_SIDE * n for n in coarse.box.shape),
    )
    counts = np.zeros(len(card.classes), np.int64)
    with ExitStack() as stack:
        scores = stack.enter_context(
            share_writer(folder / "scores" / f"{name}.tif", coarse, card.classes)
        )
        if card.has_heat:
            heat = stack.enter_context(
                share_writer(folder / "heat" / f"{name}.tif", fine, card.classes)
            )
        for strip in work:
            scanned, cells = next(results), strip.cells
            scores(cells, scanned.shares)
            if card.has_heat:
                heat(Box(*(HEAT_SIDE * n for n in cells)), scanned.heat)
            shares = scanned.shares.reshape(len(card.classes), -1).T
            rows, columns = np.indices(cells.shape).reshape(2, -1)
            table = pd.DataFrame(
                {
                    "site": cube.site,
                    "date": cube.all_dates[strip.times[-1]],
                    "row": rows + cells.top,
                    "column": columns + cells.left,
                    "latitude": scanned.places[:, 0],
                    "longitude": scanned.places[:, 1],
                }
            )
            seen = ~np.isnan(shares[:, 0])
            append_rows(folder / PREDICTIONS, with_predictions(table[seen], shares[seen], card))
            counts += card.decide(shares[seen]).sum(axis=0)
    return list(counts.tolist())
