"""From stored values to network inputs, a batch at a time on the device."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dossel.models.hyperbolic import asinh, fine_asinh

# Largest changes of brightness, as the logarithm of a gain and in units of the spread.
_COMMON_GAIN = 0.35
_BAND_GAIN = 0.2
_BAND_SHIFT = 0.25
_SHADING = 0.75
_SHADING_NODES = 6  # across a window
_SEVERITY = 0.4
_DRIFT = 0.07
_RESTRETCHED_SHARE = 0.25
_SINGLE_DRAWS = 6


def levelled(pixels: Tensor, scaling: Tensor) -> Tensor:
    """Apply each window's `Normalisation.scaling`."""
    zero, gain, stretch, shift, _ = scaling[..., None, None].unbind(1)
    return fine_asinh((pixels.float() - zero).mul_(gain)).mul_(stretch).sub_(shift)


def as_inputs(values: Tensor, imaged: Tensor) -> Tensor:
    """The inverse sinh leaves ordinary ground nearly as it is and draws in cloud and glint."""
    inputs = torch.where(imaged[:, None], asinh(values), 0)
    return inputs.contiguous(memory_format=torch.channels_last)


def draws_needed(bands: int) -> int:
    """How many uniform numbers the functions below take for each window, between them."""
    return _SINGLE_DRAWS + _SHADING_NODES**2 + 2 * bands


def turned(layers: Tensor, draws: Tensor) -> Tensor:
    """One of a square's eight symmetries for each window."""
    side = layers.shape[-1]
    positions = torch.arange(side * side, device=layers.device).view(side, side)
    views = [start.rot90(turns) for start in (positions, positions.T) for turns in range(4)]
    order = torch.stack(views).flatten(1)[(draws[:, 0] * 8).long()]
    flat = layers.reshape(len(layers), -1, side * side)
    return flat.gather(2, order[:, None].expand_as(flat)).view(layers.shape)


def restretched(values: Tensor, scaling: Tensor, imaged: Tensor, draws: Tensor) -> Tensor:
    """Scale some windows as if each were a whole site, as a small site of one class will be."""
    series = values.unflatten(1, (_bands(draws), -1))
    taken, beside = series[..., ::4, :-1:4].flatten(2), series[..., ::4, 1::4].flatten(2)
    count, steps = taken.shape[2], (taken - beside).abs()
    ordered = _sorted(taken)
    low, centre, high = (ordered[..., count * percent // 100] for percent in (5, 25, 75))
    texture = steps.minimum(_sorted(steps)[..., count * 3 // 4, None]).mean(dim=2)
    floor = texture * scaling[:, -1, :: series.shape[2]]
    spread = ((high - low) / 2).maximum(floor).clamp(min=0.05)
    chosen = ((draws[:, 1] < _RESTRETCHED_SHARE) & imaged.flatten(1).all(dim=1))[:, None]
    centre, spread = torch.where(chosen, centre, 0), torch.where(chosen, spread, 1)
    own: Tensor = (series - centre[..., None, None, None]).div_(spread[..., None, None, None])
    return own.flatten(1, 2)


def _sorted(values: Tensor) -> Tensor:
    if values.is_cpu:  # numpy sorts ten times as fast
        return torch.from_numpy(np.sort(values.numpy()))
    return values.sort().values


def relit(values: Tensor, draws: Tensor) -> Tensor:
    """Vary each window's light, alike on all its dates, and how strongly it changes over them."""
    bands, signed = _bands(draws), (2 * draws - 1)[..., None, None, None]
    series = values.unflatten(1, (bands, -1))
    common, severity, haze = signed[:, 3:_SINGLE_DRAWS].split(1, dim=1)
    gains, shifts = signed[:, -2 * bands :].chunk(2, dim=1)
    if (dates := series.shape[2]) > 1:
        first = series[:, :, :1]
        elapsed = torch.linspace(0, 1, dates, device=values.device)[:, None, None]
        series = first.lerp(series, (_SEVERITY * severity).exp()).add_(_DRIFT * haze * elapsed)
    gain = (_COMMON_GAIN * common + _BAND_GAIN * gains).exp()
    series = (series * gain).add_(_BAND_SHIFT * shifts)
    # Light and shade that drift across all bands alike, so that a sunlit slope is no clearing.
    nodes = signed[:, _SINGLE_DRAWS : -2 * bands].reshape(-1, 1, _SHADING_NODES, _SHADING_NODES)
    strength = _SHADING * draws[:, 2, None, None, None]
    shade = functional.interpolate(strength * nodes, values.shape[-1], mode="bicubic")
    return series.flatten(1, 2).add_(shade)  # type: ignore[no-any-return]


def _bands(draws: Tensor) -> int:
    return (draws.shape[1] - draws_needed(0)) // 2
