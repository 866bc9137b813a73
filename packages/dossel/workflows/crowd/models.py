"""What a chip model does for a campaign: it orders the pool, and finds suspect labels."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.chips.imagery import find_imagery
from dossel.chips.labels import read_targets
from dossel.chips.rows import read_rows
from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.evaluation.suspects import NEIGHBOURS, find_suspects
from dossel.models.chips.card import ChipCard
from dossel.models.folder import WEIGHTS_FILE, load_any_card
from dossel.progress import Progress
from dossel.sampling.chip_plan import Samples
from dossel.tables import append_rows
from dossel.training.device import repeatable
from dossel.workflows.chip_models import scoring
from dossel.workflows.chip_models.predict import check_extent, check_units
from dossel.workflows.compute import Workers, hire_workers
from dossel.workflows.crowd.labels import chips_with_images, image_table, table_pipeline
from dossel.workflows.workspace import open_workspace
from dossel_crowd.campaign import Campaign, open_campaign
from dossel_crowd.chips import update_chips
from dossel_crowd.settling import settle

_CHIPS_IN_TASK = 32
_SIMILAR_SHOWN = 4
_IMAGES = "The campaign's images"


@dataclass(frozen=True)
class _Reading:
    """A model, and a campaign's chips as it reads them: for a frozen model, embedded."""

    model: Path
    card: ChipCard
    samples: Samples
    workers: Workers
    progress: Progress

    def probabilities(self) -> NDArray[np.float32]:
        load = partial(scoring.load_part, self.model, "head" if self.card.frozen else "")
        return scoring.probabilities(self.samples, self.card, load, self.workers, self.progress)

    def embeddings(self, chosen: NDArray[np.bool_]) -> NDArray[np.float32]:
        samples = self.samples[chosen]
        if self.card.frozen:
            return samples.read()[0]
        load = partial(scoring.load_part, self.model, "dates")
        scorer = scoring.scorer_of(load, self.card, self.workers)
        parts = [samples[at : at + _CHIPS_IN_TASK] for at in range(0, len(samples), _CHIPS_IN_TASK)]
        spread = self.workers.for_networks(self.progress)
        with repeatable(threads=1), closing(spread(scorer.embed, parts)) as found:
            tracked = self.progress.track("Embedding", found, len(parts))
            return np.concatenate([vectors for vectors, _ in tracked])


def order_pool(campaign: Place, model: Place, *, progress: bool = True) -> int:
    """Put first the chips whose two likeliest classes are closest. Returns how many it ordered."""
    with open_campaign(campaign) as opened:
        chips = chips_with_images(opened)
        with _read(opened, chips, model, Progress(show=progress)) as reading:
            second, first = np.sort(reading.probabilities(), axis=1)[:, -2:].T.astype(float)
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
    folder = Path(model).expanduser().absolute()
    card = _checked_card(folder, chips)
    plan = card.architecture
    with open_workspace(campaign.folder) as workspace:
        staged, private = workspace.staged.resolve(), workspace.private
        table = image_table(campaign, chips, staged)
        table = table if plan.dates > 1 else table.assign(before=None)
        append_rows(staged / "chips.csv", table)
        pipeline = load_document(ChipPipeline, table_pipeline(table, "chips.csv"), None)
        rows = read_rows(pipeline.data, staged, tagging=False)
        imagery = find_imagery(rows, pipeline.data, staged, progress)
        check_extent(card, imagery.first.metres, _IMAGES)
        targets = read_targets(rows, pipeline.data, tagging=False, trained=card.classes)
        with hire_workers(pipeline.compute, None) as hired:
            layout, spread = (card.bands, plan.dates, card.side), hired.for_blocks(progress)
            decoded = imagery.decode(*layout, private / "chips", spread, progress)
            read = scoring.ChipSet.of(rows, targets, decoded, skip=False)
            check_units(card, read.sample_pixels(), _IMAGES)
            samples = read.samples(card)
            if card.frozen:
                load, cache = partial(scoring.load_part, folder, "embedder"), private / "embeddings"
                weights = folder / WEIGHTS_FILE
                samples = scoring.embedded(samples, card, load, weights, cache, hired, progress)
            yield _Reading(folder, card, samples, hired, progress)


def _checked_card(model: Path, chips: pd.DataFrame) -> ChipCard:
    card = load_any_card(model)
    if chips.empty:
        raise InputError("The campaign has no chips with images for a model to read. Add some.")
    if isinstance(card, ChipCard) and card.task == "classification":
        plan, located = card.architecture, chips["latitude"].notna().all()
        unknown = set(plan.inputs) - ({"coordinates", "globe"} if located else set())
        if plan.encoder and not (unknown or card.regions or (plan.remembered and not located)):
            return card
    raise InputError(
        f"{model} is not a model that classifies chips by their images alone, or with coordinates "
        "that all chips have. Train one on the pipeline that `dossel crowd export` writes."
    )
