"""One date of a cube as the masked median of its scenes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.imagery import Composite
from dossel.cube.grid import Box, Grid
from dossel.cube.imagery import Pixels
from dossel.cube.scenes.reading import SceneReader, View
from dossel.cube.scenes.scene import Scene
from dossel.cube.scenes.screening import Screened, screen
from dossel.cube.scenes.sensors import CLEAR, FILL, SensorFacts
from dossel.cube.scenes.tiles import Leftovers
from dossel.cube.store.layout import CHUNK, Band
from dossel.errors import InputError

_MOST_PASSES_FOR_WHOLE_SHARD = 64

type Pass = list[Screened]
"""The scenes of one overpass, in the order in which they fill each other's gaps."""


@dataclass(frozen=True)
class SceneDate:
    scenes: list[Scene]
    sensor: SensorFacts
    settings: Composite
    smooth: bool
    trusted: frozenset[str]
    """The scenes whose offset the user has stated."""
    may_pay: bool
    tiers: tuple[list[Pass], ...] = ()
    """For each group of platforms, its passes, clearest first. Known after screening."""
    refused: tuple[Screened, ...] = ()

    def identity(self) -> object:
        how = self.settings.model_dump(exclude={"every", "period", "months", "skip_empty"})
        scenes = [(s.name, s.day, s.offset, s.cloud, s.version) for s in self.scenes]
        return scenes, self.sensor.model_dump(), how, self.smooth

    def checks(self, site: Grid) -> list[Callable[[], Screened]]:
        """Work that may be spread out, and whose results `checked` takes."""
        for scene in (scene for scene in self.scenes if scene.requester_pays and not self.may_pay):
            raise InputError(
                f"The scene {scene.name} lies in a requester-pays bucket, so AWS bills your "
                "account for reading it. To agree, set data.catalogue.requester_pays to true; "
                "`dossel cube build --dry-run` gives the bytes. Planetary Computer's copy is free."
            )
        return [partial(replace(self, scenes=[])._screen, scene, site) for scene in self.scenes]

    def _screen(self, scene: Scene, site: Grid) -> Screened:
        reader = SceneReader.open(scene, self.sensor, self.settings.bright, self.smooth)
        doubtful = bool(self.sensor.offset_probe) and scene.offset < 0
        return screen(reader, site, self.settings, doubtful and scene.name not in self.trusted)

    def checked(self, results: Sequence[Screened]) -> "SceneDate":
        passes: dict[tuple[str, date], Pass] = defaultdict(list)
        newest_first = sorted(
            results, key=lambda r: (r.reader.scene.processed, r.reader.scene.name), reverse=True
        )
        for result in (result for result in newest_first if not result.refusal):
            passes[result.reader.scene.overpass].append(result)
        ranked = sorted(passes, key=lambda key: (_masked_share(passes[key]), key))
        groups = self.settings.platforms or self.sensor.fallback
        tiers = [[passes[key] for key in ranked if key[0] in group] for group in groups]
        tiers.append([passes[key] for key in ranked if not any(key[0] in g for g in groups)])
        refused = tuple(result for result in results if result.refusal)
        return replace(self, tiers=tuple(filter(None, tiers)), refused=refused)

    @property
    def remote(self) -> bool:
        return any(file.remote for scene in self.scenes for file in scene.files.values())

    def sources(self, used: set[str]) -> dict[str, Any]:
        scenes = {scene.name: scene for scene in self.scenes}
        return {
            "sources": [
                {"name": s.name, "platform": s.platform, "day": str(s.day), "cloud": s.cloud}
                | {"scale": self.sensor.scale, "offset": s.offset}
                for s in sorted(scenes.values(), key=lambda scene: (scene.day, scene.name))
                if s.name in used
            ],
            "refused": {result.reader.scene.name: result.refusal for result in self.refused},
        }

    def read(
        self, target: Grid, bands: Sequence[Band], inside: NDArray[np.bool_], kept: Leftovers
    ) -> Pixels:
        shape = target.box.shape
        layers = [np.full(shape, band.blank, band.dtype) for band in bands]
        clear, observed = np.zeros((2, *shape), np.uint16)
        used: set[str] = set()
        # Memory follows the number of passes, so a deep stack is taken in quarters.
        deep = max(map(len, self.tiers), default=0) > _MOST_PASSES_FOR_WHOLE_SHARD
        for box in target.box.divide(CHUNK, CHUNK) if deep else [target.box]:
            for tier in self.tiers:
                empty = inside[box.slices] & (clear[box.slices] == 0)
                if not empty.any():
                    break
                taken, seen = self._choose(
                    tier, target.part(box), empty, Leftovers() if deep else kept
                )
                observed[box.slices] += seen
                if taken:
                    _take_medians(taken, bands, [layer[box.slices] for layer in layers], clear, box)
                    used |= {view.reader.scene.name for parts in taken for view, _ in parts}
        # A clear pixel can lack one band, mostly where dark ground was over-corrected.
        valid = np.logical_and.reduce(list(map(Band.holds_value, bands, layers)))
        return Pixels(layers, valid, {"clear": clear, "observed": observed}, sorted(used))

    def _choose(
        self, tier: Sequence[Pass], target: Grid, empty: NDArray[np.bool_], kept: Leftovers
    ) -> tuple[list[list[tuple[View, NDArray[np.bool_]]]], NDArray[np.uint16]]:
        """Give each pixel the clearest passes that cover it. Return each scene's clear pixels."""
        taken, seen = [], np.zeros(target.box.shape, np.uint16)
        for parts in tier:
            wanting = empty & (seen < self.settings.clearest) if self.settings.clearest else empty
            if not wanting.any():
                break
            views = [view for result in parts if (view := result.reader.view(target, kept))]
            if views:
                seen += wanting & np.logical_or.reduce([view.states != FILL for view in views])
            masks = [(view, wanting & (view.states == CLEAR)) for view in views]
            if useful := [(view, mask) for view, mask in masks if mask.any()]:
                taken.append(useful)
        return taken, seen


def _masked_share(parts: Pass) -> float:
    seen = sum(result.seen for result in parts)
    return sum(result.masked for result in parts) / seen if seen else 1


def _take_medians(
    taken: Sequence[Sequence[tuple[View, NDArray[np.bool_]]]],
    bands: Sequence[Band],
    layers: Sequence[NDArray[Any]],
    clear: NDArray[np.uint16],
    box: Box,
) -> None:
    """Fill the pixels that have no clear observation yet, a band at a time."""
    from dossel.cube.scenes.kernels import lay, masked_median, missing_value  # numba is slow

    stack = np.empty((len(taken), *box.shape), bands[0].dtype)
    fill = taken[0][0][0].reader.sensor.fill
    for name, layer in zip((band.name.lower() for band in bands), layers, strict=True):
        for observation, parts in zip(stack, taken, strict=True):
            (first, mask), *others = parts
            lay(observation, first.stored(name, mask), mask, fill)
            for view, mask in others:
                gaps = mask & (observation == missing_value(stack.dtype))
                values = view.stored(name, gaps)
                np.copyto(observation, values, where=gaps & view.reader.measured(values))
        median, count = masked_median(stack)
        np.copyto(layer, median, where=count > 0)
        np.maximum(clear[box.slices], count, out=clear[box.slices])
