"""From the text of a table's labels to classes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dossel.chips.rows import MAX_CLASSES, Rows, by_code
from dossel.chips.tags import MARKS, tags_by_cell
from dossel.config.chips import ChipData
from dossel.errors import InputError, listing
from dossel.spelling import look_alikes, plain, spellings


@dataclass(frozen=True)
class Targets:
    classes: list[str]
    marks: NDArray[np.bool_]
    """Over row and class."""
    known: NDArray[np.bool_]
    """Whether each row is labelled."""

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Targets":
        return Targets(self.classes, self.marks[chosen], self.known[chosen])


def read_targets(
    rows: Rows, data: ChipData, *, tagging: bool, trained: Sequence[str] | None = None
) -> Targets:
    """Classes are in the order of the `trained` model's, where there is one."""
    ignored = {"", *map(plain, data.ignore)}
    given = _tags(rows, data, trained) if tagging else [[cell] for cell in rows.labels]
    labels = [[one for one in some if plain(one) not in ignored] for some in given]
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
    if tagging and (parted := [name for name in classes if set(MARKS) & set(name)]):
        raise InputError(
            f"data.classes: the tag '{parted[0]}' holds a separator ({MARKS}). Rename it."
        )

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


def _tags(rows: Rows, data: ChipData, trained: Sequence[str] | None) -> list[list[str]]:
    declared = by_code(data.classes) if data.classes else trained or ()
    tags = tags_by_cell(rows.labels, [*declared, *data.ignore])
    fault = (
        "'{}' may be one tag or several. Put ; between its tags, or after it if it is one. "
        "Or list the tags in data.classes."
    )
    rows.refuse(np.array([cell not in tags for cell in rows.labels], bool), rows.labels, fault)
    return [tags[cell] for cell in rows.labels]
