"""Opens raster files, and reads any part of one onto another grid."""

import math
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning
from rasterio.warp import reproject
from rasterio.windows import Window

from dossel.cube.addresses import Address
from dossel.cube.bucket_files import STREAMED, on_s3, version_tag
from dossel.cube.grid import Box, Grid
from dossel.cube.ground import aligned_box, covering_box, crs_name, pixel_metres
from dossel.errors import InputError
from dossel.fingerprints import file_fingerprint

MAX_SIDE = 1_000_000

# Dossel words this fault itself. Hiding a warning just for a while is not safe across threads.
warnings.filterwarnings(
    "ignore", category=NotGeoreferencedWarning, module="rasterio.(warp|features)|dossel"
)


@dataclass(frozen=True)
class Raster:
    """What a file's header says."""

    path: Address
    grid: Grid
    pixel_metres: float
    indexes: tuple[int, ...]
    """The bands to read, from 1."""
    dtype: np.dtype[Any]
    nodata: float | None
    scales: tuple[float, ...]
    offsets: tuple[float, ...]
    masked: bool
    """Whether a mask band marks its invalid pixels."""
    striped: bool
    """Whether it is compressed in strips of its whole width."""
    alpha: bool
    """Whether its last band is tagged as transparency. Near infrared often is, by mistake."""
    files: tuple[Path, ...]
    """All that its pixels come from, such as the files behind a VRT."""

    @property
    def count(self) -> int:
        return len(self.indexes)

    def identity(self) -> object:
        contents = [file_fingerprint(file) for file in self.files]
        contents += [version_tag(self.path.href)] if on_s3(self.path.href) else []
        return contents, self.indexes, self.grid, self.nodata, self.scales, self.offsets

    def keeping(self, chosen: Sequence[bool]) -> "Raster":
        return replace(
            self,
            indexes=tuple(compress(self.indexes, chosen)),
            scales=tuple(compress(self.scales, chosen)),
            offsets=tuple(compress(self.offsets, chosen)),
        )

    def only(self, band: int) -> "Raster":
        return self.keeping([index == band for index in self.indexes])

    def with_alpha_as_mask(self) -> "Raster":
        return replace(self.keeping([True] * (self.count - 1)), masked=True) if self.alpha else self


def inspect_raster(
    source: Path | Address, assumed_crs: str | None, drawn_on: Grid | None = None
) -> Raster:
    """A file without any position, such as a PNG mask, takes the grid that it was `drawn_on`."""
    if isinstance(source, Path):
        streamed = str(source).startswith(STREAMED)
        source = Address(f"s3://{source.relative_to(STREAMED)}" if streamed else str(source))
    path = source
    return path.read(lambda file: _inspect(path, file, assumed_crs, drawn_on))


def _inspect(path: Address, file: Any, assumed_crs: str | None, drawn_on: Grid | None) -> Raster:
    if len(set(file.dtypes)) != 1 or file.dtypes[0].startswith("complex"):
        raise InputError(
            f"{path} must hold bands of one real type, and holds: "
            f"{', '.join(file.dtypes) or 'none'}. Export a GeoTIFF with `gdal_translate`."
        )
    if not path.remote:  # a cut-off download usually keeps its header and loses its last pixels
        file.read(window=Window(file.width - 1, file.height - 1, 1, 1))
    grid = _grid(path, file, assumed_crs, drawn_on)
    return Raster(
        path=path,
        grid=grid,
        pixel_metres=_checked_pixel_size(path, grid),
        indexes=file.indexes,
        dtype=np.dtype(file.dtypes[0]),
        nodata=file.nodata,
        scales=file.scales,
        offsets=file.offsets,
        masked=file.mask_flag_enums[0] == [MaskFlags.per_dataset],
        striped=bool(file.compression) and file.block_shapes[0][1] == file.width,
        alpha=MaskFlags.alpha in file.mask_flag_enums[0],
        files=tuple(
            Path(name)
            for name in (() if path.alone else file.files)
            if not name.endswith((".aux.xml", ".ovr")) and Path(name).is_file()
        ),
    )


def _grid(path: Address, file: Any, assumed_crs: str | None, drawn_on: Grid | None) -> Grid:
    if drawn_on and file.transform.is_identity:
        if file.shape != drawn_on.box.shape:
            raise InputError(
                f"{path} has no position on the ground, so it must match its image pixel for "
                f"pixel. It has {file.height} rows x {file.width} columns, and the image "
                f"{drawn_on.height} x {drawn_on.width}. Crop it, or georeference it."
            )
        return drawn_on
    if file.transform.is_identity or file.transform.is_degenerate:
        raise InputError(
            f"{path} has no position on the ground (transform {tuple(file.transform)[:6]}). "
            "Georeference it, for instance with "
            "`gdal_translate -a_srs CRS -a_ullr WEST NORTH EAST SOUTH`."
        )
    if (crs := sys.intern(file.crs.to_wkt()) if file.crs else assumed_crs) is None:
        raise InputError(f"{path} has no CRS. Name it in data.crs, as in `crs: EPSG:32722`.")
    if max(file.shape) > MAX_SIDE:
        raise InputError(
            f"{path} is {file.height} x {file.width} pixels, and a side may have "
            f"{MAX_SIDE:,}. Divide it into several sites."
        )
    return Grid(crs, file.transform, file.height, file.width)


def parse_crs(text: str | None) -> str | None:
    try:
        return CRS(text).to_wkt() if text else None
    except CRSError:
        raise InputError(f"data.crs: '{text}' is no known CRS. Write it as EPSG:32722.") from None


@lru_cache(maxsize=256)
def _is_on_earth(crs: str) -> bool:
    return CRS(crs).is_projected or CRS(crs).is_geographic


def _checked_pixel_size(path: Address, grid: Grid) -> float:
    with np.errstate(invalid="ignore"):
        size = pixel_metres(grid) if _is_on_earth(grid.crs) else math.nan
    if not 0 < size < math.inf:
        raise InputError(
            f"{path} starts at {grid.transform.c}, {grid.transform.f}, which is no place on Earth "
            f"in {crs_name(grid.crs)}. Correct the file's CRS, or data.crs if it has none."
        )
    return size


@dataclass(frozen=True)
class Patch:
    """The pixels of a file that lie under a target grid, still on the file's own grid."""

    values: NDArray[Any]
    """Over band, row and column."""
    masked: NDArray[np.bool_] | None
    grid: Grid
    target: Grid

    def onto_target(
        self, layer: NDArray[Any], fill: float, resampling: Resampling = Resampling.nearest
    ) -> NDArray[Any]:
        """Move an array of this patch's shape to the target. Aligned pixels are only copied."""
        wanted = aligned_box(self.grid, self.target)
        if wanted == self.grid.box:
            return layer
        moved = np.full((*layer.shape[:-2], *self.target.box.shape), fill, layer.dtype)
        if wanted is not None:
            if shared := wanted.intersection(self.grid.box):
                moved[..., *shared.within(wanted).slices] = layer[..., *shared.slices]
            return moved
        # Left to itself, GDAL takes a rotation for a change of scale, and blurs.
        scale = pixel_metres(self.grid) / pixel_metres(self.target)
        kernel = dict.fromkeys(["XSCALE", "YSCALE"], 1 if scale > 0.95 else scale)
        reproject(
            layer,
            moved,
            src_transform=self.grid.transform,
            src_crs=self.grid.crs,
            src_nodata=fill,
            dst_transform=self.target.transform,
            dst_crs=self.target.crs,
            dst_nodata=fill,
            resampling=resampling,
            **kernel,
        )
        return moved

    @property
    def aligned(self) -> bool:
        return aligned_box(self.grid, self.target) is not None


def source_box(raster: Raster, target: Grid) -> Box | None:
    """The file's pixels that `target` needs. Interpolation reaches a little beyond its edge."""
    if wanted := aligned_box(raster.grid, target):
        return wanted.intersection(raster.grid.box)
    margin = 2 + math.ceil(pixel_metres(target) / raster.pixel_metres)
    return covering_box(raster.grid, target, margin)


def read_patch(raster: Raster, target: Grid, *, thinned: bool = False) -> Patch | None:
    """Read what lies under `target`, or nothing where the file lies elsewhere.

    `thinned` skips pixels that are finer than the target's, and uses overviews where there are any.
    """
    if (box := source_box(raster, target)) is None:
        return None
    step = max(1, int(pixel_metres(target) / raster.pixel_metres + 0.01)) if thinned else 1
    height, width = math.ceil(box.height / step), math.ceil(box.width / step)
    part = raster.grid.part(box).transform @ Affine.scale(box.width / width, box.height / height)
    grid, where = Grid(raster.grid.crs, part, height, width), {"window": as_window(box)}

    def read(file: Any) -> Patch:
        values = file.read(raster.indexes, out_shape=(raster.count, height, width), **where)
        if not raster.masked:
            return Patch(values, None, grid, target)
        return Patch(
            values, file.read_masks(1, out_shape=grid.box.shape, **where) == 0, grid, target
        )

    return raster.path.read(read)


def as_window(box: Box) -> Window:
    return Window(box.left, box.top, box.width, box.height)
