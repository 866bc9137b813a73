"""Chip models on real data, by cross-validation. The data is read in place.

Usage: make accuracy-chips ARGS="[recipe] [splits] [memory]"
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.metrics import f1_score, fbeta_score
from sklearn.model_selection import KFold
from torch.nn import functional

import dossel
from benchmarks.cases import DATA

FOLDS = 5
PLACES = {"latitude": "latitude", "longitude": "longitude"}


def planet():
    folder = DATA / "planet-amazon-sample"
    table = pd.read_csv(folder / "labels.csv").rename(columns={"tags": "label"})
    return table.assign(path=[folder / f"train/{name}.jpg" for name in table["image_name"]])


def forestnet():
    folder = DATA / "forestnet-sample"
    table = pd.read_csv(folder / "train.csv", dtype={"label": str})
    table["path"] = [folder / path for path in table["example_path"]]
    return table[[path.exists() for path in table["path"]]].reset_index(drop=True)


def _run(table, folder, task, data, **sections):
    table.to_csv(folder / "table.csv", index=False)
    data = {"table": folder / "table.csv", "label": "label", **data}
    pipeline = {"name": "chips", "task": task, "data": data, **sections}
    return dossel.run(pipeline, folder / "out", progress=False)


def _plain_resnet(pictures, marks, training, testing, tagging):
    """Fine-tuned as a tutorial would: ImageNet scaling, flips, AdamW on one cycle."""
    torch.manual_seed(0)
    network = timm.create_model("resnet18", pretrained=True, num_classes=marks.shape[1])
    epochs, targets = 6 if tagging else 10, torch.tensor(marks).float()
    batches = [
        b for _ in range(epochs) for b in torch.randperm(len(training)).split(32) if len(b) > 1
    ]
    optimiser = torch.optim.AdamW(network.parameters())
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, len(batches))
    loss = functional.binary_cross_entropy_with_logits if tagging else functional.cross_entropy
    for batch in batches:
        rows, flips = training[batch], [axis for axis in (2, 3) if torch.rand(()) < 0.5]
        optimiser.zero_grad()
        loss(network(pictures[rows].flip(flips)), targets[rows]).backward()
        optimiser.step()
        cycle.step()
    with torch.no_grad():
        logits = network.eval()(pictures[testing])
    return (logits.sigmoid() > 0.2 if tagging else logits == logits.amax(1, keepdim=True)).numpy()


def recipe(folder):
    """The default and a plain ResNet18 on the same folds."""
    for name, table, task in (
        ("Planet", planet(), "tagging"),
        ("ForestNet", forestnet(), "classification"),
    ):
        tagging, dummies = task == "tagging", table["label"].str.get_dummies(" ")
        marks, seconds = dummies.to_numpy(bool), []
        small = np.stack(
            [Image.open(path).convert("RGB").resize((128, 128)) for path in table["path"]]
        )
        scaled = (small / 255 - timm.data.IMAGENET_DEFAULT_MEAN) / timm.data.IMAGENET_DEFAULT_STD
        pictures = torch.from_numpy(scaled).float().movedim(-1, 1).contiguous()
        ours, plain = np.zeros((2, *marks.shape), bool)
        for training, testing in KFold(FOLDS, shuffle=True, random_state=1).split(table):
            split = np.where(table.index.isin(testing), "test", "train")
            data = {"image": "{path}", "split": "split"} | ({} if tagging else PLACES)
            started = time.perf_counter()
            results = _run(table.assign(split=split), folder, task, data)
            seconds.append(time.perf_counter() - started)
            predicted = pd.read_csv(results.predictions, dtype=str)["predicted"].str.get_dummies(
                " "
            )
            ours[testing] = predicted.reindex(columns=dummies.columns, fill_value=0)
            plain[testing] = _plain_resnet(pictures, marks, training, testing, tagging)
        default, peer = (
            fbeta_score(marks, found, beta=2, average="samples")
            if tagging
            else f1_score(marks, found, average="macro")
            for found in (ours, plain)
        )
        print(
            f"{name}: default {default:.3f} (longest run {max(seconds):.0f} s), "
            f"plain ResNet18 {peer:.3f}; "
            f"{(default - peer) / (1 - peer):.0%} of its error removed",
            flush=True,
        )


def splits(folder):
    """What a random split overstates, for baselines that have only coordinates."""
    geowiki = pd.read_csv(next((DATA / "geowiki-drivers-controls").glob("**/*.csv")))
    names = {"answer": "label", "x": "longitude", "y": "latitude"}
    tables = {
        "Cam-ForestNet": pd.read_csv(DATA / "cam-forestnet-labels/detailed/all.csv"),
        "Geo-Wiki": geowiki[geowiki["step"] == "step1"].rename(columns=names),
    }
    for name, table in tables.items():
        for model in "forest", "logistic":
            cells = []
            for km in 0, 10:
                data = PLACES | {"holdout": {"distance_km": km}}
                results = _run(
                    table, folder, "classification", data, model={"name": model, "inputs": "globe"}
                )
                cells.append(
                    "{accuracy:.2f} / {macro_f1:.2f}".format(**results.metrics["test"]["overall"])
                )
            print(f"| {name} | `{model}` | {' | '.join(cells)} |", flush=True)


def _peak_megabytes(folder, count):
    table = planet().sample(count, replace=True, random_state=0)
    settings = {
        "model": {"name": "test_resnet", "pretrained": False},
        "train": {"epochs": 1, "window": 128},
    }
    started = time.perf_counter()
    _run(table, folder, "tagging", {"image": "{path}"}, **settings)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, time.perf_counter() - started


def memory(folder):
    """The Planet sample, repeated. The network is tiny, so that it hides no growth."""
    for count in 4048, 40_479:
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            megabytes, seconds = fresh.submit(_peak_megabytes, folder, count).result()
        print(f"{count:,} chips: peak {megabytes:,.0f} MB, {seconds:.0f} s", flush=True)


def main():
    parts = {part.__name__: part for part in (recipe, splits, memory)}
    parser = argparse.ArgumentParser(prog="accuracy-chips")
    parser.add_argument("parts", nargs="*", choices=list(parts), help="default: all")
    for name in parser.parse_args().parts or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
