"""Zarr arrays with an entry for each chip: its pixels, or its embedding."""

import io
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from dossel.cube.store.folders import DiskFolder, Folder, storage_faults
from dossel.cube.store.layout import open_quickly
from dossel.parallel import Spread, Threads
from dossel.progress import Progress

_SHARD_BYTES = 2**25
_MOST_IN_SHARD = 32
_READS_AT_ONCE_ON_S3 = 16

type Filling = tuple[NDArray[Any], NDArray[np.bool_]]
"""The entries of a shard, and which dates of each have an image."""


@dataclass(frozen=True)
class ChipArray:
    """A handle, light enough to send to other processes. Each chip is a chunk of its own."""

    home: Folder
    name: str
    """A digest of all that its entries come from."""
    count: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def folder(self) -> Folder:
        return self.home / self.name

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
        chips, array = np.empty((len(positions), *self.shape), self.dtype), self._array()
        starts = np.flatnonzero(np.diff(positions, prepend=-2) != 1).tolist()

        def read_run(run: tuple[int, int]) -> None:
            start, stop = run
            chips[start:stop] = array[positions[start] : positions[stop - 1] + 1]

        near = isinstance(self.home, DiskFolder)
        runs = zip(starts, [*starts[1:], len(positions)], strict=True)
        with storage_faults("read", self.folder):
            list(map(read_run, runs) if near else Threads(_READS_AT_ONCE_ON_S3)(read_run, runs))
        return chips

    def fill[T](
        self,
        make: Callable[[T], Filling],
        ask: Callable[[range], T],
        spread: Spread,
        title: str,
        progress: Progress,
    ) -> NDArray[np.bool_]:
        """Write the shards that are not finished yet, and return which dates have an image."""
        shards, records = self.shards, self.folder / "done"
        if not (done := records.sizes()):
            zarr.create_array(
                (self.folder / "chips.zarr").zarr_store(),
                shape=(self.count, *self.shape),
                dtype=self.dtype,
                chunks=(1, *self.shape),
                shards=(self._in_shard, *self.shape),
                compressors=BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"),
                overwrite=True,
            )
        if open_shards := [shard for shard in shards if _record(shard) not in done]:
            jobs: Iterable[tuple[range, T]] = ((shard, ask(shard)) for shard in open_shards)
            with closing(spread(partial(self._write, make), jobs)) as written:
                for _ in progress.track(title, written, len(open_shards)):
                    pass
        found = Threads(_READS_AT_ONCE_ON_S3)(records.read, map(_record, shards))
        return np.concatenate([np.load(io.BytesIO(record or b"")) for record in found])

    def _write[T](self, make: Callable[[T], Filling], job: tuple[range, T]) -> None:
        shard, (chips, present) = job[0], make(job[1])
        array, record = self._array(), io.BytesIO()
        place = shard.start // self._in_shard, *[0] * len(self.shape)
        np.save(record, present)
        with storage_faults("write to", self.folder):
            # A killed writer may have left half a shard, which Zarr would try to read.
            self.folder.remove([f"chips.zarr/{array.metadata.encode_chunk_key(place)}"])
            array[shard.start : shard.stop] = chips
            self.folder.write(f"done/{_record(shard)}", record.getvalue())

    def _array(self) -> zarr.Array[Any]:
        return _opened(self.folder / "chips.zarr", self.folder.access)


def _record(shard: range) -> str:
    return f"{shard.start}.npy"


@lru_cache(maxsize=16)
def _opened(folder: Folder, access: object) -> zarr.Array[Any]:
    return open_quickly(lambda: zarr.open_array(folder.zarr_store(), mode="r+"))
