"""The hyperbolic sine and its inverse. On a CPU, torch's own take one number at a time, and cost
more than a small network does. These round to about 1e-7, however small the result.
"""

import torch
from torch import Tensor

_NEARLY_STRAIGHT = 0.005  # below this, asinh is its argument to within 5 millionths
_LARGEST_TO_SQUARE = 1e18


def asinh(values: Tensor) -> Tensor:
    if not values.is_cpu or values.requires_grad:
        return values.asinh()
    size = values.abs().clamp_(max=_LARGEST_TO_SQUARE)
    return torch.addcmul(size.new_ones(()), size, size).sqrt_().add_(size).log_().copysign_(values)


def fine_asinh(values: Tensor) -> Tensor:
    """For results that will be magnified. Blending by 0 or 1 is quicker than `where`."""
    if not values.is_cpu:
        return values.asinh()
    return asinh(values).lerp_(values, values.abs().lt_(_NEARLY_STRAIGHT))


def sinh(values: Tensor) -> Tensor:
    if not values.is_cpu or values.requires_grad:
        return values.sinh()
    grown = values.exp().mul_(0.5)
    return grown.addcdiv_(grown.new_ones(()), grown, value=-0.25)
