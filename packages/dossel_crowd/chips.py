"""Putting chips into a campaign, and reading their labels."""

import random
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import pandas as pd
import sqlalchemy as sa

from dossel.errors import InputError
from dossel_crowd.campaign import Campaign
from dossel_crowd.schema import State, chips
from dossel_crowd.settings import MAX_CHIPS, MAX_TEXT, check_text

SIDE = 3
_FEWEST_NEIGHBOURS = 3
_ROWS_AT_ONCE = 500  # so that votes never wait long
_DECIDED_BY = {State.SETTLED: "crowd", State.REVIEWED: "expert", State.SEED: "seed"}


@dataclass(frozen=True)
class Chip:
    id: str
    question: str
    pictures: Sequence[str] = ()
    """From `Campaign.keep_picture`: one, or before and after."""
    dates: Sequence[str | None] = ()
    images: Sequence[str] = ()
    """The files that a model reads, absolute or relative to the campaign."""
    latitude: float | None = None
    longitude: float | None = None
    km: float | None = None
    scene: str | None = None
    """Chips of one scene are neighbours by `row` and `column`."""
    row: int | None = None
    column: int | None = None
    priority: float = 1
    """Higher ones are favoured. A model's uncertainty replaces it with 0 to 1."""

    def __post_init__(self) -> None:
        check_text("A chip's id", self.id, 1, 500)
        check_text("--question", self.question, 1, MAX_TEXT)


@dataclass(frozen=True)
class Label:
    yes: bool | None
    """None where an expert could not tell."""
    confidence: float
    by: str
    """`crowd`, `expert` or `seed`."""


def images_by_id(campaign: Campaign) -> dict[str, list[str]]:
    with campaign.database.reading() as connection:
        return dict(connection.execute(sa.select(chips.c.id, chips.c.images)).all())


def check_room(count: int) -> None:
    if count > MAX_CHIPS:
        raise InputError(
            f"That makes {count:,} chips, and a campaign may have {MAX_CHIPS:,}. Divide them "
            "among several campaigns."
        )


def insert_chips(campaign: Campaign, new: Sequence[Chip]) -> int:
    """Return how many were added. Chips whose id is there already are left as they are."""
    # Of chips that overlap in one cell, only one can be shown among its neighbours.
    in_cell = {(chip.scene, chip.row, chip.column): chip for chip in new}
    blocks = [_block(c) if in_cell[c.scene, c.row, c.column] is c else None for c in new]
    sizes = Counter(blocks)
    turns = {block: random.random() for block in sizes}
    rows, added = {}, 0
    for chip, block in zip(new, blocks, strict=True):
        alone = block is None or sizes[block] < _FEWEST_NEIGHBOURS
        rows[chip.id] = vars(chip) | {
            "block": None if alone else block,
            "turn": random.random() if alone else turns[block],
            "lot": random.random(),
            "state": State.OPEN,
            "votes": 0,
            "yes": 0,
        }
    for ids in batched(rows, _ROWS_AT_ONCE):
        with campaign.database.writing() as connection:
            there = set(connection.scalars(sa.select(chips.c.id).where(chips.c.id.in_(ids))))
            if absent := [rows[name] for name in ids if name not in there]:
                connection.execute(sa.insert(chips), absent)
            added += len(absent)
    return added


def _block(chip: Chip) -> str | None:
    if chip.scene is None or chip.row is None or chip.column is None:
        return None
    return f"{chip.row // SIDE} {chip.column // SIDE} {chip.scene}"


def update_chips(campaign: Campaign, values: Mapping[str, Mapping[str, Any]]) -> None:
    """Set the same columns of several chips, by id."""
    statement = sa.update(chips).where(chips.c.id == sa.bindparam("chosen"))
    for ids in batched(values, _ROWS_AT_ONCE):
        with campaign.database.writing() as connection:
            connection.execute(statement, [{"chosen": name, **values[name]} for name in ids])


def count_states(campaign: Campaign) -> Counter[str]:
    counting = sa.select(chips.c.state, sa.func.count()).group_by(chips.c.state)
    with campaign.database.reading() as connection:
        return Counter(dict(connection.execute(counting).all()))


def chip_table(campaign: Campaign) -> pd.DataFrame:
    """Every column of every chip, with `confidence` and `by` for those that are decided."""
    with campaign.database.reading() as connection:
        found = connection.execute(sa.select(chips).order_by(chips.c.number))
        table = pd.DataFrame(found.all(), columns=list(found.keys()))
    table = table.astype({"label": "Int64", "share": float, "latitude": float, "longitude": float})
    by = table["state"].map(_DECIDED_BY)
    confidence = (0.5 + (table["share"] - 0.5).abs()).where(by == "crowd", 1.0)
    return table.assign(by=by, confidence=confidence.where(table["label"].notna()))


def decided_labels(campaign: Campaign, ids: Iterable[str] | None = None) -> dict[str, Label]:
    table = chip_table(campaign).dropna(subset="by").fillna({"confidence": 0})
    table = table if ids is None else table[table["id"].isin(set(ids))]
    return {
        name: Label(None if pd.isna(label) else bool(label), confidence, by)
        for name, label, confidence, by in table[["id", "label", "confidence", "by"]].values
    }
