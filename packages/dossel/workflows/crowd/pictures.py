"""From imagery to the pictures that volunteers see."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dossel.chips.images import Frames
from dossel.cube.ground import pixel_steps
from dossel.report.drawing import Stretch
from dossel.report.preview import positions_to_show

SAMPLED = 48
"""Chips that a shared stretch is measured on."""
_RGB = ["red", "green", "blue"]
_MASKED = 200
_LEAST_SIDE, _MOST_SIDE = 300, 768
_PIXELS_OF_A_CHIP = 4000


def shown_bands(own: Sequence[str], chosen: Sequence[str] | None) -> Sequence[str]:
    """Natural colour where there is any, as volunteers read it without training."""
    if chosen and len(chosen) in (1, 3) and {name.lower() for name in chosen} != set(_RGB):
        return chosen
    if {name.lower() for name in own} >= set(_RGB):
        return _RGB
    return [own[position] for position in positions_to_show(own)]


def evenly[T](items: Sequence[T]) -> Sequence[T]:
    return items[:: -(-len(items) // SAMPLED)]


def shared_stretch(samples: Iterable[Frames]) -> Stretch | None:
    """One for all dates and neighbours: its own would make clearings of a forest chip's noise."""
    sampled = list(samples)
    parts = list(map(_values, sampled))
    thinned = [part[:: 1 + len(part) // _PIXELS_OF_A_CHIP] for part in parts if len(part)]
    if not thinned:
        return None
    stretch = Stretch.of(np.concatenate(thinned))
    # Natural colour keeps its hues only with one gain for all bands.
    return (
        replace(stretch, span=stretch.span.max(keepdims=True))
        if sampled[0].bands == _RGB
        else stretch
    )


def _values(frames: Frames) -> NDArray[np.float32]:
    values = np.moveaxis(frames.values, 1, -1)[frames.valid].astype(np.float32)
    return np.broadcast_to(values, (len(values), 3))


def coloured(frames: Frames, stretch: Stretch | None) -> Image.Image:
    """Of one date. Without a stretch, the values are taken as 8-bit colours."""
    pixels, values = np.full((*frames.valid.shape, 3), _MASKED, np.uint8), _values(frames)
    pixels[frames.valid] = stretch(values) if stretch else values
    image = Image.fromarray(pixels[0])
    extent = np.array(image.size) * (pixel_steps(frames.grid)[::-1] if frames.grid else 1)
    # JPEG's blocks would be as large as a small chip's clearings.
    factor = np.clip(max(image.size), _LEAST_SIDE, _MOST_SIDE) / extent.max()
    width, height = (max(round(side * factor), 1) for side in extent)
    return image.resize((width, height), Image.Resampling.BICUBIC)


def as_jpeg(image: Image.Image) -> bytes:
    image.save(content := io.BytesIO(), "JPEG", quality=85)
    return content.getvalue()
