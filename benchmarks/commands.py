"""Time and peak memory of each command, on simulated inputs and on ten times as much."""

import json
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import rasterio

from benchmarks import products, scenes
from dossel.config.loading import load_pipeline, write_pipeline

SIDES = 2200, 6957

# The child reports its own peak: the figure that a parent gets includes the parent's own memory.
_COMMAND = """
import re
from dossel.__main__ import program
try:
    program()
finally:
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def measured_command(line, folder):
    started = time.perf_counter()
    command = [sys.executable, "-c", _COMMAND, *line.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    seconds = round(time.perf_counter() - started, 1)
    figures = {"seconds": seconds, "peak_mb": int(done.stdout.split()[-1]) // 1024}
    print(line, figures, done.stderr, file=sys.stderr)
    return figures


def _write_inputs(folder, side):
    scenes.write_scenes(folder, side)
    short = scenes.pipeline(folder, epochs=1, windows_per_epoch=512, window=128)
    slim = {"model": {"name": "slimunet", "members": 1}, "compute.cache_gb": 0.05}
    write_pipeline(load_pipeline(short, slim), folder / "sites.yaml")
    products.write_pipeline(folder / "products", side)
    (folder / "space.json").write_text('{"train.lr": {"_type": "choice", "_value": [0.001, 0.01]}}')

    with rasterio.open(folder / "labels.tif") as labels:
        lost, profile = labels.read(), labels.profile
    for name, layer in ("lossyear", lost * 19), ("treecover2000", np.full_like(lost, 90)):
        with rasterio.open(folder / f"{name}.tif", "w", **profile) as file:
            file.write(layer)
    events = {"loss": {"gfc": "lossyear.tif"}, "features": {"cover": "treecover2000.tif"}}
    (folder / "events.yaml").write_text(json.dumps({"name": "events", "events": events}))

    rng, items = np.random.default_rng(0), np.arange(side**2 // 1000).repeat(6)
    votes = {"item": items, "voter": (7 * items + np.arange(len(items)) % 6) % 200}
    votes["vote"] = (items + (rng.random(len(items)) < 0.2)) % 2
    pd.DataFrame(votes).to_csv(folder / "votes.csv", index=False)


def _answer_sample(folder):
    points = pd.read_csv(folder / "sample/sample.csv")
    points.assign(reference="forest").to_csv(folder / "sample/sample.csv", index=False)


def _label_chips(folder):
    chips = pd.read_csv(folder / "chips/chips.csv")
    chips["label"] = np.where(chips["date"] == chips["date"][0], "before", "after")
    chips.to_csv(folder / "chips/labelled.csv", index=False)
    data = {"table": "chips/labelled.csv", "image": "chips/{image}", "label": "label"}
    small = {"model": {"name": "resnet10t", "pretrained": False}}
    small["train"] = {"epochs": 1, "window": 32}
    pipeline = {"name": "chips", "task": "classification", "data": data, **small}
    (folder / "chips.yaml").write_text(json.dumps(pipeline))


def _write_watch(folder):
    images = {"2020-07-01": "before.tif", "2021-07-01": "after.tif"}
    data = {"bands": scenes.BANDS, "sites": [{"name": "scene", "images": images}]}
    watch = {"monitor": {"change": "run/model", "sure": 0}, "data": data}
    (folder / "watch.yaml").write_text(json.dumps({"name": "a", "task": "segmentation", **watch}))


_STEPS = {
    "check": "check sites.yaml --out check",
    "cube build": "cube build sites.yaml --out run",
    "cube build, on Ray": "cube build sites.yaml --out ray --workers 2",
    "cube build, composite": "cube build products/pipeline.yaml --out composite",
    "run": "run sites.yaml --out run",
    "run, on Ray": "run sites.yaml --out ray --workers 2",
    "tune, on Ray": "tune sites.yaml --space space.json --out ray",
    "retrain": "retrain sites.yaml --out rounds --set data.sites.0.split=null",
    "predict": "predict run/model sites.yaml --out maps --set data.sites.0.split=test",
    "predict, on Ray": "predict ray/model sites.yaml --out ray-maps --workers 2"
    " --set data.sites.0.split=test",
    "compare": "compare maps ray-maps --out comparison",
    "area sample": "area sample maps --out sample",
    "area estimate": (_answer_sample, "area estimate sample/sample.csv"),
    "clearings": "clearings maps --out clearings.gpkg",
    "monitor": (_write_watch, "monitor watch.yaml --out alerts"),
    "events": "events events.yaml --out events",
    "chips": "chips sites.yaml --out chips",
    "run, on chips": (_label_chips, "run chips.yaml --out chip-run"),
    "crowd aggregate": "crowd aggregate votes.csv --out labels.csv",
}


def measure(folder, options):
    figures = {name: {} for name in _STEPS}
    for side in SIDES:
        place = folder / str(side)
        _write_inputs(place, side)
        for name, step in _STEPS.items():
            if isinstance(step, tuple):
                prepare, step = step
                prepare(place)
            figures[name][f"{side} px"] = measured_command(step, place)
    return {"commands": figures}
