"""Format 1: the campaign, its chips, voters and votes."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "campaign",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("settings", sa.JSON, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("prior", sa.Double, nullable=False),
    )
    op.create_table(
        "chips",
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
        sa.Column("block", sa.Text, index=True),
        sa.Column("priority", sa.Double, nullable=False),
        sa.Column("turn", sa.Double, nullable=False),
        sa.Column("lot", sa.Double, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("label", sa.Integer),
        sa.Column("votes", sa.Integer, nullable=False),
        sa.Column("yes", sa.Integer, nullable=False),
        sa.Column("share", sa.Double),
        sa.Column("crowd_label", sa.Integer),
        sa.Column("caption", sa.Text),
        sa.Column("suspicion", sa.Double),
        sa.Column("similar", sa.JSON),
        sa.Index("ix_chips_pool", "state", "priority", "turn", "number"),
    )
    op.create_table(
        "voters",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key", sa.Text, nullable=False, unique=True),
        sa.Column("sheet", sa.Integer, nullable=False),
        sa.Column("shown", sa.JSON, nullable=False),
        sa.Column("asked", sa.JSON, nullable=False),
        sa.Column("votes", sa.Integer, nullable=False),
        sa.Column("yes", sa.Integer, nullable=False),
        sa.Column("no_weight", sa.Double, nullable=False),
        sa.Column("yes_weight", sa.Double, nullable=False),
    )
    op.create_table(
        "votes",
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("voter", sa.Integer, sa.ForeignKey("voters.number"), nullable=False),
        sa.Column("chip", sa.Integer, sa.ForeignKey("chips.number"), nullable=False),
        sa.Column("yes", sa.Integer, nullable=False),
        sa.UniqueConstraint("voter", "chip", name="one_vote_each"),
    )
