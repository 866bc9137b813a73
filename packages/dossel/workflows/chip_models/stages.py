"""The stages of a chip model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from dossel.config.chips import ChipPipeline
from dossel.evaluation.tags import choose_thresholds
from dossel.models.chips.baselines import Baseline
from dossel.models.chips.card import ChipCard
from dossel.models.folder import (
    load_chip_card,
    load_network,
    save_model,
    save_splits,
    weights_as_bytes,
)
from dossel.progress import Progress
from dossel.sampling.chip_plan import Samples
from dossel.sampling.chip_splits import Deal
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.findings import (
    Predictions,
    check_tables_are_safe,
    verdicts_of,
    write_findings,
)
from dossel.workflows.chip_models.learning import make_head, search_baseline, train_network
from dossel.workflows.chip_models.modelling import (
    Choice,
    choose_model,
    continued_model,
    first_network,
)
from dossel.workflows.chip_models.predict import apply_model, check_units
from dossel.workflows.chip_models.scoring import ChipSet, embedded, probabilities, regions_of
from dossel.workflows.chip_models.stores import EMBEDDINGS, decoded, keep_only
from dossel.workflows.chip_models.study import make_card, split_facts, split_notes, split_rows
from dossel.workflows.chip_models.table import Table, read_table, read_training_table
from dossel.workflows.common.compute import Workers
from dossel.workflows.common.fitting import Trainer, check_batch
from dossel.workflows.common.stages import Conclusion, Learnt, Metrics, Setting
from dossel.workflows.common.workspace import Workspace
from dossel.workflows.site_models.modelling import start_folder


def examine_chips(pipeline: ChipPipeline, setting: Setting) -> "ExaminedChips":
    start = start_folder(pipeline, setting.home)
    card = load_chip_card(start) if start else None
    choice = continued_model(pipeline, card) if card else choose_model(pipeline)
    check_batch(pipeline.train, setting.workers.count)
    table = setting.memo(
        [pipeline.data, card], lambda: read_training_table(pipeline, setting.progress, card)
    )
    if card:
        regions_of(table.rows, card)
    return ExaminedChips(pipeline, choice, table, start, setting)


@dataclass(frozen=True)
class ExaminedChips:
    pipeline: ChipPipeline
    choice: Choice
    table: Table
    start: Path | None
    setting: Setting

    @property
    def data(self) -> str:
        return self.table.digest

    def prepare(self, workspace: Workspace, splits: Any = None) -> "PreparedChips":
        pipeline, searched = self.pipeline, self.choice.family.searched
        check_tables_are_safe(pipeline, workspace)
        window, chips = self._decode(workspace)
        deal, record = self.deal(chips, splits)
        training = deal.splits == Split.TRAIN

        card, network = self._first_model(chips[training], window)
        samples, embedder = chips.samples(card), {}
        if card.frozen and chips.array:
            part = network.get_submodule("embedder") if self.start else network
            how = self.setting.workers, self.setting.progress
            embedder = part.state_dict(prefix="embedder.")
            samples = embedded(samples, card, part, workspace.private / EMBEDDINGS, *how)
        if card.frozen and self.start:
            network = network.get_submodule("head")
        elif card.frozen:
            card, network = make_head(pipeline, self.choice, card, samples[training])
        first = None if searched else weights_as_bytes(network.state_dict())
        notes = split_notes(pipeline, self.choice, chips, deal, self.table.images[chips.positions])
        return PreparedChips(pipeline, first, record, card, embedder, chips, samples, deal, notes)

    def deal(self, chips: ChipSet, splits: Any = None) -> tuple[Deal, Any]:
        """Also returns the record of the splits."""
        deal, record = split_rows(self.pipeline, self.table, chips, splits)
        has_folds = self.choice.family.searched and self.pipeline.task == "classification"
        if has_folds and not self.setting.comparing:
            merged = np.where(deal.splits == Split.VAL, np.uint8(Split.TRAIN), deal.splits)
            deal = replace(deal, splits=merged)
        return deal, record

    def _decode(self, workspace: Workspace) -> tuple[int, ChipSet]:
        imagery, train = self.table.imagery, self.pipeline.train
        if self.start:
            card = load_chip_card(self.start)
            window, layout = 0, (card.bands, card.architecture.dates, card.side)
        elif imagery:
            window = self.choice.window(train, max(imagery.first.valid.shape[1:]))
            layout = list(imagery.first.bands), imagery.dates, train.resize or window
        else:
            window, layout = 0, ([], 1, 0)
        return window, decoded(self.table, *layout, workspace, self.setting)

    def _first_model(self, training: ChipSet, window: int) -> tuple[ChipCard, nn.Module]:
        """Of a new frozen model, the network is just the embedder."""
        if self.start:
            card = load_chip_card(self.start)
            if training.array:
                check_units(card, training.sample_pixels(), "data.image")
            return card, load_network(self.start)
        card = make_card(self.pipeline, self.choice, training, self.table.imagery, window)
        if not self.choice.encoder:
            return card, nn.Identity()
        seed = self.pipeline.train.seed
        network, width = first_network(self.choice, card.architecture, card.bands, seed)
        if card.frozen:
            card = replace(card, architecture=replace(card.architecture, embedding=width))
        return card, network


@dataclass(frozen=True)
class PreparedChips:
    pipeline: ChipPipeline
    first: bytes | None
    splits: Any
    card: ChipCard
    embedder: dict[str, Tensor]
    """A frozen model's weights, under their names in the whole model."""
    chips: ChipSet
    samples: Samples
    """What the part that learns reads: pixels, or embeddings."""
    deal: Deal
    notes: list[str]

    def learn(self, trainer: Trainer) -> Learnt:
        if self.first:
            return train_network(self.pipeline, self.card, self.samples, self.deal, trainer)
        training, baseline = self.deal.splits == Split.TRAIN, self._learner()
        assert isinstance(baseline, Baseline)
        rows = self.samples[training], self.deal.groups[training]
        return search_baseline(self.pipeline, self.card, baseline, *rows, trainer.progress)

    def validate(self, learnt: Learnt, workers: Workers) -> Metrics:
        chosen = self.deal.splits == Split.VAL
        card, shares = self._applied(learnt, chosen, workers, Progress(show=False))
        chips = self.chips[chosen]
        return verdicts_of(card, chips, shares).summarised(chips.targets.known)

    def score(self, model: Path, split: Split, workspace: Workspace, setting: Setting) -> Metrics:
        card = load_chip_card(model)
        table = read_table(self.pipeline, setting.progress, card)
        chips = decoded(table, card.bands, card.architecture.dates, card.side, workspace, setting)
        wanted = set(self.chips.rows.origins[self.deal.splits == split])
        chips = chips[np.array([origin in wanted for origin in chips.rows.origins])]
        if not chips.targets.known.any():
            return {}
        _, shares = apply_model(model, card, chips, workspace, setting)
        return verdicts_of(card, chips, shares).summarised(chips.targets.known)

    def conclude(
        self, learnt: Learnt, facts: Mapping[str, str], workspace: Workspace, setting: Setting
    ) -> Conclusion:
        held, model = np.isin(self.deal.splits, [Split.VAL, Split.TEST]), workspace.staged / "model"
        card, shares = self._applied(learnt, held, setting.workers, setting.progress)
        prefix = "head." * card.frozen
        save_model(model, card, {prefix + n: t for n, t in learnt.weights.items()} | self.embedder)
        save_splits(model, self.splits)
        splits = self.deal.splits[held]
        return write_findings(
            workspace.staged,
            self.pipeline,
            model,
            Predictions(self.chips[held], splits, shares, splits == Split.TEST),
            self.notes,
            split_facts(self.deal) | learnt.facts | dict(facts),
            setting.progress,
            history=learnt.history,
            marks=self.chips.targets.marks,
        )

    def keep(self, workspace: Workspace) -> None:
        keep_only([self.chips.array, self.samples.array], workspace)

    def _learner(self) -> nn.Module:
        return replace(self.card.architecture, head_only=self.card.frozen).build()

    def _applied(
        self, learnt: Learnt, chosen: NDArray[np.bool_], workers: Workers, progress: Progress
    ) -> tuple[ChipCard, NDArray[np.float32]]:
        """The card with its thresholds, and the probabilities of rows that include validation."""
        card, network = self.card, self._learner()
        network.load_state_dict(learnt.weights)
        shares = np.zeros((0, len(card.classes)), np.float32)
        if chosen.any():
            shares = probabilities(self.samples[chosen], card, network.eval(), workers, progress)
        if card.architecture.tagging:
            validating = self.deal.splits[chosen] == Split.VAL
            marks = self.chips.targets.marks[chosen][validating]
            card = replace(card, thresholds=choose_thresholds(marks, shares[validating]))
        return card, shares
