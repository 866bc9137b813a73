"""What one source says of a pixel. Where sources differ, the highest rank wins."""

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED

type Ranks = NDArray[np.uint8]

SILENT = 0
OUTSIDE = 1
"""Background, but only in that no polygon lies there."""
UNLISTED = 2
BACKGROUND = 3
HIDDEN = 4
"""Under a polygon of no class, such as a cloud."""


def class_rank(position: int) -> int:
    return HIDDEN + position if position else BACKGROUND


def as_labels(ranks: Ranks) -> NDArray[np.uint8]:
    table = np.full(256, UNLABELLED, np.uint8)
    table[[OUTSIDE, BACKGROUND]] = 0
    table[HIDDEN + 1 :] = np.arange(1, 256 - HIDDEN)
    return table[ranks]
