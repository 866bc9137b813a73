"""Small simulated Landsat and Sentinel-2 products, laid out as the agencies ship them."""

import json
from hashlib import sha3_256

import numpy as np
import rasterio

import dossel
from tests.scenes import UTM, build, utm, write_raster

CLEAR, CLOUD, SHADOW, FILL = 21824, 22280, 23888, 1
LANDSAT_BANDS = ["blue", "red", "nir"]
_NUMBERS = {"LC08": [2, 4, 5], "LC09": [2, 4, 5], "LE07": [1, 3, 4], "LT05": [1, 3, 4]}


def reflectance(stored):
    return stored * 0.0000275 - 0.2


def write_landsat(
    folder,
    day,
    image,
    qa=CLEAR,
    satellite="LC08",
    row=65,
    cloud=10,
    transform=None,
    crs=UTM,
    at="13:30",
):
    """`image` is blue, red and nir; or three values, or one, for a uniform scene."""
    if np.ndim(image) < 3:
        image = np.reshape(image, (-1, 1, 1)) * np.ones((3, *(np.shape(qa) or (40, 40))))
    name = f"{satellite}_L2SP_225{row:03}_{day}_20240101_02_T1"
    layers = {f"SR_B{n}": band for n, band in zip(_NUMBERS[satellite], image, strict=True)}
    for ending, values in {**layers, "QA_PIXEL": np.broadcast_to(qa, image.shape[1:])}.items():
        path = folder / name / f"{name}_{ending}.TIF"
        write_raster(path, values.astype(np.uint16), transform, crs, tiled=True, compress="deflate")
    (folder / name / f"{name}_MTL.txt").write_text(
        f'    SCENE_CENTER_TIME = "{at}:10.5Z"\n'
        f"    CLOUD_COVER = {cloud}\n    CLOUD_COVER_LAND = 99\n"
    )
    return folder / name


def write_safe(folder, day, baseline, red, scl=4, metadata=True):
    """Red at 10 and 20 m, and SWIR and the scene classes at 20 m. The scene is 40 x 40 at 10 m."""
    stamp, tile = f"{day}T134209", "T22MDT"
    safe = (
        folder / f"S2B_MSIL2A_{stamp}_N{baseline.replace('.', '')}_R124_{tile}_20240101T101010.SAFE"
    )
    granule = safe / f"GRANULE/L2A_{tile}_A012345_{stamp}"
    layers = {
        f"IMG_DATA/R10m/{tile}_{stamp}_B04_10m": (np.full((40, 40), red, "u2"), 10),
        f"IMG_DATA/R20m/{tile}_{stamp}_B04_20m": (np.full((20, 20), 7, "u2"), 20),
        f"IMG_DATA/R20m/{tile}_{stamp}_B11_20m": (
            np.where(scl == 9, 9000, np.full((20, 20), 3000)).astype("u2"),
            20,
        ),
        f"IMG_DATA/R20m/{tile}_{stamp}_SCL_20m": (np.full((20, 20), scl, "u1"), 20),
        "QI_DATA/MSK_DETFOO_B04": (np.ones((40, 40), "u1"), 10),
    }
    for name, (values, metres) in layers.items():
        (granule / name).parent.mkdir(parents=True, exist_ok=True)
        shape = {"height": len(values), "width": len(values), "count": 1, "dtype": values.dtype}
        place = {"crs": UTM, "transform": utm(metres=metres), "reversible": True, "quality": 100}
        with rasterio.open(granule / f"{name}.jp2", "w", "JP2OpenJPEG", **shape, **place) as file:
            file.write(values, 1)
    (safe / "manifest.safe").write_text(
        "".join(
            f'<fileLocation locatorType="URL" href="./{file.relative_to(safe)}"/>\n'
            f'<checksum checksumName="SHA3-256">'
            f"{sha3_256(file.read_bytes()).hexdigest()}</checksum>"
            for file in safe.rglob("*.jp2")
        )
    )
    offsets = '<BOA_ADD_OFFSET band_id="0">-1000</BOA_ADD_OFFSET>' * (float(baseline) >= 4)
    if metadata:
        (safe / "MTD_MSIL2A.xml").write_text(
            f"<a><PROCESSING_BASELINE>{baseline}</PROCESSING_BASELINE>"
            '<BOA_QUANTIFICATION_VALUE unit="none">10000</BOA_QUANTIFICATION_VALUE>'
            f"<BOA_ADD_OFFSET_VALUES_LIST>{offsets}</BOA_ADD_OFFSET_VALUES_LIST>"
            "<Cloud_Coverage_Assessment>12.5</Cloud_Coverage_Assessment></a>"
        )
    return safe


def cube_of(folder, images="downloads", site=None, **data):
    """Build one site from Landsat products, unless `data` says otherwise, and open it."""
    data = {"sensor": "landsat-c2-l2", "bands": LANDSAT_BANDS, **data}
    (path,) = build(folder, [{"name": "a", "images": images, **(site or {})}], **data)
    return dossel.open_cube(path)


def scenes_in(cube):
    """The names of the scenes that went into each date."""
    return [[scene["name"] for scene in date] for date in json.loads(cube.attrs["sources"])]


def days(cube):
    return cube.time.dt.strftime("%Y-%m-%d").values.tolist()
