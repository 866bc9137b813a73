"""The cube's layout in Zarr, and reading blocks from it. docs/formats.md describes the format."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import zarr
from affine import Affine
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import BloscCodec
from zarr.core.buffer import default_buffer_prototype

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box, Grid
from dossel.errors import InputError

FORMAT_VERSION = 1
CHUNK = 512
SHARD = 1024

_configuring = Lock()


@dataclass(frozen=True)
class Band:
    """A band's stored type. Physical values are `stored * scale + offset`."""

    name: str
    dtype: str
    scale: float = 1.0
    offset: float = 0.0
    fill: int | None = None
    """An integer that only invalid pixels hold, where one can be spared."""

    @property
    def blank(self) -> float:
        """What is stored in invalid pixels."""
        return np.nan if np.dtype(self.dtype).kind == "f" else self.fill or 0


@dataclass(frozen=True)
class Cube:
    """A handle on a cube: light enough to send to other processes."""

    path: Path
    grid: Grid
    bands: tuple[Band, ...]
    dates: tuple[str | None, ...]
    classes: tuple[str, ...]
    """Empty where the cube has no labels."""
    fingerprint: str

    @property
    def name(self) -> str:
        return self.path.stem

    def array(self, name: str) -> zarr.Array[Any]:
        return _open_array(self.path / name, self.fingerprint)

    def select(self, names: Sequence[str]) -> list[Band]:
        by_name = {band.name.lower(): band for band in self.bands}
        return [by_name[name.lower()] for name in names]

    def read_pixels(self, box: Box, bands: Sequence[Band], dtype: DTypeLike) -> NDArray[Any]:
        """Stored values over band, date, row and column."""
        pixels = np.empty((len(bands), len(self.dates), *box.shape), dtype)
        selection = (slice(None), *box.slices)
        for band, layer in zip(bands, pixels, strict=True):
            if band.dtype == pixels.dtype:
                target = default_buffer_prototype().nd_buffer.from_numpy_array(layer)
                self.array(band.name).get_basic_selection(selection, out=target)
            else:
                layer[...] = self.array(band.name)[selection]
        return pixels

    def read_valid(self, box: Box) -> NDArray[np.bool_]:
        """Where every date has a measurement."""
        valid: NDArray[np.bool_] = np.asarray(self.array("valid")[:, *box.slices]).all(axis=0)
        return valid

    def read_labels(self, box: Box) -> NDArray[np.uint8]:
        if not self.classes:
            return np.full(box.shape, UNLABELLED, np.uint8)
        return np.asarray(self.array("labels")[box.slices])


def common_dtype(bands: Sequence[Band]) -> np.dtype[Any]:
    """The type in which these bands travel together to the device."""
    shared = np.result_type(*{band.dtype for band in bands})
    return shared if shared.itemsize <= 2 else np.dtype(np.float32)


@lru_cache(maxsize=4096)
def _open_array(path: Path, fingerprint: str) -> zarr.Array[Any]:
    """`fingerprint` keeps a rebuilt cube from being read with the old one's metadata."""
    # The setting is global, but an array keeps the pipeline it was opened with.
    with _configuring, zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        return zarr.open_array(path, mode="r+" if path.parent.suffix == ".partial" else "r")


def create_arrays(cube: Cube, crs_attributes: Mapping[str, Any]) -> None:
    """Lay out an empty cube. It does not open until `record_completion`."""
    grid, step = cube.grid, cube.grid.transform
    group = zarr.create_group(cube.path, overwrite=True)

    def coordinate(name: str, values: NDArray[Any], **attributes: Any) -> None:
        dimensions = (name,) if values.ndim else ()
        group.create_array(name, data=values, dimension_names=dimensions, attributes=attributes)

    def layer(name: str, dtype: str, fill: float, dated: bool = True, **attributes: Any) -> None:
        leading = slice(0 if dated else 1, None)
        group.create_array(
            name,
            shape=(len(cube.dates), *grid.box.shape)[leading],
            dtype=dtype,
            chunks=(1, CHUNK, CHUNK)[leading],
            shards=(1, SHARD, SHARD)[leading],
            compressors=BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"),
            fill_value=fill,
            dimension_names=("time", "y", "x")[leading],
            attributes={"grid_mapping": "spatial_ref", **attributes},
        )

    coordinate("x", step.c + step.a * (np.arange(grid.width) + 0.5), axis="X")
    coordinate("y", step.f + step.e * (np.arange(grid.height) + 0.5), axis="Y")
    if cube.dates[0]:
        days = np.array(cube.dates, "datetime64[D]").astype(np.int64)
        coordinate("time", days, units="days since 1970-01-01", calendar="proleptic_gregorian")
    else:
        coordinate("time", np.arange(len(cube.dates)))
    geotransform = " ".join(map(repr, step.to_gdal()))
    coordinate("spatial_ref", np.array(0), **crs_attributes, GeoTransform=geotransform)
    layer("valid", "bool", False)
    if cube.classes:
        layer("labels", "uint8", UNLABELLED, dated=False, classes=list(cube.classes))
    for band in cube.bands:
        packing: dict[str, Any] = {} if band.fill is None else {"_FillValue": band.fill}
        if (band.scale, band.offset) != (1, 0):
            packing |= {"scale_factor": band.scale, "add_offset": band.offset}
        layer(band.name, band.dtype, band.blank, coordinates="spatial_ref", **packing)


def stored_bytes(path: Path) -> int:
    """The size of all shards. Zarr reads a lost shard as fill, without complaint."""
    return sum(file.stat().st_size for file in path.glob("*/c/**/*") if file.is_file())


def record_completion(cube: Cube, sources: Sequence[Sequence[str]]) -> None:
    zarr.open_group(cube.path).attrs["dossel"] = {
        "format_version": FORMAT_VERSION,
        "fingerprint": cube.fingerprint,
        "crs": cube.grid.crs,
        "transform": list(cube.grid.transform)[:6],
        "shape": list(cube.grid.box.shape),
        "bands": [asdict(band) for band in cube.bands],
        "dates": list(cube.dates),
        "classes": list(cube.classes),
        "sources": [list(files) for files in sources],
        "stored_bytes": stored_bytes(cube.path),
    }
    # xarray looks for consolidated metadata first, and zarr warns that it is an extension.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(str(cube.path))


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: Any = zarr.open_group(path, mode="r").attrs["dossel"]
    except (OSError, KeyError, ValueError):
        raise InputError(
            f"{path} is not a finished Dossel cube. Give a path such as OUT/cubes/SITE.zarr, "
            "which `dossel cube build` makes."
        ) from None
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has cube format {record['format_version']}, and this Dossel reads up to "
            f"{FORMAT_VERSION}. Upgrade Dossel."
        )
    return dict(record)


def load_cube(path: Path) -> Cube:
    record = read_record(path)
    if (found := stored_bytes(path)) != record["stored_bytes"]:
        raise InputError(
            f"{path} is damaged: it holds {found:,} of {record['stored_bytes']:,} bytes. "
            "Copy it again, or rebuild it with `dossel cube build`."
        )
    return Cube(
        path=path,
        grid=Grid(record["crs"], Affine(*record["transform"]), *record["shape"]),
        bands=tuple(Band(**band) for band in record["bands"]),
        dates=tuple(record["dates"]),
        classes=tuple(record["classes"]),
        fingerprint=record["fingerprint"],
    )


def iso_dates(dates: Sequence[date] | None, count: int) -> tuple[str | None, ...]:
    return tuple(day.isoformat() for day in dates) if dates else (None,) * count
