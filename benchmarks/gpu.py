"""Training speed on one GPU: python -m benchmarks.gpu [--json FILE].

An epoch is 3,376 windows of 14 x 200 x 200 in batches of 16, on ResUnet.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio
import torch
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from benchmarks import scenes
from dossel.config.schema import Compute
from dossel.cube.store.folders import DiskFolder
from dossel.parallel import usable_cores
from dossel.training.checkpoint import Epoch
from dossel.training.device import choose_device, repeatable
from dossel.training.step import Stepper
from dossel.training.task import Batch
from dossel.training.team import Team
from dossel.workflows.fitting import TrainingJob

WINDOW, BATCH, WINDOWS, EPOCHS = 200, 16, 3376, 6


def dossel_epochs(study, folder, compiled, cache_gb):
    """The real job, without validation ground. Checkpoints fall between the epochs' clocks."""
    epochs = []
    checkpoint = DiskFolder(Path(tempfile.mkdtemp(dir=folder)))
    plan, compute = replace(study.plan, validation=[]), Compute(cache_gb=cache_gb, compile=compiled)
    job = TrainingJob(study.recipe, study.task, plan, checkpoint, compute, True, False)
    job(Team(), lambda event: epochs.append(event) if isinstance(event, Epoch) else None)
    assert epochs[-1].loss < epochs[0].loss / 2
    return [epoch.seconds for epoch in epochs]


def bare_epochs(study, compiled):
    """The same step on one batch that is already on the GPU."""
    device = choose_device(True)
    network = device.adopt(study.recipe.architecture.build())
    step = Stepper(network, study.task, device, Team(), weight_decay=0.01, compiled=compiled)
    block = study.plan.blocks[0].read()
    arrays = block.pixels[:, :WINDOW, :WINDOW], block.targets[:WINDOW, :WINDOW], block.scaling
    batch = Batch(*(device.load(np.stack([array] * BATCH)) for array in arrays))
    draws = torch.rand(BATCH, study.task.draws, device="cuda")
    with repeatable(threads=1):
        return _timed(lambda: [step(batch, draws, 1e-3) for _ in range(WINDOWS // BATCH)])


class Crops(Dataset):
    """Windows from scenes in memory, which spares the plain loop all decoding."""

    def __init__(self, folder):
        layers = []
        for name in *scenes.DATES, "labels":
            with rasterio.open(folder / f"{name}.tif") as file:
                layers.append(torch.from_numpy(file.read().astype(np.int16)))
        self.pixels, self.labels = torch.cat(layers[:2]), layers[2][0].byte()

    def __len__(self):
        return WINDOWS

    def __getitem__(self, _):
        top, left = torch.randint(len(self.labels) - WINDOW, (2,))
        place = (..., slice(top, top + WINDOW), slice(left, left + WINDOW))
        turns = int(torch.randint(4, ()))
        return self.pixels[place].rot90(turns, (1, 2)), self.labels[place].rot90(turns)


def plain_epochs(study, crops, workers, memory_format):
    network = study.recipe.architecture.build().to("cuda", memory_format=memory_format)
    optimiser = torch.optim.AdamW(network.parameters(), 2e-3, fused=True)
    loader = DataLoader(crops, BATCH, num_workers=workers, pin_memory=True, persistent_workers=True)

    def epoch():
        for pixels, labels in loader:
            inputs = (pixels.cuda(non_blocking=True).float() - 10_000) / 3000
            with torch.autocast("cuda", torch.bfloat16):
                logits = network(inputs.contiguous(memory_format=memory_format))
                loss = functional.cross_entropy(logits, labels.cuda(non_blocking=True).long())
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        return _timed(epoch)


def _timed(epoch):
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        epoch()
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - started)
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="benchmarks.gpu")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    figures = {
        "gpu": torch.cuda.get_device_name(),
        "torch": torch.__version__,
        "cores": usable_cores(),
    }

    def record(name, seconds):
        later = statistics.median(seconds[1:])
        figures[name] = {"first_epoch_s": round(seconds[0], 2), "epoch_s": round(later, 3)}
        print(name, figures[name], file=sys.stderr, flush=True)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scenes.write_scenes(folder, 6144, "none")
        study = scenes.study(
            folder, window=WINDOW, batch=BATCH, windows_per_epoch=WINDOWS, epochs=EPOCHS
        )
        crops = Crops(folder)
        for workers in 4, 8:
            record(
                f"plain, {workers} workers",
                plain_epochs(study, crops, workers, torch.contiguous_format),
            )
            record(
                f"plain channels_last, {workers} workers",
                plain_epochs(study, crops, workers, torch.channels_last),
            )
        for compiled in False, True:
            mode = "compiled" if compiled else "graph"
            record(f"{mode}, on the device", dossel_epochs(study, folder, compiled, None))
            record(f"{mode}, streamed", dossel_epochs(study, folder, compiled, 0))
            record(f"{mode}, bare step", bare_epochs(study, compiled))
    print(json.dumps(figures, indent=2))
    if options.json:
        options.json.write_text(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
