"""Looks at each scene over a site, coarsely, to rank it and to catch what its metadata hides."""

import math
from dataclasses import dataclass

import numpy as np

from dossel.config.imagery import Composite
from dossel.cube.grid import Grid
from dossel.cube.ground import covering_box
from dossel.cube.indices import normalised_difference
from dossel.cube.scenes.reading import SceneReader, View
from dossel.cube.scenes.sensors import CLEAR, FILL
from dossel.errors import InputError

_LONGEST_SIDE = 512
# Water and shadow dip a little below zero. Forest that is shifted twice lands near -0.07.
_CLEARLY_NEGATIVE = -0.02
_MOST_NEGATIVE_SHARE = 0.1
_FEWEST_PIXELS_TO_JUDGE = 25


@dataclass(frozen=True)
class Screened:
    reader: SceneReader
    seen: float = 1
    """How much of the site it shows, in pixels."""
    masked: float = 0
    """How much of that is masked."""
    refusal: str | None = None


def screen(reader: SceneReader, site: Grid, settings: Composite, check_offset: bool) -> Screened:
    scene, least_ndvi = reader.scene, settings.min_ndvi.get(reader.scene.platform)
    judge_cloud = scene.cloud is None and settings.max_cloud < 100
    if not (settings.clearest or judge_cloud or check_offset or least_ndvi is not None):
        return Screened(reader)
    box = covering_box(site, scene.grid)
    step = math.ceil(max(box.shape) / _LONGEST_SIDE) if box else 1
    view = box and reader.view(site.part(box).coarsened(step))
    if not view or not (seen := np.count_nonzero(view.states != FILL)):
        return Screened(reader, 0)  # a sliver may yet show at full resolution
    masked, refusal = seen - np.count_nonzero(view.states == CLEAR), None
    if check_offset:
        _check_offset(view)
    if judge_cloud and 100 * masked / seen > settings.max_cloud:
        refusal = f"{masked / seen:.0%} masked"
    elif least_ndvi is not None and masked < seen:
        ndvi = normalised_difference(view.reflectance("nir"), view.reflectance("red"))
        mean = np.mean(ndvi, where=(view.states == CLEAR) & ~np.isnan(ndvi))
        refusal = None if mean > least_ndvi else f"mean NDVI {mean:.2f}"
    return Screened(reader, int(seen) * step**2, int(masked) * step**2, refusal)


def _check_offset(view: View) -> None:
    scene, probe = view.reader.scene, view.reader.sensor.offset_probe
    assert probe
    values = view.reflectance(probe)[view.states == CLEAR]
    if len(values) < _FEWEST_PIXELS_TO_JUDGE:
        return
    if (share := np.mean(values < _CLEARLY_NEGATIVE)) > _MOST_NEGATIVE_SHARE:
        raise InputError(
            f"The scene {scene.name} declares an offset of {scene.offset:g}, which makes "
            f"{share:.0%} of its clear {probe} pixels negative: they seem to be shifted already. "
            f"If so, add `scene_offsets: {{{scene.name}: 0}}` to `data`. To keep the offset, give "
            f"{scene.offset:g} there instead."
        )
