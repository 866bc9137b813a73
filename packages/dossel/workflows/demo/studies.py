"""Hands out the published studies' pipelines, with a little simulated data in each one's layout."""

import json
import os
from collections.abc import Iterator, Sequence
from importlib.resources import files
from importlib.resources.abc import Traversable
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from dossel.cube.store.folders import DiskFolder, storage_faults
from dossel.errors import InputError
from dossel.workflows.demo.landscape import (
    NEW_CLEARING,
    OLD_CLEARING,
    Land,
    true_colour,
    write_raster,
)

_YEARLY = "20170715", "20180718", "20190721"
_MONTHLY = "20170715", "20170816", "20170917", "20171019"
_QA_CLEAR, _QA_CLOUD, _QA_FILL = 21824, 22280, 1
_CHIP = 40
# What each driver leaves behind: its colour, and its side in pixels.
_SCARS = [
    ((190, 160, 110), 30),
    ((150, 140, 80), 8),
    ((110, 130, 70), 24),
    ((50, 35, 35), 28),
    ((170, 170, 180), 16),
]


def studies(folder: str | os.PathLike[str]) -> Path:
    """Copy the pipelines and search spaces to `folder`, and simulate data in `folder/simulated`."""
    folder, shipped = Path(folder), dict(_contents(files("dossel_pipelines")))
    for name, content in shipped.items():
        if (folder / name).is_file() and (folder / name).read_bytes() != content:
            raise InputError(
                f"{folder / name} has been edited, and would be lost. Give a new folder."
            )
    with storage_faults("write to", home := DiskFolder(folder)):
        for name, content in shipped.items():
            home.write(name, content)
        simulated = folder / "simulated"
        _write_products(simulated, "yearly", _YEARLY)
        _write_products(simulated, "burnt", _MONTHLY)
        _write_chips(simulated / "data")
    return folder


def _contents(folder: Traversable, prefix: str = "") -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _contents(entry, f"{prefix}{entry.name}/")
        else:
            yield prefix + entry.name, entry.read_bytes()


def _write_products(root: Path, study: str, days: Sequence[str]) -> None:
    """Landsat downloads of two sites, and their entry for `data.sites`."""
    sites = []
    for place, split in enumerate(["train", "test"]):
        land, folder = Land.of(rng := np.random.default_rng(place), place), f"{study}/{split}"
        patches, count = ndimage.label(land.labels == NEW_CLEARING)
        since = np.where(patches > 0, rng.integers(1, len(days), count + 1)[patches], 0)
        for time, day in enumerate(days):
            stored, hidden = land.scene(rng, (since > 0) & (since <= time))
            layers = {f"SR_B{n}": stored[max(n - 2, 0)] for n in range(1, 8)}  # coastal is as blue
            layers["QA_PIXEL"] = np.select(
                [stored[0] == 0, hidden], [_QA_FILL, _QA_CLOUD], _QA_CLEAR
            )
            for ending, layer in layers.items():
                name = f"LC08_L2SP_22506{place}_{day}_20240101_02_T1_{ending}.TIF"
                write_raster(root / folder / name, layer[None].astype(np.uint16), land.transform)
        labels: dict[str, Any] = {"dnbr": 0.1, "background": 0}
        if study == "yearly":
            legend = {1: "forest", 2: 2018, 3: 2019, 4: 2010}
            codes = np.where(land.labels == OLD_CLEARING, 4, since + 1).astype(np.uint8)
            write_raster(root / folder / "prodes.tif", codes[None], land.transform)
            labels = {"prodes": f"{folder}/prodes.tif", "legend": legend}
        sites.append(
            {"name": f"simulated-{split}", "split": split, "images": folder, "labels": labels}
        )
    (root / f"{study}-sites.json").write_text(json.dumps(sites))


def _write_chips(folder: Path) -> None:
    land = Land.of(rng := np.random.default_rng(30), 0)
    stored, hidden = land.scene(rng, land.labels == NEW_CLEARING)
    picture = true_colour(stored)
    tags = {"agriculture": land.labels == OLD_CLEARING, "slash_burn": land.labels == NEW_CLEARING}
    tags |= {"water": land.river, "partly_cloudy": hidden}
    tagged, judged, driven = [], [], []
    for number, (top, left) in enumerate(product(range(80, 560, _CHIP), repeat=2)):
        at = slice(top, top + _CHIP), slice(left, left + _CHIP)
        seen = [name for name, mask in tags.items() if mask[at].mean() > 0.03]
        place = {"latitude": rng.uniform(-12, 0), "longitude": rng.uniform(-70, -50)}
        _save(picture[at], folder / f"planet/train-jpg/train_{number}.jpg")
        tagged.append({"image_name": f"train_{number}", "tags": " ".join(["primary", *seen])})
        seen_by_crowd = _scarred(picture[at], 0, rng) if number % 2 else picture[at]
        _save(seen_by_crowd, folder / f"crowd/{number}.png")
        judged.append({"image": f"{number}.png", "label": number % 2, **place})
        driven.append(_write_event(picture[at], number, folder / "curtis_v5", rng) | place)
    pd.DataFrame(tagged).to_csv(folder / "planet/train_v2.csv", index=False)
    pd.DataFrame(judged).to_csv(folder / "crowd/chips.csv", index=False)
    for split, rows in pd.DataFrame(driven).groupby("split"):
        rows.drop(columns="split").to_csv(folder / f"curtis_v5/{split}_v5.csv", index=False)


def _write_event(
    ground: NDArray[np.uint8], number: int, folder: Path, rng: np.random.Generator
) -> dict[str, Any]:
    driver = number % len(_SCARS)
    split = "train" if number < 96 else "val" if number < 120 else "test"
    _save(_scarred(ground, driver, rng), folder / f"{split}/{number}/rgb/composite.png")
    features = {
        "Fire_Count": rng.poisson([2, 4, 0.3, 12, 0.2][driver]),
        "Goode_Population": rng.lognormal([1, 2.5, 0.5, 0, 5][driver], 0.6),
        "Tree_cover2000_Mean": rng.normal([85, 75, 90, 60, 45][driver], 8),
    }
    event = {"label": driver, "region": number % 3, "loss_area": 4 * _SCARS[driver][1] ** 2}
    return {"split": split, "image_paths": f"{split}/{number}", **event, **features}


def _scarred(ground: NDArray[np.uint8], driver: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    (colour, side), chip = _SCARS[driver], ground.copy()
    scar = slice((_CHIP - side) // 2, (_CHIP + side) // 2)
    chip[scar, scar] = rng.normal(colour, 10, (side, side, 3)).clip(0, 255)
    return chip


def _save(pixels: NDArray[np.uint8], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
