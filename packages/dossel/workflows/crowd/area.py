"""Has the crowd answer the sample of `dossel area`, and takes its answers to the estimate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import shapely

from dossel.cube.store.folders import Place
from dossel.errors import InputError, listing
from dossel.tables import read_table, replace_rows
from dossel.workflows.area import UNKNOWN, estimate_area, read_design
from dossel.workflows.crowd.labels import read_labels
from dossel.workflows.crowd.outlines import Outline, add_outlines
from dossel_crowd.chips import Label

ANSWERS = "crowd-answers.csv"


def add_sample(campaign: Place, sample: Place, maps: Place, **options: Any) -> int:
    """Ask of each point whether it is of each class but the background. Return how many are new.

    `maps` is the output folder that the sample was drawn from, whose cubes hold the imagery.
    `options` are those of `add_outlines`.
    """
    folder = Path(sample).expanduser()
    classes = read_design(folder)["classes"]
    columns = ["id", "site", "first_date", "last_date", "latitude", "longitude"]
    table = read_table(folder / "sample.csv", columns)
    longitudes = table.numbers("longitude", -180, 180, required=True)
    latitudes = table.numbers("latitude", -90, 90, required=True)
    points = map(shapely.Point, longitudes, latitudes)
    cubes = {
        site: Path(maps).expanduser() / "cubes" / f"{site}.zarr"
        for site in set(table.cells["site"])
    }
    if absent := [cube for cube in cubes.values() if not cube.is_dir()]:
        raise InputError(
            f"--maps: there is no {absent[0]}. Give the --out folder of the run that the sample "
            "was drawn from."
        )
    outlines = [
        Outline(
            _chip_id(row["id"], name),
            point,
            cubes[row["site"]],
            list(filter(None, [row["first_date"], row["last_date"]])),
            f"Is the spot inside the blue square “{name}”?",
        )
        for row, point in zip(table.cells.to_dict("records"), points, strict=True)
        for name in classes[1:]
    ]
    return add_outlines(campaign, outlines, **options)


def _chip_id(point: str, class_name: str) -> str:
    return f"{point.lower()}/{class_name}"


def estimate_from_crowd(campaign: Place, sample: Place) -> dict[str, Any]:
    """Write `crowd-answers.csv` into the sample's folder, and go on as `dossel.estimate_area`.

    A `reference` that is filled in in `sample.csv` stands.
    """
    folder, labels = Path(sample).expanduser(), read_labels(campaign)
    design = read_design(folder)
    filled = read_table(folder / "sample.csv", ["id", "reference"]).cells
    by_hand = dict(zip(filled["id"].str.lower(), filled["reference"], strict=True))
    background, *classes = design["classes"]
    answers = {
        point: by_hand.get(point)
        or _answer([labels.get(_chip_id(point, name)) for name in classes], classes, background)
        for point in design["points"]
    }
    if waiting := [point for point, answer in answers.items() if not answer]:
        raise InputError(
            f"{len(waiting):,} of {len(answers):,} points are not settled in {campaign}: "
            f"{listing(waiting, 5)}. Add the sample to it if you have not, then wait for more "
            "votes, or decide them in the expert pages."
        )
    replace_rows(folder / ANSWERS, pd.DataFrame(answers.items(), columns=["id", "reference"]))
    return estimate_area(folder / ANSWERS)


def _answer(labels: Sequence[Label | None], classes: Sequence[str], background: str) -> str | None:
    """Of several classes that got a yes, the surest."""
    decided = [(label, name) for label, name in zip(labels, classes, strict=True) if label]
    if len(decided) < len(classes):
        return None
    if agreed := [(label.confidence, name) for label, name in decided if label.yes]:
        return max(agreed)[1]
    return UNKNOWN if any(label.yes is None for label, _ in decided) else background
