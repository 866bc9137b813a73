"""A simulated pair of 7-band uint16 scenes with labels, with noise in every pixel."""

import numpy as np
import rasterio
from affine import Affine

import dossel
from dossel.cube.store.record import load_cube
from dossel.progress import Progress
from dossel.workflows.cubes import find_all_sources
from dossel.workflows.site_models.sites import survey_sites
from dossel.workflows.site_models.study import design_study

BANDS = ["coastal", "blue", "green", "red", "nir", "swir1", "swir2"]
TRANSFORM = Affine(30, 0, 400_000, 0, -30, 9_300_000)
DATES = "before", "after"
_FOREST = np.array([7900, 8100, 8900, 8300, 18500, 12200, 9300])[:, None, None]
_CLEARING = np.array([700, 900, 1000, 2300, -3800, 5200, 4600])[:, None, None]


def write_scenes(folder, side, compress="deflate"):
    rng = np.random.default_rng(0)
    lots = rng.random((side // 16 + 1,) * 2) < 0.1
    labels = lots.repeat(16, 0).repeat(16, 1)[:side, :side].astype(np.uint8)
    folder.mkdir(parents=True, exist_ok=True)
    profile = {"driver": "GTiff", "height": side, "width": side, "crs": "EPSG:32722"}
    profile |= {"transform": TRANSFORM, "tiled": True, "compress": compress}
    with rasterio.open(folder / "labels.tif", "w", count=1, dtype="uint8", **profile) as file:
        file.write(labels, 1)
    for date in DATES:
        with rasterio.open(folder / f"{date}.tif", "w", count=7, dtype="uint16", **profile) as file:
            for top in range(0, side, 512):
                cleared = labels[top : top + 512] * (date == "after")
                noise = 150 * rng.standard_normal((7, *cleared.shape), np.float32)
                pixels = (_FOREST + _CLEARING * cleared + noise).astype(np.uint16)
                file.write(pixels, window=((top, top + len(cleared)), (0, side)))


def pipeline(folder, **train):
    site = {"name": "scene", "split": "train", "labels": folder / "labels.tif"}
    site["images"] = [folder / f"{date}.tif" for date in DATES]
    data = {"bands": BANDS, "classes": {"forest": 0, "cleared": 1}, "sites": [site]}
    return dossel.load_pipeline(
        {"name": "bench", "task": "segmentation", "data": data}
        | {
            "model": {"name": "resunet", "differences": False},
            "train": {"optimiser": "adamw", **train},
        }
    )


def study(folder, **train):
    """What `dossel run` would train on."""
    settings, quiet = pipeline(folder, **train), Progress(show=False)
    sources = find_all_sources(settings)
    cubes = list(map(load_cube, dossel.build_cubes(settings, folder / "out", progress=False)))
    return design_study(settings, sources, survey_sites(sources, cubes, BANDS, quiet))
