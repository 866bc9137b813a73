"""Spreads work on blocks over Ray Data. A row is a block."""

import logging
import pickle
import time
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import batched
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray import cloudpickle
from ray.data._internal.execution.execution_callback import ExecutionCallback

from dossel.distributed.cluster import on_node
from dossel.errors import InputError

# Ray Data plans every row before it starts, so a long run is cut into several data sets.
_ROWS_IN_DATASET = 4096


@dataclass(frozen=True)
class RayData:
    """A `Spread` over Ray's tasks, which it tries again if their process dies."""

    tasks: int
    """How many run at once."""
    cpus: float = 0
    gpus: float = 0
    buffer_bytes: int = 2**28
    """How much of the object store may hold results that are not yet taken."""
    nearby: bool = False
    """Keeps the tasks on the caller's node, so that their results cross no network."""

    def __call__[T, R](self, work: Callable[[T], R], items: Iterable[T]) -> Generator[R]:
        logging.getLogger("ray.data").setLevel(logging.ERROR)
        sent = ray.put(cloudpickle.dumps(work))  # once, as it may hold a network
        for some in batched(items, _ROWS_IN_DATASET):
            dataset = self._dataset(sent, some)
            try:
                for bundle in dataset.iter_internal_ref_bundles():
                    for table in ray.get(list(bundle.block_refs)):
                        result = _unpack(table)
                        if isinstance(result, _Failure):
                            raise result.error
                        yield result
            finally:
                # A scheduler that is still running when Ray shuts down ends the whole process.
                if dataset._current_executor:
                    dataset._current_executor.shutdown(force=True)

    def _dataset(self, work: Any, items: tuple[Any, ...]) -> ray.data.Dataset:
        rows = ray.data.from_blocks([_pack(item) for item in items])
        rows.context.custom_execution_callback_classes = [_RestWhenIdle]
        options = rows.context.execution_options
        options.preserve_order = True
        options.resource_limits = options.resource_limits.copy(
            object_store_memory=self.buffer_bytes
        )
        rows.context.execution_no_progress_timeout_s = -1  # training may go long between reads
        results: ray.data.Dataset = rows.map_batches(
            _work_on,
            fn_args=[_Sent(work)],
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(min(self.tasks, len(items))),
            num_cpus=self.cpus,
            num_gpus=self.gpus,
            label_selector=on_node() if self.nearby else None,
            max_calls=0,  # or each task on a GPU would get a new process
        )
        return results


class _RestWhenIdle(ExecutionCallback):
    """With its buffer full, Ray Data's scheduler spins on the GIL, which halves training speed."""

    def on_execution_step(self, executor: Any) -> None:
        if not any(operator.num_active_tasks() for operator in executor._topology):
            time.sleep(0.05)


@dataclass(frozen=True)
class _Failure:
    """Carries an error back as it is. Ray would wrap it, and log it with a traceback."""

    error: Exception


@dataclass(frozen=True)
class _Sent:
    work: Any
    """A reference into the object store."""


@lru_cache(maxsize=1)
def _unpickled(sent: _Sent) -> Any:
    """A process keeps the work, and the network in it, from one row to the next."""
    return pickle.loads(ray.get(sent.work))


def _work_on(row: pa.Table, sent: _Sent) -> pa.Table:
    try:
        return _pack(_unpickled(sent)(_unpack(row)))
    except InputError as error:
        return _pack(_Failure(error))


def _pack(value: object) -> pa.Table:
    """One row with a cell for the pickle and one for each array, so that pixels are not copied."""
    buffers: list[pickle.PickleBuffer] = []
    head = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    cells = []
    for part in pa.py_buffer(head), *(pa.py_buffer(buffer.raw()) for buffer in buffers):
        offsets = pa.py_buffer(np.array([0, part.size], np.int64))
        cells.append(pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, part]))
    return pa.table(cells, names=[str(index) for index in range(len(cells))])


def _unpack(row: pa.Table) -> Any:
    head, *buffers = (column[0].as_buffer() for column in row.columns)
    return pickle.loads(head, buffers=[memoryview(buffer).toreadonly() for buffer in buffers])
