"""Which dated labels belong to a sample."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta

from dossel.config.values import Period, parse_period
from dossel.cube.vectors import cell
from dossel.errors import InputError, listing


@dataclass(frozen=True)
class Interval:
    """A change counts if it came after one day, and no later than another."""

    after: date
    until: date

    @classmethod
    def of(cls, period: Period | None, dates: Sequence[Period] | None, owner: str) -> "Interval":
        """By default, between a sample's first and last dates. One date shows all change so far."""
        if period:
            return cls(period.first - timedelta(1), period.last)
        if not dates:
            raise InputError(
                f"{owner}: the labels are dated, and the images are not. Give `images` as a "
                "mapping by date, or the labels a `period`, as in 2018/2020."
            )
        return cls(dates[0].last if len(dates) > 1 else date.min, dates[-1].last)

    def years(self, owner: str) -> range:
        """For labels that give only a year, which may be PRODES's, from August to July."""
        if self.after.year == self.until.year:
            raise InputError(
                f"{owner}: the labels give years, and cannot tell what changed between "
                f"{self.after} and {self.until}. Give them a `period`, such as {self.until.year}."
            )
        return range(self.after.year + 1, self.until.year + 1)

    def holds(self, when: Period, owner: str) -> bool:
        if (when.last - when.first).days > 360:
            return when.first.year in self.years(owner)
        return self.after < when.first <= self.until


def column_dates(values: Sequence[object], column: str) -> dict[str, Period]:
    """Each value's date, by its text. Day and month are told apart over the whole column."""
    texts = [str(value) for value in values if cell(value) is not None]
    year_last = {
        text: found.groups()
        for text in texts
        if (found := re.fullmatch(r"\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?:[ T].*)?", text))
    }
    day_first = any(int(first) > 12 for first, _, _ in year_last.values())
    month_first = any(int(second) > 12 for _, second, _ in year_last.values())
    if year_last and day_first == month_first:
        raise InputError(
            f"{column} holds dates such as {listing(list(year_last), 3)}, whose day and month "
            "cannot be told apart. Write them year first, as in 2019-08-01."
        )
    dates = {}
    for text in texts:
        spelt = re.sub(r"^\s*[dD]?(\d+)(\.0)?\s*$", r"\1", text)  # PRODES writes d2019
        if text in year_last:
            first, second, year = year_last[text]
            spelt = f"{year}-{second}-{first}" if day_first else f"{year}-{first}-{second}"
        try:
            dates[text] = parse_period(spelt)
        except ValueError as error:
            raise InputError(f"{column}: {error}, or name another column in `date`.") from None
    return dates
