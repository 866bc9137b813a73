"""The tables of the vote database. A change here needs a migration."""

from enum import StrEnum
from typing import Any

import sqlalchemy as sa

type Row = sa.Row[*tuple[Any, ...]]


class State(StrEnum):
    OPEN = "open"
    SETTLED = "settled"
    """By the crowd."""
    CONTESTED = "contested"
    REVIEWED = "reviewed"
    """By an expert, whose label stands."""
    SEED = "seed"
    """Its answer was known beforehand."""


BY_CROWD = State.OPEN, State.SETTLED, State.CONTESTED
UNDECIDED = State.OPEN, State.CONTESTED

metadata = sa.MetaData()

campaign = sa.Table(
    "campaign",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("settings", sa.JSON, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False),  # every writer raises it first
    sa.Column("prior", sa.Double, nullable=False),  # the share of yes on a chip without votes
)

chips = sa.Table(
    "chips",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("question", sa.Text, nullable=False),
    sa.Column("pictures", sa.JSON, nullable=False),
    sa.Column("dates", sa.JSON, nullable=False),
    sa.Column("images", sa.JSON, nullable=False),
    sa.Column("latitude", sa.Double),
    sa.Column("longitude", sa.Double),
    sa.Column("km", sa.Double),
    sa.Column("scene", sa.Text),
    sa.Column("row", sa.Integer),
    sa.Column("column", sa.Integer),
    sa.Column("block", sa.Text, index=True),  # shared by the nine chips of a sheet
    sa.Column("priority", sa.Double, nullable=False),
    sa.Column("turn", sa.Double, nullable=False),  # the random order in which blocks join the pool
    sa.Column("lot", sa.Double, nullable=False),  # the random order of the audit
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("label", sa.Integer),
    sa.Column("votes", sa.Integer, nullable=False),
    sa.Column("yes", sa.Integer, nullable=False),
    sa.Column("share", sa.Double),  # of yes, by the campaign's rule
    sa.Column("crowd_label", sa.Integer),  # what the crowd had settled when an expert first looked
    sa.Column("caption", sa.Text),  # makes it an example
    sa.Column("suspicion", sa.Double),
    sa.Column("similar", sa.JSON),
    sa.Index("ix_chips_pool", "state", "priority", "turn", "number"),
)

voters = sa.Table(
    "voters",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("key", sa.Text, nullable=False, unique=True),  # a digest of the random cookie
    sa.Column("sheet", sa.Integer, nullable=False),  # how many they have answered
    sa.Column("shown", sa.JSON, nullable=False),
    sa.Column("asked", sa.JSON, nullable=False),
    sa.Column("votes", sa.Integer, nullable=False),
    sa.Column("yes", sa.Integer, nullable=False),
    sa.Column("no_weight", sa.Double, nullable=False),
    sa.Column("yes_weight", sa.Double, nullable=False),
)

votes = sa.Table(
    "votes",
    metadata,
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("voter", sa.ForeignKey("voters.number"), nullable=False),
    sa.Column("chip", sa.ForeignKey("chips.number"), nullable=False),
    sa.Column("yes", sa.Integer, nullable=False),
    sa.UniqueConstraint("voter", "chip", name="one_vote_each"),
)
