"""Cuts a cube's dates into chips, and leaves out those with too much cloud or too large a gap."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray
from rasterio.io import MemoryFile

from dossel.config.schema import Chips
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import LON_LAT, outline, pixel_hectares, pixel_steps
from dossel.cube.store.layout import SHARD, Cube
from dossel.errors import InputError

MAX_CHIP_SIDE = 4096


def chip_shape(site: str, grid: Grid, settings: Chips) -> tuple[int, int]:
    height, width = (round(1000 * settings.size_km / step) for step in pixel_steps(grid))
    fits = height <= min(grid.height, MAX_CHIP_SIDE) and width <= min(grid.width, MAX_CHIP_SIDE)
    if min(height, width) < 2 or not fits:
        raise InputError(
            f"chips.size_km is {settings.size_km:g}, which is {height} x {width} pixels of site "
            f"{site}. The site has {grid.height} x {grid.width}, and a chip may have 2 to "
            f"{MAX_CHIP_SIDE} a side. Change the size."
        )
    return height, width


@dataclass(frozen=True)
class ChipBlock:
    """Neighbouring chips of one date, which are decoded together."""

    cube: Cube
    time: int
    box: Box
    shape: tuple[int, int]
    settings: Chips
    out: Path

    def cut(self) -> list[dict[str, Any]]:
        """A row for every chip. Those that were left out have no `image`."""
        cube, time, box = self.cube, self.time, self.box
        valid = cube.read_date(box, "valid", time)
        seen = cube.read_date(box, "observed", time) > 0 if cube.counted else valid
        labels = (replace(cube, pair=time) if cube.paired else cube).read_labels(box)
        date, rows, bands = cube.all_dates[time] or str(time + 1), [], None
        hectares = pixel_hectares(cube.grid.part(box))
        for chip in box.divide(*self.shape):
            place, grid = chip.within(box).slices, cube.grid.part(chip)
            row, column = chip.top // chip.height, chip.left // chip.width
            cloud, gap = 100 * np.mean(seen[place] & ~valid[place]), 100 * np.mean(~seen[place])
            entry: dict[str, Any] = {"image": None, "site": cube.site, "date": date}
            entry |= {"row": row, "column": column, "cloud": cloud, "gap": gap}
            if (
                cloud <= self.settings.max_cloud
                and gap <= self.settings.max_gap
                and valid[place].any()
            ):
                bands = self._bands() if bands is None else bands
                entry["image"] = f"chips/{cube.site}/{date}/{row}_{column}.tif"
                self._write(self.out / str(entry["image"]), grid, bands[:, *place], valid[place])
                entry |= self._described(grid, labels[place], hectares[place])
            rows.append(entry)
        return rows

    def _bands(self) -> NDArray[Any]:
        """As stored where all bands share a type, and otherwise in physical units."""
        layers = [self.cube.read_date(self.box, band.name, self.time) for band in self.cube.bands]
        if not self._alike:
            layers = [
                band.physical(layer) for band, layer in zip(self.cube.bands, layers, strict=True)
            ]
        return np.array(layers)

    @property
    def _alike(self) -> bool:
        return len({(band.dtype, band.fill) for band in self.cube.bands}) == 1

    def _write(
        self, path: Path, grid: Grid, pixels: NDArray[Any], valid: NDArray[np.bool_]
    ) -> None:
        bands = self.cube.bands
        fill = np.nan if pixels.dtype.kind == "f" else bands[0].fill
        profile = {
            "count": len(bands),
            "dtype": pixels.dtype,
            "nodata": fill,
            "compress": "deflate",
            "zlevel": 1,
        }
        place = {
            "crs": grid.crs,
            "transform": grid.transform,
            "height": grid.height,
            "width": grid.width,
        }
        # Through memory, as GDAL may not report a full disk.
        with MemoryFile() as memory:
            with memory.open(driver="GTiff", photometric="minisblack", **profile, **place) as file:
                file.write(pixels if fill is None else np.where(valid, pixels, fill))
                if fill is None and not valid.all():
                    file.write_mask(valid)
                file.descriptions = [band.name for band in bands]
                if self._alike:
                    file.scales, file.offsets = zip(
                        *((b.scale, b.offset) for b in bands), strict=True
                    )
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(memory.read())

    def _described(
        self, grid: Grid, labels: NDArray[np.uint8], hectares: NDArray[np.float64]
    ) -> dict[str, float]:
        longitude, latitude = shapely.get_coordinates(outline(grid, LON_LAT).centroid)[0]
        found = {"latitude": latitude, "longitude": longitude}
        if (labels < len(self.cube.classes)).any():
            sums = np.bincount(labels.ravel(), hectares.ravel(), 256)
            found |= {f"{name}_ha": sums[i] for i, name in enumerate(self.cube.classes)}
        return found


def chip_blocks(cube: Cube, settings: Chips, out: Path) -> Iterator[ChipBlock]:
    """A rim too narrow for a whole chip is left out."""
    height, width = shape = chip_shape(cube.site, cube.grid, settings)
    whole = Box(0, 0, cube.grid.height // height * height, cube.grid.width // width * width)
    for time in cube.times:
        for box in whole.divide(*(max(1, SHARD // side) * side for side in shape)):
            yield ChipBlock(cube, time, box, shape, settings, out)
