"""Compares models on the same pixels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dossel.config.loading import PipelineSource
from dossel.cube.ground import aligned_box
from dossel.cube.store.folders import Place
from dossel.cube.store.layout import SHARD
from dossel.errors import InputError, listing
from dossel.evaluation.comparison import mcnemar, resampled_scores, scores, with_interval
from dossel.evaluation.counts import Tally
from dossel.evaluation.metrics import summarise
from dossel.inference.agreement import CELL, Agreement, count_agreement
from dossel.inference.results import INDEX, SavedMap, SavedMaps, open_maps
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.comparison import ErrorMaps, write_comparison
from dossel.workflows.common.workspace import open_workspace

MAX_MODELS = 64
_FEWEST_BLOCKS = 50
_TOO_FEW_BLOCKS = 20
_MOST_CELLS_ACROSS_BLOCK = 16
_MOST_ERROR_MAPS = 6


def compare(
    candidates: Sequence[Place],
    out: Place,
    *,
    pipeline: PipelineSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    block: int | None = None,
    workers: int | None = None,
    address: str | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Write `out/comparison.html` and `comparison.json`, and return what the latter holds.

    `candidates` are output folders of `run` or `predict`. With a `pipeline`, they are models, or
    runs that hold one, and each first maps its sites. `block` is the side in pixels of the pieces
    of ground that are resampled.
    """
    folders, shown = (
        [Path(one).expanduser().absolute() for one in candidates],
        Progress(show=progress),
    )
    if not 2 <= len(set(folders)) == len(folders) <= MAX_MODELS:
        raise InputError(f"Got {listing(folders)}. Give 2 to {MAX_MODELS} different folders.")
    if block is not None and (block < CELL or block % CELL):
        raise InputError(f"--block is {block}. Give a multiple of {CELL} pixels.")
    names = _names(folders)
    if pipeline is None:
        runs = [open_maps(folder) for folder in folders]
    else:
        options = {
            "overrides": overrides,
            "workers": workers,
            "address": address,
            "progress": progress,
        }
        runs = _predicted(dict(zip(names, folders, strict=True)), pipeline, Path(out), options)
    groups = _shared_maps(names, runs)
    with open_workspace(out) as workspace:
        sums = _Sums(names, runs[0].classes)
        parts = [(maps, box) for maps in groups for box in maps[0].grid.box.divide(SHARD, SHARD)]
        counted = Threads()(
            lambda part: count_agreement(part[0], len(sums.classes), part[1]), parts
        )
        for found, (maps, _) in zip(
            shown.track("Comparing", counted, len(parts)), parts, strict=True
        ):
            sums.add(maps[0], found)
        result = sums.result(runs, block)
        (workspace.staged / "comparison.json").write_text(
            json.dumps(result, indent=2, allow_nan=False)
        )
        write_comparison(workspace.staged / "comparison.html", result, sums.error_maps)
        workspace.publish("comparison")
    return result


def _names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [folder.parent.parts if folder.name == "model" else folder.parts for folder in folders]
    for length in range(1, max(map(len, parts))):
        if len(set(names := ["-".join(path[-length:]) for path in parts])) == len(parts):
            return names
    return [f"model-{number}" for number in range(1, len(parts) + 1)]


def _predicted(
    folders: Mapping[str, Path], pipeline: PipelineSource, out: Path, options: Mapping[str, Any]
) -> list[SavedMaps]:
    from dossel.models.folder import load_card  # these need torch
    from dossel.workflows.predict import predict

    models = {
        n: folder / "model" if (folder / "model").is_dir() else folder
        for n, folder in folders.items()
    }
    for model in models.values():
        load_card(model)
    runs = []
    for name, model in models.items():
        mapped = open_maps(
            Path(predict(model, pipeline, out / "predictions" / name, **options).out)
        )
        index = model.parent / INDEX
        earlier = json.loads(index.read_bytes())["seconds"] if index.exists() else {}
        runs.append(replace(mapped, seconds={**earlier, **mapped.seconds}))
    return runs


def _shared_maps(names: Sequence[str], runs: Sequence[SavedMaps]) -> list[list[SavedMap]]:
    scored = [{one.entry.name: one for one in run.maps if one.reference} for run in runs]
    shared = [
        [own[name] for own in scored] for name in scored[0] if all(name in own for own in scored)
    ]
    if not shared:
        held = "; ".join(
            f"{name}: {listing(list(own))}" for name, own in zip(names, scored, strict=True)
        )
        raise InputError(
            f"The runs share no scored test map ({held}). Give a --pipeline of labelled test "
            "sites, for all the models to map."
        )
    for name, run in zip(names, runs, strict=True):
        if run.classes != runs[0].classes:
            raise InputError(
                f"{name} maps {listing(run.classes)}, and {names[0]} maps "
                f"{listing(runs[0].classes)}. Compare models with the same classes, in order."
            )
    for first, *others in shared:
        for other in (other for other in others if not aligned_box(first.grid, other.grid)):
            raise InputError(
                f"The pixels of {first.classes.path} and {other.classes.path} do not coincide. "
                "Give a --pipeline, for all the models to map."
            )
    return shared


@dataclass
class _Sums:
    names: list[str]
    classes: list[str]
    error_maps: dict[str, ErrorMaps] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tallies = [Tally(len(self.classes)) for _ in self.names]
        self._only_right = np.zeros((len(self.names),) * 2, np.int64)
        self._sites: dict[str, int] = {}
        self._cells: list[NDArray[np.int64]] = []
        self._confusions: list[NDArray[np.int64]] = []

    def add(self, saved: SavedMap, found: Agreement) -> None:
        entry = saved.entry
        for tally, (whole, regions) in zip(self._tallies, found.counts, strict=True):
            tally.add(entry.site, whole, regions.items(), entry.pair)
        self._only_right += found.only_right
        # The pairs of a site share their ground, and so their blocks.
        self._cells.append(
            np.insert(found.cells, 0, self._sites.setdefault(entry.site, len(self._sites)), 1)
        )
        self._confusions.append(found.confusions)
        if entry.name not in self.error_maps and len(self.error_maps) < _MOST_ERROR_MAPS:
            self.error_maps[entry.name] = ErrorMaps(saved.grid.box, self.names)
        if entry.name in self.error_maps:
            self.error_maps[entry.name].add(found)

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

    def result(self, runs: Sequence[SavedMaps], side: int | None) -> dict[str, Any]:
        side, blocks = self._blocks(side)
        values, draws = scores(blocks.sum(axis=0, dtype=np.float64)), resampled_scores(blocks)
        models = {
            name: {
                "model": run.model,
                "seconds": dict(run.seconds),
                "intervals": {
                    key: with_interval(values[key][i], draws[key][:, i]) for key in values
                },
                **tally.summarised(partial(summarise, classes=self.classes)),
            }
            for i, (name, run, tally) in enumerate(
                zip(self.names, runs, self._tallies, strict=True)
            )
        }
        differences = [
            {
                "first": self.names[i],
                "second": self.names[j],
                "mcnemar": mcnemar(int(self._only_right[i, j]), int(self._only_right[j, i])),
                **{
                    key: with_interval(
                        values[key][i] - values[key][j], draws[key][:, i] - draws[key][:, j]
                    )
                    for key in values
                },
            }
            for i, j in combinations(range(len(self.names)), 2)
        ]
        ground = {"pixels": int(blocks[:, 0].sum()), "blocks": len(blocks), "block_pixels": side}
        notes = [
            f"{name}: {note}"
            for name, run in zip(self.names, runs, strict=True)
            for note in run.notes
        ]
        if len(blocks) < _TOO_FEW_BLOCKS:
            notes.append(f"With {len(blocks)} blocks, the intervals are too narrow to trust.")
        found = {"notes": notes, "models": models, "differences": differences}
        return {"classes": self.classes, **ground, **found}
