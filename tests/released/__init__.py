"""Small simulated files as each release stored them, with what that release read from them.

`python -m tests.released` adds this version's archive. An earlier one is never written again.
"""

import numpy as np
import pandas as pd

import dossel
from dossel.cube.store.folders import DiskFolder
from dossel.training.checkpoint import load_checkpoint
from dossel.workflows.crowd.labels import read_labels
from dossel_crowd.campaign import open_campaign
from tests import crowd, scenes

FP32 = {"compute.precision": "fp32"}


def cube(folder):
    stored = dossel.open_cube(folder / "a.zarr")
    arrays = {name: stored[name].values for name in [*scenes.BANDS, "labels", "valid", "x", "y"]}
    return arrays | {"days": stored["time"].values.astype("datetime64[D]").astype(str)}


def _predicted(folder, model, pipeline):
    return dossel.predict(
        folder / model, folder / pipeline, folder / f"by-{model}", overrides=FP32, progress=False
    )


def maps(folder):
    for model in "slimunet", "forest":
        _predicted(folder, model, "sites.yaml")
    found = sorted(folder.glob("by-*/probabilities/a.tif"))
    return {"shares": np.stack([scenes.read_raster(path) / 100 for path in found])}


def chip_shares(folder):
    table = pd.read_csv(_predicted(folder, "chip-model", "chips.yaml").predictions)
    return {"predicted": table["predicted"].tolist(), "shares": table.filter(regex="^p_").values}


def checkpoint(folder):
    stored = load_checkpoint(DiskFolder(folder))
    parts = {"weights": stored.weights, "best": stored.best_weights, **stored.optimiser}
    tensors = {f"{part}.{name}": t for part, some in parts.items() for name, t in some.items()}
    return tensors | {"history": np.array(stored.history, float)}


def votes(folder):
    with open_campaign(folder / "campaign") as campaign:
        cast = sorted(crowd.stored_votes(campaign))
    labels = read_labels(folder / "campaign")
    return {"cast": cast, "labels": [f"{chip} {labels[chip].yes}" for chip in sorted(labels)]}


READERS = cube, maps, chip_shares, checkpoint, votes
