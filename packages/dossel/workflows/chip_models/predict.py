"""Applies a saved chip model to a table."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.chips import ChipPipeline
from dossel.errors import InputError
from dossel.models.chips.card import ChipCard
from dossel.models.folder import load_network
from dossel.sampling.chip_plan import Samples
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.findings import Predictions, check_tables_are_safe, write_findings
from dossel.workflows.chip_models.scoring import ChipSet, embedded, probabilities
from dossel.workflows.chip_models.stores import EMBEDDINGS, decoded, keep_only
from dossel.workflows.chip_models.table import read_table
from dossel.workflows.common.stages import Conclusion, Setting
from dossel.workflows.common.workspace import Workspace, open_workspace

_OTHER_UNITS = 30


def predict_chips(
    model: Path, card: ChipCard, pipeline: ChipPipeline, setting: Setting
) -> Conclusion:
    table = read_table(pipeline, setting.progress, card)
    with open_workspace(setting.home) as workspace:
        workspace.refuse_run()
        check_tables_are_safe(pipeline, workspace)
        chips = decoded(table, card.bands, card.architecture.dates, card.side, workspace, setting)
        samples, shares = apply_model(model, card, chips, workspace, setting)
        named = {"train": Split.TRAIN, "val": Split.VAL}
        splits = np.array([named.get(name, Split.TEST) for name in chips.rows.splits], np.uint8)
        predicted = Predictions(chips, splits, shares, np.ones(len(shares), bool))
        facts = {"Ran on": str(setting.workers)}
        found = write_findings(
            workspace.staged, pipeline, model, predicted, [], facts, setting.progress
        )
        keep_only([chips.array, samples.array], workspace)
        workspace.publish("maps")
    return found


def apply_model(
    model: Path, card: ChipCard, chips: ChipSet, workspace: Workspace, setting: Setting
) -> tuple[Samples, NDArray[np.float32]]:
    """What the model's last part has read, and its probabilities."""
    samples, network, how = (
        chips.samples(card),
        load_network(model),
        (setting.workers, setting.progress),
    )
    if chips.array:
        check_units(card, chips.sample_pixels(), "data.image")
    if card.frozen and chips.array:
        embedder = network.get_submodule("embedder")
        samples = embedded(samples, card, embedder, workspace.private / EMBEDDINGS, *how)
    last = network.get_submodule("head") if card.frozen else network
    return samples, probabilities(samples, card, last, *how)


def check_units(card: ChipCard, pixels: NDArray[Any], key: str) -> None:
    """A network gives confident nonsense on imagery of another scale."""
    scaling, eight_bit = card.scaling, pixels.dtype == np.uint8
    assert scaling
    typical = float(np.median(np.abs(pixels)))
    smaller, larger = sorted([typical, scaling.typical])
    if eight_bit != scaling.eight_bit or (not eight_bit and larger > _OTHER_UNITS * smaller > 0):
        kind = "8-bit pictures" if scaling.eight_bit else "values"
        raise InputError(
            f"{key}: the imagery is {pixels.dtype} near {typical:.3g}, and the model learnt from "
            f"{kind} near {scaling.typical:.3g}. Give it in the same units, or train on this kind."
        )
