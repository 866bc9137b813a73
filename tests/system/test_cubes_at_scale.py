"""Building cubes on Ray and on S3, through kills and full disks."""

import subprocess
from datetime import UTC, datetime

import numpy as np
import pystac
import pytest

import dossel
from dossel.cube.bucket_files import bucket_matches
from dossel.cube.store.folders import open_folder
from tests.products import CLEAR, CLOUD, LANDSAT_BANDS, write_landsat
from tests.scenes import pixel_box, write_features, write_pipeline
from tests.stac_server import serving
from tests.system.processes import DOSSEL, started, wait_for
from tests.system.s3 import SECRET, seaweedfs

SHAPE = 300, 6200
LANDSAT = {"sensor": "landsat-c2-l2", "bands": LANDSAT_BANDS}


@pytest.fixture(scope="module")
def monthly(tmp_path_factory):
    """A pipeline of two months with two scenes each, and its cube as threads build it."""
    folder, rng = tmp_path_factory.mktemp("monthly"), np.random.default_rng(0)
    for day in "20200105", "20200121", "20200206", "20200222":
        image, qa = rng.integers(8000, 20000, (3, *SHAPE)), rng.choice([CLEAR, CLOUD], SHAPE)
        write_landsat(folder / "downloads", day, image, qa)
    write_features(folder / "loss.gpkg", [pixel_box(10, 1000, 50, 2000)])
    site = {"name": "São Félix", "images": "downloads", "labels": "loss.gpkg"}
    pipeline = write_pipeline(
        folder, [site], composite={"every": "month", "clearest": 2}, **LANDSAT
    )
    return pipeline, dossel.open_cube(
        dossel.build_cubes(pipeline, folder / "out", progress=False)[0]
    )


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with (
        seaweedfs(tmp_path_factory.mktemp("s3"), "forest") as (environment, client),
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        yield client


def command(*arguments, status=0, **environment):
    with started([*DOSSEL, *arguments], id(arguments), **environment) as process:
        printed = process.communicate(timeout=300)[0]
    assert process.returncode == status, printed
    assert "Traceback" not in printed
    return printed


def shards(client, prefix):
    listed = client.list_objects_v2(Bucket="forest", Prefix=prefix).get("Contents", [])
    return {item["Key"]: item["LastModified"] for item in listed if item["Key"].count("/") > 6}


def test_ray_workers_add_a_date_on_s3_and_leave_the_old_one(monthly, s3):
    (pipeline, expected), place = monthly, "s3://forest/grow/cubes/São Félix.zarr"
    build = "cube", "build", pipeline, "--out", "s3://forest/grow"
    command(*build, "--set", "data.composite.period=2020-01")
    january, before = dossel.open_cube(place), shards(s3, "grow/cubes")
    assert "Reusing 1 of 2 dates" in command(*build, "--workers", 2)
    assert dossel.open_cube(place).identical(expected)
    assert january.equals(expected.isel(time=[0]))
    assert before
    assert before.items() < shards(s3, "grow/cubes").items()
    assert not shards(s3, "grow/.dossel")
    assert "2020-02-01" in command("cube", "info", place)

    command(*build, "--set", "data.bands=[red]")
    assert dossel.open_cube(place).red.equals(expected.red)
    assert not shards(s3, "grow/cubes/São Félix.zarr/nir")


@pytest.mark.parametrize("on_s3", [False, True])
def test_a_killed_build_resumes(monthly, tmp_path, request, on_s3):
    (pipeline, expected), client = monthly, on_s3 and request.getfixturevalue("s3")
    out = "s3://forest/killed" if on_s3 else tmp_path

    def begun():
        if client:
            return any(
                "written/date" in item["Key"]
                for item in client.list_objects_v2(Bucket="forest", Prefix="killed/").get(
                    "Contents", []
                )
            )
        return any(tmp_path.glob(".dossel/cubes/*/.written/date*/*-*[0-9]"))

    with started([*DOSSEL, "cube", "build", pipeline, "--out", out], tmp_path) as process:
        wait_for(begun, every=0.005)
        process.kill()
    with pytest.raises(dossel.InputError, match="not a finished"):
        dossel.open_cube(f"{out}/cubes/São Félix.zarr")
    assert "resuming after" in command("cube", "build", pipeline, "--out", out)
    assert dossel.open_cube(f"{out}/cubes/São Félix.zarr").identical(expected)


def test_faults_of_s3_are_named(monthly, s3):
    build = "cube", "build", monthly[0], "--out"
    assert "Cannot use the bucket absent" in command(*build, "s3://absent/a", status=2)
    printed = command(*build, "s3://forest/a", status=2, AWS_SECRET_ACCESS_KEY=f"not-{SECRET}")
    assert "Cannot use the bucket forest" in printed
    assert SECRET not in printed
    assert "`cube build` write to S3" in command("chips", *build[2:], "s3://forest/a", status=2)


def test_folders_that_a_console_made_are_no_files(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for key in "", "scene/", "scene/bands/", "scene/bands/empty.tif":
        s3.put_object(Bucket="forest", Key=f"Pará 5%/{key}")
    assert open_folder("s3://forest/Pará 5%").sizes() == {"scene/bands/empty.tif": 0}
    (scene,) = bucket_matches("s3://forest/Pará 5%/*", folders=True)
    assert (scene / "bands/empty.tif").is_file()


def test_scenes_are_read_from_a_requester_pays_bucket(monthly, s3, tmp_path):
    product, ground = (
        min(monthly[0].parent.glob("downloads/*")),
        pixel_box(0, 0, *SHAPE, "EPSG:4326"),
    )
    facts = {"platform": "landsat-8", "storage:requester_pays": True}
    moment = datetime(2020, 1, 5, 13, tzinfo=UTC)
    item = pystac.Item("scene", ground.__geo_interface__, list(ground.bounds), moment, facts)
    for key, ending in ("red", "B4"), ("qa_pixel", "PIXEL"):
        s3.upload_file(next(product.glob(f"*{ending}.TIF")), "forest", f"usgs/{key}.TIF")
        item.add_asset(key, pystac.Asset(f"s3://forest/usgs/{key}.TIF"))
    with serving(tmp_path) as server:
        server.items.append(item.to_dict() | {"collection": "landsat-c2-l2"})
        site = {"name": "a", "area": list(ground.bounds), "periods": "2020"}
        data = LANDSAT | {"bands": "red", "catalogue": {"url": server.url, "requester_pays": True}}
        arguments = write_pipeline(tmp_path, [site], **data), "--out", tmp_path / "out"
        command("cube", "build", *arguments)
    assert int(dossel.open_cube(tmp_path / "out/cubes/a.zarr").clear.sum()) == pytest.approx(
        930_000, 0.01
    )


def test_a_full_disk_is_named_and_the_rerun_finishes(monthly, tmp_path):
    if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", tmp_path]):
        pytest.skip("may not mount a small disk")
    try:
        build = "cube", "build", monthly[0], "--out", tmp_path
        assert "No space left on device" in command(*build, status=2)
        assert not (tmp_path / "cubes").exists()
        subprocess.check_call(["mount", "-o", "remount,size=200m", tmp_path])
        assert "resuming after" in command(*build)
        assert dossel.open_cube(tmp_path / "cubes/São Félix.zarr").identical(monthly[1])
    finally:
        subprocess.call(["umount", "--lazy", tmp_path])
