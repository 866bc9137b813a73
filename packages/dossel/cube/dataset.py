"""A cube as an xarray Dataset."""

import json
from typing import Any

import xarray as xr
from numpy.typing import NDArray

from dossel.cube.store.folders import Place
from dossel.cube.store.layout import SHARD, Band
from dossel.cube.store.record import check_unchanged, load_cube
from dossel.errors import InputError


def open_cube(path: Place) -> xr.Dataset:
    """Open a cube lazily, on dask, from a folder or an `s3://` address.

    There is a variable for each band over time, y and x, in physical units and NaN where masked.
    The coordinates `valid` and, if the cube has them, `labels`, `clear` and `observed` lie on the
    same grid. The attribute `sources` lists what went into each date, as JSON.
    """
    cube = load_cube(path)
    stored = xr.open_zarr(cube.folder.zarr_store(), chunks={"time": 1, "y": SHARD, "x": SHARD})
    record = stored.attrs["dossel"]
    if record["fingerprint"] != cube.fingerprint:
        raise InputError(f"{cube.folder} changed while it was being opened. Open it again.")

    def checked(block: NDArray[Any]) -> NDArray[Any]:
        check_unchanged(cube)
        return block

    def guarded(layer: xr.DataArray) -> "xr.Variable[Any, Any]":
        return layer.variable.copy(data=layer.data.map_blocks(checked, meta=layer.data._meta))

    def masked(band: Band) -> xr.DataArray:
        return stored[band.name] if band.shows_gaps else stored[band.name].where(stored["valid"])

    bands = {band.name: guarded(masked(band)) for band in cube.bands}
    others = {name: guarded(stored[name]) for name in cube.layers() if name not in bands}
    sources = [part["sources"] for name, part in record["parts"].items() if name.startswith("date")]
    attributes = {"crs": cube.grid.crs, "fingerprint": cube.fingerprint}
    return xr.Dataset(
        bands, {**stored.coords, **others}, {**attributes, "sources": json.dumps(sources)}
    )
