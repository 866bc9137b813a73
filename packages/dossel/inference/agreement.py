"""Counts several models' maps against the reference, on the pixels that all of them share."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.ground import pixel_hectares
from dossel.errors import InputError
from dossel.evaluation.counts import Counts
from dossel.inference.results import SavedMap
from dossel.sampling.survey import CELL


@dataclass(frozen=True)
class Agreement:
    """What one block of one map holds."""

    box: Box
    reference: NDArray[np.uint8]
    """255 wherever any model has no map, or no scored label."""
    mapped: NDArray[np.uint8]
    """Over model, row and column."""
    counts: list[tuple[Counts, dict[str, Counts]]]
    """For each model: of the whole block, and by region."""
    cells: NDArray[np.int64]
    """The row and column of each cell that has shared pixels."""
    confusions: NDArray[np.int64]
    """Over those cells and the models."""
    only_right: NDArray[np.int64]
    """Pixels that the row's model has right, and the column's wrong."""


def count_agreement(maps: Sequence[SavedMap], classes: int, box: Box) -> Agreement:
    target = maps[0].grid.part(box)
    mapped = np.concatenate([one.read(target) for one in maps])
    references = np.concatenate([one.read(target, one.reference) for one in maps])
    shared = ((mapped != UNLABELLED) & (references != UNLABELLED)).all(axis=0)
    for one, own in zip(maps, references, strict=True):
        if (own != references[0])[shared].any():
            raise InputError(
                f"{maps[0].classes.path} and {one.classes.path} were scored against different "
                "labels. Give the model folders and one --pipeline for both to map."
            )
    reference = np.where(shared, references[0], np.uint8(UNLABELLED))
    hectares, regions = pixel_hectares(target), maps[0].regions(box)
    counts = [
        (
            Counts.of(reference, own, hectares, classes, shared),
            {
                name: Counts.of(reference, own, hectares, classes, shared & mask)
                for name, mask in regions.items()
            },
        )
        for own in mapped
    ]
    rows, columns = np.nonzero(shared)
    across = box.coarsened(CELL).width
    numbers, cell = np.unique(rows // CELL * across + columns // CELL, return_inverse=True)
    truth, guesses = reference[shared], mapped[:, shared]
    size, stems = len(numbers) * classes**2, (cell * classes + truth) * classes
    confusions = np.array([np.bincount(stems + guess, minlength=size) for guess in guesses])
    right = (guesses == truth).astype(np.float32)  # exact, as a block has under 2**24 pixels
    return Agreement(
        box,
        reference,
        mapped,
        counts,
        np.column_stack(np.divmod(numbers, across)) + np.array(box[:2]) // CELL,
        confusions.reshape(len(maps), -1, classes, classes).swapaxes(0, 1),
        (right @ (1 - right).T).astype(np.int64),
    )
