"""Which dated labels belong to a sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from dossel.config.values import Period, day_comes_first, parse_period
from dossel.errors import InputError
from dossel.spelling import Cell, cell

_YEAR = timedelta(366)


@dataclass(frozen=True)
class Interval:
    """A change counts if it came after one day, and no later than another."""

    after: date
    until: date
    _years: range
    stated: bool
    """Whether the user gave it."""
    vague: bool = False
    """Whether an image is known only by its year."""

    @classmethod
    def of(cls, period: Period | None, dates: Sequence[Period] | None, owner: str) -> "Interval":
        """By default, between a sample's first and last dates. One date shows all change so far."""
        if period:
            before = period.first - timedelta(1)
            return cls(before, period.last, range(before.year + 1, period.last.year + 1), True)
        if not dates:
            raise InputError(
                f"{owner}: the labels are dated, and the images are not. Give `images` as a "
                "mapping by date, or the labels a `period`, as in 2018/2020."
            )
        first, last = dates[0] if len(dates) > 1 else Period(date.min, date.min), dates[-1]
        years = range(first.year + 1, last.year + 1)
        return cls(first.last, last.last, years, False, first.is_year or last.is_year)

    @property
    def is_change(self) -> bool:
        """Whether it was taken from between two images."""
        return not self.stated and self.after > date.min

    def years(self, owner: str) -> range:
        """For labels that give only a year, which may be PRODES's, from August to July."""
        if not self._years:
            raise InputError(
                f"{owner}: the labels give years, and cannot tell what changed between "
                f"{self.after} and {self.until}. Give them a `period`, such as {self.until.year}."
            )
        return self._years

    def holds(self, when: Period, owner: str) -> bool:
        if when.is_year:
            return when.year in self.years(owner)
        if self.vague:
            raise InputError(
                f"{owner}: the labels are dated by day, and the images only by year. Give each "
                "image its day or the composites their `months`, or name a column of years in "
                "`date`, or give the labels a `period`."
            )
        return self.after < when.first <= self.until

    def is_within(self, known: Sequence[Period], owner: str) -> bool:
        """Whether labels of these dates can speak for it. Polygons do not say when they end."""
        first, last = min(when.first for when in known), max(when.last for when in known)
        if self.stated:
            return first <= self.until and self.after < last
        if all(when.is_year for when in known):
            years = self.years(owner)
            return years[-1] <= last.year and (not self.is_change or first.year <= years[0])
        return self.until - last < _YEAR and (not self.is_change or first - self.after < _YEAR)


def column_dates(values: Sequence[object], column: str) -> dict[Cell, Period]:
    """Each value's date, by its `cell`. Day and month are told apart over the whole column."""
    texts = [str(value) for value in values if cell(value) is not None]
    orders = set(map(day_comes_first, texts)) - {None}
    if len(orders) > 1:
        raise InputError(
            f"{column} holds dates with the day first, and others with the month first. Write "
            "them year first, as in 2019-08-01."
        )
    day_first = next(iter(orders), None)
    dates: dict[Cell, Period] = {}
    for text in texts:
        spelt = re.sub(r"^\s*[dD]?(\d+)(\.0)?\s*$", r"\1", text)  # PRODES writes d2019
        try:
            dates[cell(text)] = parse_period(spelt, day_first)
        except ValueError as error:
            raise InputError(f"{column}: {error}, or name another column in `date`.") from None
    return dates
