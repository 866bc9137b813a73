"""Brings the cubes of a pipeline's sites up to date."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dossel.config.loading import PipelineSource, load_pipeline
from dossel.config.schema import Pipeline
from dossel.cube import build
from dossel.cube.sources import SiteSources, find_sources
from dossel.cube.store import Cube, load_cube
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.workflows.workspace import Workspace, open_workspace


def build_cubes(
    pipeline: PipelineSource,
    out: str | os.PathLike[str],
    *,
    overrides: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> list[Path]:
    """Write `out/cubes/<site>.zarr` for each site, and return their paths.

    Labels go in where the pipeline has both labels and classes. Cubes that are up to date are kept.
    """
    sources = find_all_sources(load_pipeline(pipeline, overrides))
    with open_workspace(out) as workspace:
        return workspace.publish_cubes(prepare_cubes(sources, workspace, Progress(show=progress)))


def find_all_sources(pipeline: Pipeline, only: Sequence[str] | None = None) -> list[SiteSources]:
    return [
        find_sources(site, pipeline.data, pipeline.folder, only) for site in pipeline.data.sites
    ]


def prepare_cubes(
    sources: Sequence[SiteSources], workspace: Workspace, progress: Progress
) -> list[Cube]:
    """Reuse the published cube where it is up to date, and stage a new one where it is not."""
    workspace.check_clear(sources)
    cubes, unfinished = {}, []
    fingerprints = progress.track(
        "Checking inputs", Threads()(SiteSources.fingerprint, sources), len(sources)
    )
    for fingerprint, site in zip(fingerprints, sources, strict=True):
        if cube := _up_to_date(site.name, fingerprint, workspace):
            cubes[site.name] = cube
        else:
            unfinished.append((site, build.start_cube(site, fingerprint, workspace.staged_cubes)))
    if cubes:
        progress.note(f"Reusing {len(cubes)} of {len(sources)} cubes")
    if pieces := [piece for site, cube in unfinished for piece in build.missing_pieces(site, cube)]:
        list(progress.track("Building cubes", Threads()(build.write_piece, pieces), len(pieces)))
    cubes |= {site.name: build.finish_cube(site, cube) for site, cube in unfinished}
    return [cubes[site.name] for site in sources]


def _up_to_date(site: str, fingerprint: str, workspace: Workspace) -> Cube | None:
    published = workspace.cube_path(site)
    for path in published, workspace.staged_cubes / published.name:
        with suppress(InputError):
            if (cube := load_cube(path)).fingerprint == fingerprint:
                return cube
    return None
