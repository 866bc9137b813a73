"""The stages of a segmentation model."""

import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dossel.config.schema import Pipeline
from dossel.errors import InputError
from dossel.models.folder import load_card, save_model, save_splits
from dossel.models.registry import Fitted
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.sampling.plan import class_pixels
from dossel.sampling.splits import Split
from dossel.sampling.survey import Survey
from dossel.training.device import choose_device
from dossel.training.feed import WindowFeed
from dossel.training.pixels import fit_to_pixels
from dossel.training.team import Team
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import Trainer
from dossel.workflows.common.results import write_findings
from dossel.workflows.common.stages import Conclusion, Learnt, Metrics, Setting
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.cubes import StagedCube, publish_cubes
from dossel.workflows.site_models.cautions import label_cautions, seen_cautions
from dossel.workflows.site_models.ground import ground_facts, ground_notes
from dossel.workflows.site_models.mapping import SiteToMap, map_sites
from dossel.workflows.site_models.modelling import Start, first_weights, settle_model
from dossel.workflows.site_models.site_inputs import SiteInputs
from dossel.workflows.site_models.sites import SiteRegions, check_inputs, find_regions
from dossel.workflows.site_models.study import Study, check_trainable, design_study


def examine_sites(pipeline: Pipeline, setting: Setting) -> "ExaminedSites":
    pipeline, start = settle_model(pipeline, setting.home)
    inputs = SiteInputs.of(pipeline, setting)
    regions = setting.memo([inputs.key, "regions"], lambda: find_regions(pipeline, inputs.sources))
    check_trainable(pipeline, inputs.sources, setting.workers.count, start)
    first = first_weights(pipeline, inputs.sources[0].sample_dates, start)
    return ExaminedSites(pipeline, inputs, regions, start, first)


@dataclass(frozen=True)
class ExaminedSites:
    pipeline: Pipeline
    inputs: SiteInputs
    regions: SiteRegions
    start: Start | None
    first: bytes | None

    @property
    def data(self) -> str:
        return self.inputs.data

    def prepare(self, workspace: Workspace, splits: Any = None) -> "PreparedSites":
        pipeline, sources = self.pipeline, self.inputs.sources
        new, surveys = self.inputs.surveyed(workspace, pipeline.inputs)
        study = design_study(pipeline, sources, surveys, self.start, splits)
        sites = _held_out_sites(pipeline, surveys, study, self.regions)
        notes = ground_notes(study.pixels, study.card.classes) + label_cautions(sources)
        if self.start and not splits:
            notes += seen_cautions([site.survey for site in sites if site.written], self.start.card)
        return PreparedSites(pipeline, self.first, study, sites, notes, new)


@dataclass(frozen=True)
class PreparedSites:
    pipeline: Pipeline
    first: bytes | None
    study: Study
    sites: list[SiteToMap]
    notes: list[str]
    cubes: list[StagedCube]

    @property
    def splits(self) -> Any:
        return self.study.record

    def learn(self, trainer: Trainer) -> Learnt:
        recipe, task, plan = self.study.recipe, self.study.task, self.study.plan
        if not isinstance(model := recipe.architecture.build(), Fitted):
            samples = f"windows of {plan.window} px; {self.pipeline.train.loss} loss"
            return Learnt.of(trainer(recipe, task, plan), recipe, plan, samples)
        trainer.progress.note(f"Fitting {self.study.card.architecture.name}")
        feed = WindowFeed(plan, range(1), Team(), choose_device(False), Threads(), cache_bytes=0)
        started = time.monotonic()
        with closing(feed):
            fit_to_pixels(model, recipe, task, feed, self.study.sampled_pixels)
        return Learnt(model.state_dict(), seconds=time.monotonic() - started)

    def validate(self, learnt: Learnt, workers: Workers) -> Metrics:
        with tempfile.TemporaryDirectory() as folder:
            save_model(Path(folder), self.study.card, learnt.weights)
            return self._scores(Path(folder), self.sites, Split.VAL, workers, Progress(show=False))

    def score(self, model: Path, split: Split, workspace: Workspace, setting: Setting) -> Metrics:
        card, own, sites = load_card(model), self.study.card, self.sites
        if (card.classes, card.dates) != (own.classes, own.dates):
            raise InputError(
                f"The champion maps {', '.join(card.classes)} from {card.dates} dates, and the "
                f"pipeline {', '.join(own.classes)} from {own.dates}, so they do not compare. "
                "Start afresh with `dossel run`, and name that model with `dossel champion --to`."
            )
        if card.bands != own.bands:
            check_inputs(self.pipeline, card.bands, "The champion")
            _, surveys = SiteInputs.of(self.pipeline, setting).surveyed(workspace, card.bands)
            by_name = {survey.name: survey for survey in surveys}
            sites = [replace(site, survey=by_name[site.survey.name]) for site in sites]
        return self._scores(model, sites, split, setting.workers, setting.progress)

    def _scores(
        self,
        model: Path,
        sites: Sequence[SiteToMap],
        split: Split,
        workers: Workers,
        progress: Progress,
    ) -> Metrics:
        chosen = [replace(s, scored=[split], written=False) for s in sites if split in s.scored]
        outcome = map_sites(model, chosen, self.pipeline.map, None, workers, progress)
        return dict(outcome.metrics.get(split.key, {}))

    def conclude(
        self, learnt: Learnt, facts: Mapping[str, str], workspace: Workspace, setting: Setting
    ) -> Conclusion:
        pipeline, model, progress = self.pipeline, workspace.staged / "model", setting.progress
        save_model(model, self.study.card, learnt.weights)
        save_splits(model, self.splits)
        outcome = map_sites(model, self.sites, pipeline.map, workspace, setting.workers, progress)
        outcome.seconds["training"] = round(learnt.seconds, 1)
        outcome.notes += self.notes
        ground = ground_facts(self.study.pixels, self.study.card.classes)
        left_out = f"{self.study.left_out:,} pixels without valid imagery or without a label"
        facts = learnt.facts | ground | {"Left out": left_out} | dict(facts)
        return write_findings(
            workspace.staged, pipeline, model, outcome, facts, progress, learnt.history
        )

    def keep(self, workspace: Workspace) -> None:
        publish_cubes(self.cubes)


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
