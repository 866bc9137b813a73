"""Several tags in one cell of a table."""

import re
from collections.abc import Iterable

from dossel.spelling import plain

MARKS = ",;|"
_LETTERS = rf"""[^\s{MARKS}\[\]'"]+"""
_WORD = rf"{_LETTERS}(?:'{_LETTERS})*"  # d'água is one
_PHRASE = re.compile(rf"{_WORD}(?:\s+{_WORD})*")
_MARKED = re.compile(rf"""[{MARKS}"]|\['""")  # quotes, as pandas saves a list


def tags_by_cell(cells: Iterable[str], declared: Iterable[str] = ()) -> dict[str, list[str]]:
    """`bare ground` is one tag or two. Other cells or `declared` tags must settle which.

    A cell that they leave in doubt is absent from the result.
    """
    phrases = {cell: _PHRASE.findall(cell) for cell in set(cells)}
    marked = set(filter(_MARKED.search, phrases))
    sure = set(map(plain, declared)) | {
        plain(phrase)
        for cell, some in phrases.items()
        for phrase in some
        if cell in marked or not _spaced([phrase])
    }
    spaces_separate = not _spaced(sure)
    found = {}
    for cell, some in phrases.items():
        tags = " ".join(some).split() if spaces_separate else some
        if (spaces_separate and not marked) or sure.issuperset(map(plain, tags)):
            found[cell] = tags
    return found


def _spaced(tags: Iterable[str]) -> bool:
    return any(len(tag.split()) > 1 for tag in tags)
