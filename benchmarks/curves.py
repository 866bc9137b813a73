"""Records the learning curves that `sweep` replays: python -m benchmarks.curves CASE.

A small network is trained for each point of a grid, and scored on validation ground.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import dossel
from benchmarks.cases import CASES
from benchmarks.stages import one_process, trained
from dossel.parallel import usable_cores
from dossel.progress import Progress

EPOCHS = 10
RATES = np.geomspace(1e-4, 0.3, 8).round(5).tolist()
CHOICES = {
    "train.optimiser": ["adamw", "muon", "sgd"],
    "train.loss": ["bce_dice", "focal"],
    "train.batch": [8, 16, 32],
    "model.depth": [2, 4],
}
KEYS = ["train.lr", *CHOICES]
_SMALL = {"model.members": 1, "model.width": 8, "train.window": 32, "train.windows_per_epoch": 128}


def curves_file(case):
    return Path(__file__).with_name("curves") / f"{case}.csv"


def _curve(pipeline, place):
    scores = []
    try:
        trained(pipeline, place, lambda epoch: scores.append(epoch.val_score))
    except dossel.InputError as error:  # a curve that diverges ends early
        print(error, file=sys.stderr)
    return dict(enumerate(scores, start=1))


def record(case):
    base = dossel.load_pipeline(CASES[case](), _SMALL | {"train.epochs": EPOCHS})
    points = [dict(zip(KEYS, p, strict=True)) for p in product(RATES, *CHOICES.values())]
    with one_process(sharers=usable_cores()) as place:
        rows = [
            point | _curve(dossel.load_pipeline(base, point), place)
            for point in Progress().track("Training", points, len(points))
        ]
    curves_file(case).parent.mkdir(exist_ok=True)
    pd.DataFrame(rows).to_csv(curves_file(case), index=False, float_format="%.5g")


if __name__ == "__main__":
    record(sys.argv[1])
