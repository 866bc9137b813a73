"""Finds each row's images, and decodes them into the store."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dossel.chips.images import Decoder, Frames, Reader
from dossel.chips.rows import Rows
from dossel.chips.store import ChipArray, Filling
from dossel.chips.templates import Series, Template, series_of
from dossel.config.chips import MAX_FRAMES, ChipData
from dossel.cube.store.folders import DiskFolder
from dossel.cube.store.record import ROOT, read_record
from dossel.errors import InputError
from dossel.fingerprints import file_stamp, fingerprint
from dossel.parallel import Spread
from dossel.progress import Progress


@dataclass(frozen=True)
class Imagery:
    """The rows that have images."""

    rows: Rows
    series: list[Series]
    dates: int
    read: Reader
    first: Frames

    def decode(
        self,
        bands: Sequence[str],
        dates: int,
        side: int,
        folder: Path,
        spread: Spread,
        shown: Progress,
    ) -> tuple[ChipArray, NDArray[np.bool_]]:
        """The store, which is reused while nothing changes, and which dates have an image."""
        decoder = Decoder(self.read, bands, dates, side, self.first.values.dtype.name)
        stamps = [[path and (path, _stamp(path)) for path in series] for series in self.series]
        path = folder / fingerprint([decoder, stamps])
        array = ChipArray(path, len(self.series), decoder.shape, decoder.dtype)

        def ask(shard: range) -> list[tuple[str, Series]]:
            return [(self.rows.origins[row], self.series[row]) for row in shard]

        return array, array.fill(partial(_decoded, decoder), ask, spread, "Decoding chips", shown)


def find_imagery(rows: Rows, data: ChipData, folder: Path, progress: Progress) -> Imagery:
    templates = [Template(text) for text in data.image or ()]
    fallback = Template(data.fallback) if data.fallback else None
    used = {name.lower() for one in [*templates, fallback] if one for name in one.columns}
    table = rows.cells.rename(columns=str.lower)
    if "all" not in data.table:
        table = table.assign(split=rows.splits)
    if not used:
        raise InputError(
            f"data.image is '{templates[0].text}', the same for every row. Put a column's name "
            "in braces, as in train/{image_name}.jpg."
        )
    cells: list[dict[str, str]] = table[list(used)].to_dict("records")  # type: ignore[assignment]
    tracked = progress.track("Finding images", cells, len(cells))
    series = [series_of(templates, fallback, row, folder) for row in tracked]
    found = np.array([any(files) for files in series])
    if not found.all():
        first = int(found.argmin())
        absent = f"{(~found).sum():,} of {len(rows):,} rows have no image"
        if data.missing == "error" or not found.any():
            way_out = ", or leave them out with `missing: skip` under `data`" * bool(found.any())
            raise InputError(
                f"{absent}. The first is {rows.origins[first]}, which needs "
                f"{templates[0].shown(cells[first], folder)}. Check data.image, which is relative "
                f"to the pipeline file{way_out}."
            )
        progress.note(f"{absent}, and are left out")
    rows, series = rows[found], [files for files in series if any(files)]

    lengths = np.array([sum(map(_dates, files)) for files in series])
    fault = f"it has {{}} dates, and {MAX_FRAMES} is the most. Keep the first ones with data.dates."
    rows.refuse((lengths > MAX_FRAMES) & (data.dates is None), lengths, fault)
    read = Reader(data.bands, data.nodata)
    try:
        frames = read(next(filter(None, series[0])))
    except InputError as error:
        raise InputError(f"{rows.origins[0]}: {error}") from None
    return Imagery(rows, series, min(int(lengths.max()), data.dates or MAX_FRAMES), read, frames)


def _dates(path: str | None) -> int:
    return len(read_record(DiskFolder(Path(path)))["dates"]) if path and os.path.isdir(path) else 1


def _stamp(path: str) -> object:
    return file_stamp(Path(path, ROOT) if os.path.isdir(path) else Path(path))


def _decoded(decoder: Decoder, rows: Sequence[tuple[str, Series]]) -> Filling:
    chips = []
    for origin, series in rows:
        try:
            chips.append(decoder(series))
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
    return np.stack([chip for chip, _ in chips]), np.stack([present for _, present in chips])
