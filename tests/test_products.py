"""Downloads of Landsat, Sentinel-2 and declared sensors."""

import json
import shutil
import tarfile
import warnings

import numpy as np
import pytest
import rasterio
import xarray as xr
from pyproj import Transformer
from rasterio.warp import reproject

import dossel
from dossel import InputError
from dossel.cube.store.record import load_cube
from tests.products import (
    CLEAR,
    CLOUD,
    FILL,
    SHADOW,
    cube_of,
    days,
    reflectance,
    scenes_in,
    write_landsat,
    write_safe,
)
from tests.scenes import read_raster, utm, write_raster

SENTINEL = {"sensor": "sentinel-2-l2a", "bands": ["red", "swir1"]}
COLLECTION_1 = {
    "bands": {"red": "B4", "nir": "B5"},
    "qa": {
        "band": "BQA",
        "fill": {"bits": 0},
        "mask": [{"bits": 4}, {"bits": [7, 8], "values": 3}],
    },
}


@pytest.mark.parametrize(
    ("name", "day", "clear", "red"),
    [
        ("LC08_L2SP_008059_20191201_20200825_02_T1", "2019-12-01", 21_334, 0.045),
        ("LC08_L2SP_001070_20190114_20200830_02_T2", "2019-01-14", 24_413, 0.026),
    ],
)
def test_real_landsat_scenes_give_their_known_counts(real_data, tmp_path, name, day, clear, red):
    product = real_data / "landsat-c2-l2-scene" / name
    bands = ["coastal", "blue", "green", "red", "nir", "swir1", "swir2"]
    cube = cube_of(tmp_path, str(product), bands=bands).compute()
    assert (days(cube), scenes_in(cube)) == ([day], [[name]])
    assert cube.red.count() == cube.clear.sum() == clear
    assert cube.red.median() == pytest.approx(red, abs=0.0005)
    assert cube.nir.median() == pytest.approx(0.38, abs=0.01)
    stored = read_raster(product / f"{name}_SR_B6.TIF")
    masked = read_raster(product / f"{name}_QA_PIXEL.TIF") & 0b11111 != 0
    assert cube.valid.sum() == cube.to_dataarray().notnull().all("variable").sum()
    np.testing.assert_allclose(cube.swir1[0], np.where(masked, np.nan, reflectance(stored)))


def test_the_real_collection_1_stack_equals_a_plain_numpy_composite(real_data, tmp_path):
    folder = real_data / "landsat-c1-stack-ny/L8NY18"
    settings = {"sensor": COLLECTION_1, "bands": ["red", "nir"], "resampling": "nearest"}
    cube = cube_of(tmp_path, str(folder), composite={"every": "year"}, **settings)
    grid = load_cube(tmp_path / "out/cubes/a.zarr").grid

    def warped(product, band, fill):
        moved = np.full(grid.box.shape, fill, np.uint16)
        with rasterio.open(next(product.glob(f"*_{band}.TIF"))) as file:
            place = {
                "dst_transform": grid.transform,
                "dst_crs": grid.crs,
                "init_dest_nodata": False,
            }
            reproject(file.read(1), moved, file.transform, src_crs=file.crs, **place)
        return moved

    by_day = {}  # two days have two rows, which are one observation
    for product in sorted(folder.iterdir(), reverse=True):
        qa, nir = warped(product, "BQA", 1), warped(product, "B5", 0)
        clear = (qa & 1 == 0) & (qa >> 4 & 1 == 0) & (qa >> 7 & 3 != 3) & (nir != 0)
        seen = by_day.setdefault(product.name.split("_")[3], np.full(qa.shape, np.nan))
        np.copyto(seen, nir, where=clear & np.isnan(seen))
    with warnings.catch_warnings(action="ignore"):
        expected = np.rint(np.nanmedian(list(by_day.values()), axis=0))
    assert (len(scenes_in(cube)[0]), len(by_day)) == (19, 17)
    assert np.isfinite(expected).sum() > 8000
    np.testing.assert_array_equal(cube.nir[0], expected)


def test_folders_tars_and_loose_files_give_the_same_masked_reflectance(tmp_path):
    image = np.random.default_rng(0).integers(7000, 30000, (3, 40, 50))
    qa = np.full((40, 50), CLEAR)
    qa[0], qa[1], qa[2] = FILL, CLOUD, SHADOW
    product = write_landsat(tmp_path / "folder", "20200701", image, qa)
    with tarfile.open(tmp_path / f"{product.name}.tar", "w") as archive:
        for file in product.iterdir():
            archive.add(file, file.name)
    shutil.copytree(product, tmp_path / "loose")
    expected = np.where(qa == CLEAR, reflectance(image), np.nan)
    for images in "folder", "folder/LC08*", "*.tar", "loose/*":
        cube = cube_of(tmp_path, images)
        np.testing.assert_allclose(cube.to_dataarray()[:, 0], expected)
        assert (days(cube), scenes_in(cube)) == (["2020-07-01"], [[product.name]])
    np.testing.assert_allclose(xr.open_zarr(tmp_path / "out/cubes/a.zarr").red[0], expected[1])
    assert cube.observed[0, :4, 0].values.tolist() == [0, 1, 1, 1]


def test_bands_are_found_by_name_on_every_landsat(tmp_path):
    for year, satellite in enumerate(["LT05", "LE07", "LC08", "LC09"], start=2019):
        write_landsat(
            tmp_path / "downloads", f"{year}0701", [8000, 9000, 20000], satellite=satellite
        )
    cube = cube_of(tmp_path, bands=["NIR", "red"], composite={"every": "pass"})
    np.testing.assert_allclose(cube.NIR[:, 0, 0], [reflectance(20000)] * 4)
    np.testing.assert_allclose(cube.red[:, 0, 0], [reflectance(9000)] * 4)


@pytest.mark.parametrize("metadata", [True, False])
def test_sentinel_offsets_follow_the_baseline_and_never_the_date(tmp_path, metadata):
    for day, baseline, red in (
        ("20190701", "05.00", 2500),
        ("20210701", "03.01", 1500),
        ("20220701", "04.00", 2500),
    ):
        write_safe(tmp_path / "downloads", day, baseline, red, metadata=metadata)
    cube = cube_of(tmp_path, composite={"every": "pass"}, **SENTINEL)
    np.testing.assert_allclose(cube.red, np.full((3, 40, 40), 0.15))
    assert [date[0]["offset"] for date in json.loads(cube.attrs["sources"])] == [-0.1, 0, -0.1]


def test_a_zipped_safe_is_masked_and_its_cloud_does_not_bleed(tmp_path):
    scl = np.full((20, 20), 4)
    scl[5:10, 5:10], scl[0, 0], scl[15, 15] = 9, 3, 2
    safe = write_safe(tmp_path / "unzipped", "20220701", "04.00", 1400, scl)
    shutil.make_archive(tmp_path / "download", "zip", safe.parent)
    cube = cube_of(tmp_path, "download.zip", **SENTINEL)
    clear = np.isin(scl, [2, 4]).repeat(2, 0).repeat(2, 1)
    np.testing.assert_allclose(cube.swir1[0], np.where(clear, 0.2, np.nan))
    assert json.loads(cube.attrs["sources"])[0][0]["cloud"] == 12.5


def test_offsets_can_be_stated_for_downloads(tmp_path):
    safe = write_safe(tmp_path / "downloads", "20220701", "04.00", 1500)
    whole_sensor = {"sensor": {"name": "sentinel-2-l2a", "offset": 0}}
    for stated in (
        {"scene_offsets": {safe.name: 0}},
        {"scene_offsets": {"sentinel-2-l2a": 0}},
        whole_sensor,
    ):
        np.testing.assert_allclose(cube_of(tmp_path, **SENTINEL | stated).red, 0.15)
    with pytest.raises(InputError, match="S2B_typo names no scene"):
        cube_of(tmp_path, scene_offsets={"S2B_typo": 0}, **SENTINEL)


def test_the_grid_is_that_of_the_finest_band_asked_for(tmp_path):
    write_safe(tmp_path / "downloads", "20220701", "04.00", 1500)
    assert cube_of(tmp_path, **SENTINEL | {"bands": ["swir1"]}).swir1.shape == (1, 20, 20)


def test_a_scene_that_cannot_be_unpacked_is_not_passed_over(tmp_path):
    product = write_landsat(tmp_path / "downloads", "20200701", 9000)
    shutil.make_archive(product, "gztar", product)
    assert scenes_in(cube_of(tmp_path)) == [[product.name]]
    shutil.rmtree(product)
    with pytest.raises(InputError, match=r"tar\.gz looks like a scene"):
        cube_of(tmp_path)


def test_a_pass_over_midnight_in_greenwich_is_one_observation(tmp_path):
    place = {"crs": "EPSG:32755", "transform": utm(500_000, 6_000_000)}
    write_landsat(tmp_path / "downloads", "20200701", 9000, at="23:59", **place)
    write_landsat(tmp_path / "downloads", "20200702", 9000, at="00:00", row=66, **place)
    cube = cube_of(tmp_path, composite={"every": "pass"})
    assert (days(cube), int(cube.clear.max())) == (["2020-07-02"], 1)


def test_scenes_on_both_sides_of_180_degrees_leave_no_gap(tmp_path):
    for row, zone in enumerate(["EPSG:32760", "EPSG:32701"]):
        x, y = Transformer.from_crs(4326, zone, always_xy=True).transform(180, -17)
        corner = utm(x - (2700 if row == 0 else 300), y + 1500)
        write_landsat(
            tmp_path / "downloads",
            f"2020070{row + 1}",
            9000,
            np.full((100, 100), CLEAR),
            row=row,
            transform=corner,
            crs=zone,
        )
    middle = cube_of(tmp_path).red[0, 30:70]
    assert middle.shape[1] > 175
    assert middle[:, :170].notnull().all()
    for area in [179.9, -17.1, -179.9, -16.9], {"longitude": 180, "latitude": -17, "size_km": 2}:
        with pytest.raises(InputError, match="crosses 180 degrees"):
            cube_of(tmp_path, site={"area": area})


def test_a_declared_sensor_needs_no_quality_band(tmp_path):
    for day, value in ("2020-07-01", 0.25), ("2020-07-09", -1), ("2020-07-17", 0.75):
        write_raster(tmp_path / f"downloads/radar_{day}_vv.tif", np.full((8, 8), value, "f4"))
    sensor = {"bands": {"vv": "VV"}, "dtype": "float32", "nodata": -1}
    cube = cube_of(tmp_path, sensor=sensor, bands=["vv"])
    assert (cube.vv == 0.5).all()
    assert (cube.clear == 2).all()


def test_layers_and_indices_join_the_bands(tmp_path):
    for day in "20200701", "20210701":
        write_landsat(tmp_path / "downloads", day, [8000, 9000, 20000])
    ramp = np.tile(np.arange(20, dtype=np.float32) * 60, (20, 1))
    write_raster(tmp_path / "dem_west.tif", ramp[:, :10], utm(metres=60))
    write_raster(tmp_path / "dem_east.tif", ramp[:, 10:19], utm(500_600, metres=60))
    for name, value in ("a1", -12), ("a2", -10), ("a3", -3), ("b1", -7):
        write_raster(
            tmp_path / f"radar_{name}.tif", np.full((2, 40, 40), value, "f4") * [[[0]], [[1]]]
        )
    radar = {"by_date": ["radar_a*.tif", "radar_b*.tif"], "band": 2}
    cube = cube_of(
        tmp_path,
        site={"layers": {"vh": radar}},
        composite={"every": "year"},
        layers={"elevation": "dem_*.tif"},
        indices=["NDVI"],
    )
    assert list(cube.data_vars) == ["blue", "red", "nir", "elevation", "vh", "ndvi"]
    red, nir = reflectance(9000), reflectance(20000)
    np.testing.assert_allclose(cube.ndvi[:, :, :38], (nir - red) / (nir + red), atol=5e-5)
    np.testing.assert_allclose(cube.elevation[1, 5, 1:19], np.arange(1, 19) * 30 - 15)
    assert cube.vh[:, 0, 0].values.tolist() == [-10, -7]
    assert cube.red[:, :, 38:].isnull().all()  # no elevation there


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"sensor": "landsat-c2"}, "Did you mean 'landsat-c2-l2'"),
        ({"bands": ["red", "b5"]}, "no band 'b5'. Its bands are: coastal"),
        ({"bands": ["red", "ndvi"]}, "List it in data.indices"),
        ({"bands": ["swir1"]}, "has no SR_B6 file"),
        ({"bands": ["red"], "indices": "ndvi"}, "ndvi needs nir"),
        (SENTINEL, "holds no product of sentinel-2-l2a"),
        ({"sensor": None}, "is a folder.*data.sensor"),
        ({"composite": {"platforms": "landsat8"}}, "Did you mean 'landsat-8'"),
        ({"composite": {"clearst": 5}}, "Did you mean 'clearest'"),
        ({"layers": {"dem": {"fil": "x"}}}, "Did you mean 'file'"),
        ({"nodata": 0}, "`nodata` has no effect"),
        ({"site": {"area": [-6.4, -51.1, -6.3, -51]}}, "longitude comes first"),
    ],
)
def test_faults_are_named(tmp_path, data, message):
    write_landsat(tmp_path / "downloads", "20200701", 9000)
    with pytest.raises(InputError, match=message):
        cube_of(tmp_path, **data)


@pytest.mark.parametrize(
    "damage", ["cut", "garbled", "cut tar", "garbled tar", "cut jp2", "garbled jp2"]
)
def test_a_corrupt_scene_is_named_and_the_rerun_finishes(tmp_path, damage):
    noise = np.random.default_rng(0).integers(7000, 9000, (3, 600, 600))
    product, settings = write_landsat(tmp_path / "downloads", "20200701", noise), {}
    file = next(product.glob("*B4.TIF"))
    if "tar" in damage:
        file = tmp_path / shutil.make_archive(product, "tar", product)
        shutil.rmtree(product)
    elif "jp2" in damage:
        shutil.rmtree(product)
        safe = write_safe(tmp_path / "downloads", "20220701", "04.00", noise[0, :40, :40])
        file, settings = next(safe.rglob("*B04_10m.jp2")), SENTINEL
    whole = file.read_bytes()
    half = len(whole) // 2
    garbled = (
        bytes(2 * half) if "tar" in damage else whole[:half] + bytes(200) + whole[half + 200 :]
    )
    file.write_bytes(garbled if "garbled" in damage else whole[: len(whole) * 4 // 5])
    with pytest.raises(InputError, match=rf"{file.name} is truncated"):
        cube_of(tmp_path, **settings)
    with pytest.raises(InputError, match="not a finished"):
        dossel.open_cube(tmp_path / "out/cubes/a.zarr")
    file.write_bytes(whole)
    assert cube_of(tmp_path, **settings).red.notnull().all()
