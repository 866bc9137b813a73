import numpy as np
import pytest
import shapely
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from pyproj import CRS, Geod, Transformer
from sklearn import metrics as sklearn

from dossel import InputError
from dossel.config.schema import Regions
from dossel.cube.grid import Grid
from dossel.cube.ground import pixel_hectares
from dossel.cube.regions import RegionPolygons, region_masks
from dossel.evaluation.counts import Counts
from dossel.evaluation.metrics import kappa, summarise
from tests.scenes import NORTH, UTM, WEST, utm, write_polygons


def scores(reference, mapped, classes):
    reference, mapped = np.array(reference, np.uint8), np.array(mapped, np.uint8)
    counts = Counts.of(
        reference, mapped, np.full(len(mapped), 0.09), classes, np.ones(len(mapped), bool)
    )
    return summarise(counts, [str(position) for position in range(classes)])


@given(st.integers(2, 20), st.integers(0, 1000))
def test_scores_equal_scikit_learns(classes, seed):
    rng = np.random.default_rng(seed)
    reference = rng.choice([*range(classes), 255], 2000)
    mapped = np.where(rng.random(2000) < 0.6, reference, rng.choice([*range(classes), 255], 2000))
    ours = scores(reference, mapped, classes)
    known = (reference != 255) & (mapped != 255)
    pair = reference[known], mapped[known]
    assert ours["count"] == known.sum()
    assert ours["confusion"] == sklearn.confusion_matrix(*pair).tolist()
    assert ours["accuracy"] == pytest.approx(sklearn.accuracy_score(*pair))
    assert ours["kappa"] == pytest.approx(sklearn.cohen_kappa_score(*pair))
    assert ours["miou"] == pytest.approx(sklearn.jaccard_score(*pair, average="macro"))
    assert ours["macro_f1"] == pytest.approx(sklearn.f1_score(*pair, average="macro"))
    theirs = sklearn.precision_recall_fscore_support(*pair, average=None)
    for key, expected in zip(["precision", "recall", "f1", "support"], theirs, strict=True):
        assert [entry[key] for entry in ours["classes"].values()] == pytest.approx(expected)


def test_a_class_that_is_absent_is_undefined_and_keeps_its_support():
    ours = scores([0, 0, 0], [0, 0, 0], classes=2)
    undefined = dict.fromkeys(["precision", "recall", "f1", "iou"])
    assert ours["classes"]["1"] == {**undefined, "support": 0, "mapped_ha": 0, "reference_ha": 0}
    assert (ours["kappa"], ours["macro_f1"]) == (None, 1)
    assert scores([0, 0], [0, 1], classes=2)["classes"]["1"]["recall"] is None
    assert scores([255], [0], classes=2)["accuracy"] is None


def test_kappa_survives_a_continent_of_pixels():
    assert kappa(np.array([[20, 5], [10, 15]]) * 10**10) == pytest.approx(0.4)


@pytest.mark.parametrize(("latitude", "hectares"), [(0, 0.0769), (60, 0.0389)])
def test_pixels_in_degrees_shrink_towards_the_poles(latitude, hectares):
    grid = Grid("EPSG:4326", Affine(0.00025, 0, -55, 0, -0.00025, latitude), 1, 1)
    assert pixel_hectares(grid).item() == pytest.approx(hectares, abs=1e-4)


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4674", Affine(0.003, 0, -62, 0, -0.003, -8)),
        ("EPSG:3857", Affine(250, 0, 1_000_000, 0, -250, 8_400_000)),
        ("EPSG:32722", utm(200_000)),
        ("EPSG:2227", Affine(100, 0, 6_000_000, 0, -100, 2_100_000)),  # in US feet
        ("EPSG:3832", Affine(300, 0, 3_200_000, 0, -300, -1_800_000)),  # across 180 degrees
    ],
)
def test_areas_equal_the_geodesic_area_of_the_outline(crs, transform):
    ring = shapely.get_coordinates(shapely.box(0, 0, 900, 700).segmentize(5))
    lon_lat = Transformer.from_crs(crs, "EPSG:4326", always_xy=True).transform(
        *transform @ tuple(ring.T)
    )
    expected = abs(Geod(ellps="WGS84").polygon_area_perimeter(*lon_lat)[0]) / 10_000
    assert pixel_hectares(Grid(crs, transform, 700, 900)).sum() == pytest.approx(expected, rel=1e-5)


GRID = Grid(CRS(UTM).to_wkt(), utm(), 100, 100)


def masks(path, attribute="name", **keys):
    polygons = RegionPolygons(
        Regions(file=path.name, attribute=attribute, **keys), path.parent, None
    )
    return dict(region_masks(polygons.over(GRID), GRID))


@pytest.mark.parametrize("file", ["r.gpkg", "r.shp", "r.geojson"])
def test_regions_in_another_crs_divide_a_site_and_may_overlap(tmp_path, file):
    lon, lat = Transformer.from_crs(UTM, "EPSG:4326", always_xy=True).transform(WEST + 1200, NORTH)
    shapes = [
        ("Oeste", shapely.box(-170, -60, lon, 60)),
        ("São Félix", shapely.box(lon, lat - 0.01, 100, 60)),
        ("São Félix", shapely.box(lon, -60, 100, lat - 0.01)),
        ("NA", shapely.box(-179, -80, 179, 80)),
        ("Far", shapely.box(120, 0, 130, 10)),
    ]
    write_polygons(tmp_path / file, shapes, "EPSG:4326", column="NAME")
    found = masks(tmp_path / file)
    assert set(found) == {"Oeste", "São Félix", "NA"}
    np.testing.assert_array_equal(found["Oeste"], np.indices((100, 100))[1] < 40)
    np.testing.assert_array_equal(found["São Félix"], ~found["Oeste"])
    assert found["NA"].all()


def test_faults_in_a_region_file_are_named(tmp_path):
    path, square = tmp_path / "r.gpkg", shapely.box(WEST, NORTH - 900, WEST + 900, NORTH)
    with pytest.raises(InputError, match=r"cannot read .*r\.gpkg"):
        masks(path)
    write_polygons(path, [("a", square), (None, square)], layer="first")
    with pytest.raises(InputError, match=r"no column 'nome'. Did you mean 'name'"):
        masks(path, "nome")
    with pytest.raises(InputError, match="a feature has no 'name'"):
        masks(path)
    write_polygons(path, [("b", square)], layer="second")
    with pytest.raises(InputError, match=r"2 layers.*data\.regions\.layer"):
        masks(path)
    assert masks(path, layer="second")["b"].sum() == 900


def test_a_border_through_pixel_centres_gives_each_pixel_to_one_side(tmp_path):
    middle = NORTH - 30 * 40.5
    halves = [("n", (middle, NORTH)), ("s", (NORTH - 3000, middle))]
    shapes = [
        (name, shapely.box(WEST, south, WEST + 3000, north)) for name, (south, north) in halves
    ]
    write_polygons(tmp_path / "r.gpkg", shapes)
    found = masks(tmp_path / "r.gpkg")
    np.testing.assert_array_equal(found["n"], ~found["s"])
