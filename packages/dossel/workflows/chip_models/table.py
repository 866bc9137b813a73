"""Reads a pipeline's table and finds its images: to train on, or for a model that exists."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dossel.chips.imagery import Imagery, find_imagery
from dossel.chips.labels import Targets, read_targets
from dossel.chips.rows import Rows, checked_splits, read_rows
from dossel.config.chips import ChipPipeline
from dossel.config.loading import load_document
from dossel.cube.bucket_files import local_file
from dossel.errors import InputError, listing
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.models.chips.card import ChipCard
from dossel.progress import Progress

_OTHER_EXTENT = 2.02


@dataclass(frozen=True)
class Table:
    rows: Rows
    targets: Targets
    imagery: Imagery | None
    skip: bool
    """Whether rows without imagery are left out."""
    digest: str
    """Of the content of the tables and the images."""

    @property
    def images(self) -> NDArray[np.int64]:
        """Rows with the same files have the same number."""
        if not self.imagery:
            return np.arange(len(self.rows))
        return np.asarray(pd.Series(self.imagery.series).factorize()[0])

    @property
    def names(self) -> NDArray[np.object_]:
        """What tells a row from the others, whatever its label and its place in the table."""
        if self.imagery:
            return np.array(self.imagery.names, object)
        values = np.column_stack([self.rows.places, self.rows.features.to_numpy(np.float64)])
        alike = pd.Series([str(row) for row in values.tolist()])
        return (alike + alike.groupby(alike).cumcount().astype(str)).to_numpy(object)


def read_training_table(
    pipeline: ChipPipeline, progress: Progress, card: ChipCard | None = None
) -> Table:
    if not pipeline.data.label:
        raise InputError("data.label is needed to train. Name the column that holds the labels.")
    table = read_table(pipeline, progress, card, training=True)
    rows = table.rows
    fault = (
        "it has no label. Fill it in, or remove the row; `dossel predict` takes unlabelled ones."
    )
    rows.refuse(~table.targets.known & (rows.splits != "test"), rows.labels, fault)
    return table


def read_table(
    pipeline: ChipPipeline, progress: Progress, card: ChipCard | None, *, training: bool = False
) -> Table:
    pipeline = _matched(pipeline, card) if card else pipeline
    data, tagging = pipeline.data, pipeline.task == "tagging"
    rows = read_rows(data, pipeline.folder, tagging=tagging)
    if training:
        checked_splits(rows, data)
    pictured = card.architecture.encoder if card else data.image
    imagery = find_imagery(rows, data, pipeline.folder, progress) if pictured else None
    rows = imagery.rows if imagery else rows
    targets = read_targets(rows, data, tagging=tagging, trained=card.classes if card else None)
    if card and imagery:
        if imagery.dates > (dates := card.architecture.dates):
            raise InputError(
                f"data.image gives up to {imagery.dates} dates, and the model learnt from "
                f"{dates}. Keep the first ones with `dates: {dates}` under `data`."
            )
        check_extent(card, imagery.first.metres, "data.image")
    tables = [file_fingerprint(local_file(file, pipeline.folder)) for file in data.table.values()]
    digest = fingerprint([tables, imagery and imagery.digest])
    return Table(rows, targets, imagery, data.missing == "skip", digest)


def check_extent(card: ChipCard, metres: float | None, key: str) -> None:
    if metres and card.metres and max(metres / card.metres, card.metres / metres) > _OTHER_EXTENT:
        raise InputError(
            f"{key}: the chips are {metres / 1000:.3g} km across, and the model learnt from "
            f"{card.metres / 1000:.3g} km. Give chips of about that size."
        )


def _matched(pipeline: ChipPipeline, card: ChipCard) -> ChipPipeline:
    plan, data = card.architecture, pipeline.data
    if pipeline.task != card.task:
        raise InputError(f"task is {pipeline.task}, and the model does {card.task}. Change it.")
    needed = {
        "image": plan.encoder,
        "latitude": card.reads_places,
        "region": card.regions,
        "area": "area" in plan.inputs,
    }
    if absent := [f"data.{key}" for key, read in needed.items() if read and not getattr(data, key)]:
        raise InputError(f"The model reads {listing(absent)}. Add that to the pipeline.")
    return load_document(ChipPipeline, pipeline, {"data.features": card.features.names})
