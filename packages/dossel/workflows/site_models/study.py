"""Turns a pipeline and its surveyed sites into all that training needs, or says why it cannot."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dossel.config.schema import Pipeline
from dossel.cube.ground import LON_LAT, outline, pixel_metres
from dossel.cube.sources import SiteSources
from dossel.errors import InputError
from dossel.models.folder import ModelCard
from dossel.models.registry import family
from dossel.sampling.normalisation import Normalisation, fit_normalisation, fit_to_dates
from dossel.sampling.plan import Plan, SplitSite, make_plan
from dossel.sampling.sizing import is_small, members_for
from dossel.sampling.splits import Split, SplitTable
from dossel.sampling.survey import Survey
from dossel.training.loop import Recipe
from dossel.training.segmentation import Segmentation
from dossel.workflows.common.fitting import BRISK, GENTLE, MUON, check_batch, recipe_of
from dossel.workflows.site_models.ground import DealtGround, check_labelled
from dossel.workflows.site_models.modelling import Start, architecture_of, is_pretrained
from dossel.workflows.site_models.sites import check_imagery


@dataclass(frozen=True)
class Study:
    splits: dict[str, SplitTable]
    record: list[dict[str, Any]]
    """Of these splits and all earlier ones."""
    pixels: dict[Split, list[int]]
    """Labelled pixels of each class."""
    left_out: int
    """Pixels without valid imagery or without a label."""
    card: ModelCard
    plan: Plan
    recipe: Recipe
    task: Segmentation
    sampled_pixels: int
    """How many a model gets that is fitted at once."""


def check_trainable(
    pipeline: Pipeline, sources: Sequence[SiteSources], workers: int, start: Start | None
) -> None:
    """The checks that need no pixels."""
    model, train = pipeline.model, pipeline.train
    check_labelled(pipeline, sources)
    if start:
        check_imagery(
            sources, start.card.dates, start.card.pixel_metres, "the model in train.start_from"
        )
    check_batch(train, workers)
    if train.batch < 2 * workers and train.window and train.window <= 2**model.depth:
        raise InputError(
            f"train.window is {train.window}, which model.depth {model.depth} shrinks to one "
            "pixel: too few for a worker with one window. Raise train.window or train.batch."
        )


def design_study(
    pipeline: Pipeline,
    sources: Sequence[SiteSources],
    surveys: Sequence[Survey],
    start: Start | None = None,
    earlier: Sequence[Mapping[str, Any]] | None = None,
) -> Study:
    """Test ground has no part in anything that is fitted here."""
    model, train = pipeline.model, pipeline.train
    dealt = DealtGround.of(pipeline, sources, surveys, earlier)
    surveys, splits, pixels = dealt.surveys, dealt.splits, dealt.pixels

    training, validating, learning = [], [], []
    for survey in sorted(surveys, key=lambda survey: survey.name):
        table = splits[survey.site]
        if np.isin(table, [Split.TRAIN, Split.VAL]).any():
            learning.append(survey)
        if len(sample := survey.sample_in(table == Split.TRAIN)):
            training.append(sample)
        elif len(sample := survey.sample_in(table == Split.VAL)):
            validating.append(sample)
    stretched = all(band.dtype == "uint8" and band.scale == 1 for band in learning[0].bands)
    classes, dates, whitening = list(sources[0].classes), sources[0].sample_dates, None
    if start:
        normalisation = start.card.normalisation
    elif family(model.name).reads:
        normalisation = Normalisation.physical(len(pipeline.inputs))
    else:
        normalisation = fit_normalisation(training, validating, train.normalise, stretched)
        if dates > 1:
            normalisation, whitening = fit_to_dates(normalisation, training)
    sites = []
    for survey in learning:
        sample = survey.sample_in(np.isin(splits[survey.site], [Split.TRAIN, Split.VAL]))
        sites.append(
            SplitSite(survey, splits[survey.site], normalisation.scaling(sample, survey.bands))
        )
    plan = make_plan(sites, train)

    voting = "members" in family(model.name).settings
    members = model.members or (members_for(sum(pixels[Split.TRAIN])) if voting else 1)
    metres = statistics.median(pixel_metres(survey.cube.grid) for survey in learning)
    ground = sorted({outline(survey.cube.grid, LON_LAT).bounds for survey in learning})
    card = (
        start.card
        if start
        else ModelCard(
            pipeline.task,
            replace(architecture_of(pipeline, dates), members=members, whitening=whitening),
            pipeline.inputs,
            dates,
            classes,
            normalisation,
            metres,
            model.majority or family(model.name).majority,
        )
    )
    card = replace(card, ground=[*card.ground, *map(list, ground)])
    stride = BRISK if is_small(sum(pixels[Split.TRAIN])) else MUON
    if start or is_pretrained(model):
        stride = GENTLE
    recipe = recipe_of(train, card.architecture, plan.steps, stride)
    # Under `auto` a foreign site gets its own statistics too, and one date has no other clue.
    by_site = normalisation.scope != "global" or (dates == 1 and bool(normalisation.class_ranges))
    extent = sum(survey.cube.grid.height * survey.cube.grid.width for survey in surveys)
    left_out = extent - sum(map(sum, pixels.values()))
    return Study(
        splits,
        dealt.record,
        pixels,
        left_out,
        card,
        plan,
        recipe,
        Segmentation(
            len(classes),
            len(pipeline.inputs),
            train.loss,
            train.augment,
            by_site,
            card.architecture.members,
        ),
        model.pixels,
    )
