"""Labels from polygons, maps of loss years and dNBR."""

from datetime import date

import numpy as np
import pyogrio.raw
import pytest
import shapely
from PIL import Image

import dossel
from dossel import InputError
from tests.products import cube_of, write_landsat
from tests.scenes import UTM, build, pixel_box, read_raster, utm, write_features, write_raster

DATED = {"2018-08-01": "image.tif", "2019-08-01": "image.tif", "2020-08-01": "image.tif"}
CALIFORNIA_BANDS = ["blue", "green", "red", "nir", "swir2"]


@pytest.fixture
def labels_of(tmp_path):
    """Of a site with one row of pixels, unless image.tif is written again."""
    write_raster(tmp_path / "image.tif", np.ones((3, 1, 6), np.uint16))

    def labels_of(labels, images="image.tif", area=None, **data):
        site = {"name": "a", "images": images, "labels": labels, "area": area}
        return dossel.open_cube(build(tmp_path, [site], **data)[0]).labels.values.squeeze()

    return labels_of


def row_of_boxes(count):
    return [pixel_box(0, column, 1, 1) for column in range(count)]


@pytest.mark.parametrize(
    ("file", "crs"), [("a.shp", "EPSG:4674"), ("a.gpkg", "EPSG:3857"), ("a.geojson", "EPSG:4326")]
)
def test_polygons_land_on_their_pixels_across_blocks(tmp_path, labels_of, file, crs):
    write_raster(tmp_path / "image.tif", np.ones((3, 1100, 1100), np.uint16))
    ring = pixel_box(1000, 990, 60, 70, crs).difference(pixel_box(1020, 1020, 10, 10, crs))
    write_features(tmp_path / file, [ring, pixel_box(-5, -5, 10, 8, crs), None], crs)
    expected = np.zeros((1100, 1100))
    expected[1000:1060, 990:1060], expected[1020:1030, 1020:1030], expected[:5, :3] = 1, 0, 1
    np.testing.assert_array_equal(labels_of("a.*"), expected)


def test_attributes_give_classes_and_unlisted_polygons_hide_the_ground(tmp_path, labels_of):
    kinds = ["Desmatamento ", "NUVEM", "desmatamento", "fogo"]
    write_features(
        tmp_path / "a.gpkg",
        row_of_boxes(4),
        main_class=kinds,
        code=[7, 8, 7, 9],
        state=["PA", "PA", "MT", "PA"],
    )
    by_text = {"forest": 0, "cleared": "DESMATAMENTO", "burnt": "fogo"}
    entry = {"file": "a.gpkg", "attribute": "MAIN_CLASS"}
    assert labels_of(entry, classes=by_text).tolist() == [1, 255, 1, 2, 0, 0]
    assert labels_of(entry | {"where": {"state": "pa"}}, classes=by_text).tolist() == [
        1,
        255,
        0,
        2,
        0,
        0,
    ]
    # Where polygons mark the background too, they are samples, and say nothing of other ground.
    by_code, entry = {"forest": 9, "cleared": 7}, {"file": "a.gpkg", "attribute": "code"}
    assert labels_of(entry, classes=by_code).tolist() == [1, 255, 1, 0, 255, 255]
    assert labels_of(entry | {"outside": "background"}, classes=by_code)[-1] == 0


@pytest.mark.parametrize(
    "dates",
    [
        ["2018-07-20", "2019-07-20", "2020-07-20", None],
        ["20/07/2018", "20/07/2019", "02/07/2020", ""],
        ["7/20/2018", "7/20/2019", "7/2/2020", ""],
        ["d2018", "d2019", "d2020", None],
        [2018, 2019, 2020, np.nan],
        np.array([date(2018, 8, 1), date(2019, 8, 1), date(2020, 8, 1), "NaT"], "datetime64[D]"),
    ],
)
def test_dated_polygons_go_to_the_pair_that_saw_them(tmp_path, labels_of, dates):
    write_features(tmp_path / "a.gpkg", row_of_boxes(4), when=dates)
    entry = {"file": "a.gpkg", "date": "when"}
    _, first, second = labels_of(entry, DATED, pairs="consecutive").tolist()
    assert (first, second) == ([0, 1, 0, 255, 0, 0], [0, 0, 1, 255, 0, 0])
    assert labels_of(entry, DATED).tolist() == [0, 1, 1, 255, 0, 0]
    assert labels_of(entry, {"2019-08-01": "image.tif"}).tolist() == [1, 1, 0, 255, 0, 0]
    assert labels_of(entry | {"period": 2020}).tolist() == [0, 0, 1, 255, 0, 0]


@pytest.mark.parametrize(
    ("images", "composite"),
    [
        ({2019: "downloads/*20190801*", 2020: "downloads/*20200801*"}, {}),
        ("downloads", {"every": "year", "months": [7, 8, 9], "period": "2019/2020-08"}),
    ],
)
def test_labels_are_timed_by_what_the_scenes_can_show(tmp_path, images, composite):
    for day in "20190801", "20200801":
        write_landsat(tmp_path / "downloads", day, 9000)
    days = ["2019-03-01", "2019-10-01", "2020-05-01", "2020-09-15"]
    write_features(tmp_path / "a.gpkg", row_of_boxes(4), day=days)
    site = {"labels": {"file": "a.gpkg", "date": "day"}}
    assert cube_of(tmp_path, images, site, composite=composite).labels[0, :4].values.tolist() == [
        0,
        1,
        1,
        0,
    ]


def test_a_large_file_with_an_empty_year_is_read_like_a_small_one(tmp_path, labels_of, monkeypatch):
    monkeypatch.setattr("dossel.cube.vectors._SMALL_FILE_BYTES", 0)
    shapes, years = (
        shapely.to_wkb([*row_of_boxes(2), pixel_box(900, 900, 1, 1)]),
        np.array([2019, 2020, 0]),
    )
    empty = {"field_mask": [years == 0], "geometry_type": "Polygon", "crs": UTM}
    pyogrio.raw.write(tmp_path / "a.gpkg", shapes, [years], ["year"], **empty)
    assert labels_of({"file": "a.gpkg", "date": "year", "period": 2020}).tolist() == [
        0,
        1,
        0,
        0,
        0,
        0,
    ]


def test_prodess_base_year_is_not_taken_for_change(tmp_path, labels_of):
    write_raster(tmp_path / "prodes.tif", np.array([[100, 7, 8, 100, 100, 100]], np.uint8))
    entry = {"prodes": "prodes.tif", "legend": {7: "d2007", 8: "d2008", 100: "Floresta"}}
    assert labels_of(entry, {2008: "image.tif"}).tolist() == [0, 1, 1, 0, 0, 0]
    with pytest.raises(InputError, match="holds loss from 2008"):
        labels_of(entry, {2006: "image.tif", 2008: "image.tif"})


def test_prodes_codes_are_read_through_their_legend(tmp_path, labels_of):
    write_raster(tmp_path / "prodes.tif", np.array([[100, 18, 19, 20, 59, 101]], np.uint8))
    with pytest.raises(InputError, match="codes are not years"):
        labels_of({"prodes": "prodes.tif"}, DATED)
    names = {
        18: "d2018",
        19: "d2019",
        20: "d2020",
        59: "r2019",
        100: "Vegetação Nativa",
        101: "Não Floresta",
    }
    entries = "".join(
        f'<paletteEntry value="{code}" label="{code} {name}"/>' for code, name in names.items()
    )
    (tmp_path / "prodes.qml").write_text(f"<qgis><colorPalette>{entries}</colorPalette></qgis>")
    _, first, second = labels_of({"prodes": "prodes.tif"}, DATED, pairs="consecutive").tolist()
    assert (first, second) == ([0, 0, 1, 0, 255, 255], [0, 0, 0, 1, 255, 255])


def test_the_real_prodes_crop_gives_its_known_counts(real_data, tmp_path):
    (file,) = map(str, (real_data / "prodes-raster-sits").glob("*.tif"))
    legend = {1: "forest", 11: 2012, 16: 2017, 17: 2018, 27: 2019, 29: 2020, 32: "cloud", 33: 2021}
    site = {
        "name": "a",
        "images": file,
        "labels": {"prodes": file, "legend": legend, "period": "2019/2020"},
    }
    labels = dossel.open_cube(build(tmp_path, [site], bands=["code"])[0]).labels.values
    assert ((labels == 1).sum(), (labels == 255).sum()) == (15_478 + 42_651, 4517)


def test_real_prodes_masks_label_their_pairs(real_data, tmp_path):
    folder = real_data / "amazon-ndvi-monthly-prodes"
    site = {
        "name": "a",
        "images": {
            f"{year}-08": f"{folder}/ndvi/*{year}-08.tif" for year in (2014, 2015, 2016, 2017)
        },
        "labels": {"2015": f"{folder}/prodes/def2015*", "2016-08": f"{folder}/prodes/def2016*"},
    }
    data = {"bands": ["ndvi"], "classes": {"stable": -999, "cleared": 1}, "crs": "EPSG:3857"}
    labels = dossel.open_cube(build(tmp_path, [site], pairs="consecutive", **data)[0]).labels
    assert (labels == 1).sum(["x", "y"]).values.tolist() == pytest.approx([0, 1914, 2602, 0], 0.01)
    assert (labels[3] == 255).all()


def test_global_forest_change_needs_cover(tmp_path, labels_of):
    write_raster(
        tmp_path / "lossyear.tif", np.array([[0, 18, 19, 19, 20, 255]], np.uint8), nodata=255
    )
    write_raster(tmp_path / "treecover2000.tif", np.array([[90, 90, 31, 30, 90, 90]], np.uint8))
    entry = {"gfc": "lossyear.tif", "period": 2019}
    assert labels_of(entry).tolist() == [0, 0, 1, 0, 0, 255]
    assert labels_of(entry | {"min_cover": 10}).tolist() == [0, 0, 1, 1, 0, 255]
    assert labels_of({"gfc": "lossyear.tif"}, DATED).tolist() == [0, 0, 1, 0, 1, 255]
    with pytest.raises(InputError, match="holds loss from 2001 to 2020"):
        labels_of(entry | {"period": 2021})
    with pytest.raises(InputError, match="cannot tell what changed"):
        labels_of({"gfc": "lossyear.tif"}, {"2019-02": "image.tif", "2019-09": "image.tif"})


def test_dnbr_discounts_a_drying_landscape_and_leaves_out_water_and_shadow(tmp_path, labels_of):
    rng = np.random.default_rng(0)
    before, after = (
        np.reshape(spectrum, (2, 1, 1)) + rng.normal(0, 20, (2, 100, 100))
        for spectrum in ([3000, 1000], [2500, 1400])
    )
    after[:, :40] = [[[600]], [[1800]]]  # two fifths burn
    before[:, 90:], after[:, 90:], after[:, 80:85] = 100, 100, 250
    for name, image in ("before", before), ("after", after):
        write_raster(tmp_path / f"{name}.tif", image.astype(np.uint16))
    settings = {
        "images": ["before.tif", "after.tif"],
        "bands": ["nir", "swir2"],
        "classes": ["unburnt", "burnt"],
    }
    expected = np.zeros((100, 100))
    expected[:40], expected[80:85], expected[90:] = 1, 255, 255
    np.testing.assert_array_equal(labels_of({"dnbr": 0.1}, **settings), expected)
    assert not (labels_of({"dnbr": 0.1, "background": 0}, **settings) == 0).any()


def test_dnbr_finds_the_real_california_fires(real_data, tmp_path):
    folder, fires = real_data / "california-s2-burn/pairs", ["5_INCIDENT", "HURST", "LIDIA"]
    sites = [
        {"name": fire, "images": [f"{folder}/{when}_fire/{fire}_*" for when in ("pre", "post")]}
        | {"labels": {"dnbr": 0.1}}
        for fire in fires
    ]
    paths = build(tmp_path, sites, bands=CALIFORNIA_BANDS, classes=["unburnt", "burnt"])
    burnt = np.concatenate([dossel.open_cube(path).labels.values.ravel() == 1 for path in paths])
    inside = np.concatenate(
        [read_raster(next(folder.glob(f"masks/{fire}_*"))).ravel() == 1 for fire in fires]
    )
    assert 2 * (burnt & inside).sum() / (burnt.sum() + inside.sum()) > 0.85
    assert (tmp_path / "out/previews/HURST.jpg").exists()


def test_a_mask_without_a_position_takes_its_images_pixels(tmp_path, labels_of):
    Image.fromarray(np.array([[1, 2, 2, 1, 2, 1]], np.uint8)).save(tmp_path / "mask.png")
    write_features(tmp_path / "area.gpkg", [pixel_box(0, 2, 1, 3)])
    assert labels_of("mask.png", area="area.gpkg").tolist() == [1, 0, 1]
    write_raster(tmp_path / "moved.tif", np.ones((3, 1, 6), np.uint16), utm(500_030))
    with pytest.raises(InputError, match=r"no position on the ground.*Georeference it"):
        labels_of("mask.png", ["image.tif", "moved.tif"])


def test_real_png_masks_are_read_by_index_unless_their_size_is_wrong(real_data, labels_of):
    def labels(folder, name):
        home = real_data / "amazon-rgb-bragagnolo" / folder
        return labels_of(str(home / f"masks/{name}.png"), str(home / f"images/{name}.tiff"))

    assert (labels("validation", "Amazon_177.tiff_46") == 0).mean() == pytest.approx(0.274, 0.01)
    with pytest.raises(InputError, match="512 rows x 515 columns, and the image 512 x 512"):
        labels("training", "Amazon_181.tiff_34")


def test_an_area_bounds_imagery_and_labels(tmp_path, labels_of):
    write_raster(tmp_path / "labels.tif", np.array([[1, 2, 2, 1, 2, 2]], np.uint8))
    write_features(tmp_path / "area.gpkg", [pixel_box(0, 1, 1, 1), pixel_box(-9, 3, 20, 2)])
    assert labels_of("labels.tif", area="area.gpkg").tolist() == [1, 255, 0, 1]


@pytest.mark.parametrize(
    ("labels", "data", "message"),
    [
        ({"file": "a.gpkg", "attribute": "kinds"}, {}, "Did you mean 'kind'"),
        ({"file": "a.gpkg", "attribute": "kind"}, {}, "holds: fire, logging"),
        ({"file": "a.gpkg", "where": {"kind": "fires"}}, {}, "no polygon .* has kind fires"),
        ({"file": "a.gpkg", "date": "vague"}, {"images": DATED}, "cannot be told apart"),
        ({"file": "a.gpkg", "date": "kind"}, {"images": DATED}, "'fire' is not a date"),
        ({"file": "a.gpkg", "date": "year"}, {}, "the images are not"),
        ({"file": "a.gpkg", "date": "year", "period": 2030}, {}, "to 2019-12-31"),
        ({"file": "a.gpkg", "date": "year"}, {"images": DATED}, "to 2019-12-31"),
        (
            {"file": "a.gpkg", "date": "day"},
            {"images": {2018: "image.tif", 2019: "image.tif"}},
            "only by year",
        ),
        ({"file": "image.tif", "attribute": "kind"}, {}, "is for polygons"),
        ("points.gpkg", {}, "points or lines"),
        ("far.gpkg", {}, "does not overlap"),
        ("a.gpkg", {"images": DATED, "pairs": "consecutive"}, "would be the same for all"),
        ({"2018-08-01": "a.gpkg"}, {"images": DATED, "pairs": "consecutive"}, "fits 0 pairs"),
        ({"2019-08-01": "a.gpkg"}, {"images": DATED}, "Add `pairs: consecutive`"),
        ({"dnbr": 0.1}, {}, "dnbr needs swir2"),
        ({"gfc": "a.tif", "attribute": "kind"}, {}, "`attribute` has no effect"),
    ],
)
def test_faults_are_named(tmp_path, labels_of, labels, data, message):
    columns = {
        "kind": ["fire", "logging"],
        "vague": ["01/02/2019", "03/04/2019"],
        "year": [2018, 2019],
        "day": ["2018-03-01", "2019-03-01"],
    }
    write_features(tmp_path / "a.gpkg", row_of_boxes(2), **columns)
    write_features(tmp_path / "points.gpkg", [shapely.Point(utm() @ (1, 0.5))])
    write_features(tmp_path / "far.gpkg", row_of_boxes(2), "EPSG:32720")
    with pytest.raises(InputError, match=message):
        labels_of(labels, **data)
