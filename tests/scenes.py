"""Small simulated sites, written as the files that users bring."""

import hashlib
import json

import numpy as np
import pyogrio.raw
import rasterio
import shapely
import torch
from affine import Affine
from pyproj import Transformer
from scipy import ndimage

import dossel
from dossel.cube.store.record import load_cube
from dossel.progress import Progress
from dossel.workflows.cubes import find_all_sources
from dossel.workflows.site_models.sites import survey_sites
from dossel.workflows.site_models.study import design_study

UTM = "EPSG:32722"
WEST, NORTH = 500_000, 9_300_000
BANDS = ["red", "nir", "swir1"]
CLASSES = {"forest": 1, "cleared": 2}
SPECTRA = np.array([[900, 3000, 1500], [1500, 2300, 2700], [500, 900, 2200], [2500, 3500, 900]])
QUICK = {
    "model": {"width": 4, "depth": 2, "members": 1},
    "train": {"epochs": 2, "window": 32, "windows_per_epoch": 400, "lr": 0.02},
}


def utm(west=WEST, north=NORTH, metres=30):
    return Affine(metres, 0, west, 0, -metres, north)


def write_raster(path, values, transform=None, crs=UTM, **profile):
    values = values[None] if values.ndim == 2 else values
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = values.shape
    shape = {"count": count, "height": height, "width": width, "dtype": values.dtype}
    with rasterio.open(
        path, "w", "GTiff", crs=crs, transform=transform or utm(), **shape, **profile
    ) as file:
        file.write(values)
    return path


def read_raster(path):
    with rasterio.open(path) as file:
        return file.read().squeeze()


def write_polygons(path, shapes, crs=UTM, column="name", layer=None):
    """From pairs of a name and a shape."""
    names, shapes = zip(*shapes, strict=True)
    write_features(path, shapes, crs, layer, **{column: names})


def write_features(path, shapes, crs=UTM, layer=None, **columns):
    values = [
        np.array(column, object if isinstance(column[0], str) else None)
        for column in columns.values()
    ]
    geometry = shapely.to_wkb(shapes)
    pyogrio.raw.write(
        path, geometry, values, list(columns), geometry_type="Unknown", crs=crs, layer=layer
    )


def pixel_box(top, left, height, width, crs=UTM):
    """The outline of some pixels of the default grid."""
    (west, east), (north, south) = utm() @ (
        np.array([left, left + width]),
        np.array([top, top + height]),
    )
    project = Transformer.from_crs(UTM, crs, always_xy=True).transform
    dense = shapely.segmentize(shapely.box(west, south, east, north), 300)
    return shapely.transform(dense, project, interleaved=False)


def write_change_sites(folder, splits, shape=(128, 128)):
    """Two dates of blue, nir and swir2, between which a third burns."""
    sites = []
    for seed, (name, split) in enumerate(splits.items()):
        rng, labels = np.random.default_rng(seed), landscape(shape, seed)[1]
        for day, burnt in ("2019-08-01", np.zeros(shape, int)), ("2020-08-01", labels - 1):
            image = np.moveaxis(SPECTRA[[0, 2]][burnt], -1, 0) + rng.normal(0, 60, (3, *shape))
            write_raster(
                folder / f"{name}/{day}.tif", image.astype(np.uint16), utm(WEST + 70_000 * seed)
            )
        write_raster(folder / f"{name}/labels.tif", labels, utm(WEST + 70_000 * seed))
        images = {day: f"{name}/{day}.tif" for day in ("2019-08-01", "2020-08-01")}
        sites.append(
            {"name": name, "split": split, "images": images, "labels": f"{name}/labels.tif"}
        )
    return sites


def landscape(shape=(160, 160), seed=0, shares=(0.7, 0.3)):
    """Imagery, and labels counted from 1."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=shape), 4)
    classes = np.digitize(field, np.quantile(field, np.cumsum(shares)[:-1]))
    image = np.moveaxis(SPECTRA[classes], -1, 0) + rng.normal(0, 120, (3, *shape))
    return image.clip(1).astype(np.uint16), (classes + 1).astype(np.uint8)


def write_site(folder, name, image, labels=None, transform=None, crs=UTM, nodata=0, **keys):
    """Return the site's entry for a pipeline."""
    site = {"name": name, "images": [f"{name}/image.tif"], **keys}
    write_raster(folder / site["images"][0], image, transform, crs, nodata=nodata)
    if labels is not None:
        site["labels"] = f"{name}/labels.tif"
        write_raster(folder / site["labels"], labels, transform, crs)
    return site


def write_sites(folder, splits, shape=(160, 160), shares=(0.7, 0.3)):
    """One site for each name in `splits`, far from the others."""
    return [
        write_site(
            folder, name, *landscape(shape, seed, shares), utm(WEST + 70_000 * seed), split=split
        )
        for seed, (name, split) in enumerate(splits.items())
    ]


def write_pipeline(folder, sites, file="pipeline.yaml", sections=QUICK, **data):
    data = {"bands": BANDS, "classes": CLASSES, "sites": sites, **data}
    (folder / file).write_text(
        json.dumps({"name": "test", "task": "segmentation", "data": data, **sections})
    )
    return folder / file


def build(folder, sites, **data):
    """The paths of the sites' cubes."""
    return dossel.build_cubes(write_pipeline(folder, sites, **data), folder / "out", progress=False)


def survey(path, overrides=None):
    pipeline = dossel.load_pipeline(path, overrides)
    cubes = map(load_cube, dossel.build_cubes(pipeline, path.parent / "out", progress=False))
    sources = find_all_sources(pipeline)
    return (
        pipeline,
        sources,
        survey_sites(sources, list(cubes), pipeline.inputs, Progress(show=False)),
    )


def study(path, overrides=None):
    return design_study(*survey(path, overrides))


def plain_scaling(windows, channels):
    """It leaves small values as they are."""
    return torch.tensor([0, 1e-3, 1e3, 0, 0])[:, None].repeat(windows, 1, channels)


def digests(folder):
    """Of every result file."""
    files = (file for file in folder.rglob("*") if file.is_file() and ".dossel" not in file.parts)
    return {
        file.relative_to(folder): hashlib.sha256(file.read_bytes()).hexdigest() for file in files
    }


def f1(results, split="test", name="cleared"):
    return results.metrics[split]["overall"]["classes"][name]["f1"]
