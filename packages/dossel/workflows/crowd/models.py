"""What a chip model does for a campaign: it orders the pool, and finds suspect labels."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document
from dossel.cube.store.folders import DiskFolder, Place
from dossel.errors import InputError
from dossel.evaluation.suspects import NEIGHBOURS, find_suspects
from dossel.models.chips.card import ChipCard
from dossel.models.folder import load_any_card, load_network
from dossel.progress import Progress
from dossel.sampling.chip_plan import Samples
from dossel.tables import append_rows
from dossel.training.device import repeatable
from dossel.workflows.chip_models.predict import apply_model
from dossel.workflows.chip_models.scoring import scorer_of
from dossel.workflows.chip_models.stores import decoded, keep_only
from dossel.workflows.chip_models.table import read_table
from dossel.workflows.common.compute import hire_workers
from dossel.workflows.common.model_sources import local_model
from dossel.workflows.common.stages import Setting
from dossel.workflows.common.workspace import open_workspace
from dossel.workflows.crowd.labels import chips_with_images, image_table, table_pipeline
from dossel_crowd.campaign import Campaign, open_campaign
from dossel_crowd.chips import update_chips
from dossel_crowd.settling import settle

_CHIPS_IN_TASK = 32
_SIMILAR_SHOWN = 4


@dataclass(frozen=True)
class _Reading:
    """What a model made of a campaign's chips."""

    model: Path
    card: ChipCard
    setting: Setting
    samples: Samples
    """For a frozen model, they are embedded already."""
    probabilities: NDArray[np.float32]

    def embeddings(self, chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
        samples, workers, progress = (
            self.samples[chosen],
            self.setting.workers,
            self.setting.progress,
        )
        if self.card.frozen:
            return samples.read()[0]
        scorer = scorer_of(load_network(self.model).get_submodule("dates"), self.card, workers)
        parts = [samples[at : at + _CHIPS_IN_TASK] for at in range(0, len(samples), _CHIPS_IN_TASK)]
        spread = workers.for_networks(progress)
        with repeatable(threads=1), closing(spread(scorer.embed, parts)) as found:
            tracked = progress.track("Embedding", found, len(parts))
            return np.concatenate([vectors for vectors, _ in tracked])


def order_pool(campaign: Place, model: Place, *, progress: bool = True) -> int:
    """Put first the chips whose two likeliest classes are closest. Returns how many it ordered."""
    with open_campaign(campaign) as opened:
        chips = chips_with_images(opened)
        with _read(opened, chips, model, Progress(show=progress)) as reading:
            second, first = np.sort(reading.probabilities, axis=1)[:, -2:].T.astype(float)
        priorities = zip(chips["id"], (1 - (first - second)).tolist(), strict=True)
        update_chips(opened, {name: {"priority": priority} for name, priority in priorities})
    return len(chips)


def flag_suspects(campaign: Place, model: Place, *, progress: bool = True) -> list[str]:
    """Queue for the experts the crowd's labels that look-alike chips speak against.

    Returns their ids, the most suspect first. Earlier flags are replaced.
    """
    with open_campaign(campaign) as opened:
        settle(opened)
        chips = chips_with_images(opened)
        decided = chips[labelled := chips["label"].notna().to_numpy()]
        labels = decided["label"].to_numpy(int)
        if (fewest := np.bincount(labels, minlength=2).min()) < NEIGHBOURS:
            raise InputError(
                f"{campaign} has {fewest} settled chips of its rarer label, and comparing needs "
                f"{NEIGHBOURS} of each. Wait for more votes."
            )
        with _read(opened, chips, model, Progress(show=progress)) as reading:
            suspicion, nearest = find_suspects(reading.embeddings(labelled), labels)
        similar = decided["number"].to_numpy()[nearest[:, :_SIMILAR_SHOWN]].tolist()
        flags = {
            decided["id"].iloc[row]: {"suspicion": float(suspicion[row]), "similar": similar[row]}
            for row in np.argsort(-suspicion, kind="stable")
            if suspicion[row] and decided["by"].iloc[row] == "crowd"
        }
        earlier = chips["id"][chips["suspicion"].notna()]
        cleared = {name: {"suspicion": None, "similar": None} for name in earlier}
        update_chips(opened, cleared | flags)
    return list(flags)


@contextmanager
def _read(
    campaign: Campaign, chips: pd.DataFrame, model: Place, progress: Progress
) -> Iterator[_Reading]:
    home = DiskFolder(campaign.folder)
    folder = local_model(os.fspath(model), Path.cwd(), home)
    card = _checked_card(folder, model, chips)
    dates = card.architecture.dates
    with open_workspace(home) as workspace:
        staged = workspace.staged.resolve()
        rows = image_table(campaign, chips, staged)
        rows = rows if dates > 1 else rows.assign(before=None)
        append_rows(staged / "chips.csv", rows)
        settings = table_pipeline(campaign, rows, "chips.csv")
        pipeline = load_document(ChipPipeline, settings, None).relative_to(staged)
        table = read_table(pipeline, progress, card)
        with hire_workers(pipeline.compute, "local", home) as hired:
            setting = Setting(home, hired, progress)
            read = decoded(table, card.bands, dates, card.side, workspace, setting)
            samples, shares = apply_model(folder, card, read, workspace, setting)
            keep_only([read.array, samples.array], workspace)
            yield _Reading(folder, card, setting, samples, shares)


def _checked_card(folder: Path, model: Place, chips: pd.DataFrame) -> ChipCard:
    card = load_any_card(folder)
    if chips.empty:
        raise InputError("The campaign has no chips with images for a model to read. Add some.")
    if isinstance(card, ChipCard) and card.task == "classification" and card.architecture.encoder:
        others = card.regions or card.features.names or "area" in card.architecture.inputs
        if not (others or (card.reads_places and chips["latitude"].isna().any())):
            return card
    raise InputError(
        f"{model} is not a model that classifies chips by their images alone, or with coordinates "
        "that all chips have. Train one on the pipeline that `dossel crowd export` writes."
    )
