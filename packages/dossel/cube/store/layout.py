"""A cube's arrays, and reading and writing blocks of them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import groupby
from threading import Lock
from typing import Any

import numpy as np
import zarr
from numpy.typing import DTypeLike, NDArray
from zarr.codecs import BloscCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from dossel.cube.codes import UNLABELLED
from dossel.cube.grid import Box, Grid
from dossel.cube.store.folders import Folder, storage_faults
from dossel.fingerprints import fingerprint

CHUNK = 512
SHARD = 1024
COUNTS = "clear", "observed"

_configuring = Lock()

# zarrs says so of each array on S3, and nothing is wrong.
warnings.filterwarnings("ignore", "Successfully reconstructed a store", module="zarrs")


@dataclass(frozen=True)
class Band:
    """A band's stored type. Physical values are `stored * scale + offset`."""

    name: str
    dtype: str
    scale: float = 1.0
    offset: float = 0.0
    fill: int | None = None
    """An integer that only invalid pixels hold, where one can be spared."""

    @property
    def blank(self) -> float:
        """What is stored in invalid pixels."""
        return np.nan if np.dtype(self.dtype).kind == "f" else self.fill or 0

    @property
    def shows_gaps(self) -> bool:
        """Whether `blank` can be told from a measurement."""
        return self.fill is not None or np.dtype(self.dtype).kind == "f"

    def holds_value(self, stored: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(stored) if stored.dtype.kind == "f" else stored != self.fill)

    def physical(self, stored: NDArray[Any]) -> NDArray[np.float32]:
        return stored.astype(np.float32) * np.float32(self.scale) + np.float32(self.offset)


def date_part(time: int) -> str:
    """A part is what is built, kept or replaced as one: a date's arrays, or a layer of labels."""
    return f"date-{time}"


def label_part(time: int | None) -> str:
    return "labels" if time is None else f"labels-{time}"


@dataclass(frozen=True)
class Cube:
    """A handle on a cube: light enough to send to other processes."""

    site: str
    folder: Folder
    grid: Grid
    bands: tuple[Band, ...]
    all_dates: tuple[str | None, ...]
    classes: tuple[str, ...]
    """Empty where the cube has no labels."""
    paired: bool
    """Whether labels are by date, each for the change since the date before."""
    counted: bool
    """Whether it has the arrays `COUNTS`."""
    parts: Mapping[str, str] = field(repr=False)
    """The fingerprint of each part."""
    staging: Folder | None = None
    staged: frozenset[str] = frozenset()
    """The parts that lie in `staging`, as they are not published yet."""
    pair: int | None = None
    """Narrows the handle to the date at this position and the one before."""

    @property
    def name(self) -> str:
        return self.site if self.pair is None else f"{self.site}/{self.dates[-1]}"

    @property
    def times(self) -> range:
        return range(len(self.all_dates))[self._shown]

    @property
    def dates(self) -> tuple[str | None, ...]:
        return self.all_dates[self._shown]

    @property
    def _shown(self) -> slice:
        return slice(None) if self.pair is None else slice(self.pair - 1, self.pair + 1)

    @property
    def labelled(self) -> bool:
        return label_part(self.pair) in self.parts

    @property
    def fingerprint(self) -> str:
        return fingerprint(sorted(self.parts.items()))

    def samples(self) -> list["Cube"]:
        """What a model sees as one input: each two neighbouring dates, or else all."""
        if not self.paired:
            return [self]
        return [replace(self, pair=time) for time in range(1, len(self.all_dates))]

    def select(self, names: Sequence[str]) -> list[Band]:
        by_name = {band.name.lower(): band for band in self.bands}
        return [by_name[name.lower()] for name in names]

    def layers(self) -> dict[str, Band]:
        """Every array over the ground."""
        layers = [*self.bands, Band("valid", "bool")]
        layers += [Band(name, "uint16") for name in COUNTS if self.counted]
        layers += [Band("labels", "uint8", fill=UNLABELLED)] if self.classes else []
        return {layer.name: layer for layer in layers}

    def shape_of(self, name: str) -> tuple[int, ...]:
        dated = name != "labels" or self.paired
        return (len(self.all_dates), *self.grid.box.shape)[0 if dated else 1 :]

    def part_of(self, key: str) -> str | None:
        """The part that a stored file belongs to, if it is a shard."""
        name, *place = key.split("/")
        if len(place) < 3 or place[0] != "c" or not place[1].isdecimal():
            return None
        if name == "labels":
            return label_part(int(place[1]) if self.paired else None)
        return date_part(int(place[1]))

    def home(self, part: str) -> Folder:
        return self.staging if self.staging and part in self.staged else self.folder

    def array(self, layer: Band, home: Folder) -> zarr.Array[Any]:
        return _open_array(home, layer, self.shape_of(layer.name), home.access)

    def read_pixels(
        self, box: Box, bands: Sequence[Band], dtype: DTypeLike, times: range | None = None
    ) -> NDArray[Any]:
        """Stored values over band, date, row and column."""
        times = times or self.times
        pixels = np.empty((len(bands), len(times), *box.shape), dtype)
        for home, run in groupby(times, lambda time: self.home(date_part(time))):
            first, *rest = run
            selection = (slice(first, first + 1 + len(rest)), *box.slices)
            layers = pixels[:, first - times.start :][:, : 1 + len(rest)]
            with storage_faults("read", home):
                for band, layer in zip(bands, layers, strict=True):
                    if band.dtype == pixels.dtype:
                        target = default_buffer_prototype().nd_buffer.from_numpy_array(layer)
                        self.array(band, home).get_basic_selection(selection, out=target)
                    else:
                        layer[...] = self.array(band, home)[selection]
        return pixels

    def read_date(self, box: Box, name: str, time: int) -> NDArray[Any]:
        """The stored values of one band, count or `valid` on one date."""
        layer = self.layers()[name]
        pixels: NDArray[Any] = self.read_pixels(box, [layer], layer.dtype, range(time, time + 1))
        return pixels.reshape(box.shape)

    def read_valid(self, box: Box) -> NDArray[np.bool_]:
        """Where every date has a measurement."""
        valid: NDArray[np.bool_] = self.read_pixels(box, [Band("valid", "bool")], bool)[0].all(0)
        return valid

    def read_labels(self, box: Box) -> NDArray[np.uint8]:
        if not self.labelled:
            return np.full(box.shape, UNLABELLED, np.uint8)
        home = self.home(label_part(self.pair))
        when = () if self.pair is None else (self.pair,)
        with storage_faults("read", home):
            return np.asarray(self.array(self.layers()["labels"], home)[*when, *box.slices])

    def write(self, name: str, time: int | None, box: Box, values: NDArray[Any]) -> None:
        """Stage whole shards. Two writers in one shard would lose data."""
        assert self.staging
        when = () if time is None else (time,)
        shards = [(*when, s.top // SHARD, s.left // SHARD) for s in box.divide(SHARD, SHARD)]
        with storage_faults("write to", self.staging):
            # A killed writer may have left half a shard, which Zarr would try to read.
            self.staging.remove([f"{name}/c/{'/'.join(map(str, shard))}" for shard in shards])
            array = self.array(self.layers()[name], self.staging)
            if time is None:
                array[box.slices] = values
            else:
                array[time : time + 1, *box.slices] = values[None]


def common_dtype(bands: Sequence[Band]) -> np.dtype[Any]:
    """The type in which these bands travel together to the device."""
    shared = np.result_type(*{band.dtype for band in bands})
    return shared if shared.itemsize <= 2 else np.dtype(np.float32)


def array_settings(layer: Band, shape: tuple[int, ...]) -> dict[str, Any]:
    leading = slice(-len(shape), None)
    return {
        "name": layer.name,
        "shape": shape,
        "dtype": layer.dtype,
        "chunks": (1, CHUNK, CHUNK)[leading],
        "shards": (1, SHARD, SHARD)[leading],
        "compressors": BloscCodec(cname="lz4", clevel=5, shuffle="bitshuffle"),
        "fill_value": layer.blank,
        "dimension_names": ("time", "y", "x")[leading],
    }


@lru_cache(maxsize=4096)
def _open_array(
    folder: Folder, layer: Band, shape: tuple[int, ...], access: object
) -> zarr.Array[Any]:
    """The handle gives the shape, so dates that are being added stay out of sight."""
    metadata = zarr.create_array(MemoryStore(), **array_settings(layer, shape)).metadata
    place = StorePath(folder.zarr_store(), layer.name)
    return open_quickly(lambda: zarr.Array(zarr.AsyncArray(metadata, place)))


def open_quickly(open_array: Callable[[], zarr.Array[Any]]) -> zarr.Array[Any]:
    # The setting is global, but an array keeps the pipeline it was opened with.
    with _configuring, zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        return open_array()
