"""Answers that the organiser knows: seeds that test voters, and examples for the guide."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from dossel.cube.store.folders import Place
from dossel.errors import suggest
from dossel.spelling import path_spellings, plain
from dossel.tables import Table, read_table
from dossel_crowd.campaign import open_campaign
from dossel_crowd.chips import chip_table, update_chips
from dossel_crowd.review import MAX_CAPTION
from dossel_crowd.schema import State
from dossel_crowd.settings import check_text
from dossel_crowd.settling import settle

_ANSWERS = {"1": 1, "yes": 1, "true": 1, "cleared": 1, "0": 0, "no": 0, "false": 0, "intact": 0}


def read_known(path: Place) -> Table:
    """The rows that have a label, under `id`, `label` and `example`, which may be absent."""
    table = read_table(Path(path).expanduser(), ["id", "label"], whole=True)
    columns = ["id", "label", "example"]
    cells = table.cells.rename(columns={table.named(c): c for c in columns if table.has(c)})
    cells = cells.reindex(columns=columns, fill_value="")
    table = replace(table, cells=cells[cells["label"] != ""])
    for line, row in table.cells.iterrows():
        if plain(row["label"]) not in _ANSWERS:
            raise table.fault(line, "label", "Write yes or no")
        check_text(f"{table.path}, line {line}: example", row["example"], 0, MAX_CAPTION)
    return table


def mark_known(campaign: Place, table: Place) -> None:
    """Make examples of the rows that have one, and seeds of the rest. Experts' labels stand."""
    given, known = read_known(table), dict[str, dict[str, Any]]()
    with open_campaign(campaign) as opened:
        chips = chip_table(opened)
        states = dict(zip(chips["id"], chips["state"], strict=True))
        for line, row in given.cells.iterrows():
            label = _ANSWERS[plain(row["label"])]
            values = {"state": State.SEED, "label": label, "caption": row["example"] or None}
            if known.setdefault(_id(given, line, row["id"], states), values)["label"] != label:
                raise given.fault(line, "id", "It has the other label further up. Keep one")
        update_chips(opened, {key: known[key] for key in known if states[key] != State.REVIEWED})
        settle(opened)


def _id(table: Table, line: object, written: str, ids: Collection[str]) -> str:
    """People paste a file's whole name, or an id with the apostrophe of a download."""
    for spelt in path_spellings(written):
        for name in spelt, spelt.removeprefix("'"), os.path.splitext(spelt)[0]:
            if name in ids:
                return name
    hint = suggest(written, ids)
    way_out = hint if hint.startswith("Did") else f"Its ids are like '{min(ids, default='')}'"
    raise table.fault(line, "id", f"The campaign has no such chip. {way_out}")
