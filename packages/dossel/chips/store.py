"""Zarr arrays with an entry for each chip: its pixels, or its embedding."""

import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from dossel.cube.store.layout import open_quickly
from dossel.parallel import Spread
from dossel.progress import Progress

_SHARD_BYTES = 2**25
_MOST_IN_SHARD = 32

type Filling = tuple[NDArray[Any], NDArray[np.bool_]]
"""The entries of a shard, and which dates of each have an image."""


@dataclass(frozen=True)
class ChipArray:
    """A handle, light enough to send to other processes. Each chip is a chunk of its own."""

    path: Path
    count: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def chip_bytes(self) -> int:
        return prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def _in_shard(self) -> int:
        return min(max(_SHARD_BYTES // self.chip_bytes, 1), _MOST_IN_SHARD)

    @property
    def shards(self) -> list[range]:
        size = self._in_shard
        return [range(self.count)[start : start + size] for start in range(0, self.count, size)]

    def read(self, positions: NDArray[np.int64]) -> NDArray[Any]:
        chips, array = np.empty((len(positions), *self.shape), self.dtype), _opened(self)
        starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1)
        for start, stop in zip(starts, [*starts[1:], len(positions)], strict=True):
            chips[start:stop] = array[positions[start] : positions[stop - 1] + 1]
        return chips

    def fill[T](
        self,
        make: Callable[[T], Filling],
        ask: Callable[[range], T],
        spread: Spread,
        title: str,
        progress: Progress,
    ) -> NDArray[np.bool_]:
        """Write the shards that are not finished yet, and return which dates have an image.

        Arrays beside this one were made from other inputs, and are removed.
        """
        for other in set(self.path.parent.glob("*")) - {self.path}:
            shutil.rmtree(other)
        shards = self.shards
        if not (self.path / "done").exists():
            zarr.create_array(
                self.path / "chips.zarr",
                shape=(self.count, *self.shape),
                dtype=self.dtype,
                chunks=(1, *self.shape),
                shards=(self._in_shard, *self.shape),
                compressors=BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"),
                overwrite=True,
            )
            (self.path / "done").mkdir()
        if open_shards := [shard for shard in shards if not self._record(shard).exists()]:
            jobs: Iterable[tuple[range, T]] = ((shard, ask(shard)) for shard in open_shards)
            with closing(spread(partial(self._write, make), jobs)) as written:
                for _ in progress.track(title, written, len(open_shards)):
                    pass
        return np.concatenate([np.load(self._record(shard)) for shard in shards])

    def _record(self, shard: range) -> Path:
        return self.path / "done" / f"{shard.start}.npy"

    def _write[T](self, make: Callable[[T], Filling], job: tuple[range, T]) -> None:
        shard, (chips, present) = job[0], make(job[1])
        array = _opened(self)
        # A killed writer may have left half a shard, which Zarr would try to read.
        place = shard.start // self._in_shard, *[0] * len(self.shape)
        key = array.metadata.encode_chunk_key(place)
        (self.path / "chips.zarr" / key).unlink(missing_ok=True)
        array[shard.start : shard.stop] = chips
        unfinished = self._record(shard).with_suffix(".partial.npy")
        np.save(unfinished, present)
        unfinished.replace(self._record(shard))


@lru_cache(maxsize=16)
def _opened(array: ChipArray) -> zarr.Array[Any]:
    return open_quickly(lambda: zarr.open_array(array.path / "chips.zarr", mode="r+"))
