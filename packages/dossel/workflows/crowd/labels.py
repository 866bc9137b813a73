"""A campaign's settled labels: by id, or as a table to train on."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd
from ruamel.yaml import YAML

from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.tables import replace_rows
from dossel_crowd.campaign import Campaign, open_campaign
from dossel_crowd.chips import Label, chip_table, decided_labels
from dossel_crowd.settling import settle

TABLE, PIPELINE = "labels.csv", "pipeline.yaml"


def read_labels(campaign: Place, ids: Iterable[str] | None = None) -> dict[str, Label]:
    """By id, for the chips that are decided. Later votes or an expert may still change one."""
    with open_campaign(campaign) as opened:
        settle(opened)
        return decided_labels(opened, ids)


def export_labels(campaign: Place, out: Place | None = None) -> Path:
    """Write `labels.csv`, and a `pipeline.yaml` that trains on it, unless one is there already.

    They go to `out`, by default the campaign's `export` folder. Returns the pipeline's path.
    """
    with open_campaign(campaign) as opened:
        settle(opened)
        chips = chips_with_images(opened).dropna(subset="label")
    if chips.empty:
        raise InputError(f"No chip of {campaign} with images is settled yet. Wait for more votes.")
    folder = (Path(out).expanduser() if out else opened.folder / "export").resolve()
    rows = image_table(opened, chips, folder)
    rows = rows.join(chips[["label", "confidence", "by", "votes", "yes", "question"]])
    if (folder / TABLE).exists() and not _is_export(folder / TABLE):
        raise InputError(f"{folder / TABLE} is not an earlier export. Give another --out.")
    replace_rows(folder / TABLE, rows)
    if not (folder / PIPELINE).exists():
        labelled = {"label": "label", "classes": {"intact": 0, "cleared": 1}}
        YAML().dump(table_pipeline(opened, rows, TABLE, **labelled), folder / PIPELINE)
    return folder / PIPELINE


def _is_export(path: Path) -> bool:
    with path.open("rb") as file:
        return b"label,confidence,by,votes" in file.readline()


def chips_with_images(campaign: Campaign) -> pd.DataFrame:
    chips = chip_table(campaign)
    return chips[chips["images"].map(len) > 0]


def image_table(campaign: Campaign, chips: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """What a model reads of each chip, with paths from `folder`."""
    home = campaign.folder.resolve()

    def path(image: str) -> str:  # the dot keeps a name from starting like a formula
        return os.path.join(".", os.path.relpath(home / image, folder))

    rows = chips[["id"]].assign(
        before=chips["images"].map(lambda images: path(images[0]) if len(images) > 1 else None),
        image=chips["images"].map(lambda images: path(images[-1])),
    )
    return rows.join(chips[["latitude", "longitude"]])


def table_pipeline(
    campaign: Campaign, rows: pd.DataFrame, table: str, **data: Any
) -> dict[str, Any]:
    images = ["{before}", "{image}"] if rows["before"].notna().any() else "{image}"
    place = {key: key for key in ("latitude", "longitude") if rows[key].notna().all()}
    data = {"table": table, "image": images, **place, **data}
    # Models are registered under the name, so each campaign has its own.
    name = "crowd-" + re.sub(r"\W", "-", campaign.folder.resolve().name[:50])
    return {"name": name, "task": "classification", "data": data}
