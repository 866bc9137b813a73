import os

import dask.array
import numpy as np
import pytest
import rasterio
import rasterio.shutil
import xarray as xr
import zarr
from affine import Affine
from pyproj import CRS

import dossel
from dossel import InputError
from dossel.cube.store.record import load_cube
from tests.scenes import (
    BANDS,
    NORTH,
    WEST,
    build,
    landscape,
    utm,
    write_raster,
    write_site,
)


def stacked(path):
    """Over band, date, row and column."""
    return dossel.open_cube(path).to_dataarray().values


def test_band_files_and_multiband_files_come_back_bit_for_bit(tmp_path):
    (before, _), (after, labels) = landscape((1100, 1300)), landscape((1100, 1300), seed=1)
    write_raster(tmp_path / "before.tif", before, tiled=True, compress="deflate")
    for number, band in enumerate(after, start=4):
        write_raster(tmp_path / f"after_B{number}.tif", band)
    (tmp_path / "after_B4.tif.aux.xml").write_text("<PAMDataset/>")
    write_raster(tmp_path / "labels.tif", labels)
    images = {"2020-07-01": "after_B*", "2019-07-01": "before.tif"}
    (path,) = build(tmp_path, [{"name": "a", "images": images, "labels": "labels.tif"}])

    cube = dossel.open_cube(path)
    assert list(cube.data_vars) == BANDS
    assert cube.red.dims == ("time", "y", "x")
    assert isinstance(cube.red.data, dask.array.Array)
    assert cube.time.dt.year.values.tolist() == [2019, 2020]
    assert (cube.x[0], cube.y[0]) == (WEST + 15, NORTH - 15)
    np.testing.assert_array_equal(stacked(path), np.stack([before, after], axis=1))
    np.testing.assert_array_equal(cube.labels, labels - 1)
    stored = zarr.open_array(path / "red")
    assert (stored.dtype, stored.shards, stored.chunks) == (
        np.uint16,
        (1, 1024, 1024),
        (1, 512, 512),
    )
    handle = load_cube(path)
    pipeline = handle.array(handle.bands[0], handle.folder).async_array.codec_pipeline
    assert pipeline.impl is not None  # zarrs's own, and not its fallback to Python


def test_plain_xarray_gets_physical_units_the_mask_and_the_crs(tmp_path):
    image, _ = landscape()
    image[:, :10] = 0
    site = write_site(tmp_path, "a", image)
    with rasterio.open(tmp_path / "a/image.tif", "r+") as file:
        file.scales, file.offsets = [0.0000275] * 3, [-0.2] * 3
    (path,) = build(tmp_path, [site], classes=None)
    expected = np.where(image[1] == 0, np.nan, image[1] * 0.0000275 - 0.2)
    for cube in xr.open_zarr(path), dossel.open_cube(path):
        np.testing.assert_allclose(cube.nir[0], expected)
        assert CRS(cube[cube.nir.attrs["grid_mapping"]].attrs["crs_wkt"]).to_epsg() == 32722


def test_dates_with_different_scales_share_physical_units(tmp_path):
    for name, value, offset in ("old", 1500, 0), ("new", 2500, -0.1):
        with rasterio.open(
            write_raster(tmp_path / f"{name}.tif", np.full((3, 8, 8), value, "u2")), "r+"
        ) as file:
            file.scales, file.offsets = [0.0001] * 3, [offset] * 3
    (path,) = build(tmp_path, [{"name": "a", "images": ["old.tif", "new.tif"]}])
    np.testing.assert_allclose(stacked(path), 0.15, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "tag", "setting", "fill", "one_band_is_enough"),
    [
        ("uint8", 0, None, 0, False),
        ("uint16", 0, None, 0, True),
        ("uint16", None, None, 0, False),
        ("int16", 0, -999, -999, True),
        ("int16", None, None, -9999, True),
        ("float32", -3.4e38, None, -3.4e38, True),
        ("float64", None, None, np.nan, True),
    ],
)
def test_fill_is_masked_and_dark_pixels_are_not(
    tmp_path, dtype, tag, setting, fill, one_band_is_enough
):
    image = np.full((3, 20, 20), 50, dtype)
    image[:, 0], image[1, 5, 5] = fill, fill
    (path,) = build(tmp_path, [write_site(tmp_path, "a", image, nodata=tag)], nodata=setting)
    masked = np.zeros((20, 20), bool)
    masked[0], masked[5, 5] = True, one_band_is_enough
    np.testing.assert_array_equal(np.isnan(stacked(path)[:, 0]), [masked] * 3)


def test_a_mask_band_is_honoured(tmp_path):
    site = write_site(tmp_path, "a", landscape()[0], nodata=None)
    mask = np.tri(160, dtype=bool)
    with rasterio.open(tmp_path / "a/image.tif", "r+") as file:
        file.write_mask(mask)
    np.testing.assert_array_equal(dossel.open_cube(build(tmp_path, [site])[0]).valid[0], mask)


def test_flipped_and_rotated_files_give_the_upright_picture(tmp_path):
    image, _ = landscape((90, 140))
    south, east = NORTH - 90 * 30, WEST + 140 * 30
    stored = {
        "upright": (image, utm()),
        "south-up": (image[:, ::-1], Affine(30, 0, WEST, 0, 30, south)),
        "rotated": (image.transpose(0, 2, 1)[:, ::-1], Affine(0, -30, east, -30, 0, NORTH)),
    }
    sites = [
        write_site(tmp_path, name, pixels, transform=step)
        for name, (pixels, step) in stored.items()
    ]
    for path in build(tmp_path, sites):
        assert load_cube(path).grid.transform == utm()
        np.testing.assert_array_equal(stacked(path)[:, 0], image)


def test_each_site_keeps_its_own_crs(tmp_path):
    image, _ = landscape()
    sites = [write_site(tmp_path, f"z{code}", image, crs=f"EPSG:{code}") for code in (32721, 32722)]
    for code, path in zip((32721, 32722), build(tmp_path, sites), strict=True):
        assert CRS(load_cube(path).grid.crs).to_epsg() == code
        np.testing.assert_array_equal(stacked(path)[:, 0], image)


def test_coarse_bands_are_interpolated_and_coarse_classes_are_not(tmp_path):
    ramp = np.tile(np.arange(600, dtype=np.uint16) * 40 + 1000, (20, 1))
    ramp[10, 10] = 0
    write_raster(tmp_path / "coarse.tif", ramp, utm(metres=20), nodata=0)
    write_raster(tmp_path / "fine.tif", np.ones((40, 1200), np.uint16), utm(metres=10), tiled=True)
    stripes = np.tile(np.array([0, 2], np.uint8), (20, 300))
    write_raster(tmp_path / "labels.tif", stripes, utm(metres=20))
    site = {"name": "a", "images": [["coarse.tif", "fine.tif"]], "labels": "labels.tif"}
    (path,) = build(tmp_path, [site], bands=["coarse", "fine"], classes={"a": 0, "b": 1, "c": 2})
    cube = dossel.open_cube(path)
    np.testing.assert_array_equal(cube.coarse[0, 5, 1:-1], np.arange(1, 1199) * 20 + 990)
    np.testing.assert_array_equal(cube.labels, stripes.repeat(2, 0).repeat(2, 1))
    assert cube.coarse[0, 20:22, 20:22].isnull().all()
    assert cube.coarse.min() == 1000  # the hole has not darkened its neighbours


@pytest.mark.parametrize(("crs", "northing"), [("EPSG:32722", 0), ("EPSG:32622", -10_000_000)])
def test_labels_pair_by_position_and_not_by_shape(tmp_path, crs, northing):
    image, labels = np.full((3, 100, 100), 100, np.uint16), np.ones((100, 100), np.uint8)
    image[:, 40:60, 30:50] = 900
    labels[33:53, 20:40] = 2
    site = write_site(tmp_path, "a", image, labels)
    write_raster(tmp_path / site["labels"], labels, utm(WEST + 300, NORTH - 210 + northing), crs)
    cube = dossel.open_cube(build(tmp_path, [site])[0])
    np.testing.assert_array_equal(cube.labels == 1, cube.red[0] == 900)
    assert (cube.labels[:7] == 255).all()
    assert (cube.labels[:, :10] == 255).all()


def test_label_files_unite_and_listed_values_beat_the_nodata_tag(tmp_path):
    for name, row in ("july", [-999, 1, -999, 7]), ("august", [-999, -999, 1, 7]):
        write_raster(tmp_path / f"def-{name}.tif", np.array([row], np.float32), nodata=-999)
    site = write_site(tmp_path, "a", np.ones((3, 1, 4), np.uint16)) | {"labels": "def-*.tif"}
    (path,) = build(tmp_path, [site], classes={"forest": -999, "cleared": 1})
    assert dossel.open_cube(path).labels.values.tolist() == [[0, 1, 1, 255]]


def test_files_without_a_crs_need_one_named(tmp_path):
    site = write_site(tmp_path, "a", landscape()[0], crs=None)
    with pytest.raises(InputError, match=r"image\.tif has no CRS.*data\.crs"):
        build(tmp_path, [site])
    with pytest.raises(InputError, match="no place on Earth in EPSG:4326"):
        build(tmp_path, [site], crs="EPSG:4326")
    assert CRS(load_cube(build(tmp_path, [site], crs="epsg:3857")[0]).grid.crs).to_epsg() == 3857


def test_band_ten_sorting_before_band_two_is_not_passed_over(tmp_path):
    for number in 1, 2, 10:
        write_raster(tmp_path / f"B{number}.tif", np.full((4, 4), number, np.uint8))
    with pytest.raises(InputError, match=r"B10\.tif sorts before B2\.tif"):
        build(tmp_path, [{"name": "a", "images": ["B*.tif"]}])
    (path,) = build(tmp_path, [{"name": "a", "images": [["B?.tif", "B10.tif"]]}])
    assert stacked(path)[:, 0, 0, 0].tolist() == [1, 2, 10]


def test_a_cube_is_reused_only_while_its_inputs_are_the_same(tmp_path):
    image, labels = landscape()
    site = write_site(tmp_path, "a", image, labels)

    def identity(**data):
        return (build(tmp_path, [site], **data)[0] / "zarr.json").stat().st_mtime_ns

    first = identity()
    assert identity() == first
    before = (tmp_path / "a/image.tif").stat()
    write_site(tmp_path, "a", image + 1)
    os.utime(tmp_path / "a/image.tif", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (second := identity()) != first
    np.testing.assert_array_equal(stacked(tmp_path / "out/cubes/a.zarr")[:, 0], image + 1)
    assert identity(classes={"forest": 2, "cleared": 1}) != second


def test_a_cube_that_lost_a_shard_is_refused_and_then_rebuilt(tmp_path):
    image, _ = landscape()
    site = write_site(tmp_path, "a", image)
    (path,) = build(tmp_path, [site])
    (path / "nir/c/0/0/0").unlink()
    with pytest.raises(InputError, match="is damaged"):
        dossel.open_cube(path)
    np.testing.assert_array_equal(stacked(build(tmp_path, [site])[0])[:, 0], image)


def test_a_foreign_folder_in_the_cubes_place_is_left_alone(tmp_path):
    (tmp_path / "out/cubes/a.zarr").mkdir(parents=True)
    (tmp_path / "out/cubes/a.zarr/mine").touch()
    with pytest.raises(InputError, match="is in the way"):
        build(tmp_path, [write_site(tmp_path, "a", landscape()[0])])
    assert (tmp_path / "out/cubes/a.zarr/mine").exists()


def test_a_cube_from_a_later_release_is_refused(tmp_path):
    (path,) = build(tmp_path, [write_site(tmp_path, "a", landscape()[0])])
    attributes = zarr.open_group(path).attrs
    attributes["dossel"] = {**attributes["dossel"], "format_version": 99}
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        dossel.open_cube(path)


def test_file_names_that_hold_the_band_names_give_the_order(tmp_path):
    for value, band in enumerate(BANDS, start=1):
        write_raster(tmp_path / f"scene_{band.upper()}.tif", np.full((4, 4), value, np.uint8))
    (path,) = build(tmp_path, [{"name": "a", "images": ["scene_*.tif"]}])
    assert stacked(path)[:, 0, 0, 0].tolist() == [1, 2, 3]


def test_an_alpha_band_is_a_mask_unless_it_is_named(tmp_path):
    image = np.full((4, 8, 8), 255, np.uint8)
    image[3, :3] = 0
    write_raster(tmp_path / "a.tif", image, photometric="rgb", alpha="yes")
    sites = [{"name": "a", "images": ["a.tif"]}]
    assert dossel.open_cube(build(tmp_path, sites)[0]).valid.sum() == 40
    assert dossel.open_cube(build(tmp_path, sites, bands=[*BANDS, "more"])[0]).valid.sum() == 64


def test_a_change_behind_a_vrt_rebuilds_the_cube(tmp_path):
    image, _ = landscape()
    rasterio.shutil.copy(write_raster(tmp_path / "a.tif", image), tmp_path / "a.vrt", driver="VRT")
    sites = [{"name": "a", "images": ["a.vrt"]}]
    build(tmp_path, sites)
    write_raster(tmp_path / "a.tif", image * 2)
    np.testing.assert_array_equal(stacked(build(tmp_path, sites)[0])[:, 0], image * 2)


def test_labels_may_be_nan_or_the_lowest_float(tmp_path):
    labels = np.array([[np.nan, -3.4e38, 1, 2]], np.float32)
    site = write_site(tmp_path, "a", np.ones((3, 1, 4), np.uint16), labels)
    (path,) = build(tmp_path, [site], classes={"forest": ["nan", -3.4e38], "cleared": 1})
    assert dossel.open_cube(path).labels.values.tolist() == [[0, 0, 1, 255]]
