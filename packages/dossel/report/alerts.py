"""The report of a monitored area."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from dossel.alerts.ledger import CONFIRMED, DETECTED, REJECTED, STATUSES, Ledger
from dossel.cube.vectors import Shapes
from dossel.report.drawing import ACCENT, INK, Picture, draw_polygons, encoded, style
from dossel.report.html import write_page

_COLOURS = {CONFIRMED: INK, DETECTED: ACCENT, REJECTED: "darkgrey"}
_MOST_DRAWN, _MOST_BARS, _MOST_LISTED = 5000, 24, 20


def hectares(rows: pd.DataFrame, *keys: str) -> pd.DataFrame:
    """With a column for each status."""
    named = rows.replace({"driver": {"": "unknown"}, "region": {"": "no region"}})
    for status in STATUSES:
        named[f"{status}_ha"] = named["counted_ha"].where(named["status"] == status, 0)
    return named.groupby(list(keys))[[f"{status}_ha" for status in _COLOURS]].sum()


def write_alert_report(path: Path, name: str, ledger: Ledger, facts: Mapping[str, str]) -> None:
    rows, pictures = ledger.rows, {}
    if len(rows):
        with style():
            pictures = {"map": _map(rows, ledger.shapes), "bars": _bars(rows)}
    totals = {status: rows["counted_ha"][rows["status"] == status] for status in _COLOURS}
    latest = rows.sort_values(["detected", "area_ha"], ascending=False)[:_MOST_LISTED]
    write_page(
        path,
        "alerts.html",
        pictures,
        name=name,
        totals={status: (len(areas), areas.sum()) for status, areas in totals.items()},
        table=hectares(rows, "region", "driver").reset_index().to_dict("records"),
        latest=latest.to_dict("records"),
        facts=facts,
    )


def _map(rows: pd.DataFrame, shapes: Shapes) -> Picture:
    figure = Figure((10, 6), layout="constrained")
    axes, drawn = figure.subplots(), np.argsort(-rows["area_ha"].to_numpy())[:_MOST_DRAWN]
    for status, colour in _COLOURS.items():
        if len(own := shapes[drawn][rows["status"].to_numpy()[drawn] == status]):
            draw_polygons(axes, own, colour, 0.6)
    if len(drawn) < len(rows):
        axes.set_title(f"The largest {len(drawn):,} of {len(rows):,} alerts")
    handles = [Patch(color=colour) for colour in _COLOURS.values()]
    figure.legend(handles, list(_COLOURS), loc="outside upper center", ncols=3, frameon=False)
    return encoded(figure, "png")


def _bars(rows: pd.DataFrame) -> Picture:
    tables = {key: hectares(rows, key) for key in ("driver", "region", "detected")}
    for key in "driver", "region":
        tables[key] = tables[key].sort_values([f"{CONFIRMED}_ha", f"{DETECTED}_ha"])
    longest = min(max(map(len, tables.values())), _MOST_BARS)
    figure = Figure((10, 1.2 + 0.3 * longest), layout="constrained")
    for axes, (key, table) in zip(figure.subplots(1, 3), tables.items(), strict=True):
        shown = table[-_MOST_BARS:]
        names, sure = [f"{name:.24}" for name in shown.index], shown[f"{CONFIRMED}_ha"]
        axes.barh(range(len(names)), sure, color=INK, tick_label=names)
        axes.barh(range(len(names)), shown[f"{DETECTED}_ha"], left=sure, color=ACCENT)
        axes.set(title=f"By {key.replace('detected', 'date')}", xlabel="hectares")
    return encoded(figure, "png")
