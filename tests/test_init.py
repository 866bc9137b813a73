import json
import os

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import dossel
from dossel import InputError
from dossel.cli import main
from dossel.config.loading import parse_yaml
from dossel.workflows.init import files
from dossel.workflows.init.draft import as_yaml
from tests import chips, products, scenes

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

IMAGE, LABELS = scenes.landscape((96, 96))
MASK = LABELS - 1


@pytest.fixture
def data(tmp_path):
    return tmp_path / "my data [1]"


def drafted(data):
    return dossel.init(data, data.parent / "p.yaml", progress=False)


def loaded(data, overrides=None):
    return dossel.load_pipeline(drafted(data).pipeline, overrides)


def counts(pipeline):
    """Of each class, over all splits."""
    found = dossel.check(pipeline, pipeline.folder.parent / "out", progress=False).counts
    return pd.DataFrame(found).sum(axis=1).tolist()


def test_band_files_become_sites_in_the_order_of_their_numbers(data):
    for number, site in enumerate(["train/north", "test/south"]):
        place = scenes.utm(400_000 + 70_000 * number)
        for band, layer in zip(["B2", "b_8", "B11"], IMAGE, strict=True):
            scenes.write_raster(data / site / f"scene-{band}.tif", layer, place)
        scenes.write_raster(data / site / "classes.tif", MASK, place)
        scenes.write_raster(data / site / "scene_QA.tif", MASK, place)
    pipeline = loaded(data)
    assert pipeline.data.bands == ["b2", "b8", "b11"]
    assert [(s.name, s.split) for s in pipeline.data.sites] == [
        ("south", "test"),
        ("north", "train"),
    ]
    assert [name[-7:] for name in pipeline.data.sites[0].images[0]] == [
        "-B2.tif",
        "b_8.tif",
        "B11.tif",
    ]
    assert counts(pipeline) == (2 * np.bincount(MASK.ravel())).tolist()


def test_a_folders_name_tells_masks_in_colour_from_imagery(data):
    scenes.write_raster(data / "images_and_masks/a.tif", IMAGE)
    scenes.write_raster(data / "images_and_masks/a_mask.tif", MASK)
    scenes.write_raster(data / "masks/a.tif", IMAGE)
    (site,) = loaded(data).data.sites
    assert site.images == [["images_and_masks/a.tif"]]


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("z/pre.tif", "z/post.tif"),
        ("Before/x.tif", "After/x.tif"),
        ("z_20190801.tif", "a_2020.tif"),
    ],
)
def test_names_tell_the_order_of_dates(data, older, newer):
    for name, values in (older, IMAGE), (newer, IMAGE), ("mask.tif", MASK):
        scenes.write_raster(data / name, values)
    assert loaded(data).data.sites[0].images == [[older], [newer]]


def test_what_the_files_do_not_settle_is_a_blank_that_is_refused(data, capsys):
    for name, values in ("dry.tif", IMAGE), ("wet.tif", IMAGE), ("truth.tif", LABELS):
        scenes.write_raster(data / name, values, crs=None)
    path = data.parent / "p.yaml"
    assert main(["init", str(data), "--out", str(path)]) == 0
    assert "data.sites.0.images: Which is the oldest?" in capsys.readouterr().out
    assert "1 (70.0%), 2 (30.0%)" in path.read_text()
    blanks = r"data\.crs, data\.classes\.background, data\.classes\.marked, data\.sites\.0\.images"
    with pytest.raises(InputError, match=f"FILL_IN still stands in {blanks}"):
        dossel.load_pipeline(path)
    answers = {"data.crs": scenes.UTM, "data.classes": scenes.CLASSES}
    answers["data.sites.0.images"] = ["wet.tif", "dry.tif"]
    assert sum(counts(dossel.load_pipeline(path, answers))) == LABELS.size


@pytest.mark.parametrize(("values", "nodata"), [(1 - MASK, None), (255 * MASK, 255)])
def test_zero_is_the_background_only_where_nothing_speaks_against_it(data, values, nodata):
    scenes.write_raster(data / "image.tif", IMAGE)
    scenes.write_raster(data / "mask.tif", values, nodata=nodata)
    assert "data.classes.background" in drafted(data).questions


def test_labels_with_the_dates_of_a_series_make_pairs(data):
    for year in 2018, 2019, 2020:
        scenes.write_raster(data / f"images/{year}.tif", IMAGE)
    for year in 2019, 2020:
        scenes.write_raster(data / f"loss/{year}.tif", MASK)
    pipeline = loaded(data)
    assert [(one.pair.year, one.file) for one in pipeline.data.sites[0].labels] == [
        (2019, ["loss/2019.tif"]),
        (2020, ["loss/2020.tif"]),
    ]


def test_polygons_are_told_from_an_outline_and_their_columns_are_asked_for(data):
    scenes.write_raster(data / "image.tif", IMAGE)
    scenes.write_polygons(data / "a.gpkg", [("all", scenes.pixel_box(0, 0, 96, 96))])
    shapes = [scenes.pixel_box(10, 10, 20, 70), scenes.pixel_box(50, 10, 20, 70)]
    scenes.write_features(
        data / "b.gpkg", shapes, kind=["burn\nname: x", "lake"], year=[2019, 2020]
    )
    found = drafted(data)
    assert {"data.sites.0.labels.attribute", "data.sites.0.labels.date"} <= found.questions.keys()
    written = parse_yaml(found.pipeline.read_text(), "it")
    assert (written["name"], written["data"]["sites"][0]["labels"]["file"]) == ("p", "b.gpkg")


def test_a_mask_without_a_position_takes_its_images_if_their_sizes_agree(data):
    for name, mask in ("a", MASK), ("b", MASK[:, 1:]):
        scenes.write_raster(data / f"images/{name}.tif", IMAGE, scenes.utm(9000 * ord(name)))
        (data / "masks").mkdir(exist_ok=True)
        Image.fromarray(mask).save(data / f"masks/{name}_mask.png")
    found = drafted(data)
    assert list(found.questions) == ["data.sites.1.labels"]
    mended = dossel.load_pipeline(found.pipeline, {"data.sites.1.labels": "masks/a_mask.png"})
    assert counts(mended) == (2 * np.bincount(MASK.ravel())).tolist()


def test_a_mask_without_a_position_goes_to_no_namesake_of_its_image(data):
    for name in "ab":
        scenes.write_raster(data / name / "image.tif", IMAGE, scenes.utm(9000 * ord(name)))
    Image.fromarray(MASK).save(data / "b/mask.png")
    assert [site.name for site in loaded(data).data.sites] == ["b"]


def test_products_bring_their_sensor_bands_and_dates(data):
    for day in "20200801", "20190801":
        products.write_landsat(data / "downloads", day, 9000)
    found = loaded(data).data
    assert (found.sensor.name, found.bands) == ("landsat-c2-l2", products.LANDSAT_BANDS)
    assert list(map(str, found.sites[0].dates)) == ["2019-08-01", "2020-08-01"]
    products.write_safe(data.parent / "s2/safe", "20200801", "05.00", 1500)
    found = loaded(data.parent / "s2/safe").data
    assert (found.sensor.name, found.bands, found.sites[0].name) == (
        "sentinel-2-l2a",
        ["red", "swir1"],
        "22MDT",
    )


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (["oil palm", "small farm"], "classification"),
        (["a", "b", "a b"], "tagging"),
        (["oil palm", "road", "oil palm, road"], "tagging"),
    ],
)
def test_a_table_that_names_images_gives_chips(data, labels, task):
    rows = pd.DataFrame(chips.coloured(data, 12)).assign(label=(labels * 6)[:12])
    rows.to_csv(data / "rows.csv", sep=";")
    (data / "images/3.png").unlink()
    pipeline = loaded(data)
    found = pipeline.data
    assert (pipeline.task, found.label, found.latitude, found.missing) == (
        task,
        "label",
        "lat",
        "skip",
    )
    assert found.image == ["images/{name}.png"]


def test_columns_that_name_the_images_equally_well_are_asked_about(data):
    rows = pd.DataFrame(chips.coloured(data, 12))
    rows.assign(rank=rows["name"].to_numpy()[::-1]).to_csv(data / "rows.csv", index=False)
    assert list(drafted(data).questions) == ["data.image"]


def test_columns_may_name_the_images_folders(data):
    rows = pd.DataFrame(chips.coloured(data, 36)).assign(part=["train"] * 30 + ["test"] * 6)
    for row in rows.itertuples():
        os.renames(data / f"images/{row.name}.png", data / f"{row.part}/{row.label}/{row.name}.png")
    rows.drop(columns="ha").to_csv(data / "rows.csv", index=False)
    found = loaded(data).data
    assert (found.image, found.missing) == (["{part}/{label}/{name}.png"], "error")


def test_each_split_may_have_its_table_and_its_folder(data):
    for split, count in ("train", 14), ("test", 10):
        pd.DataFrame(chips.coloured(data / split, count)).to_csv(data / f"{split}.csv")
    found = loaded(data).data
    assert (sorted(found.table), found.image) == (["test", "train"], ["{split}/images/{name}.png"])


def test_a_table_may_have_a_title_and_must_have_a_header(data):
    rows = pd.DataFrame(chips.coloured(data, 12))
    rows.to_csv(data / "rows.csv", index=False, header=False)
    (data / "rows.xlsx").touch()
    with pytest.raises(InputError, match=r"(?s)workbooks: rows\.xlsx.*no header: rows\.csv\. Add"):
        drafted(data)
    (data / "rows.csv").write_text(f"Field visits,,\n\n{rows.to_csv(index=False)}")
    assert drafted(data).found == "a table of 12 rows, with images"


def test_chips_in_a_folder_for_each_class_get_a_table(data):
    rng = np.random.default_rng(0)
    for name, colour in chips.COLOURS.items():
        for number in range(10):
            path = data / f"set/{'test' if number < 2 else 'train'}/{name}/{number}.png"
            chips.write_picture(path, chips.picture(colour, rng))
    chips.write_picture(data / "set/test/unsorted.png", chips.picture(colour, rng))
    found = dossel.check(loaded(data), data.parent / "out", progress=False)
    assert found.counts["test"] == dict.fromkeys(chips.COLOURS, 2)
    assert found.facts["Chips"] == "30"


@pytest.mark.parametrize(("apart", "found"), [(1, "20 chips"), (0, "10 sites of 2 dates")])
def test_folders_of_tiles_are_no_classes_where_they_show_the_same_ground(data, apart, found):
    for folder, number in np.ndindex(2, 10):
        place = scenes.utm(400_000 + 3000 * number + 50_000 * folder * apart)
        scenes.write_raster(data / f"{'ab'[folder]}/{number}.tif", IMAGE[:, :32, :32], place)
    assert drafted(data).found.startswith(found)


@pytest.mark.parametrize(
    "text", ["a: b", "#x", "*", "null", "1e3", "a\nb", "a\u2028b", "Pará", "'"]
)
def test_text_stays_text(text):
    assert parse_yaml(f"key: {as_yaml([text, {text: text}])}", "it")["key"] == [text, {text: text}]


def test_nothing_is_overwritten_and_the_data_folder_is_only_read(data, monkeypatch):
    scenes.write_raster(data / "image.tif", IMAGE)
    monkeypatch.chdir(data.parent)
    (schema := data.parent / "dossel.schema.json").write_text("{}")
    path = dossel.init(data, progress=False).pipeline
    before = path.read_text()
    with pytest.raises(InputError, match=r"my_data_1\.yaml exists.*--out"):
        dossel.init(data, progress=False)
    with pytest.raises(InputError, match=r"Cannot write.*--out"):
        dossel.init(data, data / "image.tif/p.yaml", progress=False)
    assert (path.read_text(), schema.read_text(), os.listdir(data)) == (before, "{}", ["image.tif"])
    assert dossel.load_pipeline(path).folder == data
    other = dossel.init(data, "other", progress=False).pipeline
    named = other.read_text().partition("\n")[0].removeprefix("# yaml-language-server: $schema=")
    assert json.loads(other.with_name(named).read_text()) == dossel.json_schema()


def test_folders_that_cannot_serve_are_refused(data):
    chips.write_picture(data / "a.png", np.zeros((8, 8, 3), np.uint8))
    (data / "loop").symlink_to(data)
    with pytest.raises(
        InputError, match=r"(?s)holds nothing.*no position on the ground: a\.png\. To map"
    ):
        drafted(data)
    data.joinpath(*"d" * (files.MAX_DEPTH + 1)).mkdir(parents=True)
    with pytest.raises(InputError, match="12 levels of folders"):
        drafted(data)


@pytest.mark.parametrize(
    ("name", "found", "blanks"),
    [
        ("amazon-ndvi-monthly-prodes", "1 site of 17 dates and 1 band, with labels", 3),
        ("amazon-rgb-bragagnolo", "5 sites of 1 date and 3 bands, with labels", 3),
        ("california-s2-burn", "11 sites of 2 dates and 5 bands, with labels", 0),
        ("chrome2-landsat-burn", "1 site of 2 dates and 7 bands, with labels", 0),
        ("forestnet-sample", "a table of 1,714 rows, with images", 0),
        ("landsat-c1-stack-ny", "3 sites of 5 to 8 dates and 6 bands, without labels", 0),
        ("landsat-c2-l2-scene", "2 sites of 1 date and 6 bands, without labels", 0),
        ("planet-amazon-sample", "a table of 800 rows, with images", 0),
        ("xingu-landsat-prodes", "7 sites of 1 date and 7 bands, with labels", 2),
    ],
)
def test_real_folders(real_data, tmp_path, name, found, blanks):
    made = dossel.init(real_data / name, tmp_path, progress=False)
    assert (made.found, len(made.questions)) == (found, blanks)
    if not blanks:
        assert dossel.load_pipeline(made.pipeline).name == name
    if name == "chrome2-landsat-burn":
        checked = dossel.check(made.pipeline, tmp_path, progress=False)
        assert sum(split["marked"] for split in checked.counts.values()) == 10_148
        assert "also says the opposite" in made.notes[0]
