"""Pretrains an encoder on unlabelled cubes by seasonal contrast, and probes it."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document, load_pipeline
from dossel.config.schema import Pipeline
from dossel.cube.ground import pixel_metres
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
from dossel.training.loop import Recipe
from dossel.workflows.chip_models.modelling import Choice, choose_model
from dossel.workflows.chip_models.stages import examine_chips
from dossel.workflows.chip_models.table import read_training_table
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import GENTLE, Trainer, check_batch, recipe_of
from dossel.workflows.common.results import write_json
from dossel.workflows.common.stages import Conclusion, Learnt, Metrics, Setting, score_name
from dossel.workflows.common.workspace import Workspace, open_workspace
from dossel.workflows.cubes import StagedCube, publish_cubes
from dossel.workflows.site_models.site_inputs import SiteInputs
from dossel.workflows.site_models.sites import check_imagery, check_inputs

ENCODER_FILE = "encoder.safetensors"
_LONGEST_QUEUE = 16_384
_SLOWEST_KEY = 0.999
_ROOM_TO_CROP = 1.25
_USUAL_WINDOW = 64


def examine_for_pretraining(pipeline: Pipeline, setting: Setting) -> "ExaminedSeasons":
    model, train, bands = pipeline.model, pipeline.train, pipeline.inputs
    check_inputs(pipeline, bands, "The encoder")
    given = encoder_weights(pipeline.folder, model.weights)
    encoder = checked_backbone(given.encoder if given else model.encoder)
    probe = _probe_pipeline(pipeline, encoder, setting.progress)
    inputs = SiteInputs.of(pipeline, setting)
    sources = inputs.sources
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
    check_batch(train, setting.workers.count)
    return ExaminedSeasons(pipeline, inputs, encoder, window, start, probe)


@dataclass(frozen=True)
class ExaminedSeasons:
    pipeline: Pipeline
    inputs: SiteInputs
    encoder: str
    window: int
    start: EncoderWeights | None
    probe: ChipPipeline | None

    @property
    def data(self) -> str:
        return self.inputs.data

    def prepare(self, workspace: Workspace, splits: Any = None) -> "PreparedSeasons":
        pipeline, train, bands = self.pipeline, self.pipeline.train, self.pipeline.inputs
        new, surveys = self.inputs.surveyed(workspace, bands)
        plan, places = _plan(pipeline, surveys, self.window)
        # In a queue longer than the ground has places, each would meet itself as a stranger.
        queue = min(max(places, train.batch), _LONGEST_QUEUE)
        momentum = min(1 - 10 / max(train.epochs * plan.steps, 20), _SLOWEST_KEY)
        architecture = ContrastArchitecture(self.encoder, len(bands), self.window, queue, momentum)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(train.seed)
            network = architecture.build()
        if self.start:
            for side in network.query, network.key:
                self.start.load_into(side.backbone.network, bands)
        recipe = replace(recipe_of(train, architecture, plan.steps, GENTLE), tolerance=1)
        first = weights_as_bytes(network.state_dict())
        return PreparedSeasons(pipeline, first, architecture, recipe, plan, self.probe, new)


@dataclass(frozen=True)
class PreparedSeasons:
    pipeline: Pipeline
    first: bytes
    architecture: ContrastArchitecture
    recipe: Recipe
    plan: Plan
    probe: ChipPipeline | None
    cubes: list[StagedCube]
    splits = None

    @property
    def _task(self) -> Contrast:
        return Contrast(len(self.pipeline.inputs), self.architecture.window)

    def learn(self, trainer: Trainer) -> Learnt:
        places = f"places of {self.architecture.window} px"
        return Learnt.of(
            trainer(self.recipe, self._task, self.plan), self.recipe, self.plan, places
        )

    def validate(self, learnt: Learnt, workers: Workers) -> Metrics:
        overall: Metrics = {score_name(self.pipeline): learnt.history[-1].val_score, "classes": {}}
        return {"overall": overall, "regions": {}, "sites": {}}

    def score(self, model: Path, split: Split, workspace: Workspace, setting: Setting) -> Metrics:
        return {}

    def conclude(
        self, learnt: Learnt, facts: Mapping[str, str], workspace: Workspace, setting: Setting
    ) -> Conclusion:
        pipeline, plan, path = self.pipeline, self.architecture, workspace.staged / ENCODER_FILE
        network = plan.build()
        network.load_state_dict(learnt.weights)
        weights = network.query.backbone.network.state_dict()
        EncoderWeights(plan.encoder, weights, pipeline.inputs).save(path)
        metrics = _probed(self.probe, pipeline, path, setting) if self.probe else {}
        write_json(workspace.staged / "metrics.json", metrics)
        own = {"Encoder": f"{plan.encoder} on {', '.join(pipeline.inputs)}"}
        own |= {"Queue": f"{plan.queue:,} places"} | learnt.facts | dict(facts)
        report, score = workspace.staged / "report.html", self._task.score_name
        pictures = write_pretraining_report(
            report, pipeline.name, metrics, learnt.history, score, own
        )
        return Conclusion(metrics, pictures, model=ENCODER_FILE)

    def keep(self, workspace: Workspace) -> None:
        publish_cubes(self.cubes)


def _probed(probe: ChipPipeline, pipeline: Pipeline, after: Path, setting: Setting) -> Metrics:
    """A linear probe's scores on random weights, on the first ones, and on the last."""
    model, metrics = pipeline.model, {}
    starts: dict[str, dict[str, object]] = {"random": {"model.pretrained": False}}
    if model.weights or model.pretrained:
        starts["before"] = {"model.weights": model.weights and pipeline.folder / model.weights}
    starts["after"] = {"model.weights": after}
    with tempfile.TemporaryDirectory() as folder, open_workspace(folder) as workspace:
        here = Setting(workspace.home, setting.workers.alone(), Progress(show=False))
        for name, overrides in starts.items():
            setting.progress.note(f"Probing the weights: {name}")
            examined = examine_chips(load_document(ChipPipeline, probe, overrides), here)
            prepared, shelf = examined.prepare(workspace), workspace.private / name
            trainer = Trainer(shelf, prepared.first, here.workers, here.progress, lambda *_: None)
            scores = prepared.conclude(prepared.learn(trainer), {}, workspace, here).metrics
            metrics[f"probe_{name}"] = next(iter(scores.values()))
    return metrics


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
    plan = make_plan(ground, wider)
    # Windows are shrunk to the network's size, so larger ones would show another scale.
    plan = replace(plan, validation_window=min(plan.window, plan.validation_window))
    return plan, cells[Split.TRAIN] * CELL**2 // window**2
