"""Areas with intervals, and clearings as polygons."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Geod, Transformer
from scipy import ndimage

import dossel
from dossel import InputError
from dossel.cli import main
from dossel.cube.ground import LON_LAT
from dossel.cube.vectors import append_polygons
from dossel.evaluation.areas import Strata, allocate, estimate
from tests.scenes import (
    landscape,
    pixel_box,
    read_raster,
    utm,
    write_features,
    write_pipeline,
    write_raster,
    write_site,
)


def test_olofssons_worked_example_is_reproduced():
    answers = np.array([[66, 0, 5, 4], [0, 55, 8, 12], [1, 0, 153, 11], [2, 1, 9, 313]])
    hectares = 0.09 * np.array([200_000, 150_000, 3_200_000, 6_450_000])
    result = estimate(
        Strata(hectares, np.arange(4), np.zeros(4, bool)),
        answers,
        ["loss", "gain", "forest", "other"],
    )
    found = pd.DataFrame(result["classes"]).T
    assert found.ha.tolist() == pytest.approx([21_158, 11_686, 285_770, 581_386], abs=1)
    assert found.margin_ha.tolist() == pytest.approx([6_158, 3_756, 15_510, 16_282], abs=1)
    loss = result["classes"]["loss"]
    assert loss["users_accuracy"] == pytest.approx({"value": 0.88, "margin": 0.07}, abs=0.005)
    assert loss["producers_accuracy"] == pytest.approx({"value": 0.75, "margin": 0.21}, abs=0.005)
    assert result["accuracy"] == pytest.approx({"value": 0.95, "margin": 0.02}, abs=0.005)


@pytest.mark.parametrize(
    ("hectares", "shares", "regions"),
    [
        ([60, 10, 30], [0.03, 0.3, 0.85], 1),
        ([95, 3, 2], [0.001, 0.1, 0.8], 1),
        ([95, 3, 2], [0.008, 0.1, 0.6], 1),
        ([95, 3, 2], [0.005, 0.1, 0.8], 10),
        ([98.8, 0.7, 0.5], [0.0005, 0.15, 0.9], 1),
    ],
)
def test_the_intervals_cover_about_95_percent(hectares, shares, regions):
    """Strata of deep background, edge and change, with the share of each that truly changed."""
    hectares, shares = np.outer(np.arange(1.0, regions + 1), hectares).ravel(), shares * regions
    strata = Strata(hectares, np.tile([0, 0, 1], regions), np.tile([False, True, False], regions))
    points, truth, rng = (
        allocate(strata, 0.2, 50),
        np.dot(hectares, shares),
        np.random.default_rng(0),
    )
    found = pd.DataFrame(
        estimate(strata, np.column_stack([points - hits, hits]), ["a", "b"])["classes"]["b"]
        for hits in rng.binomial(points, shares, (1500, len(points)))
    )
    covered = ((found.low_ha <= truth) & (truth <= found.high_ha)).mean()
    by_margin = ((found.ha - truth).abs() <= found.margin_ha).mean()
    print(f"{points.sum()} points: the interval covers {covered:.1%}, the margin {by_margin:.1%}")
    assert 0.935 < covered < 0.985
    assert found.ha.mean() == pytest.approx(truth, 0.015)


def answered(sample, truth, classes):
    """As someone who is never wrong would fill in the sample."""
    points = pd.read_csv(sample)
    with rasterio.open(truth) as file:
        places = Transformer.from_crs(4326, file.crs, always_xy=True).transform(
            points.longitude, points.latitude
        )
        values = file.read(1)[rasterio.transform.rowcol(file.transform, *places)]
    return points.assign(reference=np.array(classes)[values])


def test_a_sample_corrects_a_biased_map_whose_pixels_differ_in_area(tmp_path, capsys):
    """From 70 degrees north to the equator, with more change in the north than is mapped."""
    step = Affine(0.01, 0, 10, 0, -0.05, 70)
    truth = landscape((1400, 300))[1] - 1
    mapped = np.where(
        np.arange(1400)[:, None] < 700, ndimage.binary_erosion(truth, iterations=3), truth
    ).astype(np.uint8)
    mapped[:, :10] = 255
    for name, values in ("truth", truth), ("map", mapped):
        write_raster(tmp_path / f"{name}.tif", values, step, "EPSG:4326", nodata=255)
    sample = dossel.draw_sample(
        tmp_path / "map.tif", tmp_path / "sample", precision=0.03, progress=False
    )
    answered(sample, tmp_path / "truth.tif", ["0", "1"]).to_csv(sample, index=False)
    assert main(["area", "estimate", str(sample)]) == 0
    assert "95% interval" in capsys.readouterr().out
    found = json.loads((tmp_path / "sample/estimate.json").read_text())["overall"]["classes"]["1"]
    rows = [
        Geod(ellps="WGS84").geometry_area_perimeter(shapely.box(0, top - 0.05, 0.01, top))[0] / 1e4
        for top in 70 - 0.05 * np.arange(1400)
    ]
    assert found["mapped_ha"] == pytest.approx(np.dot(rows, (mapped == 1).sum(axis=1)), 1e-3)
    assert (
        found["mapped_ha"]
        < found["low_ha"]
        < np.dot(rows, truth[:, 10:].sum(axis=1))
        < found["high_ha"]
    )
    assert found["margin_ha"] < 0.04 * found["ha"]
    assert found["users_accuracy"]["value"] == 1


@pytest.fixture(scope="module")
def sampled(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sampled")
    assert (
        main(["area", "sample", str(trained[1].out), "--out", str(folder), "--precision", "10%"])
        == 0
    )
    points = pd.read_csv(folder / "sample.csv")
    for site in "c", "d":
        classes = np.array(["", "Forest", "CLEARED ", *["unknown"] * 7])
        own = points[points.site == site]
        own.to_csv(folder / "own.csv", index=False)
        points.loc[own.index, "answer"] = answered(
            folder / "own.csv", trained[0].parent / site / "labels.tif", classes
        ).reference.values
    return folder, points.assign(reference=points.answer).drop(columns="answer")


def test_regions_get_estimates_from_a_table_or_a_geopackage(trained, sampled, tmp_path):
    folder, points = sampled
    points.iloc[::-1].to_csv(tmp_path / "answers.csv", sep=";", decimal=",", index=False)
    result = dossel.estimate_area(tmp_path / "answers.csv", sample=folder)
    assert result["regions"].keys() == trained[1].areas["regions"].keys()
    for region, found in result["regions"].items():
        assert found["classes"]["cleared"]["mapped_ha"] == pytest.approx(
            trained[1].areas["regions"][region]["cleared"]
        )
    parts = sum(found["classes"]["cleared"]["ha"] for found in result["regions"].values())
    assert parts == pytest.approx(result["overall"]["classes"]["cleared"]["ha"])
    assert "West &lt;b&gt;" in (folder / "estimate.html").read_text()
    squares = shapely.from_wkb(pyogrio.raw.read(folder / "sample.gpkg")[2])
    append_polygons(tmp_path / "answers.gpkg", squares, points[["id", "reference"]], LON_LAT)
    assert dossel.estimate_area(tmp_path / "answers.gpkg", sample=folder) == result
    with pytest.raises(InputError, match="may hold answers"):
        dossel.draw_sample(trained[1].out, folder)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("reference", "", "1 of .* points have no reference"),
        ("reference", "clered", "Did you mean 'cleared'"),
        ("id", "p1-0000", "not of this sample"),
    ],
)
def test_faults_in_the_answers_are_named(sampled, tmp_path, column, value, message):
    folder, points = sampled[0], sampled[1].copy()
    points.loc[3, column] = value
    points.to_csv(tmp_path / "answers.csv", index=False)
    with pytest.raises(InputError, match=message):
        dossel.estimate_area(tmp_path / "answers.csv", sample=folder)


def test_gathered_predictions_count_shared_ground_once(trained, tmp_path):
    image, _ = landscape()
    for name, west in ("west", 400_000), ("east", 402_400):
        site = write_site(tmp_path, name, image, transform=utm(west))
        pipeline = write_pipeline(tmp_path, [site | {"images": {"2020-08-01": site["images"]}}])
        dossel.predict(trained[1].model, pipeline, tmp_path / "out", progress=False)
    dossel.draw_sample(tmp_path / "out", tmp_path / "sample", progress=False)
    strata = json.loads((tmp_path / "sample/design.json").read_text())["strata"]
    assert sum(stratum["ha"] for stratum in strata) == pytest.approx(160 * 240 * 0.09, 1e-3)


@pytest.mark.parametrize(
    ("value", "nodata", "message"), [(255, None, "from 0 to 255"), (1, 0, "nodata 0")]
)
def test_a_map_that_would_be_misread_is_refused(tmp_path, value, nodata, message):
    path = write_raster(tmp_path / "map.tif", np.eye(9, dtype=np.uint8) * value, nodata=nodata)
    with pytest.raises(InputError, match=message):
        dossel.draw_sample(path, tmp_path / "sample")


def polygons_of(path):
    header, _, shapes, values = pyogrio.raw.read(path)
    return pd.DataFrame(dict(zip(header["fields"], values, strict=True))).assign(
        shape=shapely.from_wkb(shapes)
    )


@pytest.mark.parametrize("suffix", ["gpkg", "geojson"])
def test_clearings_are_the_maps_patches(trained, tmp_path, suffix):
    out = tmp_path / f"clearings.{suffix}"
    assert main(["clearings", str(trained[1].out), "--out", str(out), "--min-ha", "2"]) == 0
    found = polygons_of(out).query("site == 'd'").sort_values(["area_ha", "confidence"])
    patches, count = ndimage.label(read_raster(trained[1].maps["d"]) == 1, np.ones((3, 3)))
    percent = read_raster(trained[1].out / "probabilities/d.tif")[1]
    expected = pd.DataFrame(
        {
            "ha": np.bincount(patches.ravel())[1:] * 0.09,
            "mean": ndimage.mean(percent, patches, range(1, count + 1)) / 100,
        }
    ).query("ha >= 2")
    np.testing.assert_allclose(found.area_ha, np.sort(expected.ha), rtol=1e-3)
    np.testing.assert_allclose(np.sort(found.confidence), np.sort(expected["mean"]), atol=1e-3)
    assert set(found.region) == {"East", "West <b>&</b> $1$"}
    largest = shapely.orient_polygons(found["shape"].iloc[-1])
    assert Geod(ellps="WGS84").geometry_area_perimeter(largest)[0] / 1e4 == pytest.approx(
        found.area_ha.max(), 1e-4
    )


def test_pixels_under_a_mask_band_are_neither_classes_nor_known_clearings(tmp_path):
    def masked(name, values, hidden):
        path = write_raster(tmp_path / name, np.where(hidden, np.uint8(255), values))
        with rasterio.open(path, "r+") as file:
            file.write_mask(~hidden)
        return path

    rows = np.indices((50, 50))[0]
    mapped = masked("map.tif", (rows < 10).astype(np.uint8), rows >= 40)
    known = masked("known.tif", (rows == 9).astype(np.uint8), rows < 5)
    found = dossel.find_clearings(mapped, tmp_path / "a.gpkg", known=known, progress=False)
    assert polygons_of(found).area_ha.tolist() == pytest.approx([9 * 50 * 0.09], 1e-3)


def test_known_clearings_go_before_the_minimum_applies(tmp_path):
    mapped, earlier = np.zeros((2, 50, 50), np.uint8)
    mapped[:10, :10], mapped[20:30, :10], mapped[40:, :10], earlier[40:, :] = 1, 1, 1, 1
    write_raster(tmp_path / "map.tif", mapped)
    write_raster(tmp_path / "earlier.tif", earlier)
    known = [
        pixel_box(0, 0, 5, 20, "EPSG:4674"),
        pixel_box(20, 0, 9, 20, "EPSG:4674"),
        pixel_box(0, 0, 4, 4, "EPSG:4674"),
    ]
    write_features(tmp_path / "known.shp", known, "EPSG:4674")
    settings = {"known": [tmp_path / "known.shp", tmp_path / "earlier.tif"], "progress": False}
    found = polygons_of(
        dossel.find_clearings(tmp_path / "map.tif", tmp_path / "a.gpkg", min_ha=1, **settings)
    )
    assert found.area_ha.tolist() == pytest.approx([4.5], 1e-3)
    assert polygons_of(
        dossel.find_clearings(tmp_path / "map.tif", tmp_path / "a.gpkg", min_ha=9, **settings)
    ).empty
    write_features(tmp_path / "mine.gpkg", known, "EPSG:4674", farm=["a", "b", "c"])
    with pytest.raises(InputError, match="would be lost"):
        dossel.find_clearings(tmp_path / "map.tif", tmp_path / "mine.gpkg")
