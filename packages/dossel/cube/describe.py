"""A cube in a few lines of text."""

import numpy as np
from numpy.typing import NDArray

from dossel.cube.grid import Box
from dossel.cube.ground import grid_name, place_name
from dossel.cube.store.folders import Place
from dossel.cube.store.layout import SHARD, Cube, date_part, label_part
from dossel.cube.store.record import load_cube, read_record
from dossel.errors import listing


def count_labels(cube: Cube, box: Box) -> NDArray[np.int64]:
    """Pixels that are valid on every date, by their label."""
    return np.bincount(cube.read_labels(box)[cube.read_valid(box)], minlength=256)


def shares(cube: Cube, counts: NDArray[np.int64]) -> str:
    valid = int(counts.sum())
    text = f"{valid:,} valid pixels ({valid / (cube.grid.height * cube.grid.width):.1%})"
    if not (cube.labelled and valid):
        return text
    named = [*zip(cube.classes, counts, strict=False), ("unlabelled", counts[-1])]
    return f"{text}: {', '.join(f'{name} {count / valid:.1%}' for name, count in named)}"


def describe_cube(path: Place) -> dict[str, str]:
    cube = load_cube(path)
    record, grid = read_record(cube.folder), cube.grid

    def sources(part: str) -> str:
        entry = record["parts"][part]
        refused = [f"{name} ({why})" for name, why in entry.get("refused", {}).items()]
        used = listing([source["name"] for source in entry["sources"]], 30)
        return f"{used}. Left out: {listing(refused)}" if refused else used

    lines = {
        "Grid": grid_name(grid),
        "Place": place_name(grid),
        "Bands": ", ".join(f"{band.name} ({band.dtype})" for band in cube.bands),
    }
    for time, date in enumerate(cube.dates):
        lines[date or f"Date {time + 1}"] = sources(date_part(time))
    for sample in cube.samples():
        counts = np.sum([count_labels(sample, box) for box in grid.box.divide(SHARD, SHARD)], 0)
        origin = f". Labels: {sources(label_part(sample.pair))}" if sample.labelled else ""
        title = f"Pair to {sample.dates[-1]}" if cube.paired else "On every date"
        lines[title] = shares(sample, counts) + origin
    stored = sum(part["bytes"] for part in record["parts"].values())
    return lines | {
        "Stored": f"{stored / 1e6:,.1f} MB, format {record['format_version']}",
        "Fingerprint": cube.fingerprint,
    }
