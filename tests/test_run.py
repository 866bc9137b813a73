import json
import shutil

import numpy as np
import pytest
import rasterio
from sklearn.metrics import confusion_matrix

import dossel
from dossel import InputError
from tests import scenes
from tests.scenes import f1, landscape, read_raster, utm, write_pipeline, write_site, write_sites


def test_the_scores_are_those_of_the_written_maps(trained):
    pipeline, results = trained
    assert json.loads((results.out / "metrics.json").read_text()) == results.metrics
    assert f1(results) > 0.9
    assert (
        sorted(path.stem for path in results.out.glob("maps/*.tif"))
        == list(results.maps)
        == ["c", "d"]
    )
    test = results.metrics["test"]
    reference, mapped = (
        read_raster(pipeline.parent / "d/labels.tif"),
        read_raster(results.maps["d"]),
    )
    known = (reference != 9) & (mapped != 255)
    assert known.sum() == 600 * 1100 - 40 * 50 - 30 * 60
    west = np.indices(known.shape)[1] < 400
    for entry, ground in [
        (test["sites"]["d"], known),
        (test["regions"]["West <b>&</b> $1$"], known & west),
        (test["regions"]["East"], known & ~west),
    ]:
        assert (
            entry["confusion"] == confusion_matrix(reference[ground] - 1, mapped[ground]).tolist()
        )
        assert entry["classes"]["cleared"]["mapped_ha"] == pytest.approx(
            0.09 * mapped[ground].sum(), rel=1e-3
        )
    assert test["regions"]["Pará"] == test["sites"]["c"]
    assert test["overall"]["count"] == known.sum() + 160 * 160
    assert results.areas["sites"]["d"]["cleared"] == pytest.approx(
        0.09 * (mapped == 1).sum(), rel=1e-3
    )
    assert list(results.metrics["val"]["sites"]) == ["b"]


def test_maps_are_cogs_on_the_sites_grid_with_colours_and_names(trained):
    results = trained[1]
    with (
        rasterio.open(results.maps["d"]) as file,
        rasterio.open(results.out / "probabilities/d.tif") as odds,
    ):
        for raster in file, odds:
            assert raster.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
            assert (raster.shape, raster.transform, raster.crs.to_epsg()) == (
                (600, 1100),
                utm(300_000),
                32722,
            )
            assert (raster.nodata, raster.dtypes[0], raster.overviews(1)[0]) == (255, "uint8", 2)
        assert file.colormap(1)[0] != file.colormap(1)[1]
        assert (file.tags()["CLASS_1"], odds.descriptions) == ("cleared", ("forest", "cleared"))
        mapped, probability = file.read(1, masked=True), odds.read(masked=True) * odds.scales[0]
    assert mapped.mask.sum() == probability.mask[0].sum() == 40 * 50
    assert np.abs(probability.sum(axis=0) - 1).max() < 0.011
    assert (probability[1][mapped == 1] >= 0.5).all()
    assert "<Category>cleared</Category>" in (results.out / "maps/d.tif.aux.xml").read_text()


def test_the_report_stands_alone_and_names_stay_text(trained):
    page = trained[1].report.read_text()
    assert "West &lt;b&gt;&amp;&lt;/b&gt; $1$" in page
    assert f"{f1(trained[1]):.3f}" in page
    assert page.count("<img") == page.count('src="data:image/') == 6
    assert "http" not in page.replace("base64,", "\0").split("\0")[0]


def test_a_moved_model_folder_gives_the_same_maps_and_scores(trained, tmp_path):
    pipeline, results = trained
    model = shutil.copytree(results.model, tmp_path / "model")
    again = dossel.predict(model, pipeline, tmp_path / "out", progress=False)
    assert list(again.maps) == ["a", "b", "c", "d"]
    assert list(again.metrics) == ["test", "val", "train"]
    assert again.metrics["test"] == results.metrics["test"]
    assert again.maps["d"].read_bytes() == results.maps["d"].read_bytes()


def test_predict_matches_bands_and_classes_by_name_and_needs_no_labels(trained, tmp_path):
    model, (image, labels) = trained[1].model, landscape(seed=11)
    spare = np.zeros_like(image[0])  # all nodata, which must not blank the map
    shuffled = write_site(tmp_path, "new", np.array([image[2], spare, *image[:2]]), labels)
    data = {"bands": ["SWIR1", "spare", "red", "nir"], "classes": {"cleared": 2, "forest": 1}}
    first = dossel.predict(
        model, write_pipeline(tmp_path, [shuffled], **data), tmp_path / "out", progress=False
    )
    assert f1(first) > 0.9
    pipeline = write_pipeline(tmp_path, [write_site(tmp_path, "plain", image)], classes=None)
    second = dossel.predict(model, pipeline, tmp_path / "out", progress=False)
    np.testing.assert_array_equal(read_raster(first.maps["new"]), read_raster(second.maps["plain"]))
    assert second.metrics == {}
    assert not (second.out / "metrics.json").exists()


@pytest.mark.parametrize(
    ("gain", "shares"), [(1, (1, 0)), (1, (0, 1)), (3.5, (0.7, 0.3)), (3.5, (1, 0))]
)
def test_sites_of_one_class_or_on_another_scale_are_mapped_right(trained, tmp_path, gain, shares):
    image, labels = landscape(seed=12, shares=shares)
    pipeline = write_pipeline(
        tmp_path, [write_site(tmp_path, "new", (image * gain).astype("u2"), labels)]
    )
    results = dossel.predict(trained[1].model, pipeline, tmp_path / "out", progress=False)
    assert results.metrics["test"]["overall"]["accuracy"] > 0.95
    assert ("scaled by its own statistics" in results.report.read_text()) == (gain != 1)


@pytest.mark.parametrize(
    ("overrides", "metres", "message"),
    [
        ({"data.bands": ["red", "nir", "blue"]}, 30, "Site new lacks swir1"),
        ({"data.classes": {"forest": 1, "burnt": 2}}, 30, "the model maps forest, cleared"),
        ({"data.sites.0.images": ["new/image.tif"] * 2}, 30, "has 2 dates.*has 1"),
        ({}, 10, "pixels of 10 m.*has 30 m"),
    ],
)
def test_predict_refuses_imagery_that_the_model_cannot_serve(
    trained, tmp_path, overrides, metres, message
):
    pipeline = write_pipeline(
        tmp_path, [write_site(tmp_path, "new", *landscape(), utm(metres=metres))]
    )
    with pytest.raises(InputError, match=message):
        dossel.predict(trained[1].model, pipeline, tmp_path / "out", overrides=overrides)
    assert not (tmp_path / "out").exists()


def test_predict_does_not_overwrite_a_run(trained):
    pipeline, results = trained
    with pytest.raises(InputError, match="holds a training run"):
        dossel.predict(results.model, pipeline, results.out)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("weights.safetensors", b"cut", "weights.safetensors is missing, damaged"),
        ("model.json", b"{", "model.json is damaged"),
        ("model.json", b'{"format_version": 99}', "format 99.*Upgrade"),
    ],
)
def test_a_damaged_model_folder_is_named(trained, tmp_path, file, content, message):
    model = shutil.copytree(trained[1].model, tmp_path / "model")
    (model / file).write_bytes(content)
    with pytest.raises(InputError, match=message):
        dossel.predict(model, trained[0], tmp_path / "out")


def test_four_classes_train_on_one_dealt_site(tmp_path):
    sites = write_sites(tmp_path, {"a": None}, (260, 260), shares=(0.4, 0.3, 0.2, 0.1))
    pipeline = write_pipeline(
        tmp_path, sites, classes={"forest": 1, "cleared": 2, "burnt": 3, "mine": 4}
    )
    overrides = {
        "model": {"name": "unet", "width": 8, "depth": 2},
        "train.loss": "focal",
        "train.epochs": 4,
    }
    results = dossel.run(pipeline, tmp_path / "out", overrides=overrides, progress=False)
    test = results.metrics["test"]["overall"]
    assert test["macro_f1"] > 0.85
    assert test["count"] / 260**2 == pytest.approx(0.2, abs=0.05)
    assert set(np.unique(read_raster(results.maps["a"]))) == {0, 1, 2, 3}


def test_test_data_has_no_say_in_the_model_and_a_rerun_replaces_only_its_own_files(tmp_path):
    image, labels = landscape((256, 256))
    out, models = tmp_path / "out", []
    (out / "maps").mkdir(parents=True)
    (out / "maps/mine.tif").write_text("kept")
    for name in "first", "second":
        sites = [
            write_site(tmp_path, "a", image, labels, split="train"),
            write_site(tmp_path, name, image[:, :96], labels[:96], split="test"),
        ]
        model = dossel.run(write_pipeline(tmp_path, sites), out, progress=False).model
        models.append(
            [(model / file).read_bytes() for file in ("model.json", "weights.safetensors")]
        )
        image[:, :96] *= 3
        labels[:96] = 3 - labels[:96]
    assert models[0] == models[1]
    assert sorted(path.name for path in out.glob("maps/*.tif")) == ["mine.tif", "second.tif"]


def test_the_report_names_sites_that_overlap_or_have_few_labels(trained, tmp_path):
    image, labels = landscape()
    sites = [
        write_site(tmp_path, "a", image, labels),
        write_site(tmp_path, "b", image, labels[:, :2], utm(scenes.WEST + 2400)),
        write_site(tmp_path, "c", image, labels, utm(scenes.WEST - 4800)),
    ]
    pipeline = write_pipeline(tmp_path, sites)
    page = dossel.predict(
        trained[1].model, pipeline, tmp_path / "out", progress=False
    ).report.read_text()
    assert ">a, b: These sites overlap" in page
    assert ">b: Under 5% of the imagery is labelled" in page


def test_results_never_replace_an_input(trained, tmp_path):
    site = write_site(tmp_path, "a", landscape()[0]) | {"labels": "maps/a.tif"}
    scenes.write_raster(tmp_path / "maps/a.tif", landscape()[1])
    with pytest.raises(InputError, match=r"maps/a\.tif is an input"):
        dossel.predict(trained[1].model, write_pipeline(tmp_path, [site]), tmp_path)
