"""Flips some labels of real Planet chips, and counts how many `dossel crowd suspects` finds."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import dossel
from benchmarks.cases import DATA
from dossel.workflows.crowd.adding import add_chips
from dossel.workflows.crowd.labels import export_labels
from dossel.workflows.crowd.models import flag_suspects
from dossel_crowd.campaign import open_campaign
from dossel_crowd.chips import update_chips
from dossel_crowd.schema import State

HUMAN = "agriculture|cultivation|habitation|road|mine|slash_burn|logging"
FLIPPED, DRAWS = 40, 5


def main():
    source = DATA / "planet-amazon-sample"
    truth = pd.read_csv(source / "labels.csv", index_col=0)["tags"].str.contains(HUMAN)
    with tempfile.TemporaryDirectory() as folder:
        campaign, model = Path(folder, "campaign"), None
        add_chips(campaign, source / "train")
        for seed in range(DRAWS):
            flipped = np.random.default_rng(seed).choice(truth.index, FLIPPED, replace=False)
            labels = (truth ^ truth.index.isin(flipped)).astype(int).to_dict()
            settled = {name: {"state": State.SETTLED, "label": labels[name]} for name in labels}
            with open_campaign(campaign) as opened:
                update_chips(opened, settled)
            # Only the frozen backbone embeds, so one model serves all draws.
            model = model or dossel.run(export_labels(campaign), Path(folder, "run")).model
            flagged = flag_suspects(campaign, model)
            found = len(set(flagged) & set(flipped))
            print(f"{len(flagged)} of {len(truth)} are flagged, with {found} of {FLIPPED} flipped")


if __name__ == "__main__":
    main()
