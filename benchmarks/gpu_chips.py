"""Chip models on one GPU: Dossel's job, and a plain loop over the same network."""

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

import dossel
from benchmarks.stages import one_process, trained
from dossel.models.chips.inputs import ChipInputs
from dossel.models.chips.registry import ChipArchitecture

BATCH, CLASSES, FEATURES = 32, 5, 8
DATES = {"cnn": 1, "lrcn": 4, "fusionnet": 1}
"""All three are on ResNet18."""


def write_chips(folder, count, side):
    """Simulated JPEGs, and their table."""
    rng, numbers = np.random.default_rng(0), np.arange(count)
    for number in numbers:
        for date in range(max(DATES.values())):
            pixels = rng.integers(0, 60, (side, side, 3), np.uint8) + np.uint8(
                40 * (number % CLASSES)
            )
            Image.fromarray(pixels).save(folder / f"{number}_{date}.jpg")
    table = pd.DataFrame(rng.normal(size=(count, FEATURES))).add_prefix("feature")
    table = table.assign(chip=numbers, label=numbers % CLASSES)
    table["split"] = np.where(numbers < 2 * CLASSES, "val", "train")
    table.to_csv(folder / "chips.csv", index=False)


def dossel_epochs(folder, name, side, device, epochs):
    images = [str(folder / f"{{chip}}_{date}.jpg") for date in range(DATES[name])]
    data = {"table": folder / "chips.csv", "image": images, "label": "label", "split": "split"}
    data |= {"features": "feature*"} if name == "fusionnet" else {}
    pipeline = {"name": "chips", "task": "classification", "data": data}
    pipeline["model"] = {"name": name, "encoder": "resnet18", "pretrained": False}
    pipeline["train"] = {"epochs": epochs, "batch": BATCH, "window": side, "augment": "flip"}
    history = []
    with one_process(use_gpu=device.is_gpu) as place:
        trained(dossel.load_pipeline(pipeline), place, history.append)
    assert history[-1].loss < history[0].loss / 2  # a replay that learnt nothing would be quick too
    return [epoch.seconds for epoch in history]


class Series(Dataset):
    """Decoded beforehand, as Dossel's chips are."""

    def __init__(self, folder, dates):
        rows = pd.read_csv(folder / "chips.csv").query("split == 'train'")
        self.labels = rows["label"].tolist()
        files = ([folder / f"{chip}_{date}.jpg" for date in range(dates)] for chip in rows["chip"])
        self.frames = torch.from_numpy(np.array([list(map(Image.open, own)) for own in files]))
        features = torch.tensor(rows.filter(like="feature").to_numpy(np.float32))
        self.context = torch.cat([torch.ones(len(rows), dates + 4), features], dim=1)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        flips = [axis for axis in (1, 2) if torch.rand(()) < 0.5]
        return self.frames[row].flip(flips), self.context[row], self.labels[row]


def plain_epoch(folder, name, side, device, workers):
    """A function that trains for an epoch."""
    dates, inputs = DATES[name], ["features"] * (name == "fusionnet")
    plan = ChipArchitecture(name, CLASSES, "resnet18", 3, dates, side, "mean", inputs, 0, FEATURES)
    network = device.adopt(plan.build())
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    how = {"num_workers": workers, "pin_memory": device.is_gpu, "persistent_workers": True}
    loader = DataLoader(Series(folder, dates), BATCH, shuffle=True, drop_last=True, **how)

    def epoch():
        for batch in loader:
            frames, context, labels = (one.to(device.place, non_blocking=True) for one in batch)
            with device.autocast():
                given = ChipInputs.of(frames.movedim(-1, 2) / 255, context, dates, complete=True)
                loss = functional.cross_entropy(network(given), labels)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()

    return epoch
