"""Applies a saved chip model to a table."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.chips.imagery import find_imagery
from dossel.chips.labels import read_targets
from dossel.chips.rows import read_rows
from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document
from dossel.errors import InputError, listing
from dossel.models.chips.card import ChipCard
from dossel.models.folder import WEIGHTS_FILE
from dossel.progress import Progress
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.findings import Predictions, check_tables_are_safe, write_findings
from dossel.workflows.chip_models.scoring import ChipSet, embedded, load_part, probabilities
from dossel.workflows.compute import hire_workers
from dossel.workflows.results import Results
from dossel.workflows.workspace import open_workspace

_OTHER_UNITS = 30
_OTHER_EXTENT = 2.02


def predict_chips(
    model: Path,
    card: ChipCard,
    pipeline: ChipPipeline,
    out: Path | str,
    address: str | None,
    progress: Progress,
) -> Results:
    pipeline, plan = _matched(pipeline, card), card.architecture
    data = pipeline.data
    rows = read_rows(data, pipeline.folder, tagging=plan.tagging)
    imagery = find_imagery(rows, data, pipeline.folder, progress) if plan.encoder else None
    rows = imagery.rows if imagery else rows
    targets = read_targets(rows, data, tagging=plan.tagging, trained=card.classes)
    if imagery and imagery.dates > plan.dates:
        raise InputError(
            f"data.image gives up to {imagery.dates} dates, and the model learnt from "
            f"{plan.dates}. Keep the first ones with `dates: {plan.dates}` under `data`."
        )
    check_extent(card, imagery.first.metres if imagery else None, "data.image")
    with hire_workers(pipeline.compute, address) as hired, open_workspace(out) as workspace:
        workspace.refuse_run()
        check_tables_are_safe(pipeline, workspace)
        spread, private = hired.unless_embedded().for_blocks(progress), workspace.private
        layout = card.bands, plan.dates, card.side
        decoded = imagery.decode(*layout, private / "chips", spread, progress) if imagery else None
        chips = ChipSet.of(rows, targets, decoded, skip=data.missing == "skip")
        if imagery:
            check_units(card, chips.sample_pixels(), "data.image")
        samples = chips.samples(card)
        if card.frozen:
            load = partial(load_part, model, "embedder")
            samples = embedded(
                samples, card, load, model / WEIGHTS_FILE, private / "embeddings", hired, progress
            )
        load = partial(load_part, model, "head" if card.frozen else "")
        shares = probabilities(samples, card, load, hired, progress)
        named = {"train": Split.TRAIN, "val": Split.VAL}
        splits = np.array([named.get(name, Split.TEST) for name in chips.rows.splits], np.uint8)
        found = Predictions(chips, splits, shares, np.ones(len(shares), bool))
        metrics, _ = write_findings(
            workspace.staged, pipeline, model, found, [], {"Ran on": str(hired)}, progress
        )
        workspace.publish("maps")
    return Results(workspace.out, model, metrics, {}, {})


def check_extent(card: ChipCard, metres: float | None, key: str) -> None:
    if metres and card.metres and max(metres / card.metres, card.metres / metres) > _OTHER_EXTENT:
        raise InputError(
            f"{key}: the chips are {metres / 1000:.3g} km across, and the model learnt from "
            f"{card.metres / 1000:.3g} km. Give chips of about that size."
        )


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


def _matched(pipeline: ChipPipeline, card: ChipCard) -> ChipPipeline:
    plan, data = card.architecture, pipeline.data
    if pipeline.task != card.task:
        raise InputError(f"task is {pipeline.task}, and the model does {card.task}. Change it.")
    needed = {
        "image": plan.encoder,
        "latitude": plan.remembered or {"coordinates", "globe"} & set(plan.inputs),
        "region": card.regions,
        "area": "area" in plan.inputs,
    }
    if absent := [f"data.{key}" for key, read in needed.items() if read and not getattr(data, key)]:
        raise InputError(f"The model reads {listing(absent)}. Add that to the pipeline.")
    return load_document(ChipPipeline, pipeline, {"data.features": card.features.names})
