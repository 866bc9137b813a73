"""Compares a campaign's labels with PRODES or Global Forest Change."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dossel.config.labels import Label
from dossel.config.values import Period, parse_period
from dossel.cube.ground import pixel_hectares
from dossel.cube.labels.timing import Interval
from dossel.cube.labels.years import UNKNOWN, YearLabels, YearMap, find_year_map
from dossel.cube.rasters import inspect_raster
from dossel.cube.store.folders import Place
from dossel.errors import InputError
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.tables import replace_rows
from dossel.workflows.crowd.labels import chips_with_images
from dossel_crowd.campaign import open_campaign
from dossel_crowd.review import Agreement
from dossel_crowd.settling import settle

_HECTARES_IN_KM2 = 100
_OWNER = "The check"


@dataclass(frozen=True)
class Check:
    table: Path
    confusion: list[list[int]]
    """The map's no and yes in rows, and the crowd's in columns."""
    left_out: int
    """Chips of which the map leaves too much unknown to tell."""

    @property
    def agreement(self) -> Agreement:
        return Agreement(int(np.trace(self.confusion)), int(np.sum(self.confusion)))


def check_labels(
    campaign: Place,
    *,
    prodes: Sequence[str] | None = None,
    gfc: Sequence[str] | None = None,
    legend: str | None = None,
    period: str | None = None,
    min_km2: float = 1,
    progress: bool = True,
) -> Check:
    """Compare the crowd's own labels with a map, where a chip is positive above `min_km2` of loss.

    The loss is that between a chip's dates, up to its only date, or within `period`. Each chip's
    figures go to `check-prodes.csv` or `check-gfc.csv` in the campaign.
    """
    if bool(prodes) == bool(gfc) or (legend and gfc):
        raise InputError("Give either --prodes, with or without --legend, or --gfc.")
    try:
        stated = parse_period(period) if period else None
    except ValueError as error:
        raise InputError(f"--period: {error}.") from None
    entry = Label(prodes=list(prodes), legend=legend) if prodes else Label(gfc=list(gfc or ()))
    year_map = find_year_map(entry, Path.cwd(), None, _OWNER)
    with open_campaign(campaign) as opened:
        settle(opened)
        chips = chips_with_images(opened)
    chips["crowd"] = chips["label"].where(
        chips["by"] == "crowd", chips["crowd_label"].astype("Int64")
    )
    if (chips := chips.dropna(subset=["crowd", "latitude"])).empty:
        raise InputError(
            f"The crowd has settled no georeferenced chip of {campaign}. The check needs chips "
            "from a cube or from GeoTIFFs, with enough votes."
        )
    if not 0 <= min_km2 < (smallest := chips["km"].min() ** 2):
        raise InputError(
            f"--min-km2 is {min_km2:g}, and the smallest chip covers {smallest:.2g} km². Lower it."
        )
    measure, shown = partial(_hectares, opened.folder, year_map, stated), Progress(show=progress)
    with closing(Threads()(measure, chips.to_dict("records"))) as measured:
        lost, unknown = np.array(list(shown.track("Measuring loss", measured, len(chips)))).T
    positive = lost > min_km2 * _HECTARES_IN_KM2
    told = positive | (lost + unknown <= min_km2 * _HECTARES_IN_KM2)
    if not told.any():
        raise InputError(
            f"{year_map.tiles[0].path} covers none of the {len(chips):,} chips well enough. "
            "Give the tiles that lie under them."
        )
    rows = chips[["id", "crowd", "latitude", "longitude"]].assign(loss_ha=lost, unknown_ha=unknown)
    rows["map"] = pd.Series(positive, rows.index).astype("Int64").where(told)
    replace_rows(table := opened.folder / f"check-{entry.kind}.csv", rows)
    cells = np.bincount((2 * positive + rows["crowd"].to_numpy(int))[told], minlength=4)
    return Check(table, cells.reshape(2, 2).tolist(), int((~told).sum()))


def _hectares(
    folder: Path, year_map: YearMap, period: Period | None, chip: dict[Any, Any]
) -> tuple[float, float]:
    """Of loss, and of ground that the map does not know."""
    if not (period or (chip["dates"] and all(chip["dates"]))):
        raise InputError(f"The chip {chip['id']} has no dates. Give --period, as in 2018/2020.")
    dates = None if period else list(map(parse_period, chip["dates"]))
    wanted = YearLabels.of(year_map, Interval.of(period, dates, _OWNER), _OWNER).years
    grid = inspect_raster(folder / chip["images"][-1], None).grid
    years, hectares = year_map.read(grid), pixel_hectares(grid)
    lost = (years >= wanted.start) & (years < wanted.stop)
    return hectares[lost].sum(), hectares[years == UNKNOWN].sum()
