"""Files to a masked median of 20 dates: Dossel, and odc-stac with xarray and dask."""

import shutil
from datetime import UTC, datetime
from functools import partial

import bottleneck
import dask
import numpy as np
import odc.stac
import pystac
import rasterio
import tifffile
import xarray as xr
from isal import isal_zlib
from odc.geo.geobox import GeoBox
from pystac.extensions.projection import ProjectionExtension

import dossel
from benchmarks import products
from benchmarks.timing import compared, in_turns, seconds
from dossel.cube.store.record import load_cube
from dossel.parallel import Threads, usable_cores

_QA_MASK = 0b11111
_MEDIANS = {
    "xarray": lambda bands: bands.median("time"),
    "bottleneck": lambda bands: _reduced(bands, bottleneck.nanmedian),
}
SIDE = 3072


def _reduced(bands, median):
    options = {"input_core_dims": [["time"]], "dask": "parallelized", "kwargs": {"axis": -1}}
    return xr.apply_ufunc(median, bands, output_dtypes=[np.float32], **options)


def _items(folder):
    items = []
    for scene in sorted(folder.iterdir()):
        day = datetime.strptime(scene.name.split("_")[3], "%Y%m%d").replace(tzinfo=UTC)
        item = pystac.Item(scene.name, None, None, day, {})
        for band, ending in {**products.BANDS, "qa": "QA_PIXEL"}.items():
            href = str(scene / f"{scene.name}_{ending}.TIF")
            item.add_asset(
                band, pystac.Asset(href, media_type=pystac.MediaType.COG, roles=["data"])
            )
        with rasterio.open(href) as file:
            place = {"shape": list(file.shape), "transform": list(file.transform)[:6]}
            ProjectionExtension.ext(item, add_if_missing=True).apply(epsg=32722, **place)
        items.append(item)
    return items


def _peer(items, grid, out, chunk, median):
    """As odc-stac's docs advise, but masked in float32 and not float64. Saved as Zarr."""
    loaded = odc.stac.load(
        items,
        geobox=GeoBox(grid.box.shape, grid.transform, grid.crs),
        chunks={"x": chunk, "y": chunk, "time": -1},
        dtype="uint16",
        nodata=0,
    )
    bands = loaded[list(products.BANDS)]
    masked = bands.astype(np.float32).where((loaded.qa & _QA_MASK == 0) & (bands != 0))
    with dask.config.set(scheduler="threads", num_workers=usable_cores()):
        _MEDIANS[median](masked).fillna(0).round().astype(np.uint16).to_zarr(out, mode="w")


def _decode(folder):
    """The limit: each tile is inflated once, and nothing is done with the pixels."""

    def inflate(path):
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            for tile, _ in file.filehandle.read_segments(page.dataoffsets, page.databytecounts):
                isal_zlib.decompress(tile, bufsize=2 * page.tilelength * page.tilewidth)

    list(Threads()(inflate, sorted(folder.glob("*/*.TIF"))))


def _own(pipeline, out):
    shutil.rmtree(out, ignore_errors=True)
    dossel.build_cubes(pipeline, out, progress=False)


def measure(folder, options):
    place, small = folder / "large", folder / "warm-up"
    pipeline, out, theirs = (
        products.write_pipeline(place, SIDE),
        folder / "out",
        folder / "peer.zarr",
    )
    # Both sides import and compile before the clock starts.
    _own(products.write_pipeline(small, 256), out)
    _peer(_items(small / "downloads"), load_cube(out / "cubes/a.zarr").grid, theirs, 256, "xarray")
    _own(pipeline, out)
    grid, items = load_cube(out / "cubes/a.zarr").grid, _items(place / "downloads")

    tried = [(1024, "xarray"), (1024, "bottleneck"), (1536, "bottleneck")]
    probes = {setting: seconds(_peer, items, grid, theirs, *setting) for setting in tried}
    best = min(probes, key=probes.get)
    sides = {
        "own": partial(_own, pipeline, out),
        "peer": partial(_peer, items, grid, theirs, *best),
    }
    runs, medians = in_turns(
        sides | {"limit": partial(_decode, place / "downloads")}, options.repeats
    )
    ours, peers = (
        xr.open_zarr(path, mask_and_scale=False) for path in (out / "cubes/a.zarr", theirs)
    )
    for band in products.BANDS:
        np.testing.assert_array_equal(ours[band][0], peers[band])

    figures = compared(runs, medians) | {
        "ratio_to_xarrays_median": round(probes[1024, "xarray"] / medians["own"], 2),
        "peer": f"odc-stac, chunks of {best[0]} px, median by {best[1]}",
        "peer_settings_tried": {f"{c} px, {m}": taken for (c, m), taken in probes.items()},
    }
    return {"composite": figures}
