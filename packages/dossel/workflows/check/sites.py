"""Takes a pipeline's sites through a run's own steps, up to where training would start."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from dossel.config.schema import Pipeline
from dossel.cube.ground import aligned_box, area_mask, grid_name, place_name
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.sources import SiteSources
from dossel.cube.store.folders import Folder
from dossel.cube.store.layout import Cube
from dossel.errors import InputError, listing
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.check import Inspection, site_pictures
from dossel.report.drawing import Picture
from dossel.sampling.normalisation import Normalisation
from dossel.sampling.splits import Split
from dossel.sampling.survey import Survey
from dossel.workflows.check.sample import SiteSample, sample_sites
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.idle import load_for_run
from dossel.workflows.cubes import StagedCube, find_all_sources, stage_cubes
from dossel.workflows.site_models.cautions import cautions, label_cautions
from dossel.workflows.site_models.ground import (
    DealtGround,
    check_labelled,
    class_shares,
    ground_facts,
    ground_notes,
)
from dossel.workflows.site_models.sites import check_inputs, find_regions, survey_sites

if TYPE_CHECKING:
    from dossel.workflows.site_models.study import Study

MOST_PICTURED = 8
_QUIET = Progress(show=False)

type _Deal = Callable[[Sequence[SiteSources], Sequence[Survey]], DealtGround | Study]


@dataclass(frozen=True)
class _Built:
    sites: list[SiteSample]
    cubes: list[StagedCube]
    surveys: list[Survey]
    ground: "DealtGround | Study | None"


def look_at_sites(
    pipeline: Pipeline, home: Folder, scratch: Folder, whole: bool, progress: Progress
) -> Inspection:
    sources = find_all_sources(pipeline, _QUIET)
    regions = find_regions(pipeline, sources)
    trains = pipeline.task == "segmentation" and any(site.labels for site in pipeline.data.sites)
    deal: _Deal | None = None
    if trains:
        check_labelled(pipeline, sources)
        check_inputs(pipeline, pipeline.inputs, "The model")
        deal = partial(DealtGround.of, pipeline)
    if trains and (pipeline.model.changed() or pipeline.train.changed()):
        pipeline, deal = _settled(pipeline, sources, home)
    elif pipeline.task == "pretraining":
        _check_pretraining(pipeline, home)

    build = partial(_build, pipeline, deal, progress)
    sites = sample_sites(sources, scratch, whole=whole)
    try:
        built = build(sites, scratch / "sample")
    except InputError as error:
        if _share_read(sites) == 1:
            raise
        progress.note(f"In a sample of the ground: {error}\nAll of it is read now, to be sure.")
        built = build(sample_sites(sources, scratch, whole=True), scratch / "whole")

    ground, classes = built.ground, list(sources[0].classes)
    facts = {"Sites": f"{len(sources):,}", "Inputs": listing(pipeline.inputs, 20)}
    named = {name for found in regions.values() for name in found}
    if named := named | {site.region for site in pipeline.data.sites if site.region}:
        facts["Regions"] = listing(sorted(named))
    facts |= ground_facts(ground.pixels, classes) if ground else {}
    described = Threads()(partial(_described, built), range(len(sources)))
    return Inspection(
        facts,
        {site.name: rows for site, rows in zip(sources, described, strict=True)},
        {
            split.key: dict(zip(classes, pixels, strict=True))
            for split, pixels in (ground.pixels.items() if ground else ())
        },
        _share_read(built.sites),
        _notes(pipeline, built),
        _pictures(built),
    )


def _settled(
    pipeline: Pipeline, sources: Sequence[SiteSources], home: Folder
) -> tuple[Pipeline, _Deal]:
    """The checks of `model` and `train`. They bring torch, and the defaults need none."""
    from dossel.workflows.site_models.modelling import architecture_of, settle_model
    from dossel.workflows.site_models.study import check_trainable, design_study

    pipeline, start = settle_model(pipeline, home)
    check_trainable(pipeline, sources, pipeline.compute.workers or 1, start)
    if not start:
        architecture_of(pipeline, sources[0].sample_dates).build()
    return pipeline, partial(design_study, pipeline, start=start)


def _check_pretraining(pipeline: Pipeline, home: Folder) -> None:
    from dossel.workflows.common.stages import Setting
    from dossel.workflows.site_models.pretrain import examine_for_pretraining

    offline = load_for_run(pipeline, {"model.pretrained": False})
    assert isinstance(offline, Pipeline)
    workers = Workers(pipeline.compute.workers or 1, False, pipeline.compute)
    examine_for_pretraining(offline, Setting(home, workers, _QUIET))


def _build(
    pipeline: Pipeline,
    deal: _Deal | None,
    progress: Progress,
    sites: list[SiteSample],
    folder: Folder,
) -> _Built:
    staged = stage_cubes(sites, folder, Workers(1, False, pipeline.compute), progress)
    cubes = [one.cube for one in staged]
    bands = pipeline.inputs if deal else pipeline.data.bands
    surveys = survey_sites(sites, cubes, bands, progress)
    return _Built(sites, staged, surveys, deal(sites, surveys) if deal else None)


def _share_read(sites: Sequence[SiteSample]) -> float:
    sizes = [math.prod(site.grid.box.shape) for site in sites]
    return sum(size * site.share for size, site in zip(sizes, sites, strict=True)) / sum(sizes)


def _described(built: _Built, position: int) -> dict[str, str]:
    site, cube = built.sites[position], built.cubes[position].cube
    rows = {"Grid": grid_name(site.grid), "Place": place_name(site.grid)}
    files = [f for d in site.dates if not isinstance(d.imagery, SceneDate) for f in d.imagery.files]
    files += [file for labels in site.labels.values() for file in labels.rasters]
    if moved := [file.path.name for file in files if not aligned_box(file.grid, site.grid)]:
        rows["Resampled"] = listing(list(dict.fromkeys(moved)), 3)
    inside = (
        sum(int(area_mask(site.outline, site.grid.part(box)).sum()) for box in site.blocks) or 1
    )
    for time, day in enumerate(cube.dates):
        rows[day or f"Date {time + 1}"] = _date_described(site, cube, time, inside)
    own = [one for one in built.surveys if one.site == site.name and one.cube.labelled]
    for survey in own:
        counts = survey.counts.sum(axis=(0, 1), dtype=np.int64).tolist()
        title = f"Labels to {survey.cube.dates[-1]}" if cube.paired else "Labels"
        shares = class_shares(counts, cube.classes)
        rows[title] = f"{sum(counts) / inside:.1%} of the ground: {shares}"
    if built.ground:
        weights = np.sum([survey.counts.sum(axis=2, dtype=np.int64) for survey in own], axis=0)
        dealt = np.bincount(built.ground.splits[site.name].ravel(), weights.ravel(), len(Split))
        named = (f"{split.key} {dealt[split] / dealt.sum():.0%}" for split in Split if dealt[split])
        rows["Split"] = ", ".join(named)
    return rows


def _date_described(site: SiteSample, cube: Cube, time: int, inside: int) -> str:
    def count(layer: str) -> int:
        return sum(int(np.count_nonzero(cube.read_date(box, layer, time))) for box in site.blocks)

    imagery, valid = site.dates[time].imagery, f"{count('valid') / inside:.1%} valid"
    if not isinstance(imagery, SceneDate):
        first, others = imagery.files[0].path, len(imagery.files) - 1
        name = "/".join(str(first).split("/")[-2:])
        return f"{valid}; {name}" + f" and {others} more" * bool(others)
    cloud = (count("observed") - count("clear")) / inside
    scenes = listing([scene.name for scene in imagery.scenes], 2)
    return f"{valid}, {cloud:.1%} cloud or shadow; {scenes}"


def _notes(pipeline: Pipeline, built: _Built) -> list[str]:
    notes = label_cautions(built.sites)
    if (share := _share_read(built.sites)) < 1:
        notes.append(
            f"A sample of {share:.0%} of the ground was read. Counts and shares are the sample's, "
            "and a run deals its plots anew. --whole reads all."
        )
    if not built.ground:
        unlabelled = "With no labels to learn, this serves `cube build` and `predict`, not `run`."
        return notes + [unlabelled] * (pipeline.task != "pretraining")
    pixels, splits, classes = built.ground.pixels, built.ground.splits, list(built.sites[0].classes)
    tested = [one for one in built.surveys if one.counts.any() and Split.TEST in splits[one.site]]
    notes += ground_notes(pixels, classes)
    notes += cautions(tested, Normalisation.physical(len(pipeline.inputs))) if tested else []
    if commonest := int(np.argmax(pixels[Split.TRAIN])):
        notes.append(
            f"The first class is the background, but "
            f"{classes[commonest]} is commoner. Check the values in data.classes."
        )
    if not pipeline.data.sensor:
        notes.append("Cloud is not detected in plain rasters. Look for it in the pictures.")
    return notes


def _pictures(built: _Built) -> dict[str, Picture]:
    imaged = [survey for survey in built.surveys if survey.imaged.any()] or built.surveys
    chosen = np.unique(np.linspace(0, len(imaged) - 1, MOST_PICTURED).round().astype(int))
    blocks = {site.name: site.blocks for site in built.sites}
    splits = built.ground.splits if built.ground else {}
    pictures: dict[str, Picture] = {}
    for survey in (imaged[position] for position in chosen):
        pictures |= site_pictures(survey, blocks[survey.site], splits.get(survey.site))
    return pictures
