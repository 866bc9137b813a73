"""Pretrains an encoder on unlabelled cubes by seasonal contrast, and probes it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document, load_pipeline
from dossel.config.schema import Model, Pipeline
from dossel.cube.ground import pixel_metres
from dossel.cube.store.folders import DiskFolder
from dossel.errors import InputError
from dossel.models.chips.backbones import checked_backbone
from dossel.models.contrast import ContrastArchitecture
from dossel.models.folder import encoder_weights, weights_as_bytes
from dossel.models.weights import EncoderWeights
from dossel.progress import Progress
from dossel.report.pretraining import write_pretraining_report
from dossel.sampling.normalisation import fit_normalisation
from dossel.sampling.plan import Plan, SplitSite, make_plan
from dossel.sampling.splits import Split, assign_splits
from dossel.sampling.survey import CELL, Survey
from dossel.training.contrast import Contrast
from dossel.workflows.attempt import open_attempt, training_fact
from dossel.workflows.chip_models.modelling import Choice, choose_model
from dossel.workflows.chip_models.run import run_chips
from dossel.workflows.chip_models.study import read_training_table
from dossel.workflows.compute import hire_workers
from dossel.workflows.cubes import find_all_sources, publish_cubes, stage_cubes
from dossel.workflows.fitting import GENTLE, check_batch, recipe_of
from dossel.workflows.modelling import refuse_idle
from dossel.workflows.results import Results, data_fingerprint, write_json
from dossel.workflows.sites import check_imagery, check_inputs, survey_sites
from dossel.workflows.workspace import open_workspace

ENCODER_FILE = "encoder.safetensors"
_LONGEST_QUEUE = 16_384
_SLOWEST_KEY = 0.999
_ROOM_TO_CROP = 1.25
_USUAL_WINDOW = 64


def pretrain(
    pipeline: Pipeline, out: Path | str, address: str | None, progress: Progress
) -> Results:
    model, train, bands = pipeline.model, pipeline.train, pipeline.inputs
    refuse_idle(
        model,
        set(Model.model_fields) - {"encoder", "pretrained", "weights", "inputs"},
        "in pretraining",
    )
    refuse_idle(train, {"loss", "augment", "start_from", "tolerance"}, "in pretraining")
    check_inputs(pipeline, bands, "The encoder")
    given = encoder_weights(pipeline.folder, model.weights)
    encoder = checked_backbone(given.encoder if given else model.encoder)
    probe = _probe_pipeline(pipeline, encoder, progress)
    sources = find_all_sources(pipeline, progress)
    check_imagery(
        sources, sources[0].sample_dates, pixel_metres(sources[0].grid), f"site {sources[0].name}"
    )
    if sources[0].sample_dates < 2:
        raise InputError(
            f"Site {sources[0].name} has one date, and pretraining contrasts seasons. Give each "
            "site two `images` or more."
        )
    window = train.window or _USUAL_WINDOW
    start = Choice("cnn", encoder, [], given, model.pretrained).weights(window)
    with hire_workers(pipeline.compute, address) as hired, open_workspace(out) as workspace:
        check_batch(train, hired.count)
        workspace.check_clear(sources)
        new = stage_cubes(sources, DiskFolder(workspace.out), hired.unless_embedded(), progress)
        cubes = [one.cube for one in new]
        plan, places = _plan(pipeline, survey_sites(sources, cubes, bands, progress), window)
        # In a queue longer than the ground has places, each would meet itself as a stranger.
        queue = min(max(places, train.batch), _LONGEST_QUEUE)
        momentum = min(1 - 10 / max(train.epochs * plan.steps, 20), _SLOWEST_KEY)
        architecture = ContrastArchitecture(encoder, len(bands), window, queue, momentum)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(train.seed)
            network = architecture.build()
        for side in (network.query, network.key) if start else ():
            assert start
            start.load_into(side.backbone.network, bands)
        first = weights_as_bytes(network.state_dict())
        with open_attempt(pipeline, workspace, hired, data_fingerprint(cubes), first) as attempt:
            recipe = replace(recipe_of(train, architecture, plan.steps, GENTLE), tolerance=1)
            task = Contrast(len(bands), window)
            checkpoint = attempt.train(recipe, task, plan, progress)
            network.load_state_dict(checkpoint.best_weights)
            path = workspace.staged / ENCODER_FILE
            EncoderWeights(encoder, network.query.backbone.network.state_dict(), bands).save(path)

            starts: dict[str, Any] = {"random": {"pretrained": False}}
            if start:
                starts["before"] = (
                    {"weights": str(pipeline.folder / model.weights)} if model.weights else {}
                )
            starts["after"] = {"weights": str(path)}
            metrics = {}
            for name, settings in starts.items() if probe else ():
                assert probe
                progress.note(f"Probing the weights: {name}")
                probed = load_document(
                    ChipPipeline, probe, {f"model.{k}": v for k, v in settings.items()}
                )
                scores = run_chips(
                    probed, attempt.folder / "probe", None, Progress(show=False)
                ).metrics
                metrics[f"probe_{name}"] = next(iter(scores.values()))
            write_json(workspace.staged / "metrics.json", metrics)
            facts = {"Encoder": f"{encoder} on {', '.join(bands)}", "Queue": f"{queue:,} places"}
            facts |= (
                training_fact(recipe, checkpoint.history, f"places of {window} px") | attempt.facts
            )
            pictures = write_pretraining_report(
                workspace.staged / "report.html",
                pipeline.name,
                metrics,
                checkpoint.history,
                task.score_name,
                facts,
            )
            attempt.log_results(metrics, pictures)
            publish_cubes(new)
            workspace.publish("maps")
    tracking = attempt.tracked.run_id, attempt.tracked.how_to_view
    return Results(workspace.out, workspace.out / ENCODER_FILE, metrics, {}, {}, *tracking)


def _probe_pipeline(pipeline: Pipeline, encoder: str, progress: Progress) -> ChipPipeline | None:
    """Checked now, not after hours of pretraining."""
    if not pipeline.probe:
        return None
    path = pipeline.folder / Path(pipeline.probe).expanduser()
    if not isinstance(probe := load_pipeline(path), ChipPipeline):
        raise InputError(
            f"probe: {path} has no table of chips. Give a classification or tagging pipeline."
        )
    settings = {
        "name": f"{pipeline.name:.90}-probe",
        "model": {"encoder": encoder},
        "train": {"window": probe.train.window},
        "compute": pipeline.compute.model_dump() | {"workers": 1},
    }
    probe = load_document(ChipPipeline, probe, settings)
    choose_model(probe)
    read_training_table(probe, progress)
    return probe


def _plan(pipeline: Pipeline, surveys: list[Survey], window: int) -> tuple[Plan, int]:
    """All imaged ground counts as one class. Also returns how many windows it holds."""
    surveys = [
        replace(survey, counts=(survey.imaged * np.uint16(CELL**2))[..., None])
        for survey in surveys
        if survey.imaged.any()
    ]
    sites = [
        site.model_copy(update={"split": site.split or "train"}) for site in pipeline.data.sites
    ]
    splits = assign_splits(surveys, pipeline.data.model_copy(update={"sites": sites}))
    cells = {
        split: sum(int((s.imaged & (splits[s.site] == split)).sum()) for s in surveys)
        for split in Split
    }
    if not (cells[Split.TRAIN] and cells[Split.VAL]):
        raise InputError(
            "Too little ground is left to train and validate on. Give a site of at least 64 x 64 "
            "pixels that is not marked `split: test`."
        )
    samples = [survey.sample_in(splits[survey.site] == Split.TRAIN) for survey in surveys]
    scope = "global" if pipeline.train.normalise == "auto" else pipeline.train.normalise
    scaling = fit_normalisation([one for one in samples if len(one)], [], scope, False).scaling
    ground = [SplitSite(s, splits[s.site], scaling(s.sample, s.bands)) for s in surveys]
    wider = pipeline.train.model_copy(update={"window": round(window * _ROOM_TO_CROP)})
    return make_plan(ground, wider), cells[Split.TRAIN] * CELL**2 // window**2
