"""From a table's rows to what a model reads, and on to its probabilities."""

import hashlib
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from torch import nn

from dossel.chips.labels import Targets
from dossel.chips.rows import Rows
from dossel.chips.store import ChipArray
from dossel.cube.store.folders import Folder
from dossel.errors import listing
from dossel.fingerprints import fingerprint
from dossel.inference.chips import Scorer, region_positions, task_of
from dossel.inference.loading import LazyNetwork
from dossel.models.chips.card import ChipCard
from dossel.models.chips.inputs import context_of
from dossel.models.folder import weights_as_bytes
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.sampling.chip_plan import Samples
from dossel.training.device import repeatable
from dossel.workflows.common.compute import Workers

_CHIPS_IN_TASK = 32
_SAMPLED_CHIPS, _SAMPLED_ACROSS = 200, 32


@dataclass(frozen=True)
class ChipSet:
    """Rows with their decoded images."""

    rows: Rows
    targets: Targets
    array: ChipArray | None
    positions: NDArray[np.int64]
    present: NDArray[np.bool_]

    @classmethod
    def of(
        cls,
        rows: Rows,
        targets: Targets,
        decoded: tuple[ChipArray, NDArray[np.bool_]] | None,
        *,
        skip: bool,
    ) -> "ChipSet":
        array, present = decoded or (None, np.ones((len(rows), 1), bool))
        blank = ~present.any(axis=1)
        if not skip or blank.all():
            fault = (
                "its image holds nothing but nodata. Remove the row, or set data.missing to skip."
            )
            rows.refuse(blank, rows.origins, fault)
        return cls(rows, targets, array, np.arange(len(rows)), present)[~blank]

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "ChipSet":
        kept = self.positions[chosen], self.present[chosen]
        return ChipSet(self.rows[chosen], self.targets[chosen], self.array, *kept)

    def sample_pixels(self) -> NDArray[np.generic]:
        """Over band and pixel."""
        assert self.array
        chosen = np.unique(np.linspace(0, len(self.rows) - 1, _SAMPLED_CHIPS).astype(int))
        step = max(self.array.shape[-1] // _SAMPLED_ACROSS, 1)
        frames = [
            self.array.read(self.positions[[row]])[0, :, :, ::step, ::step][self.present[row]]
            for row in chosen
        ]
        return np.concatenate(frames).swapaxes(0, 1).reshape(self.array.shape[1], -1)

    def samples(self, card: ChipCard) -> Samples:
        rows, regions = self.rows, regions_of(self.rows, card)
        features = card.features(rows.features[card.features.names].to_numpy(np.float64))
        context = context_of(self.present, regions, rows.places, rows.hectares, features)
        return Samples(self.array, self.positions, self.targets.marks, context)


def regions_of(rows: Rows, card: ChipCard) -> NDArray[np.int64]:
    regions = region_positions(card, rows.regions)
    if card.regions:
        fault = (
            f"the region is '{{}}', and the model learns only {listing(card.regions)}. "
            "Correct it, or train on rows of that region too."
        )
        rows.refuse(regions < 0, rows.regions, fault)
    return regions


def scorer_of(network: nn.Module, card: ChipCard, workers: Workers) -> Scorer:
    return Scorer(LazyNetwork(network, workers.use_gpu, workers.settings.precision), task_of(card))


def embedded(
    samples: Samples,
    card: ChipCard,
    embedder: nn.Module,
    folder: Folder,
    workers: Workers,
    progress: Progress,
) -> Samples:
    """The same rows with their embeddings, which are reused while nothing changes."""
    if samples.array is None:
        return samples
    plan, scorer = card.architecture, scorer_of(embedder, card, workers)
    chips = samples.array.name, samples.positions.tolist()
    how = (
        card.scaling,
        plan.window,
        plan.groups,
        plan.tagging,
        hashlib.sha256(weights_as_bytes(embedder.state_dict())).hexdigest(),
        workers.settings.precision,
    )
    array = ChipArray(folder, fingerprint([chips, how]), len(samples), (plan.embedding,), "float32")
    with repeatable(threads=1):
        spread = workers.for_networks(progress)
        array.fill(
            scorer.embed,
            lambda shard: samples[shard.start : shard.stop],
            spread,
            "Embedding",
            progress,
        )
    return replace(samples, array=array, positions=np.arange(len(samples)))


def probabilities(
    samples: Samples,
    card: ChipCard,
    network: nn.Module,
    workers: Workers,
    progress: Progress,
) -> NDArray[np.float32]:
    """For a frozen model, `samples` are embedded, and `network` is its head."""
    scorer = scorer_of(network, card, workers)
    if card.frozen:
        scorer = Scorer(LazyNetwork(network), replace(scorer.task, scaling=None))
    spread = Threads() if card.frozen else workers.for_networks(progress)
    starts = range(0, len(samples), _CHIPS_IN_TASK)
    parts = (samples[start : start + _CHIPS_IN_TASK] for start in starts)
    with repeatable(threads=1), closing(spread(scorer.probabilities, parts)) as found:
        return np.concatenate(list(progress.track("Predicting", found, len(starts))))
