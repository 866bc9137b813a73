"""STAC catalogues, served on loopback. The items in `real` are real, and all pixels simulated."""

import json
import logging
from datetime import UTC, datetime

import numpy as np
import pystac
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Transformer
from ruamel.yaml import YAML

import dossel
from dossel import InputError
from dossel.cli import main
from dossel.cube import addresses
from dossel.cube.scenes import catalogue
from tests.products import CLEAR, cube_of, days, reflectance, scenes_in
from tests.scenes import digests, pixel_box, write_change_sites, write_pipeline, write_raster
from tests.stac_server import serving

SIDE = 600
AREA = list(pixel_box(5, 5, SIDE - 10, SIDE - 10, "EPSG:4326").bounds)
PROJECTION = "https://stac-extensions.github.io/projection/v1.1.0/schema.json"
PLACE = {
    "proj:epsg": 32722,
    "proj:shape": [SIDE, SIDE],
    "proj:transform": [30, 0, 500_000, 0, -30, 9_300_000],
}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(addresses, "WAITS", (0, 0, 0, 0))
    with serving(tmp_path / "served") as server:
        yield server


def add_item(server, name, day, red=2500, offset=-0.1, **properties):
    """A Sentinel-2 item without projection fields. Returns its red pixels."""
    red = (red + np.random.default_rng(0).integers(-50, 51, (SIDE, SIDE))).astype(np.uint16)
    item = pystac.Item(
        name,
        pixel_box(0, 0, SIDE, SIDE, "EPSG:4326").__geo_interface__,
        AREA,
        datetime.fromisoformat(f"{day}T13:40").replace(tzinfo=UTC),
        {"platform": "Sentinel-2A", "eo:cloud_cover": 5, **properties},
        collection="sentinel-2-l2a",
    )
    for key, values in ("red", red), ("scl", np.full(red.shape, 4, np.uint8)):
        write_raster(server.folder / name / f"{key}.tif", values, tiled=True, compress="deflate")
        scaling = {"raster:bands": [{"scale": 0.0001, "offset": offset}]}
        item.add_asset(
            key, pystac.Asset(f"{server.url}/files/{name}/{key}.tif", extra_fields=scaling)
        )
    server.items.append(item.to_dict())
    return red


def settings(server, period="2022", every=None, **data):
    data = {"sensor": "sentinel-2-l2a", "bands": ["red"], "catalogue": server.url, **data}
    return data | {"composite": {"period": period, "every": every}}


def search(folder, server, **data):
    return cube_of(folder, None, {"area": AREA}, **settings(server, **data))


def middle(cube):
    return cube.red[:, 100:500, 100:500].mean(["x", "y"]).values.round(3).tolist()


def test_all_pages_are_read_and_busy_servers_are_tried_again(tmp_path, server):
    for month in range(1, 6):
        add_item(server, f"s{month}", f"2022-{month:02}-15", 2000 + 100 * month)
    add_item(server, "later", "2023-01-01")
    faults = {("/search", 2): [503, 429], ("/files/s3/red.tif", 0): [500]}
    server.fault = lambda *request: (faults.get(request) or [None]).pop()
    cube = search(tmp_path, server)
    assert scenes_in(cube) == [[f"s{month}"] for month in range(1, 6)]
    assert middle(cube) == [0.11, 0.12, 0.13, 0.14, 0.15]
    assert not any(faults.values())


def test_a_dry_run_lists_scenes_and_bytes_and_reads_no_file(tmp_path, server, capsys):
    add_item(server, "first", "2022-03-01")
    server.items[0]["stac_extensions"] = [PROJECTION]
    for asset in server.items[0]["assets"].values():
        asset |= PLACE | {"file:size": 2_000_000}
    pipeline = write_pipeline(tmp_path, [{"name": "a", "area": AREA}], **settings(server))
    assert main(["cube", "build", str(pipeline), "--dry-run", "--out", str(tmp_path / "out")]) == 0
    assert "2022-03-01    5% cloud        3.9 MB  first" in capsys.readouterr().out
    assert not server.file_requests()
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("fault", ["cut", 503])
def test_a_server_that_fails_mid_read_never_leaves_a_gap(tmp_path, server, fault):
    red = add_item(server, "only", "2022-03-01")
    server.fault = lambda path, start: fault if "red" in path and start > 0 else None
    with pytest.raises(InputError, match=r"Cannot read http://\S+/only/red\.tif in 5 tries"):
        search(tmp_path, server)
    failures = [fault] * 2
    server.fault = lambda path, start: failures.pop() if failures and start > 0 else None
    cube = (
        search(tmp_path, server)
        .red[0]
        .sel(x=slice(500_300, 517_700), y=slice(9_299_700, 9_282_300))
    )
    np.testing.assert_allclose(cube, red[10:590, 10:590] / 1e4 - 0.1)
    assert not failures


def test_tokens_are_renewed_and_reach_no_log_or_cube(tmp_path, server, caplog, capfd, monkeypatch):
    for day in "01", "11", "21":
        add_item(server, f"s{day}", f"2022-03-{day}")
    monkeypatch.setitem(
        catalogue.PRESETS, "planetary-computer", catalogue.Preset(server.url, f"{server.url}/token")
    )
    caplog.set_level(logging.DEBUG)
    server.reads_per_token = 12
    assert middle(search(tmp_path, server, catalogue="planetary-computer")) == [0.15] * 3
    assert server.tokens > 1
    assert "/token/sentinel-2-l2a" in server.requests
    server.fault = lambda path, start: 403 if "files" in path else None
    with pytest.raises(InputError, match="Cannot read") as raised:
        search(tmp_path, server, catalogue="planetary-computer", every="all")
    stored = b"".join((tmp_path / "out" / file).read_bytes() for file in digests(tmp_path / "out"))
    assert "SECRET" not in f"{raised.value} {caplog.text} {capfd.readouterr()} {stored}"


def test_offsets_are_never_applied_twice(tmp_path, server):
    add_item(server, "honest", "2022-03-01", 1300)
    add_item(server, "flagged", "2022-03-11", 300, **{"earthsearch:boa_offset_applied": True})
    assert middle(search(tmp_path, server)) == [0.03, 0.03]
    add_item(server, "misstated", "2022-03-21", 300)  # the metadata of `honest`, on shifted pixels
    with pytest.raises(
        InputError, match=r"misstated declares an offset of -0\.1, which makes 100%"
    ):
        search(tmp_path, server)
    cube = search(tmp_path, server, scene_offsets={"misstated": 0})
    assert middle(cube) == [0.03, 0.03, 0.03]
    assert [date[0]["offset"] for date in json.loads(cube.attrs["sources"])] == [-0.1, 0, 0]
    whole = search(tmp_path, server, scene_offsets={"sentinel-2-l2a": 0, "honest": -0.1})
    assert middle(whole) == [0.03, 0.03, 0.03]


def test_a_duplicate_has_no_second_vote(tmp_path, server):
    add_item(server, "b-reprocessed", "2022-03-01", 6000, created="2024-01-01T00:00:00Z")
    add_item(server, "c-original", "2022-03-01", 7000, created="2022-03-01T00:00:00Z")
    add_item(server, "a", "2022-03-11", 2000)
    for _ in range(2):
        assert middle(search(tmp_path, server, every="all")) == [0.3]
        server.items.reverse()


def test_a_static_catalogue_on_disk_is_read(tmp_path, server):
    add_item(server, "only", "2022-03-01")
    item, root = pystac.Item.from_dict(server.items[0]), pystac.Catalog("own", "own")
    for key, asset in item.assets.items():
        asset.href = str(server.folder / f"only/{key}.tif")
    root.add_item(item)
    root.normalize_and_save(str(tmp_path / "stac"), pystac.CatalogType.SELF_CONTAINED)
    assert middle(search(tmp_path, server, catalogue="stac/catalog.json")) == [0.15]
    assert not server.requests
    (tmp_path / "search.json").write_text(json.dumps(server.items))
    assert middle(search(tmp_path, server, catalogue="search.json")) == [0.15]


def test_a_collection_is_read_if_it_lists_its_items(tmp_path, server):
    add_item(server, "only", "2022-03-01")
    items = [pystac.Item.from_dict(server.items[0])]
    collection = pystac.Collection("own", "own", pystac.Extent.from_items(items))
    collection.save_object(dest_href=str(tmp_path / "of-an-api.json"))
    with pytest.raises(InputError, match=r"lists no items.*'own' as `collection`"):
        search(tmp_path, server, catalogue="of-an-api.json")
    collection.add_items(items)
    collection.normalize_and_save(str(tmp_path / "stac"), pystac.CatalogType.SELF_CONTAINED)
    assert middle(search(tmp_path, server, catalogue="stac/collection.json")) == [0.15]


def test_the_address_of_a_search_is_read_past_its_first_page(tmp_path, server):
    for page in 0, 1:
        add_item(server, f"s{page}", f"2022-03-1{page}")
        links = [] if page else [{"rel": "next", "href": f"{server.url}/files/1.json"}]
        content = {"type": "FeatureCollection", "features": server.items[page:], "links": links}
        (server.folder / f"{page}.json").write_text(json.dumps(content))
    cube = search(tmp_path, server, catalogue=f"{server.url}/files/0.json")
    assert scenes_in(cube) == [["s0"], ["s1"]]


def test_projection_fields_without_a_crs_give_way_to_the_files(tmp_path, server):
    add_item(server, "only", "2022-03-01", **PLACE | {"proj:epsg": None})
    server.items[0]["stac_extensions"] = [PROJECTION]
    assert middle(search(tmp_path, server)) == [0.15]


def test_an_item_that_gives_only_its_day_keeps_it_west_of_greenwich(tmp_path, server):
    add_item(server, "only", "2022-03-01")
    server.items[0]["properties"]["datetime"] = "2022-03-01"
    assert days(search(tmp_path, server)) == ["2022-03-01"]
    assert server.requests.count("/") == 1


def test_an_offset_is_found_among_the_bands_of_stac_1_1(tmp_path, server):
    add_item(server, "only", "2022-03-01")
    server.items[0]["assets"]["red"] |= {"raster:bands": [], "bands": [{"raster:offset": -0.05}]}
    assert middle(search(tmp_path, server)) == [0.2]


def test_faults_of_a_search_are_named(tmp_path, server):
    add_item(server, "only", "2022-03-01")
    with pytest.raises(InputError, match=r"no usable scene for 2019.*collection 'sentinel-2-l2a'"):
        search(tmp_path, server, period="2019")
    with pytest.raises(InputError, match="has no asset B08 or nir"):
        search(tmp_path, server, bands=["nir"])
    with pytest.raises(InputError, match="Did you mean 'earth-search'"):
        search(tmp_path, server, catalogue="earthsearch")
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(InputError, match=r"the search of \S+other\.json failed"):
        search(tmp_path, server, catalogue="other.json")
    server.items[0]["assets"]["red"]["href"] = str(server.folder / "only/red.tif")
    with pytest.raises(InputError, match="must link to http"):
        search(tmp_path, server)
    server.fault = lambda path, start: 500 if start else None
    with pytest.raises(InputError, match=r"the search of http\S+ failed"):
        search(tmp_path, server)


def real_items(path):
    if path.suffix == ".yaml":
        first_page = YAML(typ="safe").load(path)["interactions"][0]
        return json.loads(first_page["response"]["body"]["string"])["features"]
    content = json.loads(path.read_text())
    return content if isinstance(content, list) else content.get("features", [content])


def serve_real(server, items, values):
    """Rewrite the links, and make files that hold `values` around a point of the first item."""
    point = shapely.geometry.shape(items[0]["geometry"]).representative_point()
    for item in items:
        server.items.append(item)
        for link in item["links"]:
            link["href"] = f"{server.url}/links/{link['rel']}"
        for key, asset in item["assets"].items():
            asset["href"] = f"{server.url}/files/{item['id']}/{key}.tif"
            if key.lower() in values:
                _write_sparse(
                    server.folder / item["id"] / f"{key}.tif",
                    item["properties"] | asset,
                    point,
                    values[key.lower()],
                )
    return {"longitude": point.x, "latitude": point.y, "size_km": 1}


def _write_sparse(path, facts, point, value):
    crs, step = f"EPSG:{facts['proj:epsg']}", Affine(*facts["proj:transform"][:6])
    column, row = ~step @ Transformer.from_crs(4326, crs, always_xy=True).transform(
        point.x, point.y
    )
    shape = dict(zip(["height", "width"], facts["proj:shape"], strict=True))
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = {
        "count": 1,
        "dtype": "uint16",
        "tiled": True,
        "sparse_ok": True,
        "compress": "deflate",
    }
    with rasterio.open(path, "w", crs=crs, transform=step, **shape, **profile) as file:
        if 70 < row < file.height - 70 and 70 < column < file.width - 70:
            window = (int(row) - 70, int(row) + 70), (int(column) - 70, int(column) + 70)
            file.write(np.full((140, 140), value, np.uint16), 1, window=window)


SENTINEL_VALUES = {
    "red": 2500,
    "b04": 2500,
    "nir": 4000,
    "b08": 4000,
    "nir08": 9,
    "b8a": 9,
    "scl": 4,
}


@pytest.mark.parametrize(
    ("file", "offset"),
    [
        ("earth-search/item-collection.json", -0.1),
        ("earth-search/S2A_28QCH_20200714_0_L2A.json", 0),
        ("earth-search/test_multiple_collections.yaml", 0),
        ("planetary-computer/sentinel-2-l2a-pc.json", -0.1),
        ("planetary-computer/search-page-1.json", -0.1),
        ("planetary-computer/search-page-2.json", -0.1),
        ("planetary-computer/site2-2020_jun_jul-35MNM.geojson", 0),
        ("planetary-computer/S2B_MSIL2A_20190629T212529_R043_T06VVN_20201006T080531.json", 0),
    ],
)
def test_real_sentinel_items(real_data, tmp_path, server, file, offset):
    items = [i for i in real_items(real_data / "stac-items" / file) if i["id"].startswith("S2")]
    area = serve_real(server, items, SENTINEL_VALUES)
    place = {"url": server.url, "collection": items[0]["collection"]}
    data = settings(server, "2015/2026", "all", catalogue=place, bands=["red", "nir"])
    cube = cube_of(tmp_path, None, {"area": area}, **data)
    assert items[0]["id"] in scenes_in(cube)[0]
    assert not [path for path in server.requests if path.startswith("/links")]
    np.testing.assert_allclose(cube.red, np.full((1, 100, 100), 0.25 + offset))
    np.testing.assert_allclose(cube.nir, 0.4 + offset)


@pytest.mark.parametrize(
    ("file", "day", "platform"),
    [
        ("earth-search/test_multiple_collections.yaml", "2023-10-08", "landsat-8"),
        ("planetary-computer/landsat-c2-l2-pc.json", "2024-04-18", "landsat-9"),
        ("usgs/LC08_L2SP_028030_20200114_20200824_02_T1_SR.json", "2020-01-14", "landsat-8"),
        ("usgs/LE07_L2SP_044033_20210329_20210424_02_T1_SR.json", "2021-03-29", "landsat-7"),
    ],
)
def test_real_landsat_items(real_data, tmp_path, server, file, day, platform):
    items = [i for i in real_items(real_data / "stac-items" / file) if i["id"].startswith("L")]
    area = serve_real(server, items, {"red": 9000, "nir08": 20000, "qa_pixel": CLEAR})
    place = {"url": server.url, "collection": items[0]["collection"]}
    data = settings(
        server, "2015/2026", sensor="landsat-c2-l2", catalogue=place, bands=["red", "nir"]
    )
    cube = cube_of(tmp_path, None, {"area": area}, **data)
    assert (days(cube), json.loads(cube.attrs["sources"])[0][0]["platform"]) == ([day], platform)
    np.testing.assert_allclose(cube.nir, np.full((1, 33, 33), reflectance(20000)))


def test_a_requester_pays_bucket_needs_consent(real_data, tmp_path, server):
    _, item = real_items(real_data / "stac-items/earth-search/test_multiple_collections.yaml")
    for asset in item["assets"].values():
        asset["href"] = asset["href"].replace("usgs-landsat", "no-such-bucket")
    server.items.append(item | {"links": []})
    site = {"name": "a", "area": {"longitude": -104.2, "latitude": 40.3, "size_km": 30}}
    pipeline = write_pipeline(tmp_path, [site], **settings(server, "2023", sensor="landsat-c2-l2"))
    (entry,) = dossel.list_inputs(pipeline, progress=False)
    assert (entry.requester_pays, entry.bytes) == (True, pytest.approx(4e6, 0.01))
    with pytest.raises(InputError, match=r"set data\.catalogue\.requester_pays"):
        dossel.build_cubes(pipeline, tmp_path / "out", progress=False)


def test_monitoring_takes_each_new_scene_to_the_registered_champion(tmp_path, server, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sites = write_change_sites(tmp_path / "training", {"a": "train", "b": "val"})
    training = write_pipeline(tmp_path / "training", sites, scale=0.0001)
    dossel.run(training, overrides={"model.inputs": "red", "train.epochs": 4}, progress=False)
    data = settings(server, "2022/2030", "month")
    data["composite"]["skip_empty"] = True
    pipeline = write_pipeline(tmp_path, [{"name": "a", "area": AREA}], sections={}, **data)

    burnt, found = np.full((SIDE, SIDE), 1900), []
    burnt[100:140, 200:250] = 1500
    for month, red in enumerate([1900, burnt, burnt], start=1):
        add_item(server, f"scene{month}", f"2022-0{month}-10", red)
        found.append(dict(dossel.monitor(pipeline, progress=False).statuses))
    assert found == [{}, {"detected": 1}, {"confirmed": 1}]
