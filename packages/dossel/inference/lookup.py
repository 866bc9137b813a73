"""Network inputs from a table: a band of 8 or 16 bits has few values, and a scene many pixels."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dossel.training.inputs import as_inputs, levelled


def looked_up(
    stored: NDArray[Any], valid: NDArray[np.bool_], curves: NDArray[np.float32]
) -> Tensor:
    """What `as_inputs` gives for one picture, whose channels come first."""
    inputs = np.empty((1, *valid.shape, len(stored)), np.float32)
    table = _table(stored.dtype.name, curves.tobytes(), len(stored))
    _look_up(stored.view(f"u{stored.itemsize}"), valid, table, inputs[0])
    return torch.from_numpy(inputs).movedim(-1, 1)


@lru_cache(maxsize=4)
def _table(dtype: str, curves: bytes, channels: int) -> NDArray[np.float32]:
    size = np.dtype(dtype).itemsize
    values = torch.from_numpy(np.arange(256**size, dtype=f"u{size}").view(dtype))
    scaling = torch.frombuffer(bytearray(curves), dtype=torch.float32).view(1, -1, channels)
    inputs = as_inputs(levelled(values.expand(1, channels, 1, -1), scaling), torch.tensor([True]))
    return np.ascontiguousarray(inputs[0, :, 0].numpy())


@numba.njit(nogil=True, cache=True)
def _look_up(stored: Any, valid: Any, table: Any, out: Any) -> None:
    for row in range(out.shape[0]):
        for channel in range(out.shape[2]):
            for column in range(out.shape[1]):
                value = table[channel, stored[channel, row, column]]
                out[row, column, channel] = value if valid[row, column] else 0
