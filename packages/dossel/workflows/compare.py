"""Compares models on the same pixels."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from dossel.config.loading import PipelineSource
from dossel.cube.ground import aligned_box
from dossel.cube.store.folders import Place
from dossel.cube.store.layout import SHARD
from dossel.errors import InputError, listing
from dossel.inference.agreement import count_agreement
from dossel.inference.comparison import Comparison
from dossel.inference.results import INDEX, SavedMap, SavedMaps, open_maps, parse_index
from dossel.parallel import Threads
from dossel.progress import Progress
from dossel.report.comparison import ErrorMaps, write_comparison
from dossel.sampling.survey import CELL
from dossel.workflows.common.workspace import disk_folder, open_workspace

MAX_MODELS = 64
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
    folders, home = [Path(one).expanduser().absolute() for one in candidates], disk_folder(out)
    if not 2 <= len(set(folders)) == len(folders) <= MAX_MODELS:
        raise InputError(f"Got {listing(folders)}. Give 2 to {MAX_MODELS} different folders.")
    if block is not None and (block < CELL or block % CELL):
        raise InputError(f"--block is {block}. Give a multiple of {CELL} pixels.")
    names = _names(folders)
    if pipeline is None:
        runs = [open_maps(folder) for folder in folders]
    else:
        from dossel.workflows.predict import predict  # it needs torch

        runs, how = [], partial(predict, overrides=overrides, workers=workers, address=address)
        for name, model in zip(names, _models(folders), strict=True):
            how(model, pipeline, mapped := home.path / "predictions" / name, progress=progress)
            runs.append(_with_training_time(open_maps(mapped), model.parent))
    groups = _shared_maps(names, runs)
    with open_workspace(home) as workspace:
        comparison = Comparison(names, runs)
        errors = {
            first.entry.name: ErrorMaps(first.grid.box, names)
            for first, *_ in groups[:_MOST_ERROR_MAPS]
        }
        parts = [(maps, box) for maps in groups for box in maps[0].grid.box.divide(SHARD, SHARD)]
        classes = len(runs[0].classes)
        counted = Threads()(lambda part: count_agreement(part[0], classes, part[1]), parts)
        tracked = Progress(show=progress).track("Comparing", counted, len(parts))
        for found, (maps, _) in zip(tracked, parts, strict=True):
            comparison.add(entry := maps[0].entry, found)
            if entry.name in errors:
                errors[entry.name].add(found)
        result = comparison.result(block)
        (workspace.staged / "comparison.json").write_text(
            json.dumps(result, indent=2, allow_nan=False)
        )
        write_comparison(workspace.staged / "comparison.html", result, errors)
        workspace.publish("comparison")
    return result


def _names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the paths that tell them apart."""
    parts = [folder.parent.parts if folder.name == "model" else folder.parts for folder in folders]
    for length in range(1, max(map(len, parts))):
        if len(set(names := ["-".join(path[-length:]) for path in parts])) == len(parts):
            return names
    return [f"model-{number}" for number in range(1, len(parts) + 1)]


def _models(folders: Sequence[Path]) -> list[Path]:
    """All are checked before the first maps anything."""
    from dossel.models.folder import load_card  # it needs torch

    models = [folder / "model" if (folder / "model").is_dir() else folder for folder in folders]
    for model in models:
        load_card(model)
    return models


def _with_training_time(mapped: SavedMaps, run: Path) -> SavedMaps:
    if not (index := run / INDEX).exists():
        return mapped
    earlier = parse_index(index.read_bytes(), run)["seconds"]
    return replace(mapped, seconds={**earlier, **mapped.seconds})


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
