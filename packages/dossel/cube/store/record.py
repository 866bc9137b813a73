"""A cube's metadata. One file holds all of it, and a cube is whatever that file says."""

import json
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import zarr
from affine import Affine
from numpy.typing import NDArray
from pyproj import CRS
from zarr.storage import MemoryStore

from dossel.config.schema import MAX_DATES
from dossel.cube.grid import Grid
from dossel.cube.store.folders import Folder, Place, open_folder, storage_faults
from dossel.cube.store.layout import Band, Cube, array_settings
from dossel.errors import InputError

FORMAT_VERSION = 1
ROOT = "zarr.json"

type Record = dict[str, Any]


def make_record(cube: Cube, parts: Mapping[str, Mapping[str, Any]]) -> Record:
    return {
        "format_version": FORMAT_VERSION,
        "fingerprint": cube.fingerprint,
        "crs": cube.grid.crs,
        "transform": list(cube.grid.transform)[:6],
        "shape": list(cube.grid.box.shape),
        "bands": [asdict(band) for band in cube.bands],
        "dates": list(cube.all_dates),
        "classes": list(cube.classes),
        "paired": cube.paired,
        "counted": cube.counted,
        "parts": dict(parts),
    }


def cube_of(record: Record, folder: Folder) -> Cube:
    return Cube(
        site=str(folder).rpartition("/")[2].removesuffix(".zarr"),
        folder=folder,
        grid=Grid(record["crs"], Affine(*record["transform"]), *record["shape"]),
        bands=tuple(Band(**band) for band in record["bands"]),
        all_dates=tuple(record["dates"]),
        classes=tuple(record["classes"]),
        paired=record["paired"],
        counted=record["counted"],
        parts={name: part["fingerprint"] for name, part in record["parts"].items()},
    )


def read_record(folder: Folder) -> Record:
    with storage_faults("read", folder):
        content = folder.read(ROOT)
    try:
        record: Record = json.loads(content or "")["attributes"]["dossel"]
    except (KeyError, TypeError, ValueError):
        raise InputError(
            f"{folder} is not a finished Dossel cube, or it is being replaced. Give a path such "
            "as OUT/cubes/SITE.zarr, which `dossel cube build` makes."
        ) from None
    if record["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder} has cube format {record['format_version']}, and this Dossel reads up to "
            f"{FORMAT_VERSION}. Upgrade Dossel."
        )
    return record


def part_sizes(cube: Cube, files: Mapping[str, int]) -> Counter[str | None]:
    sizes: Counter[str | None] = Counter()
    for key, size in files.items():
        sizes[cube.part_of(key)] += size
    return sizes


def damaged_parts(record: Record, folder: Folder) -> list[str]:
    """Zarr reads a lost shard as fill, without complaint, so sizes are checked."""
    with storage_faults("read", folder):
        found = part_sizes(cube_of(record, folder), folder.sizes())
    return [name for name, part in record["parts"].items() if found[name] != part["bytes"]]


def load_cube(place: Place) -> Cube:
    folder = open_folder(place)
    record = read_record(folder)
    cube = cube_of(record, folder)
    if damaged := damaged_parts(record, folder):
        check_unchanged(cube)
        raise InputError(
            f"{folder} is damaged: files of {', '.join(damaged[:5])} are lost or cut short. "
            "Copy it again, or mend it with `dossel cube build`."
        )
    return cube


def check_unchanged(cube: Cube) -> None:
    """Called after reading: whatever was read belongs to this handle's version of the cube."""
    now = cube_of(read_record(cube.folder), cube.folder)
    if not cube.parts.items() <= now.parts.items():
        raise InputError(f"{cube.folder} was replaced after it was opened. Open it again.")


def metadata_files(record: Record, folder: Folder) -> dict[str, bytes]:
    """All of a cube but its shards, laid out so that plain xarray opens it."""
    cube, files = cube_of(record, folder), dict[str, Any]()
    grid, step = cube.grid, cube.grid.transform
    group = zarr.create_group(MemoryStore(files), attributes={"dossel": record})

    def coordinate(name: str, values: NDArray[Any], room: int = 0, **attributes: Any) -> None:
        dimensions = (name,) if values.ndim else ()
        chunks = (room,) if room else values.shape
        group.create_array(
            name, data=values, chunks=chunks, dimension_names=dimensions, attributes=attributes
        )

    coordinate("x", step.c + step.a * (np.arange(grid.width) + 0.5), axis="X")
    coordinate("y", step.f + step.e * (np.arange(grid.height) + 0.5), axis="Y")
    # One chunk with room for all dates: adding some changes nothing that a reader already sees.
    if cube.dates[0]:
        days = np.array(cube.dates, "datetime64[D]").astype(np.int64)
        calendar = {"units": "days since 1970-01-01", "calendar": "proleptic_gregorian"}
        coordinate("time", days, MAX_DATES, **calendar)
    else:
        coordinate("time", np.arange(len(cube.dates)), MAX_DATES)
    geotransform = " ".join(map(repr, step.to_gdal()))
    coordinate("spatial_ref", np.array(0), 0, **CRS(grid.crs).to_cf(), GeoTransform=geotransform)
    for name, layer in cube.layers().items():
        attributes = {"grid_mapping": "spatial_ref", **_attributes(layer, cube)}
        group.create_array(**array_settings(layer, cube.shape_of(name)), attributes=attributes)
    # xarray looks for consolidated metadata first, and zarr warns that it is an extension.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        zarr.consolidate_metadata(group.store)
    return {key: content.to_bytes() for key, content in files.items()}


def _attributes(layer: Band, cube: Cube) -> dict[str, Any]:
    if layer not in cube.bands:
        return {"classes": list(cube.classes)} if layer.name == "labels" else {}
    attributes: dict[str, Any] = {"coordinates": "spatial_ref"}
    if layer.fill is not None:
        attributes["_FillValue"] = layer.fill
    if (layer.scale, layer.offset) != (1, 0):
        attributes |= {"scale_factor": layer.scale, "add_offset": layer.offset}
    return attributes
