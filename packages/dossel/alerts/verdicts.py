"""What moves an alert from detected to confirmed or rejected."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray
from shapely.geometry.base import BaseGeometry

from dossel.alerts.ledger import CONFIRMED, DETECTED, REJECTED, Ledger
from dossel.cube.codes import UNLABELLED
from dossel.cube.ground import box_around, covered, nudged
from dossel.cube.vectors import Shapes
from dossel.inference.results import SavedMap

_ENOUGH = 0.5


def second_look(shape: BaseGeometry, later: SavedMap) -> str:
    """Whether a later map shows the change again. Empty while most of it is under cloud."""
    grid = later.grid.part(box_around(shape, later.grid))
    classes = later.read(grid)[0][covered(shape, nudged(grid))]
    seen = classes[classes != UNLABELLED]
    if not len(seen) or len(seen) < _ENOUGH * len(classes):
        return ""
    return CONFIRMED if (seen > 0).mean() >= _ENOUGH else REJECTED


def settle(ledger: Ledger, answers: Mapping[str, tuple[bool, str]]) -> None:
    """People's answers, with who gave them, come before a second look."""
    rows = ledger.rows
    verdicts = [
        (CONFIRMED if answers[name][0] else REJECTED, answers[name][1])
        if name in answers
        else (look or DETECTED, "later scene" * bool(look))
        for name, look in zip(rows["id"], rows["second_look"], strict=True)
    ]
    rows["status"], rows["decided_by"] = np.array(verdicts, object).reshape(-1, 2).T


def count_hectares(ledger: Ledger) -> None:
    """Ground under several standing alerts counts for the first."""
    rows = ledger.rows
    standing = (rows["status"] != REJECTED).to_numpy(bool)
    shares = np.ones(len(rows))
    shares[standing] = _own_shares(ledger.shapes[standing])
    rows["counted_ha"] = rows["area_ha"] * shares


def _own_shares(shapes: Shapes) -> NDArray[np.float64]:
    """Rejected ground can raise a second alert, and the first may then be upheld after all."""
    later, earlier = shapely.STRtree(shapes).query(shapes, "intersects")
    shares, pairs = np.ones(len(shapes)), pd.Series(earlier, later)[earlier < later]
    for _, others in pairs.groupby(level=0):
        shape = shapes[index := others.index[0]]
        shares[index] = shape.difference(shapely.union_all(shapes[others])).area / shape.area
    return shares.round(4)
