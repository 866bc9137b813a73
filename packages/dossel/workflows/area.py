"""Areas with confidence intervals: drawing a sample from a map, and taking its answers back."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from dossel.config import defaults
from dossel.cube.grid import Box
from dossel.cube.ground import LON_LAT, outline, projected
from dossel.cube.store.folders import Place
from dossel.cube.vectors import VectorFile, append_polygons
from dossel.errors import InputError, listing, suggest
from dossel.evaluation.areas import Strata, allocate, estimate
from dossel.fingerprints import fingerprint
from dossel.inference.results import open_maps
from dossel.inference.strata import Point, Population
from dossel.progress import Progress
from dossel.report.areas import write_estimate
from dossel.spelling import cell, plain
from dossel.tables import append_rows, read_table
from dossel.workflows.common.workspace import open_workspace

FORMAT_VERSION = 1
DESIGN = "design.json"
MAX_POINTS = 200_000
UNKNOWN = "unknown"


def draw_sample(
    maps: Place,
    out: Place,
    *,
    precision: float = defaults.PRECISION,
    fewest: int = defaults.FEWEST_POINTS,
    seed: int = 0,
    progress: bool = True,
) -> Path:
    """Write `out/sample.csv` and `sample.gpkg`, to be answered in their column `reference`.

    `maps` is the output folder of `run` or `predict`, or one GeoTIFF. `precision` is the wanted
    95% margin as a share of each class's area, and `fewest` the least points in a stratum.
    """
    if not (0 < precision < 1 and fewest >= 2 and seed >= 0):
        raise InputError(
            f"Got precision {precision}, fewest {fewest} and seed {seed}. Give a precision between "
            "0 and 1, such as 0.1 for 10%, at least 2 points, and a seed of 0 or more."
        )
    saved, shown = open_maps(Path(maps).expanduser()), Progress(show=progress)
    with open_workspace(out) as workspace:
        for name in DESIGN, "sample.csv", "sample.gpkg":
            if (workspace.out / name).exists():
                raise InputError(
                    f"{workspace.out / name} exists, and may hold answers. Give another --out."
                )
        population = Population(saved.apart(), shown)
        if not population.strata:
            raise InputError(f"{maps} holds only nodata. Give a map with classes.")
        _, _, mapped, edge = map(np.array, zip(*population.strata, strict=True))
        counts = allocate(Strata(population.hectares, mapped, edge), precision, fewest)
        counts = np.minimum(counts, np.maximum(population.pixels, 2))
        if counts.sum() > MAX_POINTS:
            raise InputError(
                f"A precision of {precision} takes {counts.sum():,} points in {len(counts):,} "
                f"strata, and {MAX_POINTS:,} are allowed. Raise --precision, or map fewer regions."
            )
        points = population.draw(counts, seed, shown)
        rows, squares = _rows(points)
        append_rows(workspace.staged / "sample.csv", rows)
        append_polygons(workspace.staged / "sample.gpkg", squares, rows, LON_LAT)
        numbers = {stratum: number for number, stratum in enumerate(population.strata)}
        design = {
            "format_version": FORMAT_VERSION,
            "classes": saved.classes,
            "strata": [
                s._asdict() | {"ha": ha} for s, ha in zip(numbers, population.hectares, strict=True)
            ],
            "points": {
                name: numbers[point.stratum] for name, point in zip(rows["id"], points, strict=True)
            },
        }
        (workspace.staged / DESIGN).write_text(json.dumps(design))
        workspace.publish("sample")
    shown.note(
        f"Drew {len(points):,} points from {len(counts)} strata. Fill in `reference` with one of: "
        f"{listing([*saved.classes, UNKNOWN])}"
    )
    return workspace.out / "sample.csv"


def _rows(points: Sequence[Point]) -> tuple[pd.DataFrame, np.ndarray]:
    """The mapped class is left out, as it would sway whoever answers."""
    grids = [point.map.grid.part(Box(point.row, point.column, 1, 1)) for point in points]
    squares = np.array([projected(outline(g), g.crs, LON_LAT, np.inf) for g in grids], object)
    longitude, latitude = shapely.get_coordinates(shapely.centroid(squares)).T
    # Ids differ between samples, so that one's answers are never taken for another's.
    sample = fingerprint([longitude.tolist(), latitude.tolist()])[:4]
    entries = [point.map.entry for point in points]
    columns = {
        "id": [f"p{number}-{sample}" for number in range(1, len(points) + 1)],
        "site": [entry.site for entry in entries],
        "first_date": [entry.dates[0] if len(entry.dates) > 1 else None for entry in entries],
        "last_date": [entry.dates[-1] if entry.dates else None for entry in entries],
        "latitude": latitude,
        "longitude": longitude,
    }
    return pd.DataFrame(columns | {"reference": ""}), squares


def estimate_area(answers: Place, *, sample: Place | None = None) -> dict[str, Any]:
    """Write `estimate.json` and `estimate.html` into the sample's folder, and return the former.

    `answers` is the filled-in `sample.csv` or `sample.gpkg`. `sample` is the folder that
    `draw_sample` wrote, where the answers lie elsewhere.
    """
    path = Path(answers).expanduser()
    path = path / "sample.csv" if path.is_dir() else path
    folder = Path(sample).expanduser() if sample else path.parent
    design = read_design(folder)
    classes, strata = design["classes"], pd.DataFrame(design["strata"])
    counts = _count_answers(path, design)
    if len(thin := np.flatnonzero(counts.sum(axis=1) < 2)):
        pair, region, mapped = strata.loc[thin[0], ["pair", "region", "mapped"]]
        raise InputError(
            f"{path}: under two points have a class where the map has {classes[mapped]} "
            f"{region} {pair}".strip()
            + f". Answer more of those that are marked {UNKNOWN}."
        )

    def of(part: pd.DataFrame) -> dict[str, Any]:
        own = Strata(*(part[column].to_numpy() for column in ("ha", "mapped", "edge")))
        return estimate(own, counts[part.index], classes)

    result = {"overall": of(strata), "unknown": len(design["points"]) - int(counts.sum())}
    for kind in "region", "pair":
        result[f"{kind}s"] = {name: of(part) for name, part in strata.groupby(kind) if name}
    with open_workspace(folder) as workspace:
        (workspace.staged / "estimate.json").write_text(
            json.dumps(result, indent=2, allow_nan=False)
        )
        write_estimate(workspace.staged / "estimate.html", result)
        workspace.publish("estimate")
    return result


def read_design(folder: Path) -> dict[str, Any]:
    try:
        design = dict(json.loads((folder / DESIGN).read_bytes()))
        version = design["format_version"]
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(
            f"{folder} has no sound {DESIGN}. "
            "Name the folder that `dossel area sample` wrote in --sample."
        ) from None
    if version > FORMAT_VERSION:
        raise InputError(f"{folder / DESIGN} has format {version}. Upgrade Dossel.")
    return design


def _count_answers(path: Path, design: dict[str, Any]) -> np.ndarray:
    """Over stratum and reference class."""
    if path.suffix.lower() == ".gpkg":
        file = VectorFile(path, None, None, "The answers")
        names = [file.column(name, "columns") for name in ("id", "reference")]
        columns = file.polygons(names).columns
        given = zip(columns[names[0]], columns[names[1]], strict=True)
    else:
        cells = read_table(path, ["id", "reference"]).cells
        given = zip(cells["id"], cells["reference"], strict=True)
    classes, points = design["classes"], design["points"]
    positions = {cell(UNKNOWN): None} | {cell(name): number for number, name in enumerate(classes)}
    answers: dict[str, int | None] = {}
    for name, answer in ((plain(str(name)), answer) for name, answer in given):
        if name not in points:
            raise InputError(f"{path}: the id '{name}' is not of this sample. Check --sample.")
        if cell(answer) is None:
            continue
        if cell(answer) not in positions:
            hint = suggest(str(answer), [*classes, UNKNOWN])
            raise InputError(
                f"{path}: the reference of {name} is '{answer}', which is no class. {hint}"
            )
        if answers.setdefault(name, positions[cell(answer)]) != positions[cell(answer)]:
            raise InputError(f"{path}: {name} has two different answers. Keep one.")
    if missing := [name for name in points if name not in answers]:
        raise InputError(
            f"{path}: {len(missing):,} of {len(points):,} points have no reference: "
            f"{listing(missing, 5)}. Give each one of: {listing([*classes, UNKNOWN])}."
        )
    counts = np.zeros((len(design["strata"]), len(classes)), np.int64)
    for name, position in answers.items():
        if position is not None:
            counts[points[name], position] += 1
    return counts
