"""Files to a masked median of 20 dates: Dossel, and odc-stac with xarray and dask."""

import json
import shutil
import statistics
import sys
import time
import warnings
from datetime import UTC, datetime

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
from benchmarks.scale import measured_command
from dossel.cube.store.record import load_cube
from dossel.parallel import Threads, usable_cores

_QA_MASK = 0b11111
_MEDIANS = {
    "xarray": lambda bands: bands.median("time"),
    "bottleneck": lambda bands: _reduced(bands, bottleneck.nanmedian),
}
_SCALE_SIDES = 1296, 4096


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


def _seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return round(time.perf_counter() - started, 2)


def _own(pipeline, out):
    shutil.rmtree(out, ignore_errors=True)
    dossel.build_cubes(pipeline, out, progress=False)


def _write(folder, side):
    products.write_year(folder / "downloads", side)
    data = {"sensor": "landsat-c2-l2", "bands": list(products.BANDS)}
    data |= {"composite": {"every": "year"}, "sites": [{"name": "a", "images": "downloads"}]}
    (folder / "pipeline.yaml").write_text(
        json.dumps({"name": "a", "task": "segmentation", "data": data})
    )
    return folder / "pipeline.yaml"


def _memory(folder):
    figures = {}
    for side in _SCALE_SIDES:
        pipeline = folder / str(side) / "pipeline.yaml"
        if not pipeline.exists():
            _write(pipeline.parent, side)
        figures[f"{side} px"] = measured_command(
            "cube", "build", pipeline, "--out", folder / f"{side}-out"
        )
    return figures


def measure(folder, options):
    warnings.simplefilter("ignore")
    place, small = folder / str(options.side), folder / "warm-up"
    pipeline, out, theirs = _write(place, options.side), folder / "out", folder / "peer.zarr"
    # Both sides import and compile before the clock starts.
    _own(_write(small, 256), out)
    _peer(_items(small / "downloads"), load_cube(out / "cubes/a.zarr").grid, theirs, 256, "xarray")
    _own(pipeline, out)
    grid, items = load_cube(out / "cubes/a.zarr").grid, _items(place / "downloads")

    tried = [(1024, "xarray"), (1024, "bottleneck"), (2048, "bottleneck")]
    probes = {setting: _seconds(_peer, items, grid, theirs, *setting) for setting in tried}
    best = min(probes, key=probes.get)
    runs = {"own": [], "peer": [], "limit": []}
    for _ in range(options.repeats):
        runs["own"].append(_seconds(_own, pipeline, out))
        runs["peer"].append(_seconds(_peer, items, grid, theirs, *best))
        runs["limit"].append(_seconds(_decode, place / "downloads"))
        print({name: seconds[-1] for name, seconds in runs.items()}, file=sys.stderr)
    ours, peers = (
        xr.open_zarr(path, mask_and_scale=False) for path in (out / "cubes/a.zarr", theirs)
    )
    for band in products.BANDS:
        np.testing.assert_array_equal(ours[band][0], peers[band])

    medians = {name: statistics.median(seconds) for name, seconds in runs.items()}
    return {
        "composite": {
            "ratio": round(medians["peer"] / medians["own"], 2),
            "ratio_to_xarrays_median": round(probes[1024, "xarray"] / medians["own"], 2),
            "share_of_limit": round(medians["limit"] / medians["own"], 2),
            "seconds": runs["own"],
            "peer_seconds": runs["peer"],
            "limit_seconds": runs["limit"],
            "peer": f"odc-stac, chunks of {best[0]} px, median by {best[1]}",
            "peer_settings_tried": {f"{c} px, {m}": seconds for (c, m), seconds in probes.items()},
            "command": _memory(folder),
        }
    }
