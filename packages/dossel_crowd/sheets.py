"""Deals each volunteer a sheet of up to nine chips, and takes their answer to it."""

import random
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dossel_crowd.campaign import Campaign
from dossel_crowd.chips import SIDE
from dossel_crowd.consensus import new_voter_weights
from dossel_crowd.schema import Row, State, chips, voters, votes
from dossel_crowd.settings import Settings
from dossel_crowd.settling import count_votes

CELLS = SIDE * SIDE
_SHEETS_TO_A_SEED = 5
_SEEDS_ON_A_SHEET = 3
_CONTENDERS = 8


class NotShownError(Exception):
    """An answer to a sheet or a chip that this browser was not asked about."""


@dataclass(frozen=True)
class Cell:
    chip: int
    pictures: list[str]
    dates: list[str | None]
    asked: bool
    """Otherwise it is only there as a neighbour."""


@dataclass(frozen=True)
class Sheet:
    number: int
    question: str | None
    """None where nothing is left for this volunteer."""
    neighbours: bool
    cells: list[Cell | None]
    votes: int
    """The volunteer's so far."""
    marked: int


def _unseen(chip: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    return ~sa.exists().where(votes.c.voter == sa.bindparam("voter"), votes.c.chip == chip)


def _front(*conditions: sa.ColumnElement[bool]) -> sa.Subquery:
    """The pool, or with conditions, what would be the pool if only such chips were open."""
    front = sa.select(chips.c.number).where(chips.c.state == State.OPEN, *conditions)
    order = chips.c.priority.desc(), chips.c.turn.desc()
    return front.order_by(*order).limit(sa.bindparam("pool")).subquery()


def _drawn(among: sa.Subquery) -> sa.Select[Any]:
    lucky = sa.select(among.c.number).where(_unseen(among.c.number)).order_by(sa.func.random())
    return _CHIPS.where(chips.c.number.in_(lucky.limit(sa.bindparam("count"))))


_CHIPS = sa.select(
    *chips.c["number", "question", "pictures", "dates", "block", "row", "column", "priority"],
    (_unseen(chips.c.number) & chips.c.caption.is_(None)).label("askable"),
)
_ALONE = chips.c.block.is_(None), chips.c.question == sa.bindparam("question")
_SEEDS = sa.select(chips.c.number).where(chips.c.state == State.SEED, chips.c.caption.is_(None))
_FROM_POOL, _BEYOND_POOL = _drawn(_front()), _drawn(_front(_unseen(chips.c.number)))
_OPEN_ALONE = _drawn(_front(_unseen(chips.c.number), *_ALONE))
_ANY_SEED, _SEEDS_ALONE = _drawn(_SEEDS.subquery()), _drawn(_SEEDS.where(*_ALONE).subquery())
_BLOCK = _CHIPS.where(chips.c.block == sa.bindparam("block"))
_SHOWN = _CHIPS.where(chips.c.number.in_(sa.bindparam("numbers", expanding=True)))
_VOTER = sa.select(voters).where(voters.c.key == sa.bindparam("key"))
_SET_VOTER = sa.update(voters).where(voters.c.number == sa.bindparam("voter")).returning(voters)


def enrol(campaign: Campaign, key: str) -> Sheet:
    """Take on a new voter, and deal their first sheet."""
    no, yes = new_voter_weights().tolist()
    blank = {"key": key, "sheet": 0, "shown": [], "asked": [], "votes": 0, "yes": 0}
    adding = sa.insert(voters).returning(voters)
    with campaign.database.writing() as connection:
        voter = connection.execute(adding, blank | {"no_weight": no, "yes_weight": yes}).one()
        return _current(connection, campaign.settings(connection), voter)


def current_sheet(campaign: Campaign, key: str) -> Sheet | None:
    """The same one until it is answered. None for a key that was never enrolled."""
    with campaign.database.writing() as connection:
        voter = connection.execute(_VOTER, {"key": key}).first()
        return _current(connection, campaign.settings(connection), voter) if voter else None


def answer_sheet(
    campaign: Campaign, key: str, number: int, marked: Collection[int]
) -> tuple[bool, Sheet]:
    """Whether the answer is new, and the next sheet. A chip that is left unmarked gets a no."""
    with campaign.database.writing() as connection:
        settings, voter = (
            campaign.settings(connection),
            connection.execute(_VOTER, {"key": key}).first(),
        )
        if voter and number < voter.sheet:
            return False, _current(connection, settings, voter)
        if not (
            voter and voter.asked and number == voter.sheet and set(marked) <= set(voter.asked)
        ):
            raise NotShownError
        cast = {chip: int(chip in marked) for chip in voter.asked}
        count_votes(connection, settings, voter, cast)
        totals = {"votes": voter.votes + len(cast), "yes": voter.yes + sum(cast.values())}
        return True, _deal(connection, settings, voter.number, number + 1, totals)


def _current(connection: sa.Connection, settings: Settings, voter: Row) -> Sheet:
    if not voter.asked:
        return _deal(connection, settings, voter.number, voter.sheet, {})
    numbers = {"voter": voter.number, "numbers": list(filter(None, voter.shown))}
    found = {row.number: row for row in connection.execute(_SHOWN, numbers)}
    return _sheet(voter, [found.get(number) for number in voter.shown])


def _deal(
    connection: sa.Connection, settings: Settings, voter: int, number: int, totals: dict[str, int]
) -> Sheet:
    shown = _choose(connection, settings, voter, seeded=number % _SHEETS_TO_A_SEED == 0)
    dealt = {
        "voter": voter,
        "sheet": number,
        "shown": [row and row.number for row in shown],
        "asked": [row.number for row in shown if row and row.askable],
    }
    return _sheet(connection.execute(_SET_VOTER, dealt | totals).one(), shown)


def _choose(
    connection: sa.Connection, settings: Settings, voter: int, *, seeded: bool
) -> list[Row | None]:
    def draw(query: sa.Select[Any], count: int, question: str = "") -> list[Row]:
        """The highest priority of a few random chips is a plain random draw where all are equal."""
        values = {"voter": voter, "pool": settings.pool, "question": question}
        rows = list(connection.execute(query, values | {"count": count * _CONTENDERS}))
        random.shuffle(rows)
        return sorted(rows, key=lambda row: -row.priority)[:count]

    if not (drawn := draw(_FROM_POOL, 1) or draw(_BEYOND_POOL, 1)):
        return []
    first = ((seeded and draw(_ANY_SEED, 1)) or drawn)[0]
    if first.block:
        block = connection.execute(_BLOCK, {"voter": voter, "block": first.block})
        places = {row.row % SIDE * SIDE + row.column % SIDE: row for row in block}
        places[first.row % SIDE * SIDE + first.column % SIDE] = first
        return [places.get(place) for place in range(CELLS)]
    seeds = draw(_SEEDS_ALONE, _SEEDS_ON_A_SHEET - 1, first.question) if seeded else []
    rows = [first, *seeds, *draw(_OPEN_ALONE, CELLS, first.question)]
    distinct = list({row.number: row for row in rows}.values())[:CELLS]
    return [*random.sample(distinct, len(distinct))]


def _sheet(voter: Row, shown: list[Row | None]) -> Sheet:
    first = next(filter(None, shown), None)
    cells = [
        Cell(row.number, row.pictures, row.dates, row.number in voter.asked) if row else None
        for row in shown
    ]
    question, neighbours = (first.question, bool(first.block)) if first else (None, False)
    return Sheet(voter.sheet, question, neighbours, cells, voter.votes, voter.yes)
