"""From a table of chips to a trained model, predictions, scores and a report."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor, nn

from dossel.config.chips import ChipPipeline
from dossel.evaluation.tags import choose_thresholds
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.models.chips.baselines import FOLDS, Baseline
from dossel.models.chips.card import ChipCard
from dossel.models.chips.frozen import LinearHead
from dossel.models.chips.inputs import ChipInputs
from dossel.models.chips.registry import ChipArchitecture
from dossel.models.folder import save_model, weights_as_bytes
from dossel.progress import Progress
from dossel.sampling.chip_plan import ChipPlan, Samples
from dossel.sampling.chip_splits import Deal, deal_groups
from dossel.sampling.splits import Split
from dossel.training.checkpoint import Epoch
from dossel.workflows.attempt import Attempt, open_attempt, training_fact
from dossel.workflows.chip_models.findings import Predictions, check_tables_are_safe, write_findings
from dossel.workflows.chip_models.modelling import Choice, choose_model, first_network
from dossel.workflows.chip_models.scoring import (
    ChipSet,
    embedded,
    load_part,
    probabilities,
    task_of,
)
from dossel.workflows.chip_models.study import (
    make_card,
    read_training_table,
    split_facts,
    split_notes,
    split_rows,
)
from dossel.workflows.compute import Workers, hire_workers
from dossel.workflows.fitting import GENTLE, USUAL, check_batch, recipe_of
from dossel.workflows.results import Results
from dossel.workflows.workspace import Workspace, open_workspace

_FEWEST_STEPS, _FEWEST_HEAD_STEPS = 4, 32
_STANDARDISED_ON = 2000


@dataclass(frozen=True)
class _Learnt:
    weights: dict[str, Tensor]
    facts: dict[str, str]
    history: list[Epoch] = field(default_factory=list)


def run_chips(
    pipeline: ChipPipeline, out: Path | str, address: str | None, progress: Progress
) -> Results:
    choice, table = choose_model(pipeline), read_training_table(pipeline, progress)
    with hire_workers(pipeline.compute, address) as hired, open_workspace(out) as workspace:
        check_batch(pipeline.train, hired.count)
        check_tables_are_safe(pipeline, workspace)
        window, decoded = 0, None
        if imagery := table.imagery:
            window = choice.window(pipeline.train, max(imagery.first.valid.shape[1:]))
            layout = imagery.first.bands, imagery.dates, pipeline.train.resize or window
            spread = hired.unless_embedded().for_blocks(progress)
            decoded = imagery.decode(*layout, workspace.private / "chips", spread, progress)
        chips = ChipSet.of(table.rows, table.targets, decoded, skip=pipeline.data.missing == "skip")
        images = table.images[chips.positions]
        deal = split_rows(pipeline, chips, images)
        splits = deal.splits
        if choice.family.searched and pipeline.task == "classification":
            splits = np.where(splits == Split.VAL, np.uint8(Split.TRAIN), splits)  # it has folds
        deal = replace(deal, splits=splits)
        training = splits == Split.TRAIN
        card = make_card(pipeline, choice, chips[training], imagery, window)
        samples = chips.samples(card)

        if card.frozen:
            card, embedder, learning = _embed(
                pipeline, choice, card, samples, workspace, hired, progress
            )
            card, network = _head(pipeline, choice, card, learning[training])
        else:
            network, _ = first_network(choice, card.architecture, card.bands, pipeline.train.seed)
            embedder, learning = {}, samples
        tables = [
            file_fingerprint(pipeline.folder / Path(t).expanduser())
            for t in pipeline.data.table.values()
        ]
        data = fingerprint([tables, learning.array and learning.array.path.name])
        first = None if choice.family.searched else weights_as_bytes(network.state_dict())
        with open_attempt(pipeline, workspace, hired, data, first) as attempt:
            if isinstance(network, Baseline):
                learnt = _search(
                    pipeline, card, network, learning[training], deal.groups[training], progress
                )
            else:
                learnt = _train(pipeline, card, learning, deal, attempt, progress)
            model, weights = workspace.staged / "model", learnt.weights
            if card.frozen:
                weights = {f"head.{name}": tensor for name, tensor in weights.items()} | embedder
            save_model(model, card, weights)

            held = np.isin(splits, [Split.VAL, Split.TEST])
            shares = np.zeros((0, len(card.classes)), np.float32)
            if held.any():
                load = partial(load_part, model, "head" if card.frozen else "")
                shares = probabilities(learning[held], card, load, hired, progress)
            if card.architecture.tagging:
                validating = splits[held] == Split.VAL
                marks = chips.targets.marks[splits == Split.VAL]
                card = replace(card, thresholds=choose_thresholds(marks, shares[validating]))
                save_model(model, card, weights)

            found = Predictions(chips[held], splits[held], shares, splits[held] == Split.TEST)
            notes = split_notes(pipeline, choice, chips, deal, images)
            facts = split_facts(deal) | learnt.facts | attempt.facts
            metrics, pictures = write_findings(
                workspace.staged,
                pipeline,
                model,
                found,
                notes,
                facts,
                progress,
                history=learnt.history,
                marks=chips.targets.marks,
            )
            attempt.log_results(metrics, pictures)
            workspace.publish("maps")
    tracked = attempt.tracked
    return Results(
        workspace.out, workspace.out / "model", metrics, {}, {}, tracked.run_id, tracked.how_to_view
    )


def _embed(
    pipeline: ChipPipeline,
    choice: Choice,
    card: ChipCard,
    samples: Samples,
    workspace: Workspace,
    workers: Workers,
    progress: Progress,
) -> tuple[ChipCard, dict[str, Tensor], Samples]:
    """Also returns the embedder's weights, under their names in the whole model."""
    if choice.encoder is None:
        return card, {}, samples
    embedder, width = first_network(choice, card.architecture, card.bands, pipeline.train.seed)
    card = replace(card, architecture=replace(card.architecture, embedding=width))
    path = workspace.private / "embedder.safetensors"
    path.write_bytes(weights_as_bytes(embedder.state_dict()))
    load = partial(_load_embedder, card.architecture, path)
    vectors = embedded(
        samples, card, load, path, workspace.private / "embeddings", workers, progress
    )
    path.unlink()
    return card, embedder.state_dict(prefix="embedder."), vectors


def _load_embedder(architecture: ChipArchitecture, path: Path) -> nn.Module:
    embedder = architecture.embedder()
    assert embedder
    embedder.load_state_dict(load_file(path))
    return embedder.eval()


def _inputs(samples: Samples, card: ChipCard) -> ChipInputs:
    vectors, _, context = map(torch.from_numpy, samples.read())
    return ChipInputs.of(vectors, context, card.architecture.dates)


def _head(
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


def _search(
    pipeline: ChipPipeline,
    card: ChipCard,
    baseline: Baseline,
    training: Samples,
    groups: NDArray[np.int64],
    progress: Progress,
) -> _Learnt:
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
    return _Learnt(baseline.state_dict(), {f"Chosen by {FOLDS}-fold search": settings})


def _train(
    pipeline: ChipPipeline,
    card: ChipCard,
    samples: Samples,
    deal: Deal,
    attempt: Attempt,
    progress: Progress,
) -> _Learnt:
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
    task = replace(task_of(card), preset=train.augment, by_accuracy=train.score == "accuracy")
    if card.frozen:
        task = replace(task, scaling=None)
    if train.balance == "weights":
        inverse = 1 / np.maximum(training.marks.sum(axis=0), 1)
        task = replace(task, class_weights=tuple(inverse / inverse.sum()))
    gentle = pipeline.model.pretrained and not card.frozen
    recipe = recipe_of(train, architecture, steps, GENTLE if gentle else USUAL)
    checkpoint = attempt.train(recipe, task, plan, progress)
    chips = "embeddings" if card.frozen else f"chips, augmented by `{train.augment}`"
    return _Learnt(
        checkpoint.best_weights,
        training_fact(recipe, checkpoint.history, chips),
        checkpoint.history,
    )
