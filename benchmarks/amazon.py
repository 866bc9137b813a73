"""What a block costs, and what it takes to plan a job of the Brazilian Amazon's size.

Usage: make bench ARGS=amazon
"""

import json
import math
import re
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import numpy as np
import rasterio

import dossel
from benchmarks import scenes
from dossel.cube.build import plan_pieces
from dossel.cube.store.folders import DiskFolder
from dossel.cube.store.layout import SHARD
from dossel.cube.store.record import load_cube
from dossel.inference.journal import Journal
from dossel.inference.tiles import tile_groups
from dossel.sampling.survey import CELL, survey_part, survey_parts
from dossel.workflows.cubes import find_all_sources
from dossel.workflows.site_models.study import design_study

SIDE = round(math.sqrt(5e6 * 1e6) / 30)
_MEASURED_SIDE = 4 * SHARD


@contextmanager
def _timed(figures, name, divisor=1, clock=time.perf_counter):
    started = clock()
    yield
    figures[name] = round((clock() - started) / divisor, 3)


def _block_costs(folder):
    """In processor seconds, for 1,024 x 1,024 pixels of two dates."""
    scenes.write_scenes(folder, _MEASURED_SIDE)
    pipeline = scenes.pipeline(folder, epochs=1, windows_per_epoch=16, window=32)
    costs, blocks = {}, (_MEASURED_SIDE // SHARD) ** 2
    with _timed(costs, "build", blocks, time.process_time):
        (path,) = dossel.build_cubes(pipeline, folder / "out", progress=False)
    costs["stored_mb"] = round(sum(DiskFolder(path).sizes().values()) / blocks / 1e6, 1)
    cube = load_cube(path)
    with _timed(costs, "decode", blocks, time.process_time):
        for box in cube.grid.box.divide(SHARD, SHARD):
            cube.read_pixels(box, cube.bands, np.uint16)
    with _timed(costs, "survey", blocks, time.process_time):
        surveys = [survey_part(part) for part in survey_parts(cube, scenes.BANDS)]

    # With the network's answer at hand, what is left of mapping is the driver's share.
    tiny = {"model.width": 2, "model.depth": 1}
    model = dossel.run(pipeline, folder / "run", overrides=tiny, progress=False).model
    shares = np.where(cube.read_labels(cube.grid.box), np.float32(0.9), np.float32(0.05))
    shares += np.random.default_rng(0).random(shares.shape, np.float32) / 20
    scores = np.stack([1 - shares, shares])
    with patch(
        "dossel.inference.mapper.Mapper.__call__",
        lambda _, r: scores[:, *r.group.box.slices].copy(),
    ):
        mapped = dossel.predict(model, pipeline, folder / "out", progress=False)
    seconds = json.loads((mapped.out / "maps.json").read_text())["seconds"]["mapping"]
    return costs | {"driver_wall_seconds": round(seconds / blocks, 3)}, surveys[0]


def _planning(folder, block):
    """The files are empty, and the survey is that of one block, repeated."""
    folder.mkdir()
    profile = {"height": SIDE, "width": SIDE, "crs": "EPSG:32722", "transform": scenes.TRANSFORM}
    profile |= {"driver": "GTiff", "tiled": True, "sparse_ok": True, "bigtiff": "yes"}
    for name, count in ("labels", 1), *((date, len(scenes.BANDS)) for date in scenes.DATES):
        rasterio.open(folder / f"{name}.tif", "w", count=count, dtype="uint16", **profile).close()
    pipeline, figures = scenes.pipeline(folder, batch=1024), {}
    with _timed(figures, "cube_pieces"):
        (site,) = find_all_sources(pipeline)
        cube = site.cube(DiskFolder(folder / "cube"))
        parts = [*enumerate(site.dates), *site.labels.items()]
        pieces = [plan_pieces(cube, time, sources, None) for time, sources in parts]
    rows, columns = cube.grid.box.coarsened(CELL).shape
    counts = np.tile(block.counts, (*[math.ceil(SIDE / SHARD)] * 2, 1))[:rows, :columns]
    places = np.random.default_rng(0).integers(rows, size=block.sample_cells.shape)
    survey = replace(
        block, cube=cube, imaged=counts.any(axis=2), counts=counts, sample_cells=places
    )
    with _timed(figures, "splits_and_epoch"):
        design_study(pipeline, [site], [survey]).plan.rounds(0)
    with _timed(figures, "map_tiles"):
        Journal.of(None, tile_groups(cube.grid.box, pipeline.map.tile, pipeline.map.overlap))
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
    return figures | {"blocks": len(pieces[0]), "peak_mb": peak}


def measure(folder, options):
    costs, block = _block_costs(folder / "block")
    with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
        planning = fresh.submit(_planning, folder / "amazon", block).result()
    return {"amazon": {"block": costs, "planning_seconds": planning}}
