"""Adds up several models' agreement with the reference, into scores with intervals."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.errors import InputError
from dossel.evaluation.comparison import mcnemar, resampled_scores, scores, with_interval
from dossel.evaluation.counts import Tally
from dossel.evaluation.metrics import summarise
from dossel.inference.agreement import Agreement
from dossel.inference.results import MapEntry, SavedMaps
from dossel.sampling.survey import CELL

_FEWEST_BLOCKS = 50
_TOO_FEW_BLOCKS = 20
_MOST_CELLS_ACROSS_BLOCK = 16


class Comparison:
    def __init__(self, names: Sequence[str], runs: Sequence[SavedMaps]) -> None:
        self._names, self._runs, self._classes = names, runs, runs[0].classes
        self._tallies = [Tally(len(self._classes)) for _ in names]
        self._only_right = np.zeros((len(names), len(names)), np.int64)
        self._sites: dict[str, int] = {}
        self._cells: list[NDArray[np.int64]] = []
        self._confusions: list[NDArray[np.int64]] = []

    def add(self, entry: MapEntry, found: Agreement) -> None:
        for tally, (whole, regions) in zip(self._tallies, found.counts, strict=True):
            tally.add(entry.site, whole, regions.items(), entry.pair)
        self._only_right += found.only_right
        # The pairs of a site share their ground, and so their blocks.
        site = self._sites.setdefault(entry.site, len(self._sites))
        self._cells.append(np.insert(found.cells, 0, site, axis=1))
        self._confusions.append(found.confusions)

    def _blocks(self, side: int | None) -> tuple[int, NDArray[np.int64]]:
        """By default, the largest blocks of which there are enough."""
        cells, confusions = np.concatenate(self._cells), np.concatenate(self._confusions)
        if not len(cells):
            raise InputError(
                "The runs were scored on different ground of their sites. Give them the same "
                "data.holdout, or give a --pipeline of test sites for all the models to map."
            )
        across = side // CELL if side else _MOST_CELLS_ACROSS_BLOCK
        while True:
            found, numbers = np.unique(cells // (1, across, across), axis=0, return_inverse=True)
            if side or across == 1 or len(found) >= _FEWEST_BLOCKS:
                break
            across //= 2
        blocks = np.zeros((len(found), *confusions.shape[1:]), np.int64)
        np.add.at(blocks, numbers, confusions)
        return across * CELL, blocks

    def result(self, side: int | None) -> dict[str, Any]:
        """As in comparison.json. `side` is that of the resampled blocks, in pixels."""
        side, blocks = self._blocks(side)
        values, draws = scores(blocks.sum(axis=0, dtype=np.float64)), resampled_scores(blocks)
        models = {
            name: {
                "model": run.model,
                "seconds": dict(run.seconds),
                "intervals": {
                    key: with_interval(values[key][i], draws[key][:, i]) for key in values
                },
                **tally.summarised(partial(summarise, classes=self._classes)),
            }
            for i, (name, run, tally) in enumerate(
                zip(self._names, self._runs, self._tallies, strict=True)
            )
        }
        differences = [
            {
                "first": self._names[i],
                "second": self._names[j],
                "mcnemar": mcnemar(int(self._only_right[i, j]), int(self._only_right[j, i])),
                **{
                    key: with_interval(
                        values[key][i] - values[key][j], draws[key][:, i] - draws[key][:, j]
                    )
                    for key in values
                },
            }
            for i, j in combinations(range(len(self._names)), 2)
        ]
        ground = {"pixels": int(blocks[:, 0].sum()), "blocks": len(blocks), "block_pixels": side}
        notes = [
            f"{name}: {note}"
            for name, run in zip(self._names, self._runs, strict=True)
            for note in run.notes
        ]
        if len(blocks) < _TOO_FEW_BLOCKS:
            notes.append(f"With {len(blocks)} blocks, the intervals are too narrow to trust.")
        found = {"notes": notes, "models": models, "differences": differences}
        return {"classes": self._classes, **ground, **found}
