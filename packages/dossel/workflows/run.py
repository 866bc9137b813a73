"""The main job: from files to a trained model, maps, scores and a report."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from dossel.config.chips import ChipPipeline
from dossel.config.loading import PipelineSource, load_pipeline
from dossel.config.schema import Pipeline
from dossel.cube.store.folders import DiskFolder
from dossel.errors import InputError
from dossel.models.folder import save_model
from dossel.models.registry import Fitted
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.sampling.plan import class_pixels
from dossel.sampling.splits import Split
from dossel.sampling.survey import Survey
from dossel.training.checkpoint import Checkpoint, Epoch
from dossel.training.device import choose_device
from dossel.training.feed import WindowFeed
from dossel.training.pixels import fit_to_pixels
from dossel.training.team import Team
from dossel.workflows.attempt import Attempt, open_attempt, training_fact
from dossel.workflows.cautions import label_cautions, seen_cautions
from dossel.workflows.chip_models.run import run_chips
from dossel.workflows.compute import hire_workers, with_workers
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.mapping import SiteToMap, map_sites
from dossel.workflows.modelling import first_weights, settle_model
from dossel.workflows.pretrain import pretrain
from dossel.workflows.results import Results, data_fingerprint, write_findings
from dossel.workflows.sites import SiteRegions, find_regions, survey_sites
from dossel.workflows.study import Study, check_trainable, design_study
from dossel.workflows.workspace import open_workspace

_GROUND = {
    Split.TRAIN: "Training",
    Split.VAL: "Validation",
    Split.TEST: "Test",
    Split.CUT: "Cut, shared",
}


def run(
    pipeline: PipelineSource,
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Mapping[str, Any] | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> Results:
    """Build cubes or chips, train, predict the test data, score, report, and log to MLflow.

    Results go to `out`, by default `runs/<name>`. If an earlier call with the same data and
    settings was cut short, training carries on from its last epoch. Raises `InputError` for a
    fault in the input, and earlier results are then as they were.
    """
    pipeline, shown = (
        load_pipeline(pipeline, with_workers(overrides, workers)),
        Progress(show=progress),
    )
    folder = Path("runs", pipeline.name) if out is None else os.fspath(out)
    if isinstance(pipeline, ChipPipeline):
        return run_chips(pipeline, folder, address, shown)
    if pipeline.task == "pretraining":
        return pretrain(pipeline, folder, address, shown)
    if pipeline.task != "segmentation":
        raise InputError(
            f"task is {pipeline.task}, which trains on data.table, not on data.sites. "
            "`dossel chips` cuts sites into a table of chips."
        )
    return _segment(pipeline, folder, address, shown)


def _segment(pipeline: Pipeline, out: Path | str, address: str | None, shown: Progress) -> Results:
    pipeline, start = settle_model(pipeline)
    sources = find_all_sources(pipeline, shown)
    regions = find_regions(pipeline, sources)
    with hire_workers(pipeline.compute, address) as hired:
        check_trainable(pipeline, sources, hired.count, start)
        first = first_weights(pipeline, sources[0].sample_dates, start)
        with open_workspace(out) as workspace:
            workspace.check_clear(sources)
            if start and start.folder.resolve() == (workspace.out / "model").resolve():
                raise InputError(
                    f"{start.folder} is trained further, and would be lost. Give another --out."
                )
            new = stage_cubes(sources, DiskFolder(workspace.out), hired.unless_embedded(), shown)
            cubes = [one.cube for one in new]
            surveys = survey_sites(sources, cubes, pipeline.inputs, shown)
            study = design_study(pipeline, sources, surveys, start)

            with open_attempt(
                pipeline, workspace, hired, data_fingerprint(cubes), first
            ) as attempt:
                started = time.monotonic()
                checkpoint = _fit(study, attempt, shown)
                seconds = sum(e.seconds for e in checkpoint.history) or time.monotonic() - started
                staged = workspace.staged
                save_model(staged / "model", study.card, checkpoint.best_weights)

                sites = _held_out_sites(pipeline, surveys, study, regions)
                outcome = map_sites(staged / "model", sites, pipeline.map, staged, hired, shown)
                outcome.seconds["training"] = round(seconds, 1)
                outcome.notes += _notes(study) + label_cautions(sources)
                if start:
                    outcome.notes += seen_cautions(
                        [s.survey for s in sites if s.written], start.card
                    )
                facts = _facts(pipeline, study, checkpoint.history) | attempt.facts
                pictures = write_findings(
                    staged, pipeline, staged / "model", outcome, facts, shown, checkpoint.history
                )
                attempt.log_results(outcome.metrics, pictures)
                publish_cubes(new)
                workspace.publish("maps")
    model, tracked = workspace.out / "model", attempt.tracked
    return Results.of(workspace.out, model, outcome, tracked.run_id, tracked.how_to_view)


def _fit(study: Study, attempt: Attempt, progress: Progress) -> Checkpoint:
    recipe, task, plan = study.recipe, study.task, study.plan
    if not isinstance(model := recipe.architecture.build(), Fitted):
        return attempt.train(recipe, task, plan, progress)
    progress.note(f"Fitting {study.card.architecture.name}")
    feed = WindowFeed(plan, range(1), Team(), choose_device(False), Threads(), cache_bytes=0)
    with closing(feed):
        fit_to_pixels(model, recipe, task, feed, study.sampled_pixels)
    return Checkpoint([], {}, {}, model.state_dict())


def _held_out_sites(
    pipeline: Pipeline, surveys: Sequence[Survey], study: Study, regions: SiteRegions
) -> list[SiteToMap]:
    """Sites with test ground, whose maps are kept, and then those with only validation ground."""
    sites, tags = [], {site.name: site.region for site in pipeline.data.sites}
    for survey in surveys:
        table = study.splits[survey.site]
        scored = [s for s in (Split.TEST, Split.VAL) if class_pixels(survey, table, s).any()]
        # A pair without labels is mapped too, where its site is tested.
        written = Split.TEST in (scored if survey.cube.labelled else table)
        if scored or written:
            sites.append(
                SiteToMap(survey, table, scored, written, tags[survey.site], regions[survey.site])
            )
    return sorted(sites, key=lambda site: not site.written)


def _notes(study: Study) -> list[str]:
    notes = []
    if not any(study.pixels[Split.TEST]):
        notes.append("No site is a test site, so there are no test scores and no maps.")
    validated = zip(study.card.classes, study.pixels[Split.VAL], strict=True)
    if absent := [name for name, pixels in validated if not pixels]:
        notes.append(
            f"Validation ground has no {', '.join(absent)}, so the last epoch's weights were kept."
        )
    return notes


def _facts(pipeline: Pipeline, study: Study, history: list[Epoch]) -> dict[str, str]:
    train = pipeline.train
    facts = {"Started from": train.start_from} if train.start_from else {}
    facts |= training_fact(
        study.recipe, history, f"windows of {study.plan.window} px; {train.loss} loss"
    )
    for split, title in _GROUND.items():
        if total := sum(pixels := study.pixels[split]):
            shares = (
                f"{name} {count / total:.1%}"
                for name, count in zip(study.card.classes, pixels, strict=True)
            )
            facts[f"{title} ground"] = f"{total:,} labelled pixels: {', '.join(shares)}"
    left_out = f"{study.left_out:,} pixels without valid imagery or without a label"
    return facts | {"Left out": left_out}
