"""Builds cubes to look at: whole where the sites are small, and some of their blocks otherwise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from dossel.cube.build import plan_pieces
from dossel.cube.grid import Box
from dossel.cube.ground import outline
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.sources import SiteSources
from dossel.cube.store.folders import Folder
from dossel.cube.store.layout import SHARD, Cube, date_part, label_part

MOST_VALUES = 150_000_000
"""Pixels times bands and scenes, over all sites. That many take a few seconds."""
_FEWEST_BLOCKS = 2


@dataclass(frozen=True)
class SiteSample(SiteSources):
    """A site whose outline is narrowed to some blocks. The others are built as empty."""

    blocks: tuple[Box, ...] = ()
    share: float = 1

    def cube(self, folder: Folder) -> Cube:
        """It is thrown away, so no file is read through for a fingerprint."""
        parts = [*map(date_part, range(len(self.dates))), *map(label_part, self.labels)]
        return self.handle(folder, dict.fromkeys(parts, "sample"))


def sample_sites(
    sources: Sequence[SiteSources], folder: Folder, *, whole: bool
) -> list[SiteSample]:
    share = 1 if whole else MOST_VALUES / sum(map(_values, sources))
    return [_narrowed(SiteSample(**vars(site)), share, folder) for site in sources]


def _values(site: SiteSources) -> int:
    images = (date.imagery for date in site.dates)
    scenes = sum(len(one.scenes) if isinstance(one, SceneDate) else 1 for one in images)
    return math.prod(site.grid.box.shape) * len(site.bands) * scenes


def _narrowed(site: SiteSample, share: float, folder: Folder) -> SiteSample:
    """Blocks are as wide as the files are best read."""
    pieces = plan_pieces(site.cube(folder), 0, site.dates[0], None)
    area = site.outline or outline(site.grid)
    shapely.prepare(area)
    shapes = {
        box: shape
        for piece in pieces
        for box in piece.box.divide(SHARD, piece.box.width)
        if area.intersects(shape := outline(site.grid.part(box)))
    }
    boxes, count = list(shapes), max(_FEWEST_BLOCKS, round(share * len(shapes)))
    if count >= len(boxes):
        return replace(site, blocks=tuple(boxes))
    # One from each run of blocks spreads them over the site.
    rng, runs = np.random.default_rng(0), np.array_split(np.arange(len(boxes)), count)
    chosen = tuple(boxes[rng.choice(run)] for run in runs)
    read = area.intersection(shapely.union_all([shapes[box] for box in chosen])).buffer(0)
    return replace(site, outline=read, blocks=chosen, share=read.area / area.area)
