"""From a table of chips to a trained model, predictions, scores and a report."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dossel.config.chips import ChipPipeline
from dossel.evaluation.tags import choose_thresholds
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.models.chips.baselines import Baseline
from dossel.models.folder import save_model, weights_as_bytes
from dossel.progress import Progress
from dossel.sampling.splits import Split
from dossel.workflows.attempt import open_attempt
from dossel.workflows.chip_models.findings import Predictions, check_tables_are_safe, write_findings
from dossel.workflows.chip_models.learning import (
    embed_chips,
    make_head,
    search_baseline,
    train_network,
)
from dossel.workflows.chip_models.modelling import choose_model, first_network
from dossel.workflows.chip_models.scoring import (
    ChipSet,
    load_part,
    probabilities,
)
from dossel.workflows.chip_models.study import (
    make_card,
    read_training_table,
    split_facts,
    split_notes,
    split_rows,
)
from dossel.workflows.compute import hire_workers
from dossel.workflows.fitting import check_batch
from dossel.workflows.results import Results
from dossel.workflows.workspace import open_workspace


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
            card, embedder, learning = embed_chips(
                pipeline, choice, card, samples, workspace, hired, progress
            )
            card, network = make_head(pipeline, choice, card, learning[training])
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
                learnt = search_baseline(
                    pipeline, card, network, learning[training], deal.groups[training], progress
                )
            else:
                learnt = train_network(pipeline, card, learning, deal, attempt, progress)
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
