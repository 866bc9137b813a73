"""A simulated year of Landsat products, compressed and tiled as the USGS does it."""

import json
from datetime import date, timedelta
from functools import partial

import numpy as np
import rasterio
from affine import Affine
from scipy import ndimage

from benchmarks.scenes import TRANSFORM
from dossel.parallel import Threads

BANDS = {
    "blue": "SR_B2",
    "green": "SR_B3",
    "red": "SR_B4",
    "nir": "SR_B5",
    "swir1": "SR_B6",
    "swir2": "SR_B7",
}
DATES = 20
_FOREST = 8100, 8900, 8300, 18500, 12200, 9300
_CLEAR, _CLOUD = 21824, 22280


def write_pipeline(folder, side):
    """A year of downloads, and the pipeline of their composite."""
    list(Threads()(partial(_write_scene, folder / "downloads", side), range(DATES)))
    data = {"sensor": "landsat-c2-l2", "bands": list(BANDS)}
    data |= {"composite": {"every": "year"}, "sites": [{"name": "a", "images": "downloads"}]}
    pipeline = folder / "pipeline.yaml"
    pipeline.write_text(json.dumps({"name": "a", "task": "segmentation", "data": data}))
    return pipeline


def _write_scene(folder, side, number):
    """A third is cloud, in patches. Like real scenes, each starts a few pixels from the others."""
    rng = np.random.default_rng(number)
    name = f"LC08_L2SP_225065_{date(2020, 1, 5) + timedelta(16 * number):%Y%m%d}_20210101_02_T1"
    field = ndimage.gaussian_filter(rng.normal(size=(side // 8 + 1,) * 2), 6)
    cloud = (field > np.quantile(field, 2 / 3)).repeat(8, 0).repeat(8, 1)[:side, :side]
    shift = Affine.translation(*(10 * rng.integers(-3, 4, 2) * (side > 1000)))
    profile = {"driver": "GTiff", "height": side, "width": side, "count": 1, "dtype": "uint16"}
    profile |= {"crs": "EPSG:32722", "transform": TRANSFORM @ shift}
    profile |= {"tiled": True, "compress": "deflate", "predictor": 2}
    (folder / name).mkdir(parents=True)
    for ending, level in [*zip(BANDS.values(), _FOREST, strict=True), ("QA_PIXEL", None)]:
        if level:
            values = level + 15_000 * cloud + 150 * rng.standard_normal((side, side), np.float32)
        else:
            values = np.where(cloud, _CLOUD, _CLEAR)
        with rasterio.open(folder / name / f"{name}_{ending}.TIF", "w", **profile) as file:
            file.write(values.astype(np.uint16), 1)
