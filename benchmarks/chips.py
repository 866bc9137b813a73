"""Three epochs of ResNet18 at 128 px from Planet's JPEGs: Dossel, and timm with a DataLoader."""

import math
from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.metrics import fbeta_score
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision.transforms import v2

import dossel
from benchmarks.chip_accuracy import planet
from benchmarks.stages import one_process, trained
from benchmarks.timing import apart, compared, in_turns, seconds
from dossel.evaluation.tags import USUAL_THRESHOLD
from dossel.parallel import usable_cores
from dossel.training.device import Device, choose_device

SIDE, BATCH, EPOCHS, LR = 128, 32, 3, 0.001
_PLAIN = Device(torch.device("cpu"), bf16=False), torch.contiguous_format


class Pictures(Dataset):
    def __init__(self, table, marks, *flips):
        self.paths, self.marks = list(table["path"]), torch.tensor(marks[table.index]).float()
        scaling = v2.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
        as_floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
        self.transform = v2.Compose([v2.Resize(SIDE), *flips, *as_floats, scaling])

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        return self.transform(Image.open(self.paths[row]).convert("RGB")), self.marks[row]


def _fit(training, validation, tags, device, layout, epochs=EPOCHS):
    """Returns the validation chips' last logits."""
    network = timm.create_model("resnet18", pretrained=True, num_classes=tags)
    network.to(memory_format=layout)
    optimiser = torch.optim.AdamW(network.parameters(), LR, fused=True)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, LR, epochs * len(training))

    def forward(images):
        with device.autocast():
            return network(images.contiguous(memory_format=layout)).float()

    for _ in range(epochs):
        network.train()
        for images, marks in training:
            optimiser.zero_grad()
            functional.binary_cross_entropy_with_logits(forward(images), marks).backward()
            optimiser.step()
            cycle.step()
        network.eval()
        with torch.inference_mode():
            logits = [forward(images) for images, _ in validation]
    return torch.cat(logits)


def _peer(table, marks, how, workers, epochs=EPOCHS):
    torch.manual_seed(0)
    flips = v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()
    training = Pictures(table[table["split"] == "train"], marks, *flips)
    validation = Pictures(table[table["split"] == "val"], marks)
    loader = partial(
        DataLoader, batch_size=BATCH, num_workers=workers, persistent_workers=workers > 0
    )
    logits = _fit(loader(training, shuffle=True), loader(validation), marks.shape[1], *how, epochs)
    tagged = logits.sigmoid() > USUAL_THRESHOLD
    return fbeta_score(validation.marks, tagged, beta=2, average="samples")


def _bare(table, tags, how):
    """The same steps and validation passes, on one batch that is in memory and scaled already."""
    batch = torch.randn(BATCH, SIDE, SIDE, 3).movedim(-1, 1), torch.zeros(BATCH, tags)
    counts = (math.ceil((table["split"] == split).sum() / BATCH) for split in ("train", "val"))
    _fit(*([batch] * count for count in counts), tags, *how)


def _own(pipeline, scores):
    with one_process() as place:
        trained(pipeline, place, lambda epoch: scores.update(own=epoch.val_score))


def measure(folder, options):
    table, scores = planet(), {}
    table["split"] = np.where(table.index % 5, "train", "val")
    table.to_csv(folder / "table.csv", index=False)
    marks = table["label"].str.get_dummies(" ").to_numpy()
    data = {"table": folder / "table.csv", "image": "{path}", "label": "label", "split": "split"}
    train = {"epochs": EPOCHS, "window": SIDE, "batch": BATCH, "lr": LR}
    train |= {"augment": "flip", "normalise": "imagenet"}  # as the peer has them
    pipeline = dossel.load_pipeline(
        {"name": "chips", "task": "tagging", "data": data}
        | {"model": {"name": "resnet18"}, "train": train}
    )
    matched = choose_device(False), torch.channels_last
    _own(dossel.load_pipeline(pipeline, {"train.epochs": 1}), {})  # imports what it needs
    with apart() as call:
        probe = partial(call, _peer, table[:200], marks, _PLAIN, epochs=1)
        probe(0)
        tried = {workers: seconds(probe, workers) for workers in range(usable_cores() + 1)[:5]}
        peer, best = partial(_peer, table, marks), min(tried, key=tried.get)
        sides = {
            "own": partial(_own, pipeline, scores),
            "peer": lambda: scores.update(peer=call(peer, _PLAIN, best)),
            "matched": partial(peer, matched, best),
            "limit": partial(_bare, table, marks.shape[1], matched),
        }
        figures = compared(*in_turns(sides, options.repeats))
    assert scores["own"] > scores["peer"] - 0.02, scores
    figures["validation_f2"] = {side: round(score, 3) for side, score in scores.items()}
    return {"chips": figures | {"peer": f"timm, {best} workers", "device": str(matched[0])}}
