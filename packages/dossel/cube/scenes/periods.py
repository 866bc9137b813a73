"""Divides time into the periods that become a cube's dates."""

from collections.abc import Sequence
from datetime import date

from dossel.config.imagery import Composite
from dossel.config.values import Period, month_period

_DECEMBER = 12


def divide_time(settings: Composite, days: Sequence[date]) -> list[Period]:
    """`days` are those of the scenes at hand, which set the ends where no period is given."""
    span = settings.period or Period(min(days), max(days))
    every, months = settings.every or "pass", settings.months or list(range(1, 13))
    if every == "pass":
        return [Period(day, day) for day in sorted(set(days))]
    if every == "all":
        return [span]
    start, length = {"month": (1, 1), "season": (_DECEMBER, 3), "year": (months[0], 12)}[every]
    periods = []
    for first in range(start, 12 * (span.last.year - span.first.year + 2) + 1, length):
        run = [month_period(span.first.year - 1, month) for month in range(first, first + length)]
        chosen = [month for month in run if month.first.month in months]
        if any(month.overlaps(span) for month in chosen):
            periods.append(Period(chosen[0].first, chosen[-1].last))
    return periods
