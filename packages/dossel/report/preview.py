"""Small pictures of a site: every n-th pixel, gathered piece by piece."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box
from dossel.cube.store.layout import Band, Cube

if TYPE_CHECKING:
    from dossel.inference.mapper import MapPiece

_LONGEST_SIDE = 640
_COLOUR_BANDS = [("swir1", "nir", "red"), ("swir2", "nir", "red"), ("red", "green", "blue")]


@dataclass(frozen=True)
class Thinning:
    site: Box

    @property
    def stride(self) -> int:
        return math.ceil(max(self.site.shape) / _LONGEST_SIDE)

    @property
    def shape(self) -> tuple[int, int]:
        return self.site.coarsened(self.stride).shape

    def take[T: np.generic](self, box: Box, layers: NDArray[T]) -> NDArray[T]:
        stride = self.stride
        return layers[..., -box.top % stride :: stride, -box.left % stride :: stride].copy()

    def place(self, box: Box) -> tuple[Any, slice, slice]:
        """Where what is taken from a box goes."""
        top, left, bottom, right = (
            math.ceil(edge / self.stride) for edge in (box.top, box.left, box.bottom, box.right)
        )
        return ..., slice(top, bottom), slice(left, right)


def positions_to_show(names: Sequence[str]) -> list[int]:
    """Of the bands that go to red, green and blue, or of the one that goes to grey."""
    present = {name.lower(): position for position, name in enumerate(names)}
    for colours in _COLOUR_BANDS:
        if present.keys() >= set(colours):
            return [present[name] for name in colours]
    return [2, 1, 0] if len(names) >= 3 else [0]


def bands_to_show(bands: Sequence[Band]) -> list[Band]:
    return [bands[position] for position in positions_to_show([band.name for band in bands])]


def end_times(cube: Cube) -> list[int]:
    return sorted({cube.times[0], cube.times[-1]})


def thinned(
    cube: Cube, layer: str, box: Box, times: Sequence[int], frame: Box | None = None
) -> NDArray[Any]:
    """Over date, row and column. It is thinned to fit `frame`, by default the whole cube."""
    frame = frame or cube.grid.box
    take, part = Thinning(frame).take, box.within(frame)
    return np.array([take(part, cube.read_date(box, layer, time)) for time in times])


def thinned_imagery(
    cube: Cube, box: Box, times: Sequence[int], frame: Box | None = None
) -> NDArray[np.float32]:
    """As `thinned`, for each of the bands that are shown."""
    layers = [thinned(cube, band.name, box, times, frame) for band in bands_to_show(cube.bands)]
    return np.array(layers, np.float32)


class Preview:
    """The imagery, the reference and the map."""

    def __init__(self, cube: Cube, caption: str) -> None:
        self.cube, self.caption = cube, caption
        self.times = end_times(cube)
        self._thinning = Thinning(cube.grid.box)
        shape = self._thinning.shape
        self.imagery = np.zeros((len(bands_to_show(cube.bands)), len(self.times), *shape), "f4")
        self.reference, self.mapped = np.full((2, *shape), UNLABELLED, np.uint8)
        self.scored = np.zeros(shape, bool)

    def add(
        self, piece: "MapPiece", reference: NDArray[np.uint8], scored: NDArray[np.bool_]
    ) -> None:
        box, take = piece.box, self._thinning.take
        place = self._thinning.place(box)
        self.reference[place] = take(box, reference)
        self.mapped[place] = take(box, piece.classes)
        self.scored[place] = take(box, scored)
        self.imagery[place] = thinned_imagery(self.cube, box, self.times)
