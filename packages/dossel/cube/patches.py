"""Patches of touching pixels with one value, found block by block and joined across borders."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import shapes as trace
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dossel.cube.grid import Box, Grid
from dossel.cube.store.layout import SHARD
from dossel.cube.vectors import Shapes
from dossel.parallel import Threads
from dossel.progress import Progress


@dataclass(frozen=True)
class Patches:
    shapes: Shapes
    """In columns and rows. Whole numbers make joins exact, and a shape's area its pixel count."""
    values: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: NDArray[Any]) -> "Patches":
        return Patches(self.shapes[chosen], self.values[chosen])

    @classmethod
    def of(cls, parts: Sequence["Patches"]) -> "Patches":
        return cls(
            np.concatenate([np.empty(0, object), *(part.shapes for part in parts)]),
            np.concatenate([np.empty(0, np.int64), *(part.values for part in parts)]),
        )

    def on_ground(self, grid: Grid) -> Shapes:
        step = np.array(grid.transform).reshape(3, 3)[:2]
        return shapely.transform(self.shapes, lambda points: points @ step[:, :2].T + step[:, 2])


def find_patches(
    read: Callable[[Box], NDArray[Any]], whole: Box, min_pixels: int, progress: Progress
) -> Iterator[Patches]:
    """`read` gives whole numbers, with 0 for no patch. Pixels touch by their corners too.

    Patches come as soon as they are complete, so memory follows a row of blocks.
    """
    boxes = list(whole.divide(SHARD, SHARD))
    found = Threads()(partial(_in_block, read, min_pixels), boxes)
    waiting: list[Patches] = []
    for (inner, rim), box in zip(progress.track("Tracing", found, len(boxes)), boxes, strict=True):
        waiting.append(rim)
        complete = [inner]
        if box.right == whole.right:
            joined = _joined(Patches.of(waiting))
            goes_on = (shapely.bounds(joined.shapes)[:, 3] == box.bottom) & (
                box.bottom < whole.bottom
            )
            waiting = [joined[goes_on]]
            complete.append(joined[~goes_on & (shapely.area(joined.shapes) >= min_pixels)])
        yield from filter(len, complete)


def _in_block(
    read: Callable[[Box], NDArray[Any]], min_pixels: int, box: Box
) -> tuple[Patches, Patches]:
    """Those that lie within the block, and those on its rim."""
    values = read(box)
    if not values.any():
        return Patches.of([]), Patches.of([])
    # GDAL's rings cross themselves where pixels touch by a corner, so those are joined here.
    corner = Affine.translation(box.left, box.top)
    traced = list(trace(values.astype(np.int32), values != 0, connectivity=4, transform=corner))
    rings = [ring for shape, _ in traced for ring in shape["coordinates"]]
    ring_ends = np.cumsum([0, *map(len, rings)])
    shape_ends = np.cumsum([0, *(len(shape["coordinates"]) for shape, _ in traced)])
    points = np.array(list(chain.from_iterable(rings)))
    shapes = shapely.from_ragged_array(
        shapely.GeometryType.POLYGON, points, (ring_ends, shape_ends)
    )
    patches = _joined(Patches(shapes, np.array([value for _, value in traced], np.int64)), False)
    on_rim = (shapely.bounds(patches.shapes) == (box.left, box.top, box.right, box.bottom)).any(
        axis=1
    )
    return patches[~on_rim & (shapely.area(patches.shapes) >= min_pixels)], patches[on_rim]


def _joined(patches: Patches, share_edges: bool = True) -> Patches:
    if not len(patches):
        return patches
    shapes, values = patches.shapes, patches.values
    first, second = shapely.STRtree(shapes).query(shapes)
    alike = (first < second) & (values[first] == values[second])
    first, second = first[alike], second[alike]
    shapely.prepare(shapes[first])
    touching = shapely.intersects(shapes[first], shapes[second])
    links = np.ones(touching.sum()), (first[touching], second[touching])
    _, groups = connected_components(coo_array(links, (len(shapes),) * 2), directed=False)
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    if not share_edges:
        return Patches(
            shapely.multipolygons(shapes[order], indices=groups[order]), values[order[starts]]
        )
    parts = np.split(shapes[order], starts[1:])
    united = [shapely.union_all(part) if len(part) > 1 else part[0] for part in parts]
    return Patches(np.array(united, object), values[order[starts]])
