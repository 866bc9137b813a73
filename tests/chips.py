"""Simulated chips, and a tiny backbone that needs no download."""

import json

import numpy as np
import pandas as pd
from PIL import Image

TINY = {"encoder": "test_resnet", "pretrained": False}
COLOURS = {"forest": (30, 110, 40), "pasture": (150, 170, 70), "burn": (90, 50, 40)}


def picture(colour, rng, side=32):
    return np.clip(rng.normal(colour, 12, (side, side, 3)), 0, 255).astype(np.uint8)


def write_picture(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_pipeline(folder, rows, task="classification", sections=None, **data):
    pd.DataFrame(rows).to_csv(folder / "chips.csv", index=False)
    data = {"table": "chips.csv", "image": "images/{name}.png", "label": "label", **data}
    settings = {"name": "chips", "task": task, "data": data, "model": TINY, **(sections or {})}
    (folder / "chips.yaml").write_text(json.dumps(settings))
    return folder / "chips.yaml"


def coloured(folder, count=90):
    """Rows whose class is their picture's colour."""
    rng, rows = np.random.default_rng(0), []
    for number in range(count):
        label = list(COLOURS)[number % 3]
        write_picture(folder / f"images/{number}.png", picture(COLOURS[label], rng))
        place = {"lat": round(rng.uniform(-10, 0), 4), "lon": round(rng.uniform(-60, -50), 4)}
        rows.append(
            {
                "name": number,
                "label": label,
                **place,
                "region": ["NA", "Pará"][number % 2],
                "ha": number + 1,
            }
        )
    return rows


def hidden_class(folder, where, count=200):
    """A pipeline whose class shows only in the order of dates, a feature, or the region.

    Rows come in twins that have the same pictures, and opposite classes.
    """
    rng, rows = np.random.default_rng(0), []
    for twin in range(count // 2):
        dates = [picture(COLOURS[name], rng) for name in ("forest", "burn")]
        for side in 0, 1:
            name = 2 * twin + side
            order = dates[:: -1 if side and where == "dates" else 1][: 2 if where == "dates" else 1]
            if where == "region":  # a colour means one class here, and the other one there
                order = [dates[twin % 2]]
            for slot, pixels in zip(sorted(rng.permutation(3)[:2]), order, strict=False):
                write_picture(folder / f"images/{name}_{slot * (where == 'dates')}.png", pixels)
            label = (side + twin) % 2 if where == "region" else side
            split = "test" if twin % 5 == 0 else "train"
            region = "rare" if twin == 1 else "ab"[side]
            rows.append(
                {
                    "name": name,
                    "label": "xy"[label],
                    "split": split,
                    "region": region,
                    "fires": 1e4 * side + rng.normal(0, 500),
                }
            )
    images = [f"images/{{name}}_{slot}.png" for slot in range(3 if where == "dates" else 1)]
    keys = {"dates": {}, "features": {"features": "fires"}, "region": {"region": "region"}}[where]
    sections = {"train": {"epochs": 8, "batch": 16, "lr": 0.01}}
    return write_pipeline(folder, rows, sections=sections, image=images, split="split", **keys)


MATCHING = {"dates": "lrcn", "features": "fusionnet", "region": "regionmodel"}


def accuracy(results):
    return results.metrics["test"]["overall"]["accuracy"]
