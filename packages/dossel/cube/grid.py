"""Pixel grids and rectangles on them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from affine import Affine
from numpy.typing import ArrayLike


class Box(NamedTuple):
    """A rectangle of pixels."""

    top: int
    left: int
    height: int
    width: int

    @classmethod
    def around(cls, rows: ArrayLike, columns: ArrayLike, slack: float = 0) -> "Box":
        """At least one pixel, under points that may lie `slack` pixels outside it."""
        top, left = (math.floor(np.asarray(side).min() + slack) for side in (rows, columns))
        bottom, right = (math.ceil(np.asarray(side).max() - slack) for side in (rows, columns))
        return cls(top, left, max(bottom - top, 1), max(right - left, 1))

    @property
    def bottom(self) -> int:
        return self.top + self.height

    @property
    def right(self) -> int:
        return self.left + self.width

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def intersection(self, other: "Box") -> "Box | None":
        top, left = max(self.top, other.top), max(self.left, other.left)
        height, width = min(self.bottom, other.bottom) - top, min(self.right, other.right) - left
        return Box(top, left, height, width) if height > 0 and width > 0 else None

    def within(self, outer: "Box") -> "Box":
        """The same pixels, counted from the corner of `outer`."""
        return Box(self.top - outer.top, self.left - outer.left, self.height, self.width)

    def grown(self, margin: int) -> "Box":
        return Box(
            self.top - margin, self.left - margin, self.height + 2 * margin, self.width + 2 * margin
        )

    def divide(self, height: int, width: int) -> Iterator["Box"]:
        """Cover the box row by row. The last pieces are smaller."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, min(height, self.bottom - top), min(width, self.right - left))

    def coarsened(self, factor: int) -> "Box":
        """The cells of `factor` pixels that the box touches."""
        top, left = self.top // factor, self.left // factor
        bottom, right = math.ceil(self.bottom / factor), math.ceil(self.right / factor)
        return Box(top, left, bottom - top, right - left)


@dataclass(frozen=True)
class Grid:
    """Where a raster's pixels lie on the ground."""

    crs: str
    """As WKT."""
    transform: Affine
    height: int
    width: int

    @property
    def box(self) -> Box:
        return Box(0, 0, self.height, self.width)

    def part(self, box: Box) -> "Grid":
        return Grid(self.crs, self.transform @ Affine.translation(box.left, box.top), *box.shape)

    def coarsened(self, factor: int) -> "Grid":
        shape = self.box.coarsened(factor).shape
        return Grid(self.crs, self.transform @ Affine.scale(factor), *shape)
