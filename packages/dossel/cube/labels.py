"""Label rasters as positions in the class list, on a site's grid."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Grid
from dossel.cube.rasters import Raster, read_patch


def read_labels(
    files: Sequence[Raster], classes: Mapping[str, Sequence[float]], target: Grid
) -> NDArray[np.uint8]:
    """Unite the files: where they differ, the later class wins, so any class beats the background.

    Nodata tags play no part. A listed value is a label even if it is the tag.
    """
    united = np.zeros(target.box.shape, np.uint8)  # a class's position plus one
    for file in files:
        if patch := read_patch(file, target):
            stored, ranks = patch.values[0], np.zeros(patch.grid.box.shape, np.uint8)
            for rank, values in enumerate(classes.values(), start=1):
                for value in values:
                    ranks[np.isnan(stored) if math.isnan(value) else stored == value] = rank
            if patch.masked is not None:
                ranks[patch.masked] = 0
            np.maximum(united, patch.onto_target(ranks, 0), out=united)
    return np.where(united == 0, np.uint8(UNLABELLED), united - 1)


def values_found(files: Sequence[Raster], target: Grid, most: int = 12) -> str:
    """The commonest label values near the middle of a site, for an error message."""
    side = 2048
    middle = target.box._replace(
        top=max(0, (target.height - side) // 2),
        left=max(0, (target.width - side) // 2),
        height=min(side, target.height),
        width=min(side, target.width),
    )
    patches = [patch for file in files if (patch := read_patch(file, target.part(middle)))]
    if not patches:
        return "none"
    values, counts = np.unique(
        np.concatenate([p.values.ravel() for p in patches]), return_counts=True
    )
    return ", ".join(f"{value:g}" for value in np.sort(values[np.argsort(-counts)[:most]]))
