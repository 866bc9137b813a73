"""Finds each row's images, and decodes them into the store."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dossel.chips.images import Decoder, Frames, Reader
from dossel.chips.rows import Rows
from dossel.chips.store import ChipArray, Filling
from dossel.chips.templates import Series, Template, series_of
from dossel.config.chips import MAX_FRAMES, ChipData
from dossel.cube.bucket_files import local_template
from dossel.cube.store.folders import DiskFolder, Folder
from dossel.cube.store.record import ROOT, read_record
from dossel.errors import InputError
from dossel.fingerprints import file_fingerprint, fingerprint
from dossel.parallel import Spread, Threads
from dossel.progress import Progress

_ROWS_DIGESTED_AT_ONCE = 64


@dataclass(frozen=True)
class Imagery:
    """The rows that have images."""

    rows: Rows
    series: list[Series]
    dates: int
    read: Reader
    first: Frames
    names: list[str]
    """The cells that pick each row's images. They stay the same when the table grows."""
    digest: str
    """Of the content of all rows' images."""

    @property
    def files(self) -> set[Path]:
        return {Path(path) for series in self.series for path in series if path}

    def decode(
        self,
        bands: Sequence[str],
        dates: int,
        side: int,
        folder: Folder,
        spread: Spread,
        shown: Progress,
    ) -> tuple[ChipArray, NDArray[np.bool_]]:
        """The store, which is reused while nothing changes, and which dates have an image."""
        decoder = Decoder(self.read, bands, dates, side, self.first.values.dtype.name)
        name = fingerprint([decoder, self.digest])
        array = ChipArray(folder, name, len(self.series), decoder.shape, decoder.dtype)

        def ask(shard: range) -> list[tuple[str, Series]]:
            return [(self.rows.origins[row], self.series[row]) for row in shard]

        return array, array.fill(partial(_decoded, decoder), ask, spread, "Decoding chips", shown)


def find_imagery(rows: Rows, data: ChipData, folder: Path, progress: Progress) -> Imagery:
    templates = [Template(local_template(text)) for text in data.image or ()]
    fallback = Template(local_template(data.fallback)) if data.fallback else None
    if rows.picks.columns.empty:
        raise InputError(
            f"data.image is '{templates[0].text}', the same for every row. Put a column's name "
            "in braces, as in train/{image_name}.jpg."
        )
    cells: list[dict[str, str]] = rows.picks.to_dict("records")  # type: ignore[assignment]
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
    names = ["\t".join(row.values()) for row, kept in zip(cells, found, strict=True) if kept]
    digests = Threads()(_digests, batched(series, _ROWS_DIGESTED_AT_ONCE))
    digest = fingerprint(list(digests))
    dates = min(int(lengths.max()), data.dates or MAX_FRAMES)
    return Imagery(rows, series, dates, read, frames, names, digest)


def _dates(path: str | None) -> int:
    return len(read_record(DiskFolder(Path(path)))["dates"]) if path and os.path.isdir(path) else 1


def _digests(rows: Sequence[Series]) -> str:
    def digest(path: str) -> str | None:
        with suppress(OSError):  # decoding names the row
            return file_fingerprint(Path(path, ROOT) if os.path.isdir(path) else Path(path))
        return None

    return fingerprint([[path and digest(path) for path in series] for series in rows])


def _decoded(decoder: Decoder, rows: Sequence[tuple[str, Series]]) -> Filling:
    chips = []
    for origin, series in rows:
        try:
            chips.append(decoder(series))
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
    return np.stack([chip for chip, _ in chips]), np.stack([present for _, present in chips])
