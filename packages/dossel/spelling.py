"""When two pieces of text mean the same, however they were typed or saved."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

type Cell = float | str | None


def usual(text: str) -> str:
    """Without the differences that do not show, such as no-break spaces and loose accents."""
    return " ".join(unicodedata.normalize("NFKC", text).split())


@lru_cache(maxsize=4096)
def plain(label: str) -> str:
    """What stays of a label or code: not its letter case, nor the decimals of 7.0."""
    text = usual(label).casefold()
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)[.,]0*", text)) else text


def unaccented(text: str) -> str:
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text))


def cell(value: object) -> Cell:
    """An attribute as it is compared: 7, 7.0 and "07" are one value, and None is no value."""
    text = "" if value is None else str(value).strip()
    if text in ("", "nan", "NaN", "NaT"):
        return None
    try:
        return plain(text) if math.isnan(number := float(text)) else number  # Nan is a province
    except ValueError:
        return plain(text)


def spellings(values: Iterable[str]) -> dict[str, str]:
    """The commonest spelling of each label or region, by its `plain` form."""
    rarest_first = reversed(Counter(values).most_common())
    return {plain(value): value.strip() for value, _ in rarest_first if value}


def look_alikes(names: Iterable[str]) -> str | None:
    """Words the first two names that differ just by accents or closing punctuation."""
    seen: dict[str, str] = {}
    for name in sorted(names):
        bare = unaccented(plain(name)).rstrip(".,;") or name
        if (other := seen.setdefault(bare, name)) != name:
            return f"both '{other}' and '{name}'"
    return None


def path_spellings(path: str) -> list[str]:
    """As typed, and then as it may be on disk if it comes from Windows or macOS."""
    forward = path.replace("\\", "/")
    others = unicodedata.normalize("NFC", forward), unicodedata.normalize("NFD", forward)
    return list(dict.fromkeys([path, *others]))
