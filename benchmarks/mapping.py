"""A Landsat-size pair to stitched COGs with the same weights: Dossel, and torchgeo's grid."""

import shutil
from functools import partial
from itertools import product

import numpy as np
import rasterio
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import GriddedPatchSampler

import dossel
from benchmarks import scenes
from benchmarks.timing import apart, compared, in_turns, seconds
from dossel.config.schema import Map
from dossel.cube.grid import Box
from dossel.cube.store.record import load_cube
from dossel.inference.loading import LazyNetwork
from dossel.inference.tiles import tile_groups
from dossel.models.folder import load_card, load_network
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.training.device import Device, choose_device, repeatable
from dossel.training.inputs import as_inputs, levelled
from dossel.workflows.site_models.sites import survey_samples

SIDE, _SMALL_SIDE = 7700, 1568
_TILING = Map()
_MODELS = {
    "map": {"name": "resunet", "differences": False},
    "map-default": {"name": "slimunet", "members": 1},
}


@torch.inference_mode()
def _peer(model, scaling, folder, device, workers, batch):
    """Overlaps are averaged in scene-sized arrays. It borrows Dossel's scaling, which is quick."""
    network, layout = load_network(model), torch.contiguous_format
    if device is None:
        device = Device(torch.device("cpu"), bf16=False)
    else:
        network, layout = device.adopt(network), torch.channels_last
    before, after = (RasterDataset(folder / f"{date}.tif") for date in scenes.DATES)
    dataset, tile = before & after, _TILING.tile
    sampler = GriddedPatchSampler(dataset, size=tile, stride=tile - _TILING.overlap)
    loader = DataLoader(
        dataset, batch, sampler=sampler, num_workers=workers, collate_fn=stack_samples
    )
    with rasterio.open(folder / "after.tif") as file:
        place = {key: file.profile[key] for key in ("crs", "transform", "height", "width")}
    sums = torch.zeros(2, place["height"] + 2 * tile, place["width"] + 2 * tile)
    for samples in loader:
        pixels = samples["image"].unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2)
        inputs = as_inputs(levelled(pixels, scaling), pixels[:, 0] > 0)
        with device.autocast():
            logits = network(inputs.contiguous(memory_format=layout))
        for shares, corner in zip(logits.float().softmax(1), samples["transform"], strict=True):
            at = ~scenes.TRANSFORM @ (corner[2].item(), corner[5].item())
            left, top = (round(edge) + tile for edge in at)
            sums[:, top : top + tile, left : left + tile] += shares
    sums = sums[:, tile:-tile, tile:-tile]
    layers = {"map": (sums[1:] > sums[:1]), "percent": (100 * sums / sums.sum(0)).round()}
    options = {"driver": "COG", "compress": "deflate", "level": 1, "num_threads": "all_cpus"}
    for name, resampling in ("map", "mode"), ("percent", "average"):
        own = {"count": len(layers[name]), "dtype": "uint8", "resampling": resampling}
        with rasterio.open(folder / f"peer-{name}.tif", "w", **options, **place, **own) as file:
            file.write(layers[name].byte().numpy())


def _own(model, folder):
    shutil.rmtree(folder / "out", ignore_errors=True)
    unlabelled = scenes.pipeline(folder), folder / "out"
    dossel.predict(model, *unlabelled, overrides={"data.sites.0.labels": None}, progress=False)


def _bare(model):
    """The forward pass on as many tiles, which are in memory and scaled already."""
    lazy, channels = LazyNetwork(load_network(model)), load_card(model).architecture.channels
    groups = tile_groups(Box(0, 0, SIDE, SIDE), _TILING.tile, _TILING.overlap)
    shapes = [tile.shape for group in groups for tile in group.tiles]
    inputs = {shape: torch.randn(1, *shape, channels).movedim(-1, 1) for shape in set(shapes)}

    def forward(shape):
        network, device = lazy.ready()
        with torch.no_grad(), device.autocast():
            network(inputs[shape])

    with repeatable(threads=1):
        list(Threads()(forward, shapes))


def _scaling(model, folder):
    cube = load_cube(folder / "out/cubes/scene.zarr")
    (survey,) = survey_samples([cube], scenes.BANDS, Progress(show=False))
    return torch.from_numpy(load_card(model).normalisation.scaling(survey.sample, survey.bands))[
        None
    ]


def _agreement(folder):
    with (
        rasterio.open(folder / "peer-map.tif") as theirs,
        rasterio.open(folder / "out/maps/scene.tif") as ours,
    ):
        assert ours.transform == theirs.transform
        mapped = ours.read(1)
        assert 0.05 < mapped.mean() < 0.2  # a tenth of the scene is cleared
        return float(np.mean(mapped == theirs.read(1)))


def _measure(settings, small, large, repeats):
    training = scenes.pipeline(small, epochs=1, windows_per_epoch=1024, window=64)
    model = dossel.run(training, small / "run", overrides={"model": settings}, progress=False).model
    _own(model, small)
    peer, device = partial(_peer, model, _scaling(model, small)), choose_device(False)
    with apart() as call:
        probe = partial(call, peer, small, None)
        probe(0, 1)  # both sides have now imported and compiled what they need
        tried = {how: seconds(probe, *how) for how in product([0, 1], [1, 4])}
        best = min(tried, key=tried.get)
        sides = {
            "own": partial(_own, model, large),
            "matched": partial(peer, large, device, *best),
            "peer": partial(call, peer, large, None, *best),
            "limit": partial(_bare, model),
        }
        figures = compared(*in_turns(sides, repeats))
    agreement = _agreement(large)
    assert agreement > 0.995, agreement
    return figures | {
        "same_pixels": round(agreement, 5),
        "peer": "torchgeo, {} workers, batches of {}".format(*best),
        "network": f"{settings['name']} on {device}",
    }


def measure(folder, options):
    small, large = folder / "small", folder / "large"
    scenes.write_scenes(small, _SMALL_SIDE)
    scenes.write_scenes(large, SIDE)
    return {
        name: _measure(settings, small, large, options.repeats)
        for name, settings in _MODELS.items()
        if name in options.names
    }
