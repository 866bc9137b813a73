"""Loss events, their features and tiles; and chips."""

import json

import numpy as np
import pandas as pd
import pyogrio
import pytest
import rasterio
import shapely
from pyproj import Geod, Transformer
from scipy import ndimage

import dossel
from dossel import InputError
from dossel.cli import main
from tests.products import CLEAR, CLOUD, FILL, LANDSAT_BANDS, reflectance, write_landsat
from tests.scenes import (
    NORTH,
    UTM,
    WEST,
    pixel_box,
    read_raster,
    utm,
    write_features,
    write_pipeline,
    write_raster,
)

GEOD = Geod(ellps="WGS84")
CENTRE = Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST + 7500, NORTH - 7500)


def events_of(folder, years=None, data=None, **settings):
    """By default, one event of 2019, of 4 x 4 pixels of 50 m around CENTRE."""
    step = utm() if years is not None else utm(metres=50)
    if years is None:
        years = np.zeros((300, 300))
        years[148:152, 148:152] = 19
    write_raster(folder / "lossyear.tif", years.astype(np.uint8), step)
    write_raster(folder / "treecover2000.tif", np.full(years.shape, 80, np.uint8), step)
    pipeline = {
        "name": "test",
        "events": {"loss": {"gfc": "lossyear.tif"}, **settings},
        "data": data,
    }
    (folder / "events.yaml").write_text(json.dumps(pipeline))
    return pd.read_csv(
        dossel.find_events(folder / "events.yaml", folder / "out", progress=False),
        keep_default_na=False,
        na_values=[""],
    )


def component_sizes(years, fewest=3):
    """Each event's year and pixels, by scipy."""
    found = []
    for year in np.unique(years[years > 0]):
        sizes = np.bincount(ndimage.label(years == year, np.ones((3, 3)))[0].ravel())[1:]
        found += [(2000 + int(year), int(size)) for size in sizes if size >= fewest]
    return sorted(found)


def test_events_are_scipys_components_across_block_borders(tmp_path):
    rng = np.random.default_rng(0)
    years = np.zeros((2100, 2100), int)
    for rows, columns in np.s_[990:1060, 900:1150], np.s_[2020:2100, 1000:1050]:
        years[rows, columns] = rng.choice([0, 5, 6], years[rows, columns].shape, p=[0.4, 0.4, 0.2])
    years[100:2080, [50, 1500]], years[2080, 50:1501] = 7, 7  # a U, joined only in the last row
    years[[1022, 1023, 1024, 1025], [2046, 2047, 2048, 2049]] = 8  # through a block's corner
    events = events_of(tmp_path, years)
    assert sorted(zip(events.year, events.pixels, strict=True)) == component_sizes(years)
    assert events.event.is_unique
    np.testing.assert_allclose(events.area_ha, events.pixels * 0.09, rtol=0.001)
    shapes = shapely.from_wkb(pyogrio.raw.read(tmp_path / "out/events.gpkg")[2])
    assert shapely.is_valid(shapes).all()
    np.testing.assert_allclose(shapely.area(shapes), events.pixels * 900)


def test_an_area_years_and_regions_apply(tmp_path):
    years = np.zeros((40, 40))
    years[:4, :4], years[10:14, :4], years[20:24, :4], years[30:34, :4] = 5, 10, 11, 12
    write_features(tmp_path / "regions.gpkg", [pixel_box(0, 0, 15, 40)], name=["=1+1"])
    write_features(tmp_path / "area.gpkg", [pixel_box(0, 0, 22, 40)])
    events = events_of(
        tmp_path,
        years,
        loss={"gfc": "lossyear.tif", "period": "2010/2012"},
        area="area.gpkg",
        regions={"file": "regions.gpkg", "attribute": "name"},
        region="NA",
    ).sort_values("year")
    assert events[["year", "pixels", "region"]].values.tolist() == [
        [2010, 16, "'=1+1"],
        [2011, 8, "NA"],
    ]


def test_raster_features_equal_plain_sums(tmp_path):
    values = np.random.default_rng(0).random((300, 300)).astype(np.float32)
    values[60:70, 60:70] = -3.4e38
    write_raster(tmp_path / "fine.tif", values, utm(metres=50))
    write_raster(tmp_path / "coarse.tif", np.full((3, 3), 250, np.int16), utm(metres=5000))
    write_raster(tmp_path / "cover.tif", (values > 0.75).astype(np.uint8), utm(metres=50))
    features = {
        "a": "fine.tif",
        "people": "coarse.tif",
        "land": {"raster": "cover.tif", "classes": {"wood": 1}},
    }
    (event,) = events_of(tmp_path, features=features).to_dict("records")
    known = np.where(values < 0, np.nan, values)
    near, wide = known[140:160, 140:160], known[50:250, 50:250]
    squares = wide.reshape(10, 20, 10, 20)
    expected = {
        "a_1km_mean": near.mean(),
        "a_1km_max": near.max(),
        "a_10km_sum": np.nansum(wide),
        "a_10km_mean": np.nanmean(wide),
        "a_10km_std": np.nanstd(wide),
        "a_10km_max_of_1km_mean": np.nanmean(squares, (1, 3)).max(),
        "a_10km_mean_of_1km_max": np.nanmax(squares, (1, 3)).mean(),
        "people_1km_sum": 10,
        "people_10km_sum": 1000,
        "people_10km_max": 250,
        "land_wood_1km_share": (near > 0.75).mean(),
    }
    assert {name: event[name] for name in expected} == pytest.approx(expected, rel=1e-5)


def write_fires(path, separator=",", mark=".", title="", header="latitude,longitude,frp,acq_date"):
    fires = [
        (0, 300, 10.5, 2019),
        (90, 4900, 20, 2019),
        (45, 6900, 40, 2019),
        (0, 5100, 80, 2019),
        (0, 0, 160, 2018),
    ]
    lines = [header.replace(",", separator)]
    for bearing, metres, power, year in fires:
        lon, lat, _ = GEOD.fwd(*CENTRE, bearing, metres)
        lines.append(
            separator.join(map(str, [lat, lon, power, f"{year}-09-22"])).replace(".", mark)
        )
    path.write_text(title + "\r\n".join([*lines, separator * 3, ""]))


@pytest.mark.parametrize(
    "style",
    [
        {},
        {"separator": ";", "mark": ",", "title": "\ufeffActive fires;;;\r\n\r\n"},
        {"separator": "\t", "header": "Latitude , LONGITUDE,FRP,Acq_Date"},
    ],
)
def test_fires_are_counted_in_squares_around_the_event(tmp_path, style):
    write_fires(tmp_path / "fires.csv", **style)
    fires = {"table": "fires.csv", "columns": "frp"}
    (event,) = events_of(
        tmp_path, features={"all": fires, "own": fires | {"date": "acq_date"}}
    ).to_dict("records")
    expected = {
        "all_1km_count": 2,
        "all_10km_count": 4,
        "own_1km_count": 1,
        "own_frp_10km_sum": 70.5,
        "own_frp_10km_max": 40,
        "all_frp_1km_mean": 85.25,
    }
    assert {name: event[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lat,longitude\n1,2\n", "has no column latitude.*lat, longitude"),
        ("latitude,longitude\n1,2\n\n95,2\n", "line 4: latitude is '95'. Give a number from -90"),
        ("latitude,longitude\n1,\n", "line 2: longitude is ''"),
        ("latitude,longitude\n1,5,2,5\n", "more cells than the header"),
    ],
)
def test_faults_in_a_table_are_named(tmp_path, content, message):
    (tmp_path / "fires.csv").write_text(content)
    with pytest.raises(InputError, match=message):
        events_of(tmp_path, features={"fire": {"table": "fires.csv"}})


def test_each_event_gets_a_tile_of_the_following_years(tmp_path):
    for year in 2019, 2020, 2022, 2024:
        write_landsat(tmp_path / "downloads", f"{year}0701", np.full((3, 500, 500), 4 * year))
    data = {"sensor": "landsat-c2-l2", "bands": LANDSAT_BANDS, "resolution": 15}
    (name,) = events_of(tmp_path, data=data, tiles={"images": "downloads"}).event
    (tile,) = pd.read_csv(tmp_path / "out/tiles.csv").to_dict("records")
    assert (tile["event"], tile["years"]) == (name, "2020 2022")
    cube = dossel.open_cube(tmp_path / "out" / tile["cube"])
    assert (cube.red.shape, cube.x.mean()) == ((2, 666, 666), WEST + 7500)
    np.testing.assert_allclose(cube.red.mean(["x", "y"]), reflectance(np.array([8080, 8088])))


@pytest.mark.parametrize(
    ("crop", "driver"),
    [("mapme-forest", "forestry"), ("mapme-biodiversity", "shifting agriculture")],
)
def test_real_loss_and_drivers_give_a_labelled_table(real_data, tmp_path, crop, driver):
    loss, cover = (
        next((real_data / "hansen-gfc-crops" / crop).glob(f"*{n}*"))
        for n in ("lossyear", "treecover")
    )
    fires = {"table": real_data / "firms-modis/world_fires_1_day.csv", "columns": ["frp"]}
    settings = {"loss": {"gfc": loss}, "features": {"cover": cover, "fire": fires}}
    settings["drivers"] = real_data / "curtis-drivers-map/Final_Classification_2020.tif"
    events = pd.read_csv(
        dossel.find_events({"name": "real", "events": settings}, tmp_path, progress=False)
    )
    expected = component_sizes(np.where(read_raster(cover) > 30, read_raster(loss), 0))
    assert sorted(zip(events.year, events.pixels, strict=True)) == expected
    assert set(events.driver) == {driver}
    assert events.cover_1km_mean.between(0, 100).all()
    largest = shapely.from_wkb(
        pyogrio.raw.read(tmp_path / "events.gpkg")[2][events.area_ha.argmax()]
    )
    assert events.area_ha.max() == pytest.approx(
        GEOD.geometry_area_perimeter(shapely.orient_polygons(largest))[0] / 1e4, 1e-4
    )


def test_chips_are_screened_for_cloud_and_gaps(tmp_path, capsys):
    image = np.random.default_rng(0).integers(8000, 9000, (3, 210, 320))
    qa = np.full((210, 320), CLEAR)
    qa[:6, :100], qa[:5, 100:200], qa[150, 250] = CLOUD, CLOUD, FILL
    write_landsat(tmp_path / "downloads", "20200701", image, qa)
    write_features(tmp_path / "loss.gpkg", [pixel_box(100, 0, 10, 10)])
    site = {"name": "a", "images": "downloads", "labels": "loss.gpkg"}
    pipeline = write_pipeline(tmp_path, [site], sensor="landsat-c2-l2", bands=LANDSAT_BANDS)
    command = ["chips", str(pipeline), "--out", str(tmp_path / "out")]
    assert main(command) == 0
    chips = pd.read_csv(tmp_path / "out/chips.csv")
    assert chips[["row", "column", "cloud"]].values.tolist() == [
        [0, 1, 5],
        [0, 2, 0],
        [1, 0, 0],
        [1, 1, 0],
    ]
    assert chips.cleared_ha.round().tolist() == [0, 0, 9, 0]
    with rasterio.open(tmp_path / "out" / chips.image[0]) as file:
        assert (file.transform, file.descriptions, file.offsets[0]) == (
            utm(WEST + 3000),
            tuple(LANDSAT_BANDS),
            -0.2,
        )
        np.testing.assert_array_equal(
            file.read(), np.where(qa == CLEAR, image, 0)[:, :100, 100:200]
        )
    assert main([*command, "--set", "chips.max_cloud=0"]) == 0
    assert len(list((tmp_path / "out/chips").rglob("*.tif"))) == 3
    assert main([*command, "--set", "chips.size_km=7"]) == 2
    assert "233 x 233 pixels" in capsys.readouterr().err
