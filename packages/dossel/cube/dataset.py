"""A cube as an xarray Dataset."""

import os
from pathlib import Path

import xarray as xr

from dossel.cube.store import SHARD, load_cube


def open_cube(path: str | os.PathLike[str]) -> xr.Dataset:
    """Open a cube lazily, on dask.

    There is a variable for each band over time, y and x, in physical units and NaN where masked.
    The coordinates `valid` and, if the cube has them, `labels` lie on the same grid.
    """
    cube = load_cube(Path(path))
    stored = xr.open_zarr(cube.path, chunks={"time": 1, "y": SHARD, "x": SHARD})
    stored = stored.set_coords([name for name in ("valid", "labels") if name in stored])
    bands = {band.name: stored[band.name].where(stored["valid"]) for band in cube.bands}
    return xr.Dataset(bands, attrs={"crs": cube.grid.crs, "fingerprint": cube.fingerprint})
