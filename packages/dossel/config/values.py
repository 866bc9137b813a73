"""The kinds of value that a pipeline holds, and the base of its sections."""

import calendar
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any, NamedTuple

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    field_validator,
)

_YEAR_LAST = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4})(?:[ T].*)?")
_NAMED_MONTH_FORMS = "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y"


class Period(NamedTuple):
    """A run of days, both ends included."""

    first: date
    last: date

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}/{self.last}"

    @property
    def is_year(self) -> bool:
        return (self.last - self.first).days > 360

    @property
    def year(self) -> int:
        """The one that most of it lies in."""
        return (self.first + (self.last - self.first) / 2).year

    def holds(self, day: date) -> bool:
        return self.first <= day <= self.last

    def overlaps(self, other: "Period") -> bool:
        return self.first <= other.last and other.first <= self.last


def month_period(year: int, month: int) -> Period:
    """Months past 12 run on into later years."""
    years, month = divmod(month - 1, 12)
    first = date(year + years, month + 1, 1)
    return Period(first, first.replace(day=calendar.monthrange(first.year, first.month)[1]))


def day_comes_first(text: str) -> bool | None:
    """None unless the year comes last, after a number that is too high for a month."""
    found = _YEAR_LAST.fullmatch(text)
    return int(found[1]) > 12 if found and max(int(found[1]), int(found[2])) > 12 else None


def _year_first(text: str, day_first: bool | None) -> str:
    if found := _YEAR_LAST.fullmatch(text):
        first, second, year = map(int, found.groups())
        day_first = day_comes_first(text) if day_first is None else day_first
        if day_first is None and first != second:
            raise ValueError(
                f"'{text}' is not a date, as its day and month cannot be told apart. Write the "
                "year first, as in 2017-07-18"
            )
        return f"{year}-{second}-{first}" if day_first else f"{year}-{first}-{second}"
    for form in _NAMED_MONTH_FORMS if re.search("[A-Za-z]{3}", text) else ():
        with suppress(ValueError):
            day = datetime.strptime(re.sub(r"\W+", " ", text), form)
            return day.strftime("%Y-%m-%d" if "%d" in form else "%Y-%m")
    return text


def parse_period(value: object, day_first: bool | None = None) -> Period:
    """A year, a month, a day, or two of them around a slash. `day_first` settles 01/02/2020."""
    text = str(value).strip()
    if ends := re.fullmatch(r"(\d{4}.*?)\s*/\s*(\d{4}.*)", text):
        period = Period(parse_period(ends[1]).first, parse_period(ends[2]).last)
        if period.first > period.last:
            raise ValueError(f"'{text}' ends before it starts. Put the earlier date first")
        return period
    parts = re.fullmatch(  # with one separator, or the months 2020-06/08 would pass for a day
        r"(\d{4})(?:([-/._])(\d\d?)(?:\2(\d\d?)(?:[T ]\d\d:.*)?)?|(\d\d)(\d\d))?",
        _year_first(text, day_first),
    )
    match [int(part) for part in parts.group(1, 3, 4, 5, 6) if part] if parts else []:
        case [year]:
            return Period(date(year, 1, 1), date(year, 12, 31))
        case [year, month] if 1 <= month <= 12:
            return month_period(year, month)
        case [year, month, day] if 1 <= month <= 12:
            if 1 <= day <= month_period(year, month).last.day:
                return Period(date(year, month, day), date(year, month, day))
    run = ", or both ends in full, as in 2017-06/2017-08" * ("/" in text)
    raise ValueError(f"'{text}' is not a date. Write year, month and day, as in 2017-07-18{run}")


def as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def short_for(key: str) -> BeforeValidator:
    """Lets a plain value stand for a section that has just this key."""

    def unfold(value: object) -> object:
        return value if isinstance(value, dict | BaseModel) else {key: value}

    return BeforeValidator(unfold)


def repeated[T](values: Iterable[T]) -> list[T]:
    return [value for value, count in Counter(values).items() if count > 1]


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def _file_name(name: str) -> str:
    if not re.fullmatch(r'[^./\\:*?"<>|\x00-\x1f][^/\\:*?"<>|\x00-\x1f]{0,99}', name):
        raise ValueError(
            f"'{name}' becomes a file name. Use 1 to 100 characters, "
            'none of / \\ : * ? " < > |, and no leading dot'
        )
    return name


AnyCase = BeforeValidator(_lower)
OneOrMore = BeforeValidator(as_list)
FileName = Annotated[str, AfterValidator(_file_name)]
Text = Annotated[str, Field(min_length=1)]
Name = Annotated[Text, AnyCase]
Patterns = Annotated[list[Text], OneOrMore, Field(min_length=1)]
Share = Annotated[float, Field(gt=0, lt=1)]
Percent = Annotated[float, Field(ge=0, le=100)]
Number = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Days = Annotated[Period, PlainValidator(lambda value: parse_period(value)), PlainSerializer(str)]
Value = Annotated[int | float | str, Field(union_mode="left_to_right")]
Values = Annotated[list[Value], OneOrMore, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,  # or a default of 100 and a given 100.0 would fingerprint apart
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        ser_json_inf_nan="strings",
    )

    @field_validator("*", mode="before")
    @classmethod
    def _counts_take_exponents(cls, value: object, info: ValidationInfo) -> object:
        """Pydantic reads 1e4 as a float only, and a site may be named so."""
        if isinstance(value, str) and re.fullmatch(r"\d+\.?\d*[eE]\+?\d\d?", value):
            kind = cls.model_fields[str(info.field_name)].annotation
            return float(value) if kind in (int, int | None) else value
        return value

    def changed(self, *keys: str) -> list[str]:
        """Those of the keys, or of all keys, that differ from their defaults."""
        fields: dict[str, Any] = type(self).model_fields
        return [key for key in keys or fields if getattr(self, key) != fields[key].default]

    def one_of(self, *keys: str) -> str:
        given = self.changed(*keys)
        if len(given) != 1:
            raise ValueError(
                f"got {' and '.join(given) or 'none'}. Give exactly one of {', '.join(keys)}"
            )
        return given[0]

    def refuse(self, keys: Iterable[str], reason: str) -> None:
        """Keys that would have no effect are a sign of a misunderstanding."""
        for key in set(keys).intersection(self.changed()):
            raise ValueError(f"`{key}` has no effect {reason}. Remove it")
