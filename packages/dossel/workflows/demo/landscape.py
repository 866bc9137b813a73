"""Simulates Landsat-like scenes of forest with fishbone clearings, cloud and a nodata collar."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyogrio.raw
import rasterio
import shapely
from affine import Affine
from numpy.typing import NDArray
from scipy import ndimage

CRS = "EPSG:32722"
_SIDE, METRES = 640, 30
_WEST, _NORTH, _SITE_SPACING = 400_000, 9_300_000, 20_000
_SITES = "north", "centre", "south"
_YEARS = 2023, 2024
FOREST, OLD_CLEARING, NEW_CLEARING, _CLOUD = 1, 2, 3, 9

# Reflectance in Landsat 8's bands 2 to 7.
_CANOPY = np.array([0.022, 0.045, 0.027, 0.31, 0.135, 0.055])
_PASTURE = np.array([0.040, 0.075, 0.070, 0.29, 0.250, 0.130])
_SLASH = np.array([0.050, 0.072, 0.095, 0.20, 0.280, 0.185])
_WATER = np.array([0.035, 0.045, 0.030, 0.03, 0.012, 0.008])
_SCALE, _OFFSET = 0.0000275, -0.2

type _Field = NDArray[np.floating[Any]]


@dataclass(frozen=True)
class Land:
    labels: NDArray[np.uint8]
    transform: Affine
    river: NDArray[np.bool_]
    canopy: _Field
    fields: _Field

    @classmethod
    def of(cls, rng: np.random.Generator, place: int) -> Self:
        transform = Affine(METRES, 0, _WEST, 0, -METRES, _NORTH - place * _SITE_SPACING)
        river = np.abs(_noise(rng, 70) + 0.05 * _noise(rng, 8)) < 0.035
        labels = np.where(river, FOREST, _fishbone(rng)).astype(np.uint8)
        return cls(labels, transform, river, _noise(rng, 1.2), _noise(rng, 7))

    def scene(
        self, rng: np.random.Generator, cleared: NDArray[np.bool_]
    ) -> tuple[NDArray[np.uint16], NDArray[np.bool_]]:
        """Its stored bands, and what cloud or shadow hides."""
        old = self.labels == OLD_CLEARING
        ground = _reflectance(rng, old, cleared, self.river, self.canopy, self.fields)
        scene, hidden = _clouded(rng, ground)
        return np.rint((scene - _OFFSET) / _SCALE).astype(np.uint16) * _footprint(rng), hidden


def write_landscape(folder: Path) -> None:
    for number, site in enumerate(_SITES):
        land = Land.of(rng := np.random.default_rng(number), number)
        published = land.labels.copy()
        for year in _YEARS:
            stored, hidden = land.scene(rng, (land.labels == NEW_CLEARING) & (year == _YEARS[-1]))
            published[hidden] = _CLOUD
            for band, pixels in enumerate(stored, start=2):
                write_bands(folder / site / f"{year}_B{band}.tif", pixels[None], land.transform)
        write_raster(folder / site / "labels.tif", published[None], land.transform)
    _write_districts(folder / "districts.gpkg")


def write_bands(path: Path, stored: NDArray[np.uint16], transform: Affine) -> None:
    write_raster(path, stored, transform, _SCALE, _OFFSET)


def true_colour(stored: NDArray[np.uint16]) -> NDArray[np.uint8]:
    """Over row, column and colour."""
    light = (stored[2::-1] * _SCALE + _OFFSET).clip(0, 0.25) / 0.25
    return np.asarray(np.moveaxis(255 * light**0.7, 0, -1), np.uint8)


def _noise(rng: np.random.Generator, reach: float) -> _Field:
    """Of unit variance, and smooth over about `reach` pixels."""
    spectrum = ndimage.fourier_gaussian(np.fft.rfft2(rng.normal(size=(_SIDE, _SIDE))), reach, _SIDE)
    field: _Field = np.fft.irfft2(spectrum)
    return (field - float(field.mean())) / float(field.std())


def _fishbone(rng: np.random.Generator) -> NDArray[np.int64]:
    """Side roads leave a highway at even steps. Lots are cleared from the road inward."""
    rows, columns = np.indices((_SIDE, _SIDE)) - _SIDE / 2
    turn = rng.uniform(0.2, 1.2)
    along = rows * np.cos(turn) + columns * np.sin(turn) + 3 * _noise(rng, 60)
    across = columns * np.cos(turn) - rows * np.sin(turn) + 3 * _noise(rng, 60)
    road, from_road = np.divmod(along + 1000, 84)
    lots = (road * 2 + (from_road > 42)).astype(int), ((across + 1000) // 13).astype(int)
    depth = np.abs(from_road - 42) + 0.8 * _noise(rng, 2)
    old, widened, chance = (draw[lots] for draw in rng.random((3, 64, 160)))
    settled = np.clip(1.15 - np.abs(across) / 300, 0, 1)
    old_depth = 26 * old**1.5 * settled
    new_depth = old_depth + (5 + 14 * widened) * (chance < 0.3 * np.sqrt(settled))
    roads = (np.abs(across) < 2) | ((np.abs(from_road - 42) < 0.8) & (settled > 0.1))
    return np.select(
        [roads | (depth < old_depth), depth < new_depth], [OLD_CLEARING, NEW_CLEARING], FOREST
    )


def _reflectance(
    rng: np.random.Generator,
    pasture: NDArray[np.bool_],
    slash: NDArray[np.bool_],
    river: NDArray[np.bool_],
    canopy: _Field,
    fields: _Field,
) -> _Field:
    """Some pasture is as bare as a fresh clearing, and some clearings keep half their green."""
    forest = _CANOPY * (1 + 0.09 * canopy[..., None])
    dryness = np.clip(0.3 + 0.25 * fields + 0.25 * _noise(rng, 9), -0.3, 1)[..., None]
    felled = np.clip(0.75 + 0.25 * _noise(rng, 4), 0.15, 1)[..., None]
    ground = np.select(
        [river[..., None], pasture[..., None], slash[..., None]],
        [_WATER, _PASTURE + dryness * (_SLASH - _PASTURE), forest + felled * (_SLASH - forest)],
        forest,
    )
    seen = ndimage.gaussian_filter(ground, (0.7, 0.7, 0)) * rng.uniform(0.95, 1.05, len(_CANOPY))
    scene: _Field = np.moveaxis(seen + rng.normal(0, 0.004, seen.shape), -1, 0)
    return scene


def _clouded(rng: np.random.Generator, ground: _Field) -> tuple[_Field, NDArray[np.bool_]]:
    cover = np.clip((_noise(rng, 16) + 0.25 * _noise(rng, 3) - 2.1) * 2.5, 0, 1)
    shadow = np.roll(cover, (9, 14), axis=(0, 1))
    return ground * (1 - 0.6 * shadow) * (1 - cover) + 0.55 * cover, (cover > 0.15) | (shadow > 0.5)


def _footprint(rng: np.random.Generator) -> NDArray[np.bool_]:
    """A scene is tilted within its raster, and each pass lies a little apart."""
    rows, columns = np.indices((_SIDE, _SIDE)) - _SIDE / 2 + rng.uniform(-4, 4, (2, 1, 1))
    inside: NDArray[np.bool_] = (
        np.maximum(abs(rows - 0.12 * columns), abs(columns + 0.12 * rows)) < 0.46 * _SIDE
    )
    return inside


def write_raster(
    path: Path, pixels: NDArray[Any], transform: Affine, scale: float = 1, offset: float = 0
) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = pixels.shape
    layout = "GTiff", width, height, count, CRS, transform, pixels.dtype
    with rasterio.open(path, "w", *layout, nodata=0, compress="deflate") as file:
        file.write(pixels)
        file.scales, file.offsets = [scale] * count, [offset] * count


def _write_districts(path: Path) -> None:
    """Three strips that run through all sites."""
    edges = _WEST + _SIDE * METRES * np.array([0, 0.35, 0.65, 1])
    south = _NORTH - (len(_SITES) + 1) * _SITE_SPACING
    strips = [shapely.box(west, south, east, _NORTH) for west, east in pairwise(edges)]
    names = np.array(["West district", "Middle district", "East district"], object)
    pyogrio.raw.write(
        path, shapely.to_wkb(strips), [names], ["name"], geometry_type="Polygon", crs=CRS
    )
