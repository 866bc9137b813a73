"""Decodes pictures, GeoTIFFs and cubes into chips of one size."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning, RasterioError

from dossel.chips.templates import Series
from dossel.config.chips import MAX_FRAMES
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import pixel_steps
from dossel.cube.store.layout import Band, Cube
from dossel.cube.store.record import load_cube
from dossel.errors import InputError, listing

MAX_IMAGE_SIDE = 8192
_RGB = "red", "green", "blue"
_KEPT_TYPES = "uint8", "uint16", "int16"


@dataclass(frozen=True)
class Frames:
    values: NDArray[Any]
    """Over date, band, row and column; in physical units."""
    valid: NDArray[np.bool_]
    """Over date, row and column."""
    bands: Sequence[str]
    named: bool = True
    """Whether the file itself names them."""
    grid: Grid | None = None

    @property
    def metres(self) -> float | None:
        """The side on the ground."""
        return pixel_steps(self.grid)[0] * self.grid.height if self.grid else None

    def picked(self, bands: Sequence[str]) -> "Frames":
        own = [name.lower() for name in self.bands]
        if absent := [name for name in bands if name.lower() not in own]:
            raise InputError(
                f"its bands are {listing(own)}, and it lacks {listing(absent)}. Give images with "
                "the same bands, or name them in data.bands."
            )
        positions = [own.index(name.lower()) for name in bands]
        return replace(self, values=self.values[:, positions], bands=bands)

    def resized(self, side: int) -> NDArray[Any]:
        """Masked pixels take their band's mean, which looks like neither cloud nor water."""
        chip = np.zeros((*self.values.shape[:2], side, side), self.values.dtype)
        for date in np.flatnonzero(self.valid.any(axis=(1, 2))):
            valid = self.valid[date]
            for band, layer in enumerate(self.values[date]):
                if not valid.all():
                    layer = np.where(valid, layer, layer[valid].mean().astype(layer.dtype))
                if layer.shape != (side, side):
                    image = Image.fromarray(layer if layer.dtype == "u1" else layer.astype("f4"))
                    layer = np.asarray(image.resize((side, side), Image.Resampling.BILINEAR))
                chip[date, band] = layer
        return chip


@dataclass(frozen=True)
class Reader:
    bands: Sequence[str] | None
    """As in `data.bands`."""
    nodata: float | None

    def __call__(self, path: str) -> Frames:
        try:
            frames = _decoded(Path(path))
            if self.nodata is not None:
                filled = (frames.values == self.nodata).all(axis=1)
                frames = replace(frames, valid=frames.valid & ~filled)
            if not self.bands:
                return frames
            own = {name.lower() for name in frames.bands}
            if frames.named and own & {name.lower() for name in self.bands}:
                return frames.picked(self.bands)
            if len(self.bands) == len(frames.bands):
                return replace(frames, bands=self.bands)
            return frames.picked(self.bands)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (
            OSError,
            RasterioError,
            SyntaxError,
            ValueError,
            Image.DecompressionBombError,
        ) as error:
            raise InputError(
                f"{path} cannot be read as JPEG, PNG or GeoTIFF ({error!s:.150}). Replace the "
                "file, or remove the row."
            ) from None


@dataclass(frozen=True)
class Decoder:
    """Gives every row the same dates, bands, size and type."""

    read: Reader
    bands: Sequence[str]
    dates: int
    side: int
    dtype: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.dates, len(self.bands), self.side, self.side

    def __call__(self, series: Series) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The chip, and which of its dates have an image."""
        chip, present, date = np.zeros(self.shape, self.dtype), np.zeros(self.dates, bool), 0
        for path in series:
            if path is None or date >= self.dates:
                date += 1
                continue
            frames = self._fitting(self.read(path), path)
            dates = slice(date, date := date + len(frames.values))
            room = len(chip[dates])
            chip[dates] = frames.resized(self.side)[:room]
            present[dates] = frames.valid.any(axis=(1, 2))[:room]
        return chip, present

    def _fitting(self, frames: Frames, path: str) -> Frames:
        if frames.values.dtype != self.dtype:
            raise InputError(
                f"{path} holds {frames.values.dtype}, and the first image {self.dtype}, so their "
                "values do not compare. Give images of one kind."
            )
        if list(frames.bands) == ["grey"] and set(self.bands) <= set(_RGB):
            frames = replace(frames, values=frames.values.repeat(len(_RGB), axis=1), bands=_RGB)
        try:
            return frames.picked(self.bands)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def cube_frames(cube: Cube, box: Box, bands: Sequence[Band], times: range) -> Frames:
    stored = [cube.read_pixels(box, [band], band.dtype, times)[0] for band in bands]
    values = _physical(np.stack(stored, axis=1), [(band.scale, band.offset) for band in bands])
    valid = cube.read_pixels(box, [Band("valid", "bool")], bool, times)[0]
    return Frames(values, valid, [band.name for band in bands], grid=cube.grid.part(box))


def _decoded(path: Path) -> Frames:
    if path.is_dir():
        cube = load_cube(path)
        _check_size(cube.grid.box.shape)
        return cube_frames(cube, cube.grid.box, cube.bands, cube.times[: MAX_FRAMES + 1])
    return _geotiff(path) if path.suffix.lower() in (".tif", ".tiff") else _picture(path)


def _picture(path: Path) -> Frames:
    with Image.open(path, formats=["JPEG", "PNG"]) as image:
        _check_size(image.size)
        valid = np.ones((1, image.height, image.width), bool)
        if image.mode in ("L", "I;16"):
            return Frames(np.asarray(image)[None, None], valid, ["grey"], named=False)
        if image.mode == "RGBA":
            valid[0] = np.asarray(image.getchannel("A")) > 0
        return Frames(np.asarray(image.convert("RGB")).transpose(2, 0, 1)[None], valid, _RGB, False)


def _geotiff(path: Path) -> Frames:
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
    # Side files are asked for by name, or each chip would list its thousands of neighbours.
    with (
        rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN="TRUE"),
        rasterio.open(path, driver="GTiff") as file,
    ):
        _check_size(file.shape)
        values = _physical(file.read()[None], list(zip(file.scales, file.offsets, strict=True)))
        valid = (file.dataset_mask() > 0) & np.isfinite(values[0]).all(axis=0)
        grid = Grid(file.crs.to_wkt(), file.transform, *file.shape) if file.crs else None
        if all(file.descriptions):
            return Frames(values, valid[None], file.descriptions, True, grid)
        numbered = [f"band{index}" for index in file.indexes]
        return Frames(values, valid[None], _RGB if file.count == 3 else numbered, False, grid)


def _physical(stored: NDArray[Any], packings: Sequence[tuple[float, float]]) -> NDArray[Any]:
    if stored.dtype.name in _KEPT_TYPES and set(packings) == {(1, 0)}:
        return stored
    scales, offsets = np.array(packings, np.float32).T[..., None, None]
    return np.asarray(stored.astype(np.float32) * scales + offsets)


def _check_size(shape: Sequence[int]) -> None:
    if max(shape) > MAX_IMAGE_SIDE:
        raise InputError(
            f"it is {shape[0]} x {shape[1]} pixels, and a chip may have {MAX_IMAGE_SIDE} a side. "
            "Cut it up with `dossel chips`."
        )
