"""Deals each volunteer a sheet of up to nine chips, and takes their answer to it."""

from collections.abc import Collection
from dataclasses import dataclass

import sqlalchemy as sa

from dossel_crowd.campaign import Campaign
from dossel_crowd.consensus import new_voter_weights
from dossel_crowd.draws import Draw, Pool
from dossel_crowd.schema import Row, voters
from dossel_crowd.settling import count_votes

_VOTER = sa.select(voters).where(voters.c.key == sa.bindparam("key"))
_SET_VOTER = (
    sa.update(voters)
    .where(voters.c.number == sa.bindparam("voter"), voters.c.sheet == sa.bindparam("had_sheet"))
    .returning(voters)
)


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


class Dealer:
    def __init__(self, campaign: Campaign) -> None:
        self._campaign, self._pool = campaign, Pool()

    def enrol(self, key: str) -> Sheet:
        """Take on a new voter, and deal their first sheet."""
        no, yes = new_voter_weights().tolist()
        blank = {"key": key, "sheet": 0, "shown": [], "asked": [], "votes": 0, "yes": 0}
        adding = sa.insert(voters).returning(voters)
        with self._campaign.database.writing() as connection:
            voter = connection.execute(adding, blank | {"no_weight": no, "yes_weight": yes}).one()
            return self._current(connection, voter)

    def current(self, key: str) -> Sheet | None:
        """The same one until it is answered. None for a key that was never enrolled."""
        with self._campaign.database.writing() as connection:
            voter = connection.execute(_VOTER, {"key": key}).first()
            return self._current(connection, voter) if voter else None

    def answer(self, key: str, number: int, marked: Collection[int]) -> tuple[bool, Sheet]:
        """Whether the answer is new, and the next sheet. An unmarked chip gets a no."""
        # The draw comes before the lock, which other volunteers wait for.
        with self._campaign.database.reading() as connection:
            voter = connection.execute(_VOTER, {"key": key}).first()
            if not voter or number > voter.sheet:
                raise NotShownError
            if is_new := number == voter.sheet:
                if not (voter.asked and set(marked) <= set(voter.asked)):
                    raise NotShownError
                settings = self._campaign.settings(connection)
                shown = Draw(connection, voter, self._pool, settings.pool).sheet(number + 1)
        with self._campaign.database.writing() as connection:
            if is_new:
                cast = {chip: int(chip in marked) for chip in voter.asked}
                totals = {"votes": voter.votes + len(cast), "yes": voter.yes + sum(cast.values())}
                if following := _hand_over(connection, voter, shown, sheet=number + 1, **totals):
                    count_votes(connection, settings, voter, cast)
                    return True, following
            return False, self._current(connection, connection.execute(_VOTER, {"key": key}).one())

    def _current(self, connection: sa.Connection, voter: Row) -> Sheet:
        draw = Draw(connection, voter, self._pool, self._campaign.settings(connection).pool)
        if voter.asked:
            return _sheet(voter, draw.numbered(voter.shown))
        dealt = _hand_over(connection, voter, draw.sheet(voter.sheet))
        assert dealt
        return dealt


def _hand_over(
    connection: sa.Connection, voter: Row, shown: list[Row | None], **changes: int
) -> Sheet | None:
    """None if another request has answered the voter's sheet meanwhile."""
    dealt = {
        "voter": voter.number,
        "had_sheet": voter.sheet,
        "shown": [row and row.number for row in shown],
        "asked": [row.number for row in shown if row and row.askable],
    }
    changed = connection.execute(_SET_VOTER, dealt | changes).first()
    return _sheet(changed, shown) if changed else None


def _sheet(voter: Row, shown: list[Row | None]) -> Sheet:
    first = next(filter(None, shown), None)
    cells = [
        Cell(row.number, row.pictures, row.dates, row.number in voter.asked) if row else None
        for row in shown
    ]
    question, neighbours = (first.question, bool(first.block)) if first else (None, False)
    return Sheet(voter.sheet, question, neighbours, cells, voter.votes, voter.yes)
