"""Reads a scene's quality band and its other bands onto a grid."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rasterio.enums import Resampling

from dossel.cube.grid import Grid
from dossel.cube.ground import aligned_box
from dossel.cube.rasters import Patch, Raster, inspect_raster, read_patch, source_box
from dossel.cube.scenes.scene import Scene
from dossel.cube.scenes.sensors import CLEAR, FILL, MASKED, QA, SensorFacts, qa_states
from dossel.cube.scenes.tiles import Leftovers
from dossel.errors import InputError


@dataclass(frozen=True)
class SceneReader:
    scene: Scene
    sensor: SensorFacts
    rasters: dict[str, Raster]
    bright: float | None
    smooth: bool
    """Whether bands that are off the target's grid are interpolated."""

    @classmethod
    def open(
        cls, scene: Scene, sensor: SensorFacts, bright: float | None, smooth: bool
    ) -> "SceneReader":
        for check in scene.checks:
            check()
        rasters = dict(scene.rasters) or {
            band: inspect_raster(address, scene.grid.crs) for band, address in scene.files.items()
        }
        for band, raster in rasters.items():
            kinds = ("uint8", "uint16", "int16") if band == QA else (sensor.dtype,)
            if raster.dtype.name not in kinds or raster.count != 1:
                raise InputError(
                    f"{raster.path} holds {raster.count} bands of {raster.dtype}, where "
                    f"{sensor.name} has one of {' or '.join(kinds)}. Give the product as it was "
                    "downloaded, or set data.sensor.dtype and data.sensor.scale."
                )
        return cls(scene, sensor, rasters, bright, smooth)

    def patch(
        self,
        band: str,
        target: Grid,
        kept: Leftovers | None,
        wanted: NDArray[np.bool_] | None = None,
    ) -> Patch | None:
        """Without `kept`, it is a quick look: pixels finer than the target's are skipped."""
        raster, tiled = self.rasters[band], self.scene.tiled.get(band)
        if tiled is None or kept is None:
            return read_patch(raster, target, thinned=kept is None)
        if (box := source_box(raster, target)) is None:
            return None
        if band != QA and (aligned := aligned_box(raster.grid, target)):
            values = tiled.read(aligned, raster.grid.box, self.sensor.fill, wanted, kept)
            return Patch(values[None], None, target, target)
        values = tiled.read(box, raster.grid.box, 0, None, kept)
        return Patch(values[None], None, raster.grid.part(box), target)

    def view(self, target: Grid, kept: Leftovers | None = None) -> "View | None":
        """None where the scene lies elsewhere."""
        band = QA if self.sensor.qa else next(iter(self.rasters))
        if (patch := self.patch(band, target, kept)) is None:
            return None
        if self.sensor.qa:
            states = qa_states(patch.values[0], self.sensor.qa)
        else:
            states = np.where(self.measured(patch.values[0]), CLEAR, FILL).astype(np.uint8)
        own = None if patch.aligned else replace(patch, values=states[None])
        view = View(self, target, patch.onto_target(states, FILL), own, kept)
        if self.bright and (view.states == CLEAR).any():
            view.states[(view.states == CLEAR) & (view.reflectance("blue") > self.bright)] = MASKED
        return view

    def measured(self, values: NDArray[Any]) -> NDArray[np.bool_]:
        measured: NDArray[np.bool_] = (values != self.sensor.fill) & ~np.isnan(values)
        return measured & (values != 65535) if values.dtype == np.uint16 else measured


@dataclass(frozen=True)
class View:
    """What a scene shows of one grid."""

    reader: SceneReader
    target: Grid
    states: NDArray[np.uint8]
    own_states: Patch | None
    """The same on the quality band's own grid, where that is not the target's."""
    kept: Leftovers | None

    def stored(self, band: str, wanted: NDArray[np.bool_] | None = None) -> NDArray[Any]:
        """In the sensor's type, scale and offset. Where nothing was measured, its fill."""
        reader, sensor = self.reader, self.reader.sensor
        fill = sensor.fill
        patch = reader.patch(band, self.target, self.kept, wanted)
        if patch is None:
            return np.full(self.target.box.shape, fill, sensor.dtype)
        values = patch.values[0]
        if patch.aligned or self.kept is None or not reader.smooth:
            values = patch.onto_target(values, fill)
        else:
            values = self._interpolated(patch, fill)
        shift = (reader.scene.offset - sensor.offset) / sensor.scale
        return self._shifted(values, shift) if shift else values

    def reflectance(self, band: str) -> NDArray[np.float32]:
        stored = self.stored(band)
        physical = self.reader.sensor.stored(band).physical(stored)
        return np.where(self.reader.measured(stored), physical, np.float32(np.nan))

    def _interpolated(self, patch: Patch, fill: float) -> NDArray[Any]:
        """Cloud and fill must not bleed into their neighbours, so they go through as NaN."""
        known = self.own_states or Patch(self.states[None], None, self.target, self.target)
        states = replace(known, target=patch.grid).onto_target(known.values[0], FILL)
        usable = self.reader.measured(patch.values[0]) & (states != MASKED)
        smooth = np.where(usable, patch.values[0], np.float32(np.nan))
        smooth = patch.onto_target(smooth, np.nan, Resampling.bilinear)
        if patch.values.dtype.kind != "f":
            smooth = np.rint(smooth, out=smooth)
        return np.where(np.isnan(smooth), np.float32(fill), smooth).astype(patch.values.dtype)

    def _shifted(self, values: NDArray[Any], shift: float) -> NDArray[Any]:
        measured = self.reader.measured(values)
        if values.dtype.kind == "f":
            return np.where(measured, values + np.float32(shift), values)
        limits = np.iinfo(values.dtype)
        moved = (values.astype(np.int32) + round(shift)).clip(limits.min + 1, limits.max - 1)
        return np.where(measured, moved.astype(values.dtype), values)
