"""The main job: from files to a trained model, maps, scores and a report."""

import hashlib
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dossel.config.loading import PipelineSource, load_pipeline, write_pipeline
from dossel.config.schema import Pipeline
from dossel.cube.store.folders import DiskFolder
from dossel.errors import InputError
from dossel.fingerprints import fingerprint
from dossel.inference.results import MAP_FOLDERS
from dossel.models.folder import save_model
from dossel.progress import Progress
from dossel.report.drawing import Picture
from dossel.sampling.plan import class_pixels
from dossel.sampling.splits import Split
from dossel.sampling.survey import Survey
from dossel.tracking.names import flat_metrics
from dossel.tracking.run import TrackedRun
from dossel.training.checkpoint import Epoch, best_epoch
from dossel.workflows.cautions import label_cautions, seen_cautions
from dossel.workflows.compute import hire_workers, with_workers
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.fitting import FIRST_WEIGHTS, fit
from dossel.workflows.mapping import SiteToMap, map_sites
from dossel.workflows.modelling import first_weights, settle_model
from dossel.workflows.results import Results, data_fingerprint, write_findings
from dossel.workflows.sites import SiteRegions, find_regions, survey_sites
from dossel.workflows.study import Study, check_trainable, design_study
from dossel.workflows.workspace import Workspace, open_workspace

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
    """Build the cubes, train, map the test sites, score, report, and log it all to MLflow.

    Results go to `out`, by default `runs/<name>`. If an earlier call with the same data and
    settings was cut short, training carries on from its last epoch. Raises `InputError` for a
    fault in the input, and earlier results are then as they were.
    """
    pipeline, start = settle_model(load_pipeline(pipeline, with_workers(overrides, workers)))
    shown = Progress(show=progress)
    sources = find_all_sources(pipeline, shown)
    regions = find_regions(pipeline, sources)
    with hire_workers(pipeline.compute, address) as hired:
        check_trainable(pipeline, sources, hired.count, start)
        first = first_weights(pipeline, sources[0].sample_dates, start)
        with open_workspace(out or Path("runs", pipeline.name)) as workspace:
            workspace.check_clear(sources)
            if start and start.folder.resolve() == (workspace.out / "model").resolve():
                raise InputError(
                    f"{start.folder} is trained further, and would be lost. Give another --out."
                )
            new = stage_cubes(sources, DiskFolder(workspace.out), hired.unless_embedded(), shown)
            cubes = [one.cube for one in new]
            surveys = survey_sites(sources, cubes, pipeline.inputs, shown)
            study = design_study(pipeline, sources, surveys, start)

            data = data_fingerprint(cubes)
            settings = pipeline.model_dump(mode="json", exclude={"compute"})
            begun = first and hashlib.sha256(first).hexdigest()
            attempt = workspace.private / "training" / fingerprint([data, settings, begun])
            if first:
                DiskFolder(attempt).write(FIRST_WEIGHTS, first)
            with TrackedRun(
                pipeline.name, workspace.out / "mlflow", attempt / "mlflow-run"
            ) as tracked:
                tags = {"workers": str(hired), "mlflow.note.content": pipeline.description or ""}
                tracked.log_settings({**settings, "data_fingerprint": data}, tags)
                started = time.monotonic()
                checkpoint = fit(
                    study, attempt / "checkpoint.pt", hired, shown, partial(_log_epoch, tracked)
                )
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
                facts = _facts(pipeline, study, checkpoint.history)
                facts |= {
                    "Ran on": str(hired),
                    "Data fingerprint": data,
                    "MLflow run": tracked.run_id,
                }
                pictures = write_findings(
                    staged, pipeline, staged / "model", outcome, facts, shown, checkpoint.history
                )

                tracked.log_metrics(flat_metrics(outcome.metrics))
                tracked.log_folder(
                    _gather_artifacts(attempt / "artifacts", workspace, pipeline, pictures)
                )
                publish_cubes(new)
                workspace.publish("maps")
            shutil.rmtree(attempt)
    model = workspace.out / "model"
    return Results.of(workspace.out, model, outcome, tracked.run_id, tracked.how_to_view)


def _log_epoch(tracked: TrackedRun, epoch: Epoch) -> None:
    curves = {
        "loss": epoch.loss,
        "val_loss": epoch.val_loss,
        "val_macro_f1": epoch.val_score,
        "lr": epoch.lr,
        "seconds": epoch.seconds,
    }
    tracked.log_epoch(epoch.number, curves)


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
    if history:
        facts["Training"] = (
            f"{train.epochs} epochs of {study.plan.steps} steps, each of {train.batch} windows of "
            f"{train.window} px; {train.loss} loss; {train.optimiser} at {train.lr}, "
            f"{train.schedule}; seed {train.seed}. "
            f"The weights are those of epoch {best_epoch(history).number}."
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


def _gather_artifacts(
    folder: Path, workspace: Workspace, pipeline: Pipeline, pictures: Mapping[str, Picture]
) -> Path:
    """All results but the maps, which can be very large."""
    rasters = shutil.ignore_patterns(*MAP_FOLDERS)
    shutil.copytree(workspace.staged, folder, ignore=rasters, dirs_exist_ok=True)
    write_pipeline(pipeline, folder / "pipeline.yaml")
    (folder / "figures").mkdir(exist_ok=True)
    for name, picture in pictures.items():
        (folder / "figures" / f"{name.replace('/', '-')}.{picture.kind}").write_bytes(
            picture.content
        )
    return folder
