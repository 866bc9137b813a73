"""NNI's kinds of numeric range. Each turns an even draw between 0 and 1 into a value."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

from dossel.errors import suggest

KINDS = {
    "randint": "lower, upper",
    "uniform": "low, high",
    "quniform": "low, high, q",
    "loguniform": "low, high",
    "qloguniform": "low, high, q",
    "normal": "mu, sigma",
    "qnormal": "mu, sigma, q",
    "lognormal": "mu, sigma",
    "qlognormal": "mu, sigma, q",
}
_TAIL = 1e-4  # of a normal range, on each side
_DIGITS = 6
_MOST_STEPS = 10_000


@dataclass(frozen=True)
class Range:
    kind: str
    first: float
    second: float
    step: float | None = None

    @classmethod
    def of(cls, kind: str, given: Sequence[object]) -> Self:
        if kind not in KINDS:
            raise ValueError(f"the _type '{kind}' is unknown. {suggest(kind, ['choice', *KINDS])}")
        fault = f"_value is {given}, and {kind} takes the numbers [{KINDS[kind]}]"
        try:
            numbers = [float(str(number)) for number in given]
        except ValueError:
            raise ValueError(f"{fault}.") from None
        if len(numbers) != KINDS[kind].count(",") + 1 or not all(map(math.isfinite, numbers)):
            raise ValueError(f"{fault}.")
        made = cls(kind, *numbers)
        if made.is_normal and made.second <= 0:
            raise ValueError(f"{fault}, with sigma above 0.")
        if not made.is_normal and (made.first >= made.second or (made.is_log and made.first <= 0)):
            raise ValueError(f"{fault}, rising{' from above 0' * made.is_log}.")
        if made.step is not None and made.step <= 0:
            raise ValueError(f"{fault}, with q above 0.")
        if made.is_normal and made.is_log and made.first + 4 * made.second > 700:
            raise ValueError(f"{fault}, as of the value's logarithm.")
        return made

    @property
    def is_log(self) -> bool:
        return "log" in self.kind

    @property
    def is_normal(self) -> bool:
        return "normal" in self.kind

    def at(self, draw: float) -> float:
        low, high = self.first, self.second
        if self.kind == "randint":  # the upper end is left out
            return min(math.floor(low + draw * (high - low)), math.ceil(high) - 1)
        if self.is_normal:
            value = NormalDist(low, high).inv_cdf(min(max(draw, _TAIL), 1 - _TAIL))
            value = math.exp(value) if self.is_log else value
        else:
            value = low * (high / low) ** draw if self.is_log else low + draw * (high - low)
        if self.step:
            value = round(value / self.step) * self.step
        value = float(f"{value:.{2 * _DIGITS if self.step else _DIGITS}g}")
        value = value if self.is_normal else min(max(value, low), high)
        return int(value) if value.is_integer() else value

    def steps(self) -> list[float] | None:
        """A draw for each of its values. None where they cannot be counted."""
        if self.is_normal or not (self.step or self.kind == "randint"):
            return None
        low, high, step = self.first, self.second, self.step or 1
        if (high - low) / step > _MOST_STEPS:
            return None
        shift = 0.5 * (self.kind == "randint")
        marks = range(math.floor(low / step), math.ceil(high / step) + 1)
        values = [min(max((mark + shift) * step, low), high) for mark in marks]
        draws = (
            math.log(value / low, high / low) if self.is_log else (value - low) / (high - low)
            for value in values
        )
        return list({self.at(draw): draw for draw in draws}.values())
