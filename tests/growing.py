"""A simulated project whose data grows between rounds of retraining."""

import numpy as np

from tests import scenes

SECTIONS = scenes.QUICK | {"train": scenes.QUICK["train"] | {"normalise": "global"}}


def _site(folder, name, number, *, burnt, lying=False, **keys):
    """Where `burnt`, clearings have a spectrum that the first training site does not show."""
    image, labels = scenes.landscape((160, 160), number)
    if burnt:
        image[:, labels == 2] = scenes.SPECTRA[3][:, None] + image[:, labels == 2] % 100
        image[2, labels == 2] += 300
    labels = (3 - labels).astype(np.uint8) if lying else labels
    return scenes.write_site(
        folder, name, image, labels, scenes.utm(70_000 * number + 200_000), **keys
    )


def write_round(folder, number):
    """The second round brings what the model lacks, and the third brings wrong labels."""
    sites = [
        _site(folder, "a", 0, burnt=False, split="train"),
        _site(folder, "north", 1, burnt=False, split="test", region="North"),
        _site(folder, "south", 2, burnt=True, split="test", region="South"),
    ]
    if number > 1:
        sites.append(_site(folder, "b", 3, burnt=True))
    if number > 2:
        sites += [_site(folder, f"c{n}", 4 + n, burnt=True, lying=True) for n in range(3)]
    sections = SECTIONS | {"train": SECTIONS["train"] | {"tolerance": 1}}
    return scenes.write_pipeline(folder, sites, sections=sections)
