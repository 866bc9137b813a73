"""Turns a pipeline's table into splits and a model card, or says why it cannot."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.chips.imagery import Imagery
from dossel.config.chips import ChipPipeline
from dossel.errors import InputError, listing
from dossel.models.chips.card import ChipCard
from dossel.models.chips.registry import ChipArchitecture
from dossel.sampling.chip_scaling import ChipScaling, FeatureScaling
from dossel.sampling.chip_splits import Deal, deal_rows, in_space, near
from dossel.sampling.pinned_rows import split_table
from dossel.sampling.splits import Split
from dossel.workflows.chip_models.modelling import Choice
from dossel.workflows.chip_models.scoring import ChipSet
from dossel.workflows.chip_models.table import Table

_TOO_NEAR_KM = 1


def split_rows(
    pipeline: ChipPipeline, table: Table, chips: ChipSet, earlier: Mapping[str, Any] | None
) -> tuple[Deal, dict[str, Any]]:
    """Also returns the record of the splits."""
    rows, targets = chips.rows, chips.targets
    regions = rows.regions[:, None] == np.unique(rows.regions)
    # A region comes first only where it is rarer than a row's class.
    strata = np.column_stack([targets.marks, regions[:, :100]])
    known = strata, rows.places, table.images[chips.positions], pipeline.data.holdout
    deal, record = split_table(
        rows, list(table.names[chips.positions]), lambda given: deal_rows(given, *known), earlier
    )
    for split in Split.TRAIN, Split.VAL:
        if (count := (deal.splits == split).sum()) < (2 if split == Split.TRAIN else 1):
            raise InputError(
                f"Of {len(rows):,} rows, {count} are left for the split {split.key}. Give more "
                "rows or places, mark some in data.split, or lower data.holdout.distance_km."
            )
    if pipeline.task == "classification":
        unlearnt = ~targets.marks[deal.splits == Split.TRAIN].any(axis=0)
        fault = "the label '{}' is in no training row. Correct it, or list it in data.ignore."
        if targets.marks[deal.splits == Split.CUT][:, unlearnt].any():
            fault = (
                f"all rows with the label '{{}}' are held out, or within {deal.distance_km:.3g} km "
                "of those that are. Lower data.holdout.distance_km, or list it in data.ignore."
            )
        rows.refuse(targets.marks[:, unlearnt].any(axis=1), rows.labels, fault)
        if unlearnt.any():  # labels that count from another base would shift every class
            absent = listing(list(np.array(targets.classes)[unlearnt]))
            raise InputError(
                f"data.classes: no training row has {absent}. "
                f"Labels in the table are {listing(sorted(set(rows.labels)))}. Correct the classes."
            )
    return deal, record


def make_card(
    pipeline: ChipPipeline, choice: Choice, training: ChipSet, imagery: Imagery | None, window: int
) -> ChipCard:
    """From the training rows alone."""
    rows, train, classes = training.rows, pipeline.train, training.targets.classes
    bands = list(imagery.first.bands) if imagery else []
    names = list(rows.features.columns) if "features" in choice.inputs else []
    by_region = choice.name == "regionmodel" or "region" in choice.inputs
    regions = sorted(set(rows.regions) - {""}) if by_region else []
    if by_region and not regions:
        raise InputError(f"data.region: '{pipeline.data.region}' is empty. Fill it in.")
    architecture = ChipArchitecture(
        choice.name,
        len(classes),
        choice.encoder,
        len(bands),
        training.present.shape[1],
        window,
        pipeline.model.dates,
        choice.inputs,
        len(regions),
        len(names),
        pipeline.task == "tagging",
        choice.groups(bands),
    )
    scaling = None
    if imagery:
        scaling = ChipScaling.of(training.sample_pixels(), bands, train.normalise, train.brightness)
    features = FeatureScaling.of(names, rows.features[names].to_numpy(np.float64))
    metres = imagery.first.metres if imagery else None
    return ChipCard(
        pipeline.task,
        architecture,
        classes,
        bands,
        train.resize or window,
        scaling,
        features,
        regions,
        metres,
    )


def split_notes(
    pipeline: ChipPipeline, choice: Choice, chips: ChipSet, deal: Deal, images: NDArray[np.int64]
) -> list[str]:
    notes, targets = [], chips.targets
    training, tested = deal.splits == Split.TRAIN, deal.splits == Split.TEST
    if not tested.any():
        notes.append("No row is a test row, so there are no test scores and no predictions.")
    if twice := np.isin(images[tested], images[training]).sum():
        notes.append(
            f"{twice:,} test rows have the image of a training row, so the scores lean high."
        )
    located = pipeline.data.latitude is not None
    if close := located and near(in_space(chips.rows.places), training, _TOO_NEAR_KM)[tested].sum():
        notes.append(
            f"{close:,} of {tested.sum():,} test rows lie within {_TOO_NEAR_KM} km of a "
            "training row, so the scores lean high for new places."
        )
    if unlearnt := list(np.array(targets.classes)[~targets.marks[training].any(axis=0)]):
        notes.append(f"No training row has {listing(unlearnt)}, so the model has not learnt that.")
    if pipeline.data.features and "features" not in choice.inputs:
        notes.append(f"The model {choice.name} does not read data.features. `fusionnet` does.")
    return notes


def split_facts(deal: Deal) -> dict[str, str]:
    cut, train, val, test = np.bincount(deal.splits, minlength=len(Split))
    rows = f"{train:,} train, {val:,} validate and {test:,} test"
    if deal.distance_km:
        rows += f". Dealt splits lie {deal.distance_km:.3g} km apart, which cut {cut:,} rows"
    return {"Rows": rows}
