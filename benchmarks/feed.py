"""Random 256 px windows of 14 bands with their labels, in batches of 16: Dossel and its peers."""

import statistics
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
import xarray as xr
import xbatcher
import zarr
from torch.utils.data import DataLoader, Dataset
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import RandomPatchSampler

from benchmarks import scenes
from dossel.distributed.cluster import embedded_ray
from dossel.parallel import usable_cores
from dossel.training.device import choose_device, keep_freed_memory
from dossel.training.feed import WindowFeed
from dossel.training.team import Team
from dossel.workflows.common.fitting import block_readers

SIDE, WINDOW, BATCH = 4096, 256, 16
# Long enough that what either side has read ahead when the clock starts counts for little.
STEPS, WARM_UP_STEPS = 640, 32
PEER_STEPS, PEER_PROBE_STEPS, PEER_WARM_UP_STEPS = 96, 16, 16


class Image(RasterDataset):
    dtype = torch.int16  # half the bytes of torchgeo's default, and wide enough for these scenes


class Mask(RasterDataset):
    is_image = False
    dtype = torch.uint8


def _rate(batches, warm_up, steps):
    assert sum(1 for _ in islice(batches, warm_up)) == warm_up
    started = time.perf_counter()
    windows = sum(len(pixels) for pixels in islice(batches, steps))
    assert windows == steps * BATCH
    return windows / (time.perf_counter() - started)


def _peer_dataset(folder):
    before, after = (Image(folder / f"{date}.tif") for date in scenes.DATES)
    return before & after & Mask(folder / "labels.tif")


def _peer_rate(folder, workers, steps=PEER_STEPS):
    dataset = _peer_dataset(folder)
    length = (PEER_WARM_UP_STEPS + steps) * BATCH
    sampler = RandomPatchSampler(dataset, size=WINDOW, length=length)
    loader = DataLoader(
        dataset, BATCH, sampler=sampler, num_workers=workers, collate_fn=stack_samples
    )
    return _rate((batch["image"] for batch in loader), PEER_WARM_UP_STEPS, steps)


def _xbatcher_rate(cube, workers):
    """From Dossel's own cube, in its stored type, on the zarrs codecs that Dossel uses too."""
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        opened = xr.open_zarr(cube, chunks=None, mask_and_scale=False)[[*scenes.BANDS, "labels"]]
    sizes, overlaps = ({"y": side, "x": side} for side in (WINDOW, WINDOW - 32))
    windows = _Windows(xbatcher.BatchGenerator(opened, {"time": 2, **sizes}, overlaps))
    start = "spawn" if workers else None  # Zarr's threads do not survive a fork
    loader = DataLoader(windows, BATCH, True, num_workers=workers, multiprocessing_context=start)
    return _rate((pixels for pixels, _ in loader), 8, PEER_PROBE_STEPS)


class _Windows(Dataset):
    def __init__(self, generator):
        self.generator = generator

    def __len__(self):
        return len(self.generator)

    def __getitem__(self, number):
        window = self.generator[number]
        pixels = np.concatenate([window[band].to_numpy() for band in scenes.BANDS])
        return pixels.view(np.int16), window["labels"].to_numpy()


def _feed(plan, on_ray=False, cache_bytes=0):
    readers = block_readers(plan, Team(), usable_cores(), on_ray)
    return closing(WindowFeed(plan, range(1), Team(), choose_device(False), readers, cache_bytes))


def _own_rate(plan, **options):
    with _feed(plan, **options) as feed:
        return _rate((batch.pixels for batch in feed.training(0)), WARM_UP_STEPS, STEPS)


def _check_same_windows(plan, folder, on_ray):
    """Each window of Dossel's first batch holds what torchgeo reads at that place."""
    dataset = _peer_dataset(folder)
    with _feed(plan, on_ray) as feed:
        batch = next(feed.training(0))
    for row, pixels, targets in zip(plan.rounds(0)[0], batch.pixels, batch.targets, strict=True):
        top, left = plan.corners(row)[0] + plan.blocks[row.block].box[:2]
        west, north = scenes.TRANSFORM @ (left, top)
        sample = dataset[west : west + 30 * WINDOW, north - 30 * WINDOW : north]
        by_date = pixels.unflatten(0, (-1, 2)).transpose(0, 1).flatten(0, 1)
        assert torch.equal(by_date.int(), sample["image"].int())
        assert torch.equal(targets[targets < 2], sample["mask"][targets < 2])


def measure(folder, options):
    names, repeats = options.names, options.repeats
    keep_freed_memory()  # as in training; the peer's workers are forked, and gain from it too
    for layout in "deflate", "none":
        scenes.write_scenes(folder / layout, SIDE, layout)
    # One more epoch's worth is planned, so that the readers are still busy when the clock stops.
    windows = 2 * STEPS * BATCH
    plan = scenes.study(
        folder / "deflate", window=WINDOW, batch=BATCH, windows_per_epoch=windows
    ).plan
    plan = replace(plan, validation=[])

    counts = sorted({0, usable_cores(), usable_cores() + 1})
    probes = {("none", n): _peer_rate(folder / "none", n, PEER_PROBE_STEPS) for n in counts}
    layout, workers = max(probes, key=probes.get)
    cube = folder / "deflate/out/cubes/scene.zarr"
    xbatcher_rate = max(_xbatcher_rate(cube, workers) for workers in counts[:2])
    rates = {
        name: [] for name in ["peer", "limit", *(n for n in ("feed", "feed-ray") if n in names)]
    }
    for repeat in range(repeats):
        rates["peer"].append(_peer_rate(folder / layout, workers))
        rates["limit"].append(_own_rate(plan, cache_bytes=float("inf")))
        for name in list(rates)[2:]:
            with ExitStack() as stack:
                if on_ray := name == "feed-ray":
                    stack.enter_context(embedded_ray(cpus=1, gpus=0))
                if repeat == 0:
                    _check_same_windows(plan, folder / layout, on_ray)
                rates[name].append(_own_rate(plan, on_ray=on_ray))
        print({name: round(runs[-1]) for name, runs in rates.items()}, file=sys.stderr)

    medians = {name: statistics.median(runs) for name, runs in rates.items()}
    return {
        name: {
            "ratio": round(medians[name] / max(medians["peer"], xbatcher_rate), 2),
            "share_of_limit": round(medians[name] / medians["limit"], 2),
            "windows_per_s": [round(rate) for rate in rates[name]],
            "peer_windows_per_s": [round(rate) for rate in rates["peer"]],
            "xbatcher_windows_per_s": round(xbatcher_rate),
            "limit_windows_per_s": [round(rate) for rate in rates["limit"]],
            "peer": f"torchgeo, {workers} workers, compression {layout}",
            "peer_settings_tried": {f"{c}, {w} workers": round(r) for (c, w), r in probes.items()},
        }
        for name in list(rates)[2:]
    }
