"""Cuts the sites of a pipeline into chips."""

import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from dossel.config.loading import PipelineSource, load_sites
from dossel.cube.store.folders import DiskFolder
from dossel.errors import InputError
from dossel.events.chips import ChipBlock, chip_blocks, chip_shape
from dossel.progress import Progress
from dossel.report.examples import chip_picture
from dossel.tables import append_rows
from dossel.workflows.common.compute import hire_workers, with_workers
from dossel.workflows.common.workspace import disk_folder, open_workspace
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes


def cut_chips(
    pipeline: PipelineSource,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Path:
    """Build the cubes, write each date's clear chips as GeoTIFFs, and return `out/chips.csv`."""
    pipeline, shown = (
        load_sites(pipeline, with_workers(overrides, workers)),
        Progress(show=progress),
    )
    sources, settings = find_all_sources(pipeline, shown), pipeline.chips
    for site in sources:
        chip_shape(site.name, site.grid, settings)
    with (
        hire_workers(pipeline.compute, address, disk_folder(out), need_gpus=False) as hired,
        open_workspace(out) as workspace,
    ):
        workspace.check_clear(sources)
        new, staged = (
            stage_cubes(sources, DiskFolder(workspace.out), hired, shown),
            workspace.staged,
        )
        blocks = [block for one in new for block in chip_blocks(one.cube, settings, staged)]
        with closing(hired.for_blocks(shown)(ChipBlock.cut, blocks)) as cut:
            rows = pd.DataFrame(
                row for some in shown.track("Cutting chips", cut, len(blocks)) for row in some
            )
        kept = rows[rows["image"].notna()]
        if kept.empty:
            best = rows.iloc[int((rows["cloud"] + rows["gap"]).argmin())]
            raise InputError(
                f"None of {len(rows):,} chips is clear enough. The best has {best['cloud']:.1f}% "
                f"cloud and a gap of {best['gap']:.1f}%. Raise chips.max_cloud or chips.max_gap."
            )
        append_rows(staged / "chips.csv", kept.sort_values(["site", "date", "row", "column"]))
        bands = {one.cube.site: one.cube.bands for one in new}
        (staged / "chips.jpg").write_bytes(chip_picture(rows, staged, bands).content)
        publish_cubes(new)
        workspace.publish("chips")
    shown.note(f"Kept {len(kept):,} of {len(rows):,} chips. Picture: {workspace.out / 'chips.jpg'}")
    return workspace.out / "chips.csv"
