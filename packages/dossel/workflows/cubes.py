"""Brings the cubes of a pipeline's sites up to date."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from operator import call
from pathlib import Path
from typing import Any

from dossel.config.loading import PipelineSource, load_sites
from dossel.config.schema import Pipeline
from dossel.cube.build import Piece, plan_pieces, what_went_in
from dossel.cube.labels.sources import LabelSet
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.sources import DateSources, SiteSources, SourceFinder
from dossel.cube.store.folders import Folder, Place, open_folder, storage_faults
from dossel.cube.store.layout import Cube, date_part, label_part
from dossel.cube.store.staging import Update, marker, publish, start_update
from dossel.errors import InputError, listing
from dossel.parallel import Spread, Threads
from dossel.progress import Progress
from dossel.workflows.common.compute import Workers, hire_workers, with_workers
from dossel.workflows.common.workspace import PRIVATE, open_workspace

MOST_PICTURES = 48


def build_cubes(
    pipeline: PipelineSource,
    out: Place,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> list[Path | str]:
    """Write `out/cubes/<site>.zarr` for each site, and return their paths. `out` may be on S3.

    Labels go in where the pipeline has both labels and classes. Dates and labels that are up to
    date are kept. `out/previews` gets a picture of each cube.
    """
    pipeline = load_sites(pipeline, with_workers(overrides, workers))
    folder, shown = open_folder(out), Progress(show=progress)
    sources = find_all_sources(pipeline, shown)
    with ExitStack() as stack:
        hired = stack.enter_context(
            hire_workers(pipeline.compute, address, folder, need_gpus=False)
        )
        stack.enter_context(open_workspace(folder)).check_clear(sources)
        staged = stage_cubes(sources, folder, hired, shown)
        draw_cubes(staged, folder, hired, shown)
        return publish_cubes(staged)


def find_all_sources(
    pipeline: Pipeline, progress: Progress | None = None, only: Sequence[str] | None = None
) -> list[SiteSources]:
    finder, sites = SourceFinder(pipeline.data, pipeline.folder, only), pipeline.data.sites
    shown = progress or Progress(show=False)
    found = [finder.find(site) for site in shown.track("Finding inputs", sites, len(sites))]
    if unused := finder.unused_offsets:
        raise InputError(
            f"data.scene_offsets: {listing(unused)} names no scene or collection in use. Remove "
            "it, or copy the name from `dossel cube build --dry-run`."
        )
    return found


@dataclass(frozen=True)
class StagedCube:
    update: Update
    notes: dict[str, dict[str, Any]]
    """What went into each new part."""

    @property
    def cube(self) -> Cube:
        return self.update.cube

    @property
    def empty_dates(self) -> list[str | None]:
        """Those to which no scene gave a clear pixel."""
        parts = (self.update.before or {}).get("parts", {}) | self.notes
        return [day for t, day in enumerate(self.cube.dates) if not parts[date_part(t)]["sources"]]


@dataclass(frozen=True)
class _Job:
    """One part of one cube that is to be built."""

    site: SiteSources
    update: Update
    time: int | None
    sources: DateSources | LabelSet


def stage_cubes(
    sources: Sequence[SiteSources], out: Folder, workers: Workers, progress: Progress
) -> list[StagedCube]:
    """Write what the published cubes lack, out of sight. The result can be read at once."""

    def start(site: SiteSources) -> Update:
        cube = site.cube(out / "cubes" / f"{site.name}.zarr")
        return start_update(cube, out / PRIVATE / "cubes" / site.name)

    updates = list(progress.track("Checking cubes", Threads()(start, sources), len(sources)))
    dates, labels = [], []
    for site, update in zip(sources, updates, strict=True):
        new = update.cube.staged
        dates += [_Job(site, update, t, s) for t, s in enumerate(site.dates) if date_part(t) in new]
        labels += [_Job(site, update, t, s) for t, s in site.labels.items() if label_part(t) in new]
    if kept := sum(len(site.dates) for site in sources) - len(dates):
        progress.note(f"Reusing {kept} of {kept + len(dates)} dates in the cubes")

    staged = {site.name: StagedCube(u, {}) for site, u in zip(sources, updates, strict=True)}
    if dates or labels:
        files = (file for site in sources for file in site.local_files)
        workers = workers.reading(files, progress)
    if dates:
        waiting = any(scenes.remote for scenes in filter(None, map(_scenes, dates)))
        spread = workers.for_blocks(progress, waiting=waiting)
        _build("Building cubes", _screened(dates, spread, progress), spread, progress, staged)
    if labels:  # after the imagery, which dNBR reads
        spread = workers.for_blocks(progress)
        measured = list(Threads()(_measured, labels))
        _build("Drawing labels", measured, spread, progress, staged)
    for name, one in staged.items():
        if empty := one.empty_dates:
            progress.note(f"Site {name}: no scene has a clear pixel for {listing(empty)}")
    return list(staged.values())


def publish_cubes(staged: Sequence[StagedCube]) -> list[Path | str]:
    for one in staged:
        publish(one.update, one.notes)
    return [one.cube.folder.location for one in staged]


def _scenes(job: _Job) -> SceneDate | None:
    imagery = job.sources.imagery if isinstance(job.sources, DateSources) else None
    return imagery if isinstance(imagery, SceneDate) else None


def _screened(jobs: Sequence[_Job], spread: Spread, progress: Progress) -> list[_Job]:
    checks = [s.checks(job.site.grid) if (s := _scenes(job)) else [] for job in jobs]
    results = iter(list(_tracked("Checking scenes", call, list(chain(*checks)), spread, progress)))
    screened = []
    for job, own in zip(jobs, checks, strict=True):
        if (scenes := _scenes(job)) and isinstance(job.sources, DateSources):
            scenes = scenes.checked(list(islice(results, len(own))))
            _report_refusals(job, scenes, progress)
            job = replace(job, sources=replace(job.sources, imagery=scenes))
        screened.append(job)
    return screened


def _report_refusals(job: _Job, scenes: SceneDate, progress: Progress) -> None:
    if not scenes.refused:
        return
    when = f"Site {job.site.name}, {job.update.cube.all_dates[job.time or 0]}"
    reasons = ", ".join(f"{one.reader.scene.name} ({one.refusal})" for one in scenes.refused[:10])
    if not (scenes.tiers or scenes.settings.skip_empty):
        raise InputError(
            f"{when}: no scene passes the checks: {reasons}. Ease data.composite.max_cloud or "
            "min_ndvi, or accept an empty date with data.composite.skip_empty."
        )
    progress.note(f"{when}: {len(scenes.refused)} scenes are left out: {reasons}")


def _measured(job: _Job) -> _Job:
    assert isinstance(job.sources, LabelSet)
    return replace(job, sources=job.sources.measured(replace(job.update.cube, pair=job.time)))


def _build(
    title: str,
    jobs: Sequence[_Job],
    spread: Spread,
    progress: Progress,
    staged: Mapping[str, StagedCube],
) -> None:
    plans = [plan_pieces(job.update.cube, job.time, job.sources, job.site.outline) for job in jobs]
    missing = [
        piece
        for job, pieces in zip(jobs, plans, strict=True)
        for piece in pieces
        if marker(piece.cube, piece.part, piece.box) not in job.update.written
    ]
    if done := sum(map(len, plans)) - len(missing):
        progress.note(f"{title}: resuming after {done} of {done + len(missing)} pieces")
    list(_tracked(title, Piece.write, missing, spread, progress))
    for job, pieces in zip(jobs, plans, strict=True):
        staged[job.site.name].notes[pieces[0].part] = what_went_in(job.sources, pieces)
        if isinstance(job.sources, LabelSet) and job.sources.follows_imagery:
            progress.note(f"{replace(job.update.cube, pair=job.time).name}: {job.sources}")


def _tracked[T, R](
    title: str, work: Callable[[T], R], items: Sequence[T], spread: Spread, progress: Progress
) -> Iterator[R]:
    if items:
        with closing(spread(work, items)) as results:
            yield from progress.track(title, results, len(items))


def draw_cubes(
    staged: Sequence[StagedCube], out: Folder, workers: Workers, progress: Progress
) -> None:
    """Show the first of the cubes that have changed."""
    samples = [sample for one in staged if one.update.needed for sample in one.cube.samples()]
    if not samples:
        return
    from dossel.report.cubes import cube_picture, glimpse, glimpse_parts

    parts = [glimpse_parts(sample) for sample in samples[:MOST_PICTURES]]
    glimpses = _tracked(
        "Picturing", glimpse, list(chain(*parts)), workers.for_blocks(progress), progress
    )
    for sample, own in zip(samples, parts, strict=False):
        summary, picture = cube_picture(sample, islice(glimpses, len(own)))
        progress.note(summary)
        with storage_faults("write to", out):
            out.write(f"previews/{sample.name}.jpg", picture.content)
    next(glimpses, None)  # ends the stage
    which = f"the first {len(parts)} of {len(samples)}" if len(samples) > len(parts) else "them"
    progress.note(f"Pictures of {which}: {out / 'previews'}")
