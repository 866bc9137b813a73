import warnings
from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyproj import Transformer

from dossel import InputError
from dossel.config.imagery import Composite
from dossel.cube.scenes.kernels import masked_median, missing_value
from dossel.cube.scenes.periods import divide_time
from tests.products import CLEAR, CLOUD, FILL, cube_of, days, reflectance, scenes_in, write_landsat
from tests.scenes import NORTH, UTM, WEST, pixel_box, utm, write_features


def nanmedian(values):
    with warnings.catch_warnings(action="ignore"):
        return np.nanmedian(values, axis=0)


def clouded(rows, value=CLOUD):
    qa = np.full((40, 40), CLEAR)
    qa[rows] = value
    return qa


def stored(layer):
    return np.rint((layer.values + 0.2) / 0.0000275)


@given(st.integers(1, 300), st.sampled_from(["u2", "f4"]), st.floats(0, 1), st.integers(0, 99))
def test_the_median_equals_numpys(scenes, dtype, share_masked, seed):
    rng = np.random.default_rng(seed)
    values = (rng.random((scenes, 3, 200)) * 65534).astype(dtype)
    masked = rng.random(values.shape) < share_masked
    median, count = masked_median(np.where(masked, missing_value(values.dtype), values))
    expected = nanmedian(np.where(masked, np.nan, values.astype(float)))
    expected = np.rint(expected) if dtype == "u2" else expected.astype(dtype)
    np.testing.assert_array_equal(count, (~masked).sum(axis=0))
    np.testing.assert_array_equal(median[count > 0], expected[count > 0])


@pytest.mark.parametrize(("count", "shape"), [(6, (1100, 1200)), (70, (30, 600))])
def test_shifted_scenes_give_numpys_composite_across_blocks(tmp_path, count, shape):
    rng = np.random.default_rng(0)
    stack = np.full((count, shape[0] + 2, shape[1] + count), np.nan)
    for index in range(count):
        image, top = rng.integers(7000, 20000, (3, *shape)), index % 2
        qa = rng.choice([CLEAR, CLOUD, FILL], shape, p=[0.5, 0.4, 0.1])
        left, day = index % 7, f"2020{index // 10 + 1:02}{index % 10 + 1:02}"
        write_landsat(
            tmp_path / "downloads",
            day,
            image,
            qa,
            transform=utm(WEST + 30 * left, NORTH - 30 * top),
        )
        stack[index, top:, left:][: shape[0], : shape[1]] = np.where(qa == CLEAR, image[2], np.nan)
    cube, stack = cube_of(tmp_path), stack[:, : shape[0], : shape[1]]
    np.testing.assert_array_equal(stored(cube.nir[0]), np.rint(nanmedian(stack)))
    np.testing.assert_array_equal(cube.clear[0], np.isfinite(stack).sum(axis=0))


def test_each_pixel_takes_the_clearest_scenes_that_cover_it(tmp_path):
    half = clouded(np.s_[:, 20:], FILL)
    names = [
        write_landsat(tmp_path / "downloads", day, value, qa, cloud=cloud).name
        for day, value, qa, cloud in [
            ("20200101", 20000, clouded(np.s_[:20]), 0),
            ("20200201", 12000, clouded(np.s_[:10]), 0),
            ("20200301", 10000, clouded(np.s_[:2]), 90),  # cloudy elsewhere, but not over the site
            ("20200401", 9000, half, 50),
        ]
    ]
    cube = cube_of(tmp_path, composite={"clearest": 2})
    corners = stored(cube.red[0])[[0, 0, 5, 5, 30, 30], [0, 39] * 3]
    np.testing.assert_array_equal(corners, [9000, np.nan, 9500, 10000, 9500, 11000])
    assert scenes_in(cube) == [names[1:]]
    assert scenes_in(cube_of(tmp_path, composite={"max_cloud": 50})) == [[*names[:2], names[3]]]


def test_landsat_7_and_5_fill_only_what_landsat_8_leaves(tmp_path):
    for satellite, value, rows in ("LC08", 8000, 20), ("LE07", 9000, 10), ("LT05", 10000, 5):
        write_landsat(tmp_path / "downloads", "20130401", value, clouded(np.s_[:rows]), satellite)
    column = stored(cube_of(tmp_path).red[0])[[0, 5, 10, 20], 0]
    np.testing.assert_array_equal(column, [np.nan, 10000, 9000, 8000])
    together = cube_of(tmp_path, composite={"platforms": [["landsat-8", "landsat-7"]]})
    np.testing.assert_array_equal(stored(together.red[0])[[5, 10, 20], 0], [np.nan, 9000, 8500])


def test_bright_pixels_and_pale_landsat_7_scenes_are_left_out(tmp_path):
    green = np.reshape([8000, 9000, 20000], (3, 1, 1)) * np.ones((40, 40))
    green[0, :5] = 20000
    good = write_landsat(tmp_path / "downloads", "20050701", green, satellite="LE07")
    write_landsat(tmp_path / "downloads", "20050801", [8000, 14000, 18000], satellite="LE07")
    checks = {"bright": 0.3, "min_ndvi": {"landsat-7": 0.46}}
    cube = cube_of(tmp_path, bands=["red"], composite=checks)
    assert scenes_in(cube) == [[good.name]]
    assert cube.red[0].notnull().all("x").values.tolist() == [False] * 5 + [True] * 35
    with pytest.raises(InputError, match=r"no scene passes.*mean NDVI 0\.23"):
        cube_of(tmp_path, composite={"min_ndvi": {"landsat-7": 0.9}})


def test_parts_of_a_pass_fill_each_others_gaps_and_vote_once(tmp_path):
    write_landsat(tmp_path / "downloads", "20200701", 20000, clouded(np.s_[:10]), row=66)
    write_landsat(tmp_path / "downloads", "20200701", 21000, clouded(np.s_[30:], FILL), row=65)
    for day, value in ("20200717", 9000), ("20200802", 8000):
        write_landsat(tmp_path / "downloads", day, value)
    cube = cube_of(tmp_path)
    assert (stored(cube.red) == 9000).all()
    assert (cube.clear == 3).all()
    alone = cube_of(tmp_path, "downloads/*20200701*")
    assert stored(alone.red[0])[[0, 20, 35], 0].tolist() == [21000, 20000, 20000]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"every": "year"}, ["2019-01-01/2019-12-31", "2020-01-01/2020-12-31"]),
        ({"every": "year", "months": [12, 1]}, ["2019-12-01/2020-01-31"]),
        (
            {"every": "year", "months": [6, 7], "period": "2021/2022"},
            ["2021-06-01/2021-07-31", "2022-06-01/2022-07-31"],
        ),
        ({"every": "season"}, ["2019-09-01/2019-11-30", "2019-12-01/2020-02-29"]),
        ({"every": "month", "months": [11, 1]}, ["2019-11-01/2019-11-30", "2020-01-01/2020-01-31"]),
        ({"every": "all"}, ["2019-11-20/2020-01-05"]),
        ({"every": "pass"}, ["2019-11-20", "2020-01-05"]),
    ],
)
def test_time_is_divided(settings, expected):
    found = divide_time(Composite(**settings), [date(2019, 11, 20), date(2020, 1, 5)])
    assert list(map(str, found)) == expected


def test_a_month_without_scenes_is_an_error_unless_it_is_skipped(tmp_path):
    for day, value, cloud in ("20200110", 8000, 0), ("20200210", 9000, 80), ("20200310", 10000, 0):
        write_landsat(tmp_path / "downloads", day, value, cloud=cloud)
    monthly = {"every": "month", "max_cloud": 50}
    with pytest.raises(
        InputError, match=r"2020-02-01/2020-02-29.*1 over data\.composite\.max_cloud"
    ):
        cube_of(tmp_path, composite=monthly)
    assert days(cube_of(tmp_path, composite=monthly | {"skip_empty": True})) == [
        "2020-01-01",
        "2020-03-01",
    ]
    own = cube_of(tmp_path, site={"periods": ["2020-01/2020-02", "2020-03-10"]})
    np.testing.assert_allclose(own.red[:, 0, 0], reflectance(np.array([8500, 10000])))


def test_an_area_is_a_box_a_file_or_a_square(tmp_path):
    image = np.arange(3 * 200 * 200).reshape(3, 200, 200) % 50_000 + 1
    write_landsat(tmp_path / "downloads", "20200701", image)
    shapes = [pixel_box(10, 20, 30, 40, "EPSG:4674"), pixel_box(100, 100, 5, 5, "EPSG:4674")]
    write_features(tmp_path / "areas.gpkg", shapes, "EPSG:4674", name=["Altamira", "Other"])
    inside = cube_of(tmp_path, site={"area": {"file": "areas.gpkg", "where": {"NAME": "altamira"}}})
    np.testing.assert_array_equal(
        stored(inside.red[0].dropna("x", how="all").dropna("y", how="all")), image[1, 10:40, 20:60]
    )
    assert cube_of(tmp_path, site={"area": "areas.gpkg"}).red.count().compute() == 1225
    assert cube_of(tmp_path, site={"area": list(shapes[0].bounds)}).red.count().compute() == 1200

    lon, lat = Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST + 3000, NORTH - 3000)
    square = {"area": {"longitude": lon, "latitude": lat, "size_km": 3}}
    np.testing.assert_array_equal(
        stored(cube_of(tmp_path, site=square).red[0]), image[1, 50:150, 50:150]
    )
    fine = cube_of(tmp_path, site=square, resolution=15)
    assert (fine.red.shape, float(fine.x[1] - fine.x[0])) == ((1, 200, 200), 15)


def test_scenes_far_apart_need_an_area(tmp_path):
    write_landsat(tmp_path / "downloads", "20200701", 9000)
    write_landsat(tmp_path / "downloads", "20200702", 9000, transform=utm(300_000))
    with pytest.raises(InputError, match="Give each place a site"):
        cube_of(tmp_path)
