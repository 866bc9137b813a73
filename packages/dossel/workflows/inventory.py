"""What a build would read, found without reading any pixels of a server's."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dossel.config.loading import PipelineSource, load_sites
from dossel.cube.grid import Grid
from dossel.cube.ground import covering_box
from dossel.cube.scenes.composite import SceneDate
from dossel.cube.sources import SiteSources
from dossel.progress import Progress
from dossel.workflows.cubes import find_all_sources


@dataclass(frozen=True)
class Input:
    """A scene, or a plain file, of one date of one site."""

    site: str
    date: str
    name: str
    day: str | None
    cloud: float | None
    bytes: int
    """An estimate: the size of its files, times the share of them that lies over the site."""
    requester_pays: bool = False


def list_inputs(
    pipeline: PipelineSource, *, overrides: Mapping[str, Any] | None = None, progress: bool = True
) -> list[Input]:
    """The dry run of `build_cubes`. It searches any catalogue, and writes nothing."""
    return inputs_of(find_all_sources(load_sites(pipeline, overrides), Progress(show=progress)))


def inputs_of(sources: list[SiteSources]) -> list[Input]:
    return [
        entry for site in sources for time in range(len(site.dates)) for entry in _of(site, time)
    ]


def _of(site: SiteSources, time: int) -> list[Input]:
    date = str(site.periods[time]) if site.periods else f"date {time + 1}"
    imagery = site.dates[time].imagery
    files = [file for layer in site.dates[time].layers for file in layer.files]
    inputs = []
    if isinstance(imagery, SceneDate):
        for scene in sorted(imagery.scenes, key=lambda scene: scene.day):
            size = _share(sum(scene.sizes.values()), scene.grid, site.grid)
            facts = scene.name, str(scene.day), scene.cloud, size, scene.requester_pays
            inputs.append(Input(site.name, date, *facts))
    else:
        files = imagery.files + files
    for file in files:
        size = _share(sum(path.stat().st_size for path in file.files), file.grid, site.grid)
        inputs.append(Input(site.name, date, file.path.name, None, None, size))
    return inputs


def _share(size: int, source: Grid, site: Grid) -> int:
    box = covering_box(source, site)
    return math.ceil(size * math.prod(box.shape) / math.prod(source.box.shape)) if box else 0
