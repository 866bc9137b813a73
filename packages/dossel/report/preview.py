"""A small picture of a site, gathered while it is mapped."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.store import Band, Cube
from dossel.inference.mapper import MapPiece

_LONGEST_SIDE = 640
_COLOUR_BANDS = [("swir1", "nir", "red"), ("swir2", "nir", "red"), ("red", "green", "blue")]


class Preview:
    """Every n-th pixel of the imagery, the reference and the map."""

    def __init__(self, cube: Cube, caption: str) -> None:
        self.cube, self.caption = cube, caption
        self.bands = _bands_to_show(cube)
        self.dates = sorted({0, len(cube.dates) - 1})
        self._stride = math.ceil(max(cube.grid.box.shape) / _LONGEST_SIDE)
        shape = cube.grid.box.coarsened(self._stride).shape
        self.imagery = np.zeros((len(self.bands), len(self.dates), *shape), np.float32)
        self.reference, self.mapped = np.full((2, *shape), UNLABELLED, np.uint8)
        self.scored = np.zeros(shape, bool)

    def add(self, piece: MapPiece, reference: NDArray[np.uint8], scored: NDArray[np.bool_]) -> None:
        box, stride = piece.box, self._stride
        taken = (
            ...,
            slice(-box.top % stride, None, stride),
            slice(-box.left % stride, None, stride),
        )
        rows = slice(math.ceil(box.top / stride), math.ceil(box.bottom / stride))
        columns = slice(math.ceil(box.left / stride), math.ceil(box.right / stride))
        self.reference[rows, columns] = reference[taken]
        self.mapped[rows, columns] = piece.classes[taken]
        self.scored[rows, columns] = scored[taken]
        for layer, band in zip(self.imagery, self.bands, strict=True):
            (pixels,) = self.cube.read_pixels(box, [band], band.dtype)
            layer[:, rows, columns] = pixels[taken][self.dates]


def _bands_to_show(cube: Cube) -> Sequence[Band]:
    present = {band.name.lower() for band in cube.bands}
    for names in _COLOUR_BANDS:
        if present.issuperset(names):
            return cube.select(names)
    return cube.bands[:-4:-1] if len(cube.bands) >= 3 else cube.bands[:1]
