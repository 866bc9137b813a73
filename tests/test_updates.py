"""Cubes that grow, change, or are cut short while they are written."""

import contextlib
import itertools

import numpy as np
import pytest
import xarray as xr

import dossel
from dossel import InputError
from dossel.cube.build import Piece
from dossel.cube.store.folders import DiskFolder
from tests.products import cube_of, days, reflectance, write_landsat
from tests.scenes import build, landscape, utm, write_raster, write_site

MONTHLY = {"composite": {"every": "month"}, "bands": ["red"]}


def stamps(folder):
    return {
        file: (file.stat().st_ino, file.stat().st_mtime_ns) for file in folder.glob("*/c/*/*/*")
    }


def first_pixels(cube):
    return np.rint((cube.red[:, 5, 5].values + 0.2) / 0.0000275).tolist()


def test_new_dates_leave_old_ones_and_their_readers_alone(tmp_path):
    path = tmp_path / "out/cubes/a.zarr"
    write_landsat(tmp_path / "downloads", "20200105", 8000)
    opened, plain = cube_of(tmp_path, **MONTHLY), xr.open_zarr(path)
    before = stamps(path)
    write_landsat(tmp_path / "downloads", "20200206", 9000, transform=utm(500_060))
    grown = cube_of(tmp_path, **MONTHLY)
    assert (days(grown), first_pixels(grown)) == (["2020-01-01", "2020-02-01"], [8000, 9000])
    assert before.items() < stamps(path).items()
    assert first_pixels(opened) == first_pixels(plain) == [8000]

    write_landsat(tmp_path / "downloads", "20200222", 10000)
    assert first_pixels(cube_of(tmp_path, **MONTHLY)) == [8000, 9500]
    assert before.items() < stamps(path).items()
    with pytest.raises(InputError, match="was replaced after it was opened"):
        first_pixels(grown)

    shrunk = cube_of(tmp_path, "downloads/*202001*", **MONTHLY)
    assert (first_pixels(shrunk), stamps(path)) == ([8000], before)


@pytest.mark.parametrize(("day", "new"), [("20200206", [8000, 9000]), ("20200121", [8500])])
def test_a_stop_at_any_step_leaves_a_whole_cube_or_none(tmp_path, monkeypatch, day, new):
    monkeypatch.setattr("dossel.workflows.cubes.draw_cubes", lambda *_: None)
    write_landsat(tmp_path / "old", "20200105", 8000)
    write_landsat(tmp_path / "new", day, 9000)
    path, steps_left, seen = tmp_path / "out/cubes/a.zarr", [-1], []

    def stopping(operation):
        def operate(folder, keys, *others):
            for some in [keys] if isinstance(keys, str) else [[key] for key in keys]:
                if (
                    "written" in str(some)
                    or folder.path == path
                    or "journal" in str(some)
                    or others
                ):
                    steps_left[0] -= 1
                    if steps_left[0] == 0:
                        raise KeyboardInterrupt
                operation(folder, some, *others)

        return operate

    for name in "write", "remove", "move":
        monkeypatch.setattr(DiskFolder, name, stopping(getattr(DiskFolder, name)))
    for steps in itertools.count(1, 2):
        steps_left[0] = -1
        cube_of(tmp_path, "old", **MONTHLY)
        steps_left[0] = steps
        with contextlib.suppress(KeyboardInterrupt):
            cube_of(tmp_path, [["old", "new"]], **MONTHLY)
            break
        if (path / "zarr.json").exists():
            seen.append(first_pixels(dossel.open_cube(path)))
            assert first_pixels(xr.open_zarr(path)) == seen[-1]
        else:
            seen.append(None)
        assert first_pixels(cube_of(tmp_path, [["old", "new"]], **MONTHLY)) == new
    assert [8000] in seen
    assert all(state in ([8000], new, None) for state in seen)
    assert (None in seen) == (len(new) == 1)  # only a replacement takes the cube away for a moment


def test_a_stopped_build_is_absent_and_resumes(tmp_path, monkeypatch):
    image, _ = landscape((2100, 100))
    site, write, written = write_site(tmp_path, "a", image), Piece.write, []

    def write_two(piece):
        if piece.box.top == 2048:
            (tmp_path / "out/.dossel/cubes/a/red/c/0/2").mkdir(parents=True)
            (tmp_path / "out/.dossel/cubes/a/red/c/0/2/0").write_bytes(b"half a shard")
            raise KeyboardInterrupt
        write(piece)

    monkeypatch.setattr(Piece, "write", write_two)
    with pytest.raises(KeyboardInterrupt):
        build(tmp_path, [site])
    assert not (tmp_path / "out/cubes/a.zarr").exists()
    monkeypatch.setattr(Piece, "write", lambda piece: (written.append(piece.box.top), write(piece)))
    (path,) = build(tmp_path, [site])
    assert written == [2048]
    np.testing.assert_array_equal(dossel.open_cube(path).to_dataarray()[:, 0], image)
    assert not list((tmp_path / "out/.dossel/cubes").iterdir())


def test_new_labels_leave_the_imagery_alone(tmp_path):
    image, labels = landscape()
    site = write_site(tmp_path, "a", image, labels)
    before = stamps(build(tmp_path, [site])[0])
    write_raster(tmp_path / site["labels"], 3 - labels)
    (path,) = build(tmp_path, [site])
    np.testing.assert_array_equal(dossel.open_cube(path).labels, 2 - labels)
    assert stamps(path) == before


def test_a_scene_that_is_downloaded_again_is_read_again(tmp_path):
    for value in 8000, 8001:
        write_landsat(tmp_path / "downloads", "20200105", value)
        assert cube_of(tmp_path).red[0, 0, 0].values == reflectance(value)
