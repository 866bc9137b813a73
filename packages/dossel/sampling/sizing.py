"""Sizes the default recipe to the labelled training pixels. docs/method.md gives the reasons."""

import math
import statistics
from collections.abc import Sequence

_SMALL_SET, _ITS_EPOCH = 130_000, 850_000
_COMMITTEE_EPOCH = 12_000_000
_MOST_MEMBERS = 8
_STEP = 32


def window_for(pixels: int, site_sides: Sequence[int]) -> int:
    """Larger windows give more context, but a small set would have too few different ones."""
    wanted = min(max(math.sqrt(pixels) / 32, 64), 128, statistics.median(site_sides))
    return max(_STEP, int(wanted // _STEP) * _STEP)


def epoch_pixels(pixels: int) -> int:
    """A small set is covered several times, but not so often that it is learnt by heart."""
    return max(pixels, round(_ITS_EPOCH * math.sqrt(pixels / _SMALL_SET)))


def is_small(pixels: int) -> bool:
    """Whether a quicker optimiser would only learn the set by heart sooner."""
    return pixels < 1_000_000


def members_for(pixels: int) -> int:
    """Time that one network cannot use goes to more of them, as small sets leave most to chance."""
    return min(max(_COMMITTEE_EPOCH // epoch_pixels(pixels), 1), _MOST_MEMBERS)
