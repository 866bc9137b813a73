import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from importlib.metadata import version
from pathlib import Path
from unittest.mock import patch

import numpy as np

import dossel
from dossel.training.checkpoint import CHECKPOINT, save_checkpoint
from tests import chips, crowd, scenes
from tests.released import FP32, READERS


def store(folder, scratch):
    def train(pipeline, name, overrides):
        results = dossel.run(pipeline, scratch / name, overrides=FP32 | overrides)
        shutil.copytree(results.model, folder / name)

    sites = scenes.write_change_sites(folder, {"a": "train", "b": "val"}, (48, 48))
    pipeline = scenes.write_pipeline(folder, sites, "sites.yaml")
    train(pipeline, "slimunet", {"model.members": 2})
    train(pipeline, "forest", {"model.name": "forest", "model.trees": 3})
    shutil.copytree(scratch / "slimunet/cubes/a.zarr", folder / "a.zarr")
    with patch("dossel.training.loop.save_checkpoint", save_and_stop), suppress(KeyboardInterrupt):
        dossel.run(pipeline, scratch / "stopped")
    shutil.copy(next((scratch / "stopped").rglob(CHECKPOINT)), folder)

    sections = {
        "model": {"name": "cnn", "encoder": "test_efficientnet", "pretrained": False},
        "train": {"epochs": 30, "batch": 8},
    }
    train(
        chips.write_pipeline(folder, chips.coloured(folder, 18), sections=sections),
        "chip-model",
        {},
    )
    with crowd.grid_campaign(folder / "campaign"):
        crowd.vote_on_all(folder / "campaign", lambda chip: chip.startswith("1"), volunteers=5)


def save_and_stop(*arguments):
    save_checkpoint(*arguments)
    raise KeyboardInterrupt


if (archive := Path(__file__).with_name(f"{version('dossel')}.zip")).exists():
    sys.exit(f"{archive} holds what users have stored, and stays as it is. Raise the version.")
with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
    store(stored := Path("stored"), Path("runs"))
    opened = shutil.copytree(stored, Path("opened"))
    for read in READERS:
        np.savez(stored / read.__name__, **read(opened))
    shutil.make_archive(str(archive.with_suffix("")), "zip", stored)
