"""What experts look at, and what they decide."""

from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sa

from dossel_crowd.campaign import Campaign
from dossel_crowd.schema import Row, State, chips

type Queue = Literal["contested", "audit", "suspects", "open"]
QUEUES: tuple[Queue, ...] = "contested", "audit", "suspects", "open"
MAX_EXAMPLES = 24
MAX_CAPTION = 300


@dataclass(frozen=True)
class Agreement:
    agreed: int
    compared: int

    def __str__(self) -> str:
        if not self.compared:
            return "no chips compared"
        low, high = self.interval
        return (
            f"{self.agreed / self.compared:.1%} of {self.compared:,} chips "
            f"(95% interval {low:.1%} to {high:.1%})"
        )

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's, which stays sound near 100%."""
        from scipy.stats import binomtest  # which would add a second to the server's start

        low, high = binomtest(self.agreed, self.compared).proportion_ci(method="wilson")
        return float(low), float(high)


def _audited(size: int) -> sa.ColumnElement[bool]:
    """A random sample of all that the crowd settled.

    Chips that experts corrected from other queues stay in the draw, or agreement would lean high.
    """
    settled = (chips.c.state == State.SETTLED) | chips.c.crowd_label.is_not(None)
    sample = sa.select(chips.c.number).where(settled).order_by(chips.c.lot).limit(size)
    return chips.c.number.in_(sample.correlate(None))


def waiting(campaign: Campaign, queue: Queue, skipped: int = 0) -> tuple[int, int | None]:
    """How many chips are in a queue, and the number of the next one."""
    settled = chips.c.state == State.SETTLED
    lopsided = sa.func.abs(2.0 * chips.c.yes - chips.c.votes) / (chips.c.votes + 1)
    choices: dict[Queue, tuple[sa.ColumnElement[bool], sa.ColumnElement[Any]]] = {
        "contested": (chips.c.state == State.CONTESTED, lopsided),
        "audit": (settled & _audited(campaign.settings().audit), chips.c.lot),
        "suspects": (settled & chips.c.suspicion.is_not(None), -chips.c.suspicion),
        "open": (chips.c.state == State.OPEN, -chips.c.votes - chips.c.priority),
    }
    chosen, order = choices[queue]
    with campaign.database.reading() as connection:
        count = connection.execute(sa.select(sa.func.count()).where(chosen)).scalar_one()
        ordered = sa.select(chips.c.number).where(chosen).order_by(order, chips.c.lot)
        return count, connection.scalar(ordered.offset(skipped % max(count, 1)).limit(1))


def audit_agreement(campaign: Campaign) -> Agreement:
    compared = sa.select(chips.c.label == chips.c.crowd_label).where(
        _audited(campaign.settings().audit),
        chips.c.crowd_label.is_not(None),
        chips.c.label.is_not(None),
    )
    with campaign.database.reading() as connection:
        matches = connection.scalars(compared).all()
    return Agreement(sum(matches), len(matches))


def find_chips(campaign: Campaign, numbers: list[int]) -> list[Row]:
    with campaign.database.reading() as connection:
        return list(connection.execute(sa.select(chips).where(chips.c.number.in_(numbers))))


def decide(campaign: Campaign, number: int, label: int | None, caption: str) -> bool:
    """An expert's label stands. With a caption, the chip is an example. False if it is absent."""
    settled = chips.c.state == State.SETTLED
    decision = sa.update(chips).values(
        crowd_label=sa.case((settled, chips.c.label), else_=chips.c.crowd_label),
        state=State.REVIEWED,
        label=label,
        caption=None if label is None else caption.strip() or None,
    )
    with campaign.database.writing() as connection:
        return connection.execute(decision.where(chips.c.number == number)).rowcount > 0


def examples(campaign: Campaign) -> list[Row]:
    shown = sa.select(*chips.c["label", "caption", "pictures"]).where(
        chips.c.state.in_([State.SEED, State.REVIEWED]), chips.c.caption.is_not(None)
    )
    with campaign.database.reading() as connection:
        return list(connection.execute(shown.order_by(chips.c.number).limit(MAX_EXAMPLES)))
