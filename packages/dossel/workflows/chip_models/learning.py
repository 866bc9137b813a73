"""The ways a chip model learns: whole, as a head on embeddings, or by a grid search."""

import math
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from dossel.config.chips import ChipPipeline
from dossel.inference.chips import task_of
from dossel.models.chips.baselines import FOLDS, Baseline
from dossel.models.chips.card import ChipCard
from dossel.models.chips.frozen import LinearHead
from dossel.models.chips.inputs import ChipInputs
from dossel.progress import Progress
from dossel.sampling.chip_plan import ChipPlan, Samples
from dossel.sampling.chip_splits import Deal, deal_groups
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.modelling import Choice
from dossel.workflows.common.fitting import GENTLE, USUAL, Trainer, recipe_of
from dossel.workflows.common.stages import Learnt

_FEWEST_STEPS, _FEWEST_HEAD_STEPS = 4, 32
_STANDARDISED_ON = 2000


def _inputs(samples: Samples, card: ChipCard) -> ChipInputs:
    vectors, _, context = map(torch.from_numpy, samples.read())
    return ChipInputs.of(vectors, context, card.architecture.dates)


def make_head(
    pipeline: ChipPipeline, choice: Choice, card: ChipCard, training: Samples
) -> tuple[ChipCard, nn.Module]:
    tagging = card.architecture.tagging
    if choice.family.searched and pipeline.model.nearest and pipeline.data.latitude and not tagging:
        card = replace(card, architecture=replace(card.architecture, remembered=len(training)))
    head = replace(card.architecture, head_only=True).build()
    if isinstance(head, LinearHead):
        head.standardise(_inputs(training[:: math.ceil(len(training) / _STANDARDISED_ON)], card))
        if tagging:
            shares = (training.marks.sum(axis=0) + 0.5) / (len(training) + 1)
            head.start_at(torch.from_numpy(shares).logit().float())
    return card, head


def search_baseline(
    pipeline: ChipPipeline,
    card: ChipCard,
    baseline: Baseline,
    training: Samples,
    groups: NDArray[np.int64],
    progress: Progress,
) -> Learnt:
    folds = deal_groups(groups, training.marks, [1 / FOLDS] * FOLDS, pipeline.data.holdout.seed)
    chosen = baseline.search(
        _inputs(training, card),
        training.marks,
        folds,
        pipeline.model.grid,
        pipeline.train.seed,
        lambda fits: progress.track("Searching", fits, len(card.classes)),
    )
    told = (", ".join(f"{key} {value}" for key, value in one.items()) for one in chosen)
    settings = "; ".join(f"{name}: {one}" for name, one in zip(card.classes, told, strict=True))
    return Learnt(baseline.state_dict(), {f"Chosen by {FOLDS}-fold search": settings})


def train_network(
    pipeline: ChipPipeline,
    card: ChipCard,
    samples: Samples,
    deal: Deal,
    trainer: Trainer,
) -> Learnt:
    train, architecture = pipeline.train, replace(card.architecture, head_only=card.frozen)
    training, validation = (samples[deal.splits == split] for split in (Split.TRAIN, Split.VAL))
    steps = max(
        math.ceil(len(training) / train.batch), _FEWEST_HEAD_STEPS if card.frozen else _FEWEST_STEPS
    )
    plan = ChipPlan(
        training,
        validation,
        architecture.window,
        train.batch,
        steps,
        train.seed,
        train.balance == "oversample",
    )
    task = replace(
        task_of(card),
        preset=train.augment,
        by_accuracy=train.score == "accuracy",
        complete=bool(samples.context[:, : architecture.dates].all()),
        routed=architecture.name == "regionmodel",
    )
    if card.frozen:
        task = replace(task, scaling=None)
    if train.balance == "weights":
        inverse = 1 / np.maximum(training.marks.sum(axis=0), 1)
        task = replace(task, class_weights=tuple(inverse / inverse.sum()))
    gentle = (pipeline.model.pretrained or train.start_from) and not card.frozen
    recipe = recipe_of(train, architecture, steps, GENTLE if gentle else USUAL)
    chips = "embeddings" if card.frozen else f"chips, augmented by `{train.augment}`"
    return Learnt.of(trainer(recipe, task, plan), recipe, plan, chips)
