"""From files to the validation macro F1 at which torchgeo's segmentation task ends.

Each side's clock stops when it first reaches that score. Dossel has its default settings.
The peer gets stacked, uncompressed files and their statistics, made before its clock starts.
"""

import logging
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from unittest.mock import patch

import kornia.augmentation as augmentation
import lightning
import numpy as np
import rasterio
import torch
from torch.utils.data import DataLoader
from torchgeo.datasets import RasterDataset, stack_samples
from torchgeo.samplers import GriddedPatchSampler, RandomPatchSampler
from torchgeo.tasks import SemanticSegmentation

import dossel
from benchmarks import cases
from benchmarks.timing import apart, seconds
from dossel.cube.store.record import load_cube
from dossel.evaluation.metrics import macro_f1
from dossel.tracking.run import TrackedRun
from dossel.training.device import choose_device

EPOCHS, BATCH = 6, 16
_IGNORED = 2
_XINGU = dict.fromkeys(["x01", "x02", "x03", "x07"], "train") | {"x06": "val"}
# The peer's window, steps in an epoch and loss. The first two are about what Dossel takes.
_CASES = {
    "xingu": (cases.xingu(_XINGU), 128, 20, "ce"),
    "ndvi": (cases.ndvi({2015: "train", 2016: "val"}), 64, 17, "dice"),
}


class Mask(RasterDataset):
    is_image = False


def _stack_for_peer(pipeline, folder):
    """Scaled by the training sites' mean and deviation. Masks hold 0 where there is no label."""
    sites, training = [], []
    cubes = dossel.build_cubes(pipeline, folder / "cubes", progress=False)
    for site, cube in zip(pipeline["data"]["sites"], map(load_cube, cubes), strict=True):
        box = cube.grid.box
        pixels = cube.read_pixels(box, cube.bands, np.float32).reshape(-1, *box.shape)
        sites.append((site, cube, pixels, cube.read_valid(box)))
        training += [pixels[:, cube.read_valid(box)]] * (site["split"] == "train")
    known = np.concatenate(training, axis=1)[..., None]
    for site, cube, pixels, valid in sites:
        labels = cube.read_labels(cube.grid.box)
        scaled = (pixels - known.mean(axis=1, keepdims=True)) / known.std(axis=1, keepdims=True)
        layers = {"images": np.where(valid, scaled, 0)}
        layers["masks"] = np.where(valid & (labels < _IGNORED), labels + 1, 0)[None].astype("u1")
        for kind, layer in layers.items():
            path = folder / site["split"] / kind / f"{site['name']}.tif"
            path.parent.mkdir(parents=True, exist_ok=True)
            grid = {"crs": cube.grid.crs, "transform": cube.grid.transform, "tiled": True}
            size = layer.shape[2], layer.shape[1], len(layer)
            with rasterio.open(path, "w", "GTiff", *size, dtype=layer.dtype, **grid) as file:
                file.write(layer)
    return len(known), int((layers["masks"] > 0).sum())


class Task(SemanticSegmentation):
    """Adds flips, and keeps the time and the confusion matrix of each validation."""

    def setup(self, stage):
        flips = augmentation.RandomHorizontalFlip(), augmentation.RandomVerticalFlip()
        self.flips = augmentation.AugmentationSequential(*flips, data_keys=None, keepdim=True)
        self.counts, self.validations = np.zeros((3, 2), int), []

    def on_after_batch_transfer(self, batch, dataloader_idx):
        batch = {"image": batch["image"], "mask": (batch["mask"] - 1) % 3}
        return self.flips(batch) if self.training else batch

    def validation_step(self, batch, batch_idx):
        logits = self(batch["image"])
        self.log("val_loss", self.criterion(logits, batch["mask"]), batch_size=len(logits))
        pairs = batch["mask"] * 2 + (logits[:, 1] > logits[:, 0])
        self.counts += pairs.flatten().bincount(minlength=6).view(3, 2).numpy()

    def on_validation_epoch_end(self):
        self.validations.append((time.perf_counter(), self.counts[:2].copy()))
        self.counts[:] = 0


def _peer(folder, channels, recipe, workers, seed, matched=False, epochs=EPOCHS):
    """The seconds and the confusion matrix after each epoch."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    started, (window, steps, loss) = time.perf_counter(), recipe
    lightning.seed_everything(seed, verbose=False)
    training, validation = (
        RasterDataset(folder / split / "images") & Mask(folder / split / "masks")
        for split in ("train", "val")
    )
    loader = partial(DataLoader, batch_size=BATCH, num_workers=workers, collate_fn=stack_samples)
    drawn = RandomPatchSampler(training, size=window, length=steps * BATCH, generator=seed)
    task = Task(
        "unet", "tu-resnet18", True, channels, num_classes=2, loss=loss, ignore_index=_IGNORED
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        precision="bf16-mixed" if matched and choose_device(False).bf16 else 32,
        max_epochs=epochs,
        num_sanity_val_steps=0,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    trainer.fit(
        task.to(memory_format=torch.channels_last) if matched else task,
        loader(training, sampler=drawn),
        loader(validation, sampler=GriddedPatchSampler(validation, size=window)),
    )
    return [(moment - started, counts) for moment, counts in task.validations]


class _ReachedError(Exception):
    pass


def _own(pipeline, seed, target):
    """The whole of `dossel.run`, ended at the first epoch that reaches the target."""
    started, curve = time.perf_counter(), []

    def listen(run, number, curves, again):
        curve.append((time.perf_counter() - started, curves["val_macro_f1"]))
        if curve[-1][1] >= target:
            raise _ReachedError

    with (
        tempfile.TemporaryDirectory() as out,
        patch.object(TrackedRun, "log_epoch", listen),
        suppress(_ReachedError),
    ):
        dossel.run(pipeline, out, overrides={"train.seed": seed}, progress=False)
    return curve


def _measure(pipeline, recipe, folder, repeats, call):
    channels, labelled = _stack_for_peer(pipeline, folder)
    _own(pipeline, 0, 0)  # both sides import before the clock starts
    probe = partial(call, _peer, folder, channels, (recipe[0], 2, recipe[2]), seed=0, epochs=1)
    probe(0)
    workers = min([0, 1], key=partial(seconds, probe))
    peer, pairs = partial(_peer, folder, channels, recipe, workers), []
    for seed in range(repeats):
        theirs = call(peer, seed)
        assert abs(theirs[-1][1].sum() / labelled - 1) < 0.01  # it is scored on the same pixels
        target = macro_f1(theirs[-1][1])
        ours = _own(pipeline, seed, target)
        pairs.append({"target": target, "reached": ours[-1][1], "epochs": len(ours)})
        pairs[-1] |= {"seconds": ours[-1][0]}
        pairs[-1] |= {"peer_seconds": _reaching(theirs, target), "peer_whole_run": theirs[-1][0]}
        print(pairs[-1], file=sys.stderr)
    matched = peer(0, matched=True)

    def ratio(peer_seconds):
        """A run that never reaches the target counts as zero."""
        ratios = (peer_seconds(p) / p["seconds"] * (p["reached"] >= p["target"]) for p in pairs)
        return round(statistics.median(ratios), 2)

    return {
        "ratio": ratio(lambda pair: pair["peer_seconds"]),
        "ratio_to_peers_whole_run": ratio(lambda pair: pair["peer_whole_run"]),
        "ratio_to_matched_peer": ratio(lambda pair: _reaching(matched, pair["target"])),
        "matched_peer": {"seconds": round(matched[-1][0], 1), "f1": macro_f1(matched[-1][1])},
        "peer": f"torchgeo's U-Net on a pretrained ResNet18, {workers} workers",
        "runs": [{key: round(value, 3) for key, value in pair.items()} for pair in pairs],
    }


def _reaching(curve, target):
    """When the peer first scores the target; or its whole time, if it never does."""
    return next((taken for taken, counts in curve if macro_f1(counts) >= target), curve[-1][0])


def measure(folder, options):
    with apart() as call:
        figures = {
            name: _measure(pipeline, recipe, folder / name, options.repeats, call)
            for name, (pipeline, *recipe) in _CASES.items()
        }
    return {"time-to-accuracy": {"ratio": min(one["ratio"] for one in figures.values()), **figures}}
