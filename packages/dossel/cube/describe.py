"""A cube in a few lines of text."""

from pathlib import Path

import numpy as np

from dossel.cube.ground import grid_name, place_name
from dossel.cube.store import SHARD, load_cube, read_record


def describe_cube(path: Path) -> dict[str, str]:
    cube, record = load_cube(path), read_record(path)
    grid = cube.grid
    boxes = grid.box.divide(SHARD, SHARD)
    counts = sum(np.bincount(cube.read_labels(b)[cube.read_valid(b)], minlength=256) for b in boxes)
    valid = int(np.sum(counts))
    lines = {
        "Grid": grid_name(grid),
        "Place": place_name(grid),
        "Bands": ", ".join(f"{band.name} ({band.dtype})" for band in cube.bands),
    }
    for number, (date, files) in enumerate(
        zip(cube.dates, record["sources"], strict=True), start=1
    ):
        lines[date or f"Date {number}"] = ", ".join(files)
    lines["Valid"] = f"{valid:,} pixels ({valid / (grid.height * grid.width):.1%}) on every date"
    shares = (
        f"{name} {n / max(valid, 1):.1%}"
        for name, n in zip(cube.classes, np.asarray(counts), strict=False)
    )
    return lines | {
        "Labels": ", ".join(shares) or "none",
        "Stored": f"{record['stored_bytes'] / 1e6:,.1f} MB, format {record['format_version']}",
        "Fingerprint": cube.fingerprint,
    }
