"""Keeps each chip's state in step with the votes."""

import time
from collections.abc import Mapping
from itertools import batched, chain
from typing import Any

import numpy as np
import sqlalchemy as sa

from dossel_crowd import schema
from dossel_crowd.campaign import Campaign
from dossel_crowd.consensus import UNKNOWN, Floats, Integers, Votes
from dossel_crowd.schema import BY_CROWD, Row, State, chips, voters, votes
from dossel_crowd.settings import Settings

_ROWS_AT_ONCE, _SECONDS_BETWEEN_WRITES = 100, 0.01  # so that votes get the lock in between
_NOTABLE_SHARE, _NOTABLE_WEIGHT = 0.005, 0.01

_STANDING = sa.select(chips.c.number, chips.c.state, chips.c.label, chips.c.votes, chips.c.share)
_PRIOR = sa.select(schema.campaign.c.prior).scalar_subquery().label("prior")
_VOTED_ON = _STANDING.add_columns(chips.c.yes, _PRIOR).where(
    chips.c.number.in_(sa.bindparam("numbers", expanding=True))
)
_SET_CHIP = sa.update(chips).where(chips.c.number == sa.bindparam("chip"))
_SET_CHIP_IF_UNCHANGED = _SET_CHIP.where(
    chips.c.votes == sa.bindparam("had_votes"), chips.c.state == sa.bindparam("had_state")
)
_SET_VOTER = sa.update(voters).where(voters.c.number == sa.bindparam("voter"))


def count_votes(
    connection: sa.Connection, settings: Settings, voter: Row, cast: Mapping[int, int]
) -> None:
    """Record one voter's votes by chip, and settle at once the open chips that they make sure."""
    connection.execute(
        sa.insert(votes),
        [{"voter": voter.number, "chip": c, "yes": yes} for c, yes in cast.items()],
    )
    rows = connection.execute(_VOTED_ON, {"numbers": list(cast)}).all()
    prior = rows[0].prior
    said, counted = np.array([(cast[row.number], row.votes) for row in rows]).T
    before = np.array(
        [row.share if row.votes and row.state == State.OPEN else prior for row in rows]
    )
    weights = np.where(said, voter.yes_weight, voter.no_weight)
    shares = settings.consensus.after_vote(before, counted, said, weights)
    changes = [
        {"chip": row.number, "votes": row.votes + 1, "yes": row.yes + cast[row.number]}
        | (new if row.state == State.OPEN else {key: getattr(row, key) for key in new})
        for row, new in zip(rows, _standings(settings, shares, counted + 1, prior), strict=True)
    ]
    connection.execute(_SET_CHIP, changes)


def settle(campaign: Campaign) -> int:
    """Judge all votes anew. Voters' records change, and with them a chip may open again.

    It holds no lock while it works. A chip that gets a vote meanwhile is left for the next time.
    Returns how many writes it made.
    """
    with campaign.database.reading() as connection:
        settings = campaign.settings(connection)
        rows = connection.execute(_STANDING.where(chips.c.votes > 0).order_by(chips.c.number)).all()
        found = connection.execute(
            sa.select(votes.c.chip, votes.c.voter, votes.c.yes).order_by(votes.c.number)
        )
        cast = np.fromiter(chain.from_iterable(found), np.int64).reshape(-1, 3)
        weighed = sa.select(voters.c.number, voters.c.no_weight, voters.c.yes_weight)
        people = np.array(connection.execute(weighed.order_by(voters.c.number)).all())
    if not rows:
        return 0
    numbers = np.array([row.number for row in rows])
    chip, voter, yes = cast[np.isin(cast[:, 0], numbers)].T
    known = np.array([UNKNOWN if r.state in BY_CROWD or r.label is None else r.label for r in rows])
    judged = settings.consensus.judge(
        Votes(numbers.searchsorted(chip), people[:, 0].searchsorted(voter), yes, known, len(people))
    )
    standings = _standings(settings, judged.shares[1], judged.counted, judged.prior[1])
    changed_chips = [
        new | {"chip": row.number, "had_votes": row.votes, "had_state": row.state}
        for row, new in zip(rows, standings, strict=True)
        if row.state in BY_CROWD and _differs(row, new)
    ]
    moved = np.abs(judged.weights - people[:, 1:]).max(axis=1) > _NOTABLE_WEIGHT
    changed_voters = [
        {"voter": int(number), "no_weight": no, "yes_weight": yes}
        for number, (no, yes) in zip(people[moved, 0], judged.weights[moved].tolist(), strict=True)
    ]
    writes = 0
    for statement, changes in (
        (sa.update(schema.campaign), [{"prior": float(judged.prior[1])}]),
        (_SET_VOTER, changed_voters),
        (_SET_CHIP_IF_UNCHANGED, changed_chips),
    ):
        for some in batched(changes, _ROWS_AT_ONCE):
            with campaign.database.writing() as connection:
                connection.execute(statement, list(some))
            writes += 1
            time.sleep(_SECONDS_BETWEEN_WRITES)
    return writes


def _differs(row: Row, new: Mapping[str, Any]) -> bool:
    moved = abs(row.share - new["share"]) > _NOTABLE_SHARE
    return bool(moved or (row.state, row.label) != (new["state"], new["label"]))


def _standings(
    settings: Settings, shares: Floats, counted: Integers, prior: float
) -> list[dict[str, Any]]:
    sure = settings.consensus.is_sure(shares, counted, prior)
    states = np.select(
        [sure, counted >= settings.most_votes], [State.SETTLED, State.CONTESTED], State.OPEN
    )
    return [
        {
            "state": state,
            "label": int(share > 0.5) if state == State.SETTLED else None,
            "share": share,
        }
        for state, share in zip(states.tolist(), shares.tolist(), strict=True)
    ]
