"""From the text of a table's labels to classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dossel.chips.rows import MAX_CLASSES, Rows, by_code
from dossel.config.chips import ChipData
from dossel.errors import InputError, listing
from dossel.spelling import look_alikes, plain, spellings

_WORD = r"""[^\s,;|\[\]'"]+"""


@dataclass(frozen=True)
class Targets:
    classes: list[str]
    marks: NDArray[np.bool_]
    """Over row and class."""
    known: NDArray[np.bool_]
    """Whether each row is labelled."""

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Targets":
        return Targets(self.classes, self.marks[chosen], self.known[chosen])


def tags_in(cell: str) -> list[str]:
    """Between spaces, commas or bars, or as pandas saves a list. d'água is one tag."""
    return re.findall(f"{_WORD}(?:'{_WORD})*", cell)


def read_targets(
    rows: Rows, data: ChipData, *, tagging: bool, trained: Sequence[str] | None = None
) -> Targets:
    """Classes are in the order of the `trained` model's, where there is one."""
    ignored = {"", *map(plain, data.ignore)}
    labels = [
        [one for one in (tags_in(cell) if tagging else [cell]) if plain(one) not in ignored]
        for cell in rows.labels
    ]
    if data.classes:
        names, classes = by_code(data.classes), list(data.classes)
    else:
        names = spellings(label for some in labels for label in some)
        if not trained and (alike := look_alikes(names.values())):
            raise InputError(
                f"data.label: '{data.label}' holds {alike}. Correct one, or list both in "
                "data.classes."
            )
        classes = sorted(
            names.values(), key=lambda name: (name.isdecimal() * len(name), plain(name))
        )
    classes = list(trained or classes)
    if (data.label or classes) and not 2 - tagging <= len(classes) <= MAX_CLASSES:
        raise InputError(
            f"data.label: '{data.label}' gives {len(classes):,} classes ({listing(classes, 5)}). "
            f"Name a column with 2 to {MAX_CLASSES:,}."
        )
    if tagging and (spaced := [name for name in classes if len(name.split()) > 1]):
        raise InputError(f"data.classes: the tag '{spaced[0]}' has a space. Write _ in its place.")

    positions = {plain(name): position for position, name in enumerate(classes)}
    marks, unknown = np.zeros((len(rows), len(classes)), bool), np.full(len(rows), "", object)
    for row, some in enumerate(labels):
        for label in some:
            if (position := positions.get(plain(names.get(plain(label), "")))) is None:
                unknown[row] = label
            else:
                marks[row, position] = True
    fault = (
        f"the label '{{}}' is none of {listing(classes, 20)}. Correct it, or list it in "
        "data.classes or data.ignore."
    )
    rows.refuse(unknown != "", unknown, fault)

    known = rows.labels != ""
    if tagging:  # a chip may have no tag, but where none of a split has any, they are not known
        known = np.isin(rows.splits, np.unique(rows.splits[known]))
    return Targets(classes, marks, known)
