"""Keeps the finished pieces of a map until it is published, so that mapping can carry on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import Self

import numpy as np
from numcodecs import Blosc

from dossel.cube.grid import Box
from dossel.cube.store.folders import Folder, storage_faults
from dossel.inference.mapper import MapPiece, decide
from dossel.inference.tiles import Scores, TileGroup, stitch
from dossel.parallel import Threads

_CODEC = Blosc("lz4", 5, Blosc.NOSHUFFLE)
_TRANSFERS_AT_ONCE = 4


@dataclass(frozen=True)
class Journal:
    """Of one map. Without a folder, nothing is kept."""

    folder: Folder | None
    kept: Sequence[TileGroup]
    wanted: Sequence[TileGroup]
    """Those to run. They start with the last row that is kept, whose seam the next one needs."""

    @classmethod
    def of(cls, folder: Folder | None, groups: Sequence[TileGroup]) -> Self:
        done = folder.sizes() if folder else {}
        rows = [list(row) for _, row in groupby(groups, lambda group: group.box.top)]
        gaps = (n for n, row in enumerate(rows) if any(_key(g.settled) not in done for g in row))
        if (first := next(gaps, None)) is None:
            return cls(folder, groups, [])
        return cls(folder, list(chain(*rows[:first])), list(chain(*rows[max(first - 1, 0) :])))

    def pieces(self, sums: Iterable[Scores]) -> Iterator[MapPiece]:
        """All of the map, given the sums of the wanted groups."""
        transfers = Threads(_TRANSFERS_AT_ONCE)
        yield from transfers(self._read, self.kept)
        top = self.kept[-1].settled.bottom if self.kept else 0
        stitched = stitch(zip(self.wanted, sums, strict=False))
        new = (decide(box, scores) for box, scores in stitched if box.top >= top)
        yield from transfers(self._write, new) if self.folder else new

    def _read(self, group: TileGroup) -> MapPiece:
        assert self.folder
        with storage_faults("read", self.folder):
            stored = _CODEC.decode(self.folder.read(_key(group.settled)))
        layers = np.frombuffer(stored, np.uint8).reshape(-1, *group.settled.shape)
        return MapPiece(group.settled, layers[0], layers[1:])

    def _write(self, piece: MapPiece) -> MapPiece:
        assert self.folder
        stored = _CODEC.encode(np.concatenate([piece.classes[None], piece.percent]))
        with storage_faults("write to", self.folder):
            self.folder.write(_key(piece.box), stored)
        return piece


def _key(box: Box) -> str:
    return f"{box.top}-{box.left}"
