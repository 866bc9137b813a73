"""From stored values to network inputs, a batch at a time on the device."""

import torch
from torch import Tensor
from torch.nn import functional

# Largest changes of brightness, as the logarithm of a gain and in units of the spread.
_COMMON_GAIN = 0.4
_BAND_GAIN = 0.25
_BAND_SHIFT = 0.25
_SHADING = 0.85
_SHADING_NODES = 6  # across a window


def normalise(pixels: Tensor, scaling: Tensor, imaged: Tensor) -> Tensor:
    """Scale each window's channels, and blank what has no image.

    The inverse sinh leaves ordinary ground nearly as it is and draws in cloud and glint.
    """
    centre, gain = scaling[..., None, None].unbind(1)
    inputs = ((pixels.float() - centre) * gain).asinh()
    return torch.where(imaged[:, None], inputs, 0).contiguous(memory_format=torch.channels_last)


def draws_needed(bands: int) -> int:
    """How many uniform numbers `augment` takes for each window."""
    return 3 + _SHADING_NODES**2 + 2 * bands


def augment(
    pixels: Tensor, targets: Tensor, scaling: Tensor, draws: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Turn, mirror and relight each window. All its dates and its targets share one draw."""
    side = targets.shape[-1]
    order = _orientations(side, targets.device)[(draws[:, 0] * 8).long()]
    targets = targets.flatten(1).gather(1, order).view_as(targets)
    flat = pixels.flatten(2).float()
    pixels = flat.gather(2, order[:, None].expand_as(flat)).view_as(pixels)

    sizes = [1, _SHADING_NODES**2, draws.shape[1] - 3 - _SHADING_NODES**2]
    common, nodes, by_band = (2 * draws[:, 2:] - 1).split(sizes, dim=1)
    dates = 2 * pixels.shape[1] // by_band.shape[1]
    gains, shifts = by_band[..., None].expand(-1, -1, dates).flatten(1).chunk(2, dim=1)
    gain = scaling[:, 1] * (_COMMON_GAIN * common + _BAND_GAIN * gains).exp()
    centre = scaling[:, 0] + _BAND_SHIFT * shifts / gain
    # Light and shade that drift across all bands alike, so that a sunlit slope is no clearing.
    nodes = (_SHADING * draws[:, 1:2] * nodes).view(-1, 1, _SHADING_NODES, _SHADING_NODES)
    pixels = pixels + functional.interpolate(nodes, side, mode="bicubic") / gain[..., None, None]
    return pixels, targets, torch.stack([centre, gain], dim=1)


def _orientations(side: int, device: torch.device) -> Tensor:
    """For each of a square's eight symmetries, where each pixel comes from."""
    positions = torch.arange(side * side, device=device).view(side, side)
    views = [start.rot90(turns) for start in (positions, positions.T) for turns in range(4)]
    return torch.stack(views).flatten(1)
