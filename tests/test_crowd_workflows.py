import json
import shutil

import numpy as np
import pandas as pd
import pytest
import rasterio
import shapely
from PIL import Image

import dossel
from dossel.cli import main
from dossel.evaluation.suspects import find_suspects
from dossel.workflows.crowd.area import estimate_from_crowd
from dossel.workflows.crowd.check import check_labels
from dossel.workflows.crowd.labels import export_labels, read_labels
from dossel.workflows.crowd.models import flag_suspects
from dossel.workflows.crowd.outlines import Outline, add_outlines
from dossel_crowd import review
from dossel_crowd.campaign import open_campaign
from tests import chips, scenes
from tests.crowd import chips_of, vote_on_all

DAYS = "2018-08-01", "2019-08-01", "2020-08-01"
CLEARED = {"0_0": 40, "1_2": 34, "2_3": 33, "0_3": 60}
"""The side of each chip's clearing, in 30 m pixels. A square kilometre has 33.3."""


def crowd(*arguments):
    return main(["crowd", *map(str, arguments)])


def pictures_of(folder, name):
    with open_campaign(folder) as campaign:
        paths = map(campaign.picture_path, chips_of(folder)["pictures"][name])
        return [np.asarray(Image.open(path)).astype(int) for path in paths]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Three dates of 3 x 4 chips. Clearings come before the last, and one chip has a gap in it."""
    folder, rng = tmp_path_factory.mktemp("site"), np.random.default_rng(0)
    cleared = np.zeros((300, 400), np.uint8)
    for name, side in CLEARED.items():
        top, left = 100 * np.array(name.split("_"), int) + 10
        cleared[top : top + side, left : left + side] = 1
    for day in DAYS:
        image = np.moveaxis(scenes.SPECTRA[cleared * (day == DAYS[2])], -1, 0)
        image = (image + rng.normal(0, 40, image.shape)).astype(np.uint16)
        image[:, 250:, :50] *= day != DAYS[2]
        scenes.write_raster(folder / f"{day}.tif", image, nodata=0)
    scenes.write_raster(folder / "cleared.tif", cleared)
    scenes.build(folder, [{"name": "a", "images": {day: f"{day}.tif" for day in DAYS}}])
    return folder


def test_a_campaign_starts_from_a_cube_or_from_its_chips_alike(site, tmp_path, capsys):
    cube = site / "out/cubes/a.zarr"
    dossel.cut_chips(site / "pipeline.yaml", tmp_path / "cut", progress=False)
    assert (
        crowd("add", tmp_path / "one", cube)
        == crowd("add", tmp_path / "two", tmp_path / "cut")
        == 0
    )
    one, two = chips_of(tmp_path / "one"), chips_of(tmp_path / "two")
    same = ["pictures", "dates", "latitude", "longitude", "km", "block"]
    assert one[same].sort_index().equals(two[same].sort_index())
    assert len(one) == 11
    chip = one.loc[name := "a/2019-08-01..2020-08-01/1_2"]
    centre = scenes.pixel_box(100, 200, 100, 100, "OGC:CRS84").centroid
    assert (chip["longitude"], chip["latitude"], chip["km"]) == pytest.approx(
        (centre.x, centre.y, 3)
    )
    before, after = (picture[..., 0] for picture in pictures_of(tmp_path / "one", name))
    assert after[40:120, 40:120].mean() > before[40:120, 40:120].mean() + 80
    assert after[200:, 200:].mean() == pytest.approx(before[200:, 200:].mean(), abs=5)

    vote_on_all(tmp_path / "one", lambda name: name[-3:] in CLEARED)
    assert crowd("add", tmp_path / "one", cube) == 0
    assert "Added 0 chips; 11 were there already" in capsys.readouterr().err
    assert len(read_labels(tmp_path / "one")) == 11
    assert crowd("add", tmp_path / "one", cube, "--dates", "2018") == 0
    assert len(chips_of(tmp_path / "one")) == 23
    assert crowd("add", tmp_path / "one", cube, "--size-km", 1.5) == 2
    assert "--prefix" in capsys.readouterr().err


def test_any_folder_of_images_gives_chips_pairs_and_neighbours(tmp_path):
    folder, rng = tmp_path / "chips", np.random.default_rng(0)
    names = "Before/x.PNG", "after/x.jpg", "y_before.png", "y_after.png", "afternoon.png"
    for name in *names, "._x.png", "g/0_0.png", "g/0_1.png", "g/1_1.png":
        colour = (200, 30, 30) if "efore" in name else (30, 110, 40)
        chips.write_picture(folder / name, chips.picture(colour, rng))
    for name, (row, column) in {"p": (0, 0), "q": (0, 1), "r": (2, 1), "far": (50, 50)}.items():
        place = scenes.utm(360_000 + 1200 * column, 9_000_000 - 1200 * row)
        scenes.write_raster(folder / f"geo/{name}.tif", scenes.landscape((40, 40))[0], place)
    for _ in range(2):  # the campaign's own pictures are not taken for chips
        assert crowd("add", folder / "campaign", folder) == 0
    table = chips_of(folder / "campaign")
    assert table["pictures"].map(len).to_dict() == {"x": 2, "y": 2, "afternoon": 1} | dict.fromkeys(
        ["g/0_0", "g/0_1", "g/1_1", "geo/p", "geo/q", "geo/r", "geo/far"], 1
    )
    blocks = sorted(map(sorted, table.groupby("block").groups.values()))
    assert blocks == [["g/0_0", "g/0_1", "g/1_1"], ["geo/p", "geo/q", "geo/r"]]
    assert (table.loc[["geo/q", "geo/r"], ["row", "column"]] % 3).values.tolist() == [
        [0, 1],
        [2, 1],
    ]
    colours = [picture.mean(axis=(0, 1)) for picture in pictures_of(folder / "campaign", "x")]
    assert np.allclose(colours, [(200, 30, 30), (30, 110, 40)], atol=4)


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ({}, [], "gives no chips"),
        ({"a.png": b"no picture"}, [], "a.png cannot be read"),
        ({"a_before.png": None}, [], "two whose paths differ"),
        ({"a.png": None, "a.jpg": None}, [], "Rename one"),
        ({"a.png": None}, ["--dates", "2020"], "--dates"),
        ({"a.png": None}, ["--bands", "nir", "swir1"], "name them in --bands"),
        ({"a.png": None}, ["--pool", "0"], "--pool is 0"),
        ({"a.png": None}, ["--certainty", "95"], "--certainty is 95"),
        ({"a.png": None}, ["--database", "mysql://me:hunter2@localhost/x"], "no PostgreSQL URL"),
        ({"a.png": None, "k.csv": b"id,label\nb,yes"}, ["--known", "k.csv"], "line 2: id is 'b'"),
        ({"a.png": None, "k.csv": b"id,label\na.png,2"}, ["--known", "k.csv"], "yes or no"),
        ({"design.json": b"{}"}, [], "--maps"),
    ],
)
def test_bad_sources_and_settings_are_refused(tmp_path, capsys, monkeypatch, files, options, words):
    monkeypatch.chdir(tmp_path)
    for name, content in files.items():
        if content:
            (tmp_path / name).write_bytes(content)
        else:
            chips.write_picture(tmp_path / name, np.zeros((8, 8, 3), np.uint8))
    assert crowd("add", "campaign", ".", *options) == 2
    assert words in (message := capsys.readouterr().err)
    assert "hunter2" not in message


def test_a_mistyped_campaign_is_not_started(tmp_path, capsys):
    assert crowd("serve", tmp_path / "typo", "--port", 0) == 2
    assert "is no campaign" in capsys.readouterr().err
    assert not (tmp_path / "typo").exists()


def test_the_check_takes_a_square_kilometre_of_the_right_years(site, tmp_path, capsys):
    loss = scenes.read_raster(site / "cleared.tif") * 20
    loss[:100, 300:] = np.where(loss[:100, 300:], 19, 0)
    cover = np.full_like(loss, 90)
    scenes.write_raster(
        tiles := tmp_path / "GFC-2023_lossyear.tif", loss[:, 100:], scenes.utm(scenes.WEST + 3000)
    )
    scenes.write_raster(tmp_path / "GFC-2023_treecover2000.tif", cover)
    crowd("add", tmp_path, site / "out/cubes/a.zarr")
    vote_on_all(tmp_path, lambda name: name[-3:] in CLEARED)
    found = check_labels(tmp_path, gfc=[str(tiles)], progress=False)
    assert (found.confusion, found.left_out) == ([[6, 2], [0, 1]], 2)
    hectares = pd.read_csv(found.table, index_col="id")["loss_ha"].rename(lambda name: name[-3:])
    assert hectares[["1_2", "2_3", "0_3"]].tolist() == pytest.approx([104.04, 98.01, 0], rel=2e-3)
    assert crowd("check", tmp_path, "--gfc", tiles, "--period", "2019/2020") == 0
    assert "88.9% of 9 chips" in capsys.readouterr().out
    assert crowd("check", tmp_path, "--gfc", tiles, "--min-km2", 10) == 2


def test_the_check_reads_real_prodes(real_data, tmp_path):
    [prodes] = (real_data / "prodes-raster-sits").rglob("*.tif")
    entries = {
        1: "Floresta",
        11: "d2012",
        16: "d2017",
        17: "d2018",
        27: "d2019",
        29: "d2020",
        33: "d2021",
    }
    items = "".join(f'<item value="{code}" label="{name}"/>' for code, name in entries.items())
    (tmp_path / "legend.qml").write_text(f"<qgis>{items}</qgis>")
    pixels = {}
    with rasterio.open(prodes) as file:
        for row, column in np.ndindex(4, 6):
            codes = file.read(
                window=((100 * row, 100 * row + 100), (100 * column, 100 * column + 100))
            )
            place = file.transform @ file.transform.translation(100 * column, 100 * row)
            scenes.write_raster(tmp_path / f"chips/{row}_{column}.tif", codes, place, file.crs)
            pixels[f"{row}_{column}"] = np.isin(codes, [27, 29]).sum()
    crowd("add", tmp_path / "campaign", tmp_path / "chips")
    vote_on_all(tmp_path / "campaign", lambda name: pixels[name] * 0.088 > 100)
    options = {"prodes": [str(prodes)], "legend": str(tmp_path / "legend.qml"), "progress": False}
    with pytest.raises(dossel.InputError, match="--period"):
        check_labels(tmp_path / "campaign", **options)
    found = check_labels(tmp_path / "campaign", period="2019/2020", **options)
    hectares = pd.read_csv(found.table, index_col="id", dtype={"id": str})["loss_ha"]
    assert hectares.to_dict() == pytest.approx({k: n * 0.088 for k, n in pixels.items()}, rel=0.01)
    assert found.agreement.agreed == found.agreement.compared > 18


def test_outlines_are_added_once_and_drawn_around_their_ground(site, tmp_path):
    cube, shape = site / "out/cubes/a.zarr", scenes.pixel_box(110, 210, 34, 34, "OGC:CRS84")
    rim = Outline("rim", scenes.pixel_box(0, 399, 1, 1, "OGC:CRS84").centroid, cube)
    assert add_outlines(tmp_path, [Outline("alert", shape, cube)]) == 1
    assert read_labels(tmp_path) == {}
    vote_on_all(tmp_path, lambda name: True)
    assert add_outlines(tmp_path, [Outline("alert", shape, "gone.zarr"), rim, rim]) == 1
    assert {name: label.yes for name, label in read_labels(tmp_path).items()} == {"alert": True}
    before, after = pictures_of(tmp_path, "alert")
    changed = after[..., 0] - before[..., 0] > 60
    assert changed[80:220, 80:220].mean() > 0.9 > 0.1 > changed[:65].mean()
    line = np.argwhere(
        (after[..., 0] < 110)
        & (after[..., 1:].min(axis=2) > 190)
        & (np.abs(after - before).max(axis=2) < 40)
    )
    assert np.percentile(line, [10, 90]) == pytest.approx([72, 228], abs=3)
    with pytest.raises(dossel.InputError, match="swapped lies outside"):
        add_outlines(tmp_path, [Outline("swapped", shapely.Point(-6.3, -51), cube)])


def test_an_area_sample_answered_on_the_site_gives_the_same_estimate(site, tmp_path, capsys):
    truth = scenes.read_raster(site / "cleared.tif")
    truth[200:260, 100:200] = 2
    maps, sample, campaign = tmp_path / "maps", tmp_path / "sample", tmp_path / "campaign"
    shutil.copytree(site / "out/cubes", maps / "cubes")
    scenes.write_raster(maps / "a.tif", np.roll(truth, 4, axis=1))
    points = pd.read_csv(
        dossel.draw_sample(maps / "a.tif", sample, precision=0.9, fewest=4, progress=False)
    )
    pixels = [
        scenes.pixel_box(*corner, 1, 1, "OGC:CRS84").centroid for corner in [(0, 0), (299, 399)]
    ]
    assert pixels[0].x <= points["longitude"].min() < points["longitude"].max() <= pixels[1].x
    with rasterio.open(maps / "a.tif") as file:
        xs, ys = rasterio.warp.transform(
            "OGC:CRS84", file.crs, points["longitude"], points["latitude"]
        )
        points["reference"] = [truth[file.index(x, y)] for x, y in zip(xs, ys, strict=True)]
    points.to_csv(tmp_path / "by-hand.csv")
    by_hand = dossel.estimate_area(tmp_path / "by-hand.csv", sample=sample)

    assert crowd("add", campaign, sample, "--maps", maps) == 0
    assert crowd("estimate", campaign, sample) == 2
    assert f"{len(points)} of {len(points)} points are not settled" in capsys.readouterr().err
    true = {f"{point}/{name}" for point, name in points[["id", "reference"]].values}
    vote_on_all(campaign, true.__contains__, volunteers=4)
    assert estimate_from_crowd(campaign, sample) == by_hand
    assert by_hand["overall"]["classes"]["2"]["ha"] > 0
    with open_campaign(campaign) as opened:
        review.decide(
            opened, int(chips_of(campaign)["number"][max(true, key=lambda n: n[-1])]), None, ""
        )
    assert crowd("estimate", campaign, sample) == 0
    assert json.loads((sample / "estimate.json").read_text())["unknown"] == 1


@pytest.mark.parametrize("model", ["probe", pytest.param("cnn", marks=pytest.mark.system)])
def test_exported_labels_train_a_model_that_orders_chips_and_finds_errors(tmp_path, model):
    rng, campaign = np.random.default_rng(0), tmp_path / "campaign"
    forest, pasture = np.array([chips.COLOURS["forest"], chips.COLOURS["pasture"]])
    for number in range(90):
        colour = pasture if number % 2 else forest
        chips.write_picture(tmp_path / f"=old/{number}.png", chips.picture(colour, rng))
    for name, share in {
        "forest": 0,
        "pasture": 1,
        **{f"mix{n}": n / 10 for n in range(3, 8)},
    }.items():
        colour = forest + share * (pasture - forest)
        chips.write_picture(tmp_path / f"new/{name}.png", chips.picture(colour, rng))
    crowd("add", campaign, tmp_path / "=old")
    assert crowd("export", campaign) == 2
    vote_on_all(campaign, lambda name: (int(name) % 2 == 1) != (name in ("10", "21")), volunteers=4)
    pipeline = export_labels(campaign, tmp_path)
    pipeline.write_text(
        edited := pipeline.read_text() + f"model: {json.dumps(chips.TINY | {'name': model})}\n"
    )
    assert export_labels(campaign, tmp_path).read_text() == edited
    assert len(pd.read_csv(tmp_path / "labels.csv")) == 90
    quick = {"train.epochs": 8, "train.batch": 16, "train.lr": 0.01} if model == "cnn" else {}
    results = dossel.run(pipeline, tmp_path / "run", overrides=quick, progress=False)
    assert chips.accuracy(results) > 0.85

    crowd("add", campaign, tmp_path / "new")
    assert crowd("order", campaign, results.model) == 0
    priority = chips_of(campaign)["priority"]
    assert priority.filter(like="mix").max() > priority[["forest", "pasture"]].max()
    assert sorted(flag_suspects(campaign, results.model, progress=False)) == ["10", "21"]
    with open_campaign(campaign) as opened:
        count, number = review.waiting(opened, "suspects")
        review.decide(opened, number, None, "")
    assert count == 2
    assert len(pd.read_csv(export_labels(campaign).with_name("labels.csv"))) == 89


def test_an_export_never_replaces_another_table(tmp_path, site, capsys):
    crowd("add", tmp_path / "campaign", site / "out/cubes/a.zarr")
    vote_on_all(tmp_path / "campaign", lambda name: name[-3:] in CLEARED)
    (tmp_path / "labels.csv").write_text("mine")
    assert crowd("export", tmp_path / "campaign", "--out", tmp_path) == 2
    assert (tmp_path / "labels.csv").read_text() == "mine"
    pipeline = dossel.load_pipeline(export_labels(tmp_path / "campaign"))
    assert (pipeline.data.image, pipeline.data.latitude) == (["{before}", "{image}"], "latitude")
    for row in pd.read_csv(pipeline.folder / "labels.csv").itertuples():
        assert row.label == (row.id[-3:] in CLEARED)
        assert [
            (pipeline.folder / f).resolve(True).parent.name for f in (row.before, row.image)
        ] == list(DAYS[1:])


def test_a_rare_label_that_blends_in_is_not_all_suspect():
    rng = np.random.default_rng(0)
    labels = (np.arange(1000) < 100).astype(int)
    embeddings = rng.normal(size=(1000, 8)).astype("f4") + 0.7 * labels[:, None]
    suspicion, nearest = find_suspects(embeddings, labels)
    outvoted = (labels[nearest] != labels[:, None]).mean(axis=1) > 0.5
    assert (suspicion[:100] > 0).sum() < outvoted[:100].sum() / 2
    assert not (nearest == np.arange(1000)[:, None]).any()
