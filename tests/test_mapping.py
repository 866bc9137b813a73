import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import dossel
from dossel.cube.grid import Box
from dossel.cube.store.record import load_cube
from dossel.inference.loading import LazyNetwork
from dossel.inference.mapper import Mapper, MapRequest, decide
from dossel.inference.tiles import stitch, taper, tile_groups
from dossel.training.device import repeatable
from tests.scenes import build, digests, landscape, write_pipeline, write_site, write_sites


def tiles_of(side, tile, overlap):
    return [
        box for group in tile_groups(Box(0, 0, side, side), tile, overlap) for box in group.tiles
    ]


def test_tiles_reach_the_far_edges():
    assert tiles_of(600, 512, 256) == [
        Box(0, 0, 512, 512),
        Box(0, 256, 512, 344),
        Box(256, 0, 344, 512),
        Box(256, 256, 344, 344),
    ]


@given(st.integers(1, 2600), st.integers(1, 2600), st.integers(200, 1500), st.floats(0, 0.5))
def test_stitching_equals_one_whole_array_and_settles_each_pixel_once(height, width, tile, share):
    site, overlap = Box(0, 0, height, width), int(tile * share)
    whole, parts = np.zeros((1, height, width), np.float32), []
    for number, group in enumerate(tile_groups(site, tile, overlap), start=1):
        parts.append((group, np.full((1, *group.box.shape), number, np.float32)))
        whole[:, *group.box.slices] += number
    stitched = np.zeros_like(whole)
    for box, scores in stitch(parts):
        stitched[:, *box.slices] += scores
    assert whole.all()
    assert np.array_equal(stitched, whole)


def test_tapers_hand_over_smoothly():
    weights = taper(Box(0, 0, 100, 100), overlap=20)[50]
    np.testing.assert_allclose(weights[:20] + weights[-20:], 1, rtol=1e-6)
    assert weights.min() > 0
    assert np.abs(np.diff(weights)).max() < 0.051


def mapped(cube, network, tile, overlap):
    mapper = Mapper(LazyNetwork(network, torch.cuda.is_available(), "fp32"), 2, overlap)
    scaling = np.array([[1500, 2e-6, 1e3, 0, 0]] * 3, np.float32).T.copy()
    groups = tile_groups(cube.grid.box, tile, overlap)
    layers = np.zeros((3, *cube.grid.box.shape), np.uint8)
    with repeatable(threads=1):
        for box, scores in stitch(
            (g, mapper(MapRequest(cube, list(cube.bands), scaling, g))) for g in groups
        ):
            piece = decide(box, scores)
            layers[:, *box.slices] = [piece.classes, *piece.percent]
    return layers


@pytest.fixture(scope="module")
def cornered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cornered")
    image, _ = landscape((1200, 1200))
    image[:, :550, :530] = 0
    return load_cube(build(folder, [write_site(folder, "a", image)])[0]), image[0] == 0


def test_a_per_pixel_model_maps_the_same_tiled_or_whole_and_nodata_stays_nodata(cornered):
    cube, nodata = cornered
    network = torch.nn.Conv2d(3, 2, 1, bias=False)
    network.weight.data = torch.tensor([[0.0, 0, 0], [1, -0.3, 1]])[..., None, None]
    whole, tiled = mapped(cube, network, 2048, 0), mapped(cube, network, 500, 100)
    assert set(np.unique(whole[0])) == {0, 1, 255}
    assert (whole != tiled).mean() < 1e-4  # rounding may tip a value that lies on a boundary
    assert np.abs(whole[1:].astype(int) - tiled[1:]).max() <= 1
    np.testing.assert_array_equal(tiled == 255, [nodata] * 3)


def test_tiles_that_disagree_leave_no_seam(cornered):
    class Moody(torch.nn.Module):
        """Sure of another class on every tile."""

        sign = 1

        def forward(self, inputs):
            self.sign *= -1
            return torch.cat([inputs[:, :1] * 0, inputs[:, :1] * 0 + 10 * self.sign], dim=1)

    percent = mapped(cornered[0], Moody(), 200, 50)[1, 600:].astype(int)
    assert (percent.min(), percent.max()) == (0, 100)
    assert np.abs(np.diff(percent, axis=1)).max() <= 3


def test_peak_memory_stays_level_when_the_scene_grows_fourfold(trained, tmp_path):
    # Arrays only: torch's libraries alone would hide a whole scene.
    program = """
import sys, tracemalloc
from dossel import predict
tracemalloc.start()
predict(*sys.argv[1:], progress=False, overrides={"compute.device": "cpu"})
print(tracemalloc.get_traced_memory()[1])
"""
    peaks = []
    for side in 2200, 4400:
        image, labels = (np.tile(layer, (side // 200,) * 2) for layer in landscape((200, 200)))
        folder = tmp_path / str(side)
        pipeline = write_pipeline(folder, [write_site(folder, "a", image, labels)])
        command = [sys.executable, "-c", program, trained[1].model, pipeline, folder / "out"]
        peaks.append(int(subprocess.check_output(command)))
    assert peaks[1] < 1.3 * peaks[0]


def test_mapping_that_was_cut_short_carries_on_to_the_same_map(trained, tmp_path, monkeypatch):
    sites = write_sites(tmp_path, {"a": "test", "b": "test"}, (3200, 1100))
    pipeline, mapped, call = write_pipeline(tmp_path, sites), [], Mapper.__call__

    def predict(out, stop_at=None):
        def counted(mapper, request):
            if (request.cube.name, request.group.box.top) == stop_at:
                raise KeyboardInterrupt
            mapped.append((request.cube.name, request.group.box.top))
            return call(mapper, request)

        mapped.clear()
        monkeypatch.setattr(Mapper, "__call__", counted)
        return dossel.predict(trained[1].model, pipeline, tmp_path / out, progress=False)

    with pytest.raises(KeyboardInterrupt):
        predict("stopped", ("b", 3072))
    resumed = predict("stopped")
    assert {name for name, _ in mapped} == {"b"}
    assert min(top for _, top in mapped) > 0
    assert resumed.metrics == predict("whole").metrics
    for kind in "maps", "probabilities":
        assert digests(tmp_path / "stopped" / kind) == digests(tmp_path / "whole" / kind)
