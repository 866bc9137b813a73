"""Small runs of the studies' pipelines on simulated products, and real data that takes minutes."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest
import timm
import torch

import dossel
from dossel.cli import main
from dossel.models.folder import load_network
from tests import scenes
from tests.products import CLEAR
from tests.system.processes import DOSSEL

PIPELINES = Path(__file__).parents[2] / "pipelines"
INTACT = np.array([7900, 8100, 8900, 8300, 18500, 12200, 9300])[:, None, None]
CHANGED = np.array([8600, 9000, 9900, 10600, 12000, 16000, 15000])[:, None, None]


def simulated_sites(folder, days, side, labels):
    """The changes of a site are numbered by the first date that shows them."""
    sites = []
    for seed, split in enumerate(["train", "test"]):
        shares = [0.7, *[0.3 / (len(days) - 1)] * (len(days) - 1)]
        since, step = (
            scenes.landscape((side, side), seed, shares)[1] - 1,
            scenes.utm(400_000 + 70_000 * seed),
        )
        scenes.write_raster(folder / split / "prodes.tif", since, step)
        for number, day in enumerate(days):
            noise = np.random.default_rng([seed, number]).normal(0, 50, (7, side, side))
            image = np.where((since > 0) & (since <= number), CHANGED, INTACT) + noise
            layers = {f"SR_B{n}": band for n, band in enumerate(image, start=1)}
            for ending, values in {**layers, "QA_PIXEL": np.full(since.shape, CLEAR)}.items():
                name = f"LC08_L2SP_22506{seed}_{day}_20240101_02_T1_{ending}.TIF"
                scenes.write_raster(folder / split / name, values.astype(np.uint16), step)
        sites.append(
            {
                "name": split,
                "split": split,
                "images": str(folder / split),
                "labels": labels(folder / split),
            }
        )
    return sites


def test_the_burnt_area_grid_runs_small(tmp_path):
    days = ["20170715", "20170816", "20170917", "20171019"]
    sites = simulated_sites(tmp_path, days, 200, lambda _: {"dnbr": 0.1, "background": 0})
    small = {
        "data.sites": json.dumps(sites),
        "model.width": 2,
        "train.epochs": 1,
        "train.windows_per_epoch": 4,
    }
    settings = [part for key, value in small.items() for part in ("--set", f"{key}={value}")]
    # The script's thirteen commands run in this process, which spares them their start-up.
    relay = 'dossel() { echo "${*@Q}"; read -r status; return "$status"; }; source "$0"'
    command = ["bash", "-c", relay, PIPELINES / "burnt-area-grid.sh", tmp_path / "out", *settings]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as script:
        for line in script.stdout:
            print(main(shlex.split(line)), file=script.stdin, flush=True)
    assert script.returncode == 0
    result = json.loads((tmp_path / "out/comparison/comparison.json").read_text())
    assert (len(result["models"]), len(result["differences"])) == (12, 66)
    assert len(result["models"]["autoencoder-512"]["pairs"]) == 3


def test_a_fetched_encoder_trains_offline_and_an_absent_one_is_an_error(tmp_path):
    sites = scenes.write_sites(tmp_path, {"a": "train", "b": "val", "c": "test"})
    sections = {
        "model": {"name": "timm_unet"},
        "train": {"epochs": 1, "windows_per_epoch": 320, "lr": 0.003},
    }
    pipeline = scenes.write_pipeline(tmp_path, sites, sections=sections)

    def command(*arguments, **environment):
        environment = os.environ | {
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_CACHE": str(tmp_path / "hub/cache"),
            **environment,
        }
        return subprocess.run(
            [*DOSSEL, *arguments], env=environment, capture_output=True, text=True
        )

    refused = command("run", pipeline, "--out", tmp_path / "out", HF_HUB_OFFLINE="1")
    assert (refused.returncode, "dossel fetch" in refused.stderr) == (2, True)
    if (fetched := command("fetch", pipeline)).returncode == 2:
        pytest.skip(f"Hugging Face cannot be reached: {fetched.stderr}")
    ran = command("run", pipeline, "--out", tmp_path / "out", HF_HUB_OFFLINE="1")
    assert ran.returncode == 0, ran.stderr
    assert (
        json.loads((tmp_path / "out/metrics.json").read_text())["test"]["overall"]["macro_f1"] > 0.7
    )
    published = (
        timm.create_model("resnet18", pretrained=True, cache_dir=tmp_path / "hub/cache")
        .layer3[0]
        .conv1.weight
    )
    ours = load_network(tmp_path / "out/model").network.encoder.model.layer3[0].conv1.weight
    assert torch.cosine_similarity(ours.flatten(), published.flatten(), 0) > 0.9


def test_chrome_2_trains_from_its_shapefile(real_data, tmp_path):
    folder = real_data / "chrome2-landsat-burn"
    site = {
        "name": "chrome2",
        "images": [folder / "Predata/band*.tif", folder / "Postdata/band*.tif"],
        "area": folder / "StudyAreaPerimeter/StudyArea.shp",
        "labels": folder / "FireShapefile/Chrome2_Fire.shp",
    }
    bands = ["coastal", "blue", "green", "red", "nir", "swir1", "swir2"]
    data = {"bands": bands, "classes": ["unburnt", "burnt"], "sites": [site]}
    pipeline = {"name": "chrome2", "task": "segmentation", "data": data, "train": {"epochs": 3}}
    results = dossel.run(pipeline, tmp_path, progress=False)
    assert (dossel.open_cube(tmp_path / "cubes/chrome2.zarr").labels == 1).sum() == 10_148
    print(f"F1 of burnt: {scenes.f1(results, name='burnt'):.3f}")
    assert scenes.f1(results, name="burnt") > 0.85
