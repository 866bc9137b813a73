"""The three real cases that accuracy is measured on, as pipelines. The data is read in place."""

import os
from pathlib import Path

DATA = Path(os.environ.get("DOSSEL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))

_XINGU = {
    "x01": "train",
    "x02": "train",
    "x03": "train",
    "x07": "train",
    "x06": "val",
    "x08": "test",
}
_NDVI_MASKS = {
    2015: ["2015-07", "2015-09"],
    2016: ["2016-01", "2016-03", "2016-04", "2016-07"],
    2019: ["2019-07", "2019-08"],
}
_TRAINING_FIRES = "1-12", "1-7", "10TH", "4-3_PUMA", "4-8", "5-4_POTTERS_", "66"
_FIRES = dict.fromkeys(_TRAINING_FIRES, "train") | dict.fromkeys(
    ["5_INCIDENT", "HURST", "LIDIA"], "test"
)


def _pipeline(name, sites, **data):
    return {"name": name, "task": "segmentation", "data": {**data, "sites": sites}}


def xingu(splits=_XINGU):
    folder = DATA / "xingu-landsat-prodes"
    sites = [
        {"name": name, "split": split, "images": [folder / name / "*B[1-7]*.tif"]}
        | {"labels": folder / name / "*3CL*.tif"}
        for name, split in splits.items()
    ]
    bands = ["coastal", "blue", "green", "red", "nir", "swir1", "swir2"]
    return _pipeline("xingu", sites, bands=bands, classes={"forest": 2, "cleared": [1, 3]})


def ndvi(splits=((2015, "train"), (2016, "train"), (2019, "test"))):
    folder = DATA / "amazon-ndvi-monthly-prodes"
    sites = [
        {"name": str(year), "split": split}
        | {"images": [folder / f"ndvi/NDVIDes_{y}-08.tif" for y in (year - 1, year)]}
        | {
            "labels": [
                folder / f"prodes/def{month}RasterClipped.tif" for month in _NDVI_MASKS[year]
            ]
        }
        for year, split in dict(splits).items()
    ]
    classes = {"stable": -999, "cleared": 1}
    return _pipeline(
        "ndvi", sites, bands=["ndvi"], classes=classes, crs="EPSG:3857", shared_ground="keep"
    )


def california(splits=_FIRES):
    folder = DATA / "california-s2-burn/pairs"
    sites = [
        {"name": fire, "split": split, "labels": folder / f"masks/{fire}_2*.tif"}
        | {"images": [folder / f"{when}_fire/{fire}_2*.tif" for when in ("pre", "post")]}
        for fire, split in splits.items()
    ]
    bands = ["blue", "green", "red", "nir", "swir2"]
    return _pipeline("california", sites, bands=bands, classes={"unburnt": 0, "burnt": 1})


CASES = {"xingu": xingu, "ndvi": ndvi, "california": california}
