"""A record of the split that all ground has had, so that test ground stays as data grows."""

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from dossel.config.schema import Data
from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, covered, outline
from dossel.errors import InputError
from dossel.sampling.splits import Split, SplitTable, assign_splits, cells_touching, ground_of
from dossel.sampling.survey import CELL, Survey, by_site

_UNSEEN = 255


@dataclass(frozen=True)
class _Past:
    name: str
    declared: str | None
    grid: Grid
    table: SplitTable

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> Self:
        grid = Grid(saved["crs"], Affine(*saved["transform"]), *saved["shape"])
        cells = np.frombuffer(zlib.decompress(base64.b64decode(saved["cells"])), np.uint8)
        table = cells.reshape(grid.box.coarsened(CELL).shape)
        return cls(saved["name"], saved["declared"], grid, table)

    def saved(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "declared": self.declared,
            "crs": self.grid.crs,
            "transform": tuple(self.grid.transform)[:6],
            "shape": self.grid.box.shape,
            "cells": base64.b64encode(zlib.compress(self.table.tobytes())).decode(),
        }

    def cells(self, split: Split, grid: Grid, *, touched: bool = False) -> NDArray[np.bool_]:
        """Those of another grid that lie on this site's ground of a split."""
        own: NDArray[np.bool_] = self.table == split
        if grid == self.grid:
            return own
        ground = ground_of(self.grid, own, grid)
        return cells_touching(ground, grid) if touched else covered(ground, grid.coarsened(CELL))


def split_ground(
    surveys: Sequence[Survey], data: Data, record: Sequence[Mapping[str, Any]] | None
) -> tuple[dict[str, SplitTable], list[dict[str, Any]]]:
    """Each site's table, and the record to keep. After a `record`, no new ground tests."""
    declared = {site.name: site.split for site in data.sites}
    past, sites = [_Past.of(saved) for saved in record or ()], by_site(surveys)
    if past:
        learning = [site.model_copy(update={"split": site.split or "train"}) for site in data.sites]
        data = data.model_copy(update={"sites": learning})
    tables = assign_splits(surveys, data)
    outlines = shapely.STRtree([outline(one.grid, LON_LAT) for one in past])
    for name, survey in sites.items() if past else ():
        grid, table = survey.cube.grid, tables[name]
        near = [past[index] for index in sorted(outlines.query(outline(grid, LON_LAT)))]
        _inherit(name, declared[name], grid, table, near, cut=data.shared_ground == "cut")

    now = [
        _Past(name, declared[name], one.cube.grid, np.where(one.imaged, tables[name], _UNSEEN))
        for name, one in sites.items()
    ]
    return tables, [one.saved() for one in _merged(now, past)]


def _inherit(
    name: str,
    declared: str | None,
    grid: Grid,
    table: SplitTable,
    near: Sequence[_Past],
    *,
    cut: bool,
) -> None:
    for one in near:
        if one.name == name and (one.declared == "test") != (declared == "test"):
            raise InputError(
                f"Site {name} has the split {declared}, and had {one.declared} for the champion. "
                "Test ground must stay as it is. Put that back, or start afresh with `dossel run`."
            )
        if one.name == name or not (one.declared or declared):
            for split in Split:
                table[one.cells(split, grid)] = split
    # With `keep`, the user has put other years of one place into other splits on purpose.
    for one in (one for one in near if cut or one.name == name or not one.declared):
        tested = one.cells(Split.TEST, grid, touched=True)
        table[tested & (table != Split.TEST)] = Split.CUT
        for learnt in Split.TRAIN, Split.VAL:
            table[one.cells(learnt, grid, touched=True) & (table == Split.TEST)] = Split.CUT


def _merged(now: Sequence[_Past], past: Sequence[_Past]) -> list[_Past]:
    """Ground that is gone or under cloud today stays on record."""
    current, gone = {(one.name, one.grid): one for one in now}, []
    for one in past:
        if same := current.get((one.name, one.grid)):
            np.copyto(same.table, one.table, where=same.table == _UNSEEN)
        else:
            gone.append(one)
    return [*gone, *now]
