"""Chooses the chips of a volunteer's next sheet."""

import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from dossel_crowd.chips import SIDE
from dossel_crowd.schema import Row, State, chips, votes

CELLS = SIDE * SIDE
_SHEETS_TO_A_SEED = 5
_SEEDS_ON_A_SHEET = 3
_CONTENDERS = 8
_POOL_SECONDS = 1
_TRIED_FROM_POOL = 16


def _unseen(chip: sa.ColumnElement[int]) -> sa.ColumnElement[bool]:
    voted = sa.exists().where(votes.c.voter == sa.bindparam("voter"), votes.c.chip == chip)
    return ~voted & chip.not_in(sa.bindparam("in_hand", expanding=True))


def _front(*conditions: sa.ColumnElement[bool]) -> sa.Select[Any]:
    """The pool, or with conditions, what would be the pool if only such chips were open."""
    front = sa.select(chips.c.number).where(chips.c.state == State.OPEN, *conditions)
    return front.order_by(chips.c.priority.desc(), chips.c.turn.desc()).limit(sa.bindparam("pool"))


def _drawn(numbers: sa.Select[Any]) -> sa.Select[Any]:
    among = numbers.subquery()
    lucky = sa.select(among.c.number).where(_unseen(among.c.number)).order_by(sa.func.random())
    return _CHIPS.where(chips.c.number.in_(lucky.limit(sa.bindparam("count"))))


_CHIPS = sa.select(
    *chips.c["number", "question", "pictures", "dates", "block", "row", "column", "priority"],
    (_unseen(chips.c.number) & chips.c.caption.is_(None)).label("askable"),
    chips.c.state,
)
_ALONE = chips.c.block.is_(None), chips.c.question == sa.bindparam("question")
_SEEDS = sa.select(chips.c.number).where(chips.c.state == State.SEED, chips.c.caption.is_(None))
_POOL = _front()
_FROM_POOL, _BEYOND_POOL = _drawn(_POOL), _drawn(_front(_unseen(chips.c.number)))
_OPEN_ALONE = _drawn(_front(_unseen(chips.c.number), *_ALONE))
_ANY_SEED, _SEEDS_ALONE = _drawn(_SEEDS), _drawn(_SEEDS.where(*_ALONE))
_BLOCK = _CHIPS.where(chips.c.block == sa.bindparam("block"))
_NUMBERED = _CHIPS.where(chips.c.number.in_(sa.bindparam("numbers", expanding=True)))


class Pool:
    """Listing the pool costs more than the rest of a request, so one list serves for a second."""

    def __init__(self) -> None:
        self._numbers: Sequence[int] = ()
        self._until = -math.inf

    def sample(self, connection: sa.Connection, size: int) -> list[int]:
        if (now := time.monotonic()) > self._until:
            self._until = now + _POOL_SECONDS
            self._numbers = connection.scalars(_POOL, {"pool": size}).all()
        numbers = self._numbers
        return random.sample(numbers, min(len(numbers), _TRIED_FROM_POOL))


@dataclass(frozen=True)
class Draw:
    """For one voter. The chips that they have in hand count as seen."""

    connection: sa.Connection
    voter: Row
    pool: Pool
    pool_size: int

    def sheet(self, number: int) -> list[Row | None]:
        """Row by row, with None for a gap. Empty where the voter has seen all open chips."""
        if not (drawn := self._quickly() or self._best(_FROM_POOL) or self._best(_BEYOND_POOL)):
            return []
        seeded = number % _SHEETS_TO_A_SEED == 0
        first = ((seeded and self._best(_ANY_SEED)) or drawn)[0]
        if first.block:
            # A chip of a later batch may overlap an earlier one, and the drawn one wins the cell.
            block = [*self._rows(_BLOCK, block=first.block), first]
            places = {row.row % SIDE * SIDE + row.column % SIDE: row for row in block}
            return [places.get(place) for place in range(CELLS)]
        seeds = self._best(_SEEDS_ALONE, _SEEDS_ON_A_SHEET - 1, first.question) if seeded else []
        rows = [first, *seeds, *self._best(_OPEN_ALONE, CELLS, first.question)]
        distinct = list({row.number: row for row in rows}.values())[:CELLS]
        return [*random.sample(distinct, len(distinct))]

    def numbered(self, numbers: Sequence[int | None]) -> list[Row | None]:
        rows = self._rows(_NUMBERED, numbers=list(filter(None, numbers)))
        return list(map({row.number: row for row in rows}.get, numbers))

    def _quickly(self) -> list[Row]:
        tried = self.numbered(self.pool.sample(self.connection, self.pool_size))
        fresh = [row for row in tried if row and row.askable and row.state == State.OPEN]
        return _foremost(fresh[:_CONTENDERS], 1)

    def _best(self, query: sa.Select[Any], count: int = 1, question: str = "") -> list[Row]:
        values = {"pool": self.pool_size, "question": question, "count": count * _CONTENDERS}
        return _foremost(self._rows(query, **values), count)

    def _rows(self, query: sa.Select[Any], **values: Any) -> list[Row]:
        own = {"voter": self.voter.number, "in_hand": self.voter.asked}
        return list(self.connection.execute(query, own | values))


def _foremost(contenders: list[Row], count: int) -> list[Row]:
    """Where all priorities are equal, the best of some random chips is a plain random draw."""
    shuffled = random.sample(contenders, len(contenders))
    return sorted(shuffled, key=lambda row: -row.priority)[:count]
