"""Training speed on one GPU: python -m benchmarks.gpu [--json FILE] [--rehearse].

An epoch of ResUnet is 3,376 windows of 14 x 200 x 200 in batches of 16. One of a chip model is
3,200 chips of 128 x 128 in batches of 32.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import rasterio
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from benchmarks import gpu_chips, scenes
from dossel.config.schema import Compute
from dossel.cube.store.folders import DiskFolder
from dossel.parallel import usable_cores
from dossel.training.checkpoint import Epoch
from dossel.training.device import choose_device, repeatable
from dossel.training.step import Stepper
from dossel.training.task import Batch
from dossel.training.team import Team
from dossel.workflows.common.fitting import TrainingJob

BATCH, EPOCHS = 16, 6


def dossel_epochs(study, folder, device, compiled, cache_gb):
    """The real job, without validation ground. Checkpoints fall between the epochs' clocks."""
    epochs = []
    checkpoint = DiskFolder(Path(tempfile.mkdtemp(dir=folder)))
    plan, compute = replace(study.plan, validation=[]), Compute(cache_gb=cache_gb, compile=compiled)
    job = TrainingJob(study.recipe, study.task, plan, checkpoint, compute, device.is_gpu, False)
    job(Team(), lambda event: epochs.append(event) if isinstance(event, Epoch) else None)
    assert epochs[-1].loss < epochs[0].loss
    return [epoch.seconds for epoch in epochs]


def bare_epochs(study, device, compiled):
    """The same step on one batch that is already on the GPU."""
    side = study.plan.window
    network = device.adopt(study.recipe.architecture.build())
    step = Stepper(network, study.task, device, Team(), weight_decay=0.01, compiled=compiled)
    block = study.plan.blocks[0].read()
    arrays = block.pixels[:, :side, :side], block.targets[:side, :side], block.scaling
    batch = Batch(*(device.load(np.stack([array] * BATCH)) for array in arrays))
    draws = torch.rand(BATCH, study.task.draws, device=device.place)
    with repeatable(threads=1):
        return _timed(lambda: [step(batch, draws, 1e-3) for _ in range(study.plan.steps)], device)


class Crops(Dataset):
    """Windows from scenes in memory, which spares the plain loop all decoding."""

    def __init__(self, folder, plan):
        self.side, self.count, layers = plan.window, plan.steps * BATCH, []
        for name in *scenes.DATES, "labels":
            with rasterio.open(folder / f"{name}.tif") as file:
                layers.append(torch.from_numpy(file.read().astype(np.int16)))
        self.pixels, self.labels = torch.cat(layers[:2]), layers[2][0].byte()

    def __len__(self):
        return self.count

    def __getitem__(self, _):
        top, left = torch.randint(len(self.labels) - self.side, (2,))
        place = (..., slice(top, top + self.side), slice(left, left + self.side))
        turns = int(torch.randint(4, ()))
        return self.pixels[place].rot90(turns, (1, 2)), self.labels[place].rot90(turns)


def plain_epochs(study, device, crops, workers, memory_format):
    network = study.recipe.architecture.build().to(device.place, memory_format=memory_format)
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, fused=True)
    loader = DataLoader(
        crops, BATCH, num_workers=workers, pin_memory=device.is_gpu, persistent_workers=True
    )

    def epoch():
        for batch in loader:
            pixels, labels = (one.to(device.place, non_blocking=True) for one in batch)
            inputs = (pixels.float() - 10_000) / 3000
            with device.autocast():
                logits = network(inputs.contiguous(memory_format=memory_format))
                loss = functional.cross_entropy(logits, labels.long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return _tuned(epoch, device)


def _tuned(epoch, device):
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return _timed(epoch, device)


def _timed(epoch, device):
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        epoch()
        torch.get_device_module(device.place).synchronize()
        seconds.append(time.perf_counter() - started)
    return seconds


def _later(seconds):
    return round(statistics.median(seconds[1:]), 3)


def resunet(folder, device, loaders):
    side, window, windows = (6144, 200, 3376) if device.is_gpu else (256, 32, 32)
    scenes.write_scenes(folder, side, "none")
    sizes = {"window": window, "batch": BATCH, "windows_per_epoch": windows, "epochs": EPOCHS}
    study = scenes.study(folder, **sizes)
    crops, layouts = Crops(folder, study.plan), (torch.contiguous_format, torch.channels_last)
    plain = min(
        _later(plain_epochs(study, device, crops, *how)) for how in product(loaders, layouts)
    )
    for compiled in (False, True)[: 1 + device.is_gpu]:
        kept, streamed = (
            _later(dossel_epochs(study, folder, device, compiled, cache)) for cache in (None, 0)
        )
        bare = _later(bare_epochs(study, device, compiled))
        seconds = {"on_device_s": kept, "streamed_s": streamed, "bare_s": bare, "plain_s": plain}
        shares = {"ratio": round(plain / kept, 2), "streamed_share": round(bare / streamed, 2)}
        yield "resunet" + ", compiled" * compiled, shares | seconds


def chip_models(folder, device, loaders):
    count, side = (3210, 128) if device.is_gpu else (42, 32)
    gpu_chips.write_chips(folder, count, side)
    for name in gpu_chips.DATES:
        own = _later(gpu_chips.dossel_epochs(folder, name, side, device, EPOCHS))
        epochs = (gpu_chips.plain_epoch(folder, name, side, device, n) for n in loaders)
        plain = min(_later(_tuned(epoch, device)) for epoch in epochs)
        yield name, {"ratio": round(plain / own, 2), "on_device_s": own, "plain_s": plain}


def main():
    parser = argparse.ArgumentParser(prog="benchmarks.gpu")
    parser.add_argument("--json", type=Path)
    parser.add_argument("--rehearse", action="store_true", help="a tiny run on the CPU")
    options = parser.parse_args()
    device = choose_device(not options.rehearse)
    figures = {"device": str(device), "torch": torch.__version__, "cores": usable_cores()}
    for measure in resunet, chip_models:
        with tempfile.TemporaryDirectory() as folder:
            for name, found in measure(Path(folder), device, (4, 8) if device.is_gpu else (1,)):
                figures[name] = found
                print(name, found, file=sys.stderr, flush=True)
    print(json.dumps(figures, indent=2))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
