"""Consecutive dates as change samples, from products to maps."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import dossel
from dossel.sampling.splits import Split
from tests.products import CLEAR, CLOUD, LANDSAT_BANDS, write_landsat
from tests.scenes import QUICK, f1, landscape, read_raster, study, write_pipeline, write_raster

YEARS = 2018, 2019, 2020, 2021
FOREST, CLEARED = np.array([[8000, 8300, 19000], [9000, 11500, 14000]])[..., None, None]


@pytest.fixture(scope="module")
def yearly(tmp_path_factory):
    """A pipeline with four years of products. The last pair has no labels, and 2020 some cloud."""
    folder, rng = tmp_path_factory.mktemp("yearly"), np.random.default_rng(0)
    lost_in = np.array([0, 2019, 2020, 2021])[
        landscape((256, 256), shares=[0.55, 0.15, 0.15, 0.15])[1] - 1
    ]
    for year in YEARS:
        image = np.where((lost_in > 0) & (lost_in <= year), CLEARED, FOREST) + rng.normal(
            0, 200, (3, 256, 256)
        )
        qa = np.full((256, 256), CLEAR)
        qa[: 40 * (year == 2020)] = CLOUD
        write_landsat(folder / "downloads", f"{year}0801", image, qa)
        write_raster(folder / f"{year}.tif", (lost_in == year).astype(np.uint8))
    site = {
        "name": "a",
        "images": "downloads",
        "labels": {"2019": "2019.tif", "2020-08-01": "2020.tif"},
    }
    data = {"sensor": "landsat-c2-l2", "bands": LANDSAT_BANDS, "composite": {"every": "pass"}}
    data |= {"pairs": "consecutive", "classes": ["stable", "cleared"], "indices": ["ndvi"]}
    sections = QUICK | {"model": QUICK["model"] | {"inputs": ["ndvi", "red"]}}
    pipeline = write_pipeline(folder, [site], sections=sections, **data)
    return (
        pipeline,
        lost_in,
        dossel.run(pipeline, folder / "out", overrides={"train.epochs": 4}, progress=False),
    )


def test_each_pair_is_mapped_and_labelled_ones_are_scored(yearly):
    _, _, results = yearly
    assert list(results.maps) == [f"a/{year}-08-01" for year in YEARS[1:]]
    assert results.maps["a/2021-08-01"] == results.out / "maps/a/2021-08-01.tif"
    scores = results.metrics["test"]
    assert list(scores["pairs"]) == ["2019-08-01", "2020-08-01"]
    assert sum(pair["count"] for pair in scores["pairs"].values()) == scores["sites"]["a"]["count"]
    assert f1(results) > 0.9
    assert "By pair" in results.report.read_text()


def test_cloud_hides_only_the_pairs_that_it_is_in(yearly):
    unmapped = [(read_raster(path) == 255).sum() for path in yearly[2].maps.values()]
    assert unmapped == [0, 40 * 256, 40 * 256]


def test_all_pairs_of_a_site_share_one_split(yearly):
    planned = study(yearly[0])
    assert set(np.unique(planned.splits["a"])) == {Split.TRAIN, Split.VAL, Split.TEST}
    first, second = planned.plan.blocks
    assert (first.cube.dates, second.cube.dates) == (
        ("2018-08-01", "2019-08-01"),
        ("2019-08-01", "2020-08-01"),
    )
    np.testing.assert_array_equal(first.masks, second.masks)


def test_predict_works_out_the_models_indices(yearly, tmp_path):
    pipeline, lost_in, trained = yearly
    plain = {"data.indices": [], "model.inputs": None}
    results = dossel.predict(trained.model, pipeline, tmp_path, overrides=plain, progress=False)
    mapped = read_raster(results.maps["a/2019-08-01"])
    np.testing.assert_array_equal(mapped, read_raster(trained.maps["a/2019-08-01"]))
    expected = confusion_matrix((lost_in == 2019).ravel(), mapped.ravel())
    assert results.metrics["test"]["pairs"]["2019-08-01"]["confusion"] == expected.tolist()
