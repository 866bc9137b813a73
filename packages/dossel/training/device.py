"""Precision, memory format and threads, chosen for the processor at hand."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn


@dataclass(frozen=True)
class Device:
    place: torch.device
    bf16: bool

    @property
    def is_gpu(self) -> bool:
        return self.place.type == "cuda"

    @cached_property
    def copy_stream(self) -> torch.cuda.Stream:
        return torch.cuda.Stream(self.place)

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.place) if self.is_gpu else "CPU"
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        if self.is_gpu:
            torch.cuda.manual_seed(seed)

    def autocast(self) -> torch.autocast:
        # A cache of cast weights would go stale inside a CUDA graph.
        return torch.autocast(self.place.type, torch.bfloat16, self.bf16, cache_enabled=False)

    def adopt(self, network: nn.Module) -> nn.Module:
        return network.to(self.place, memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]

    def load(self, array: NDArray[Any]) -> Tensor:
        """Bring an array here in its own type, without waiting for a GPU to finish its work."""
        tensor = torch.from_numpy(array)
        return tensor.pin_memory().to(self.place, non_blocking=True) if self.is_gpu else tensor


# Blocks from Ray's object store are read-only, and nothing here writes to them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def choose_device(use_gpu: bool, precision: str = "auto") -> Device:
    """Without instructions for bf16, a processor emulates it several times slower than fp32."""
    if use_gpu:
        place = torch.device("cuda", torch.cuda.current_device())
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        place, native = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
    return Device(place, native if precision == "auto" else precision == "bf16")


def keep_freed_memory() -> None:
    """glibc returns each step's activations to the system, and getting them back costs a fifth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        sizes = (trim_threshold, 2**30), (top_pad, 2**26), (mmap_threshold, 2**25)
        for option, size in *sizes, (mmap_threshold, 2**28):  # before 2.35, it refuses the last
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def repeatable(threads: int) -> Iterator[None]:
    """Fix the kernels and the number of threads, which both decide how sums are rounded."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with torch.backends.cudnn.flags(
            True, benchmark=False, deterministic=True, allow_tf32=False
        ):
            yield
    finally:
        torch.set_num_threads(before)
