"""The hyperbolic sine and its inverse. On a CPU, torch's own take one number at a time, and cost
more than a small network does. These round to about 1e-7, however small the result.
"""

import sys

import numpy as np
import torch
from torch import Tensor

_NEARLY_STRAIGHT = 0.005  # below this, asinh is its argument to within 5 millionths
_LARGEST_TO_SQUARE = 1e18
# There alone numpy has vector code for both, which on one thread does the work of torch's four.
_NUMPY_HAS_VECTORS = sys.platform == "linux" and torch.backends.cpu.get_cpu_capability() == "AVX512"
_THREADS_THAT_MATCH_NUMPY = 4


def asinh(values: Tensor) -> Tensor:
    if not values.is_cpu or values.requires_grad:
        return values.asinh()
    if _numpy_is_quicker():
        return torch.from_numpy(np.arcsinh(values.numpy()))
    size = values.abs().clamp_(max=_LARGEST_TO_SQUARE)
    return torch.addcmul(size.new_ones(()), size, size).sqrt_().add_(size).log_().copysign_(values)


def fine_asinh(values: Tensor) -> Tensor:
    """For results that will be magnified. Blending by 0 or 1 is quicker than `where`."""
    if not values.is_cpu or _numpy_is_quicker():
        return asinh(values)
    return asinh(values).lerp_(values, values.abs().lt_(_NEARLY_STRAIGHT))


def sinh(values: Tensor) -> Tensor:
    if not values.is_cpu or values.requires_grad:
        return values.sinh()
    if _numpy_is_quicker():
        return torch.from_numpy(np.sinh(values.numpy()))
    grown = values.exp().mul_(0.5)
    return grown.addcdiv_(grown.new_ones(()), grown, value=-0.25)


def _numpy_is_quicker() -> bool:
    return _NUMPY_HAS_VECTORS and torch.get_num_threads() < _THREADS_THAT_MATCH_NUMPY
