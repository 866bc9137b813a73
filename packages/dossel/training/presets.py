"""Augmentation of chips, a batch at a time on the device. All dates of a chip share one draw.

Images are over chip, channel, row and column, from 0 to 1.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

DRAWS = 64
_STRENGTH = 9 / 30  # RandAugment's


class Dice:
    """Hands out each chip's uniform numbers, a column at a time."""

    def __init__(self, draws: Tensor) -> None:
        self._columns = iter(draws.unbind(1))

    def between(self, low: float, high: float) -> Tensor:
        return low + (high - low) * next(self._columns)

    def around(self, reach: float) -> Tensor:
        return self.between(-reach, reach)

    def chance(self, share: float = 0.5) -> Tensor:
        return next(self._columns) < share

    def sign(self) -> Tensor:
        return self.chance() * 2.0 - 1


class Canvas:
    """Gathers the movements, so that the picture is sampled once."""

    def __init__(self, images: Tensor, dice: Dice, bands: int) -> None:
        self.images, self.dice, self.bands = images, dice, bands
        self.chosen = torch.ones(len(images), dtype=torch.bool, device=images.device)
        """The chips that the next operation applies to."""
        self._matrix = torch.eye(3, device=images.device).repeat(len(images), 1, 1)
        self._warp: Tensor | float = 0
        self._paints: list[tuple[Tensor, Callable[[Tensor, Tensor], Tensor], Tensor]] = []

    def move(self, *entries: Tensor | float) -> None:
        """The two rows of an affine map, on a window that runs from -1 to 1."""
        zero = torch.zeros_like(self._matrix[:, 0, 0])
        step = torch.stack([zero + entry for entry in (*entries, 0, 0, 1)], dim=1).view(-1, 3, 3)
        self._matrix = torch.where(self.chosen[:, None, None], self._matrix @ step, self._matrix)

    def warp(self, field: Tensor) -> None:
        self._warp = self._warp + field * self.chosen[:, None, None, None]

    def paint(self, change: Callable[[Tensor, Tensor], Tensor], amounts: Tensor) -> None:
        self._paints.append((self.chosen, change, amounts[:, None, None, None]))

    def finish(self, window: int) -> Tensor:
        """Ground beyond the chip is its mirror image; a white fill would look like cloud."""
        count, side = len(self.images), self.images.shape[-1]
        grid = functional.affine_grid(self._matrix[:, :2], [count, 1, window, window], False)
        if isinstance(self._warp, Tensor):
            grid = grid + functional.interpolate(self._warp, window, mode="bicubic").movedim(1, -1)
        corners = [self.dice.between(0, side - window + 1).floor() for _ in "xy"]
        centres = (2 * torch.stack(corners, dim=1) + window - side) / side
        grid = grid * (window / side) + centres[:, None, None]
        images = functional.grid_sample(self.images, grid, "bilinear", "reflection", False)
        for chosen, change, amounts in self._paints:
            if len(rows := chosen.nonzero()[:, 0]):
                images[rows] = change(images[rows], amounts[rows])
        return images


type Operation = Callable[[Canvas], None]


def _mirror(canvas: Canvas) -> None:
    canvas.move(canvas.dice.sign(), 0, 0, 0, 1, 0)


def _flip(canvas: Canvas) -> None:
    canvas.move(1, 0, 0, 0, canvas.dice.sign(), 0)


def _turn(canvas: Canvas, degrees: Tensor) -> None:
    cosine, sine = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    canvas.move(cosine, -sine, 0, sine, cosine, 0)


def _quarter_turns(fewest: int) -> Operation:
    return lambda canvas: _turn(canvas, 90 * canvas.dice.between(fewest, 4).floor())


def _rotate(canvas: Canvas) -> None:
    _turn(canvas, canvas.dice.around(5))


def _scale(low: float, high: float) -> Operation:
    return lambda c: c.move(c.dice.between(low, high), 0, 0, 0, c.dice.between(low, high), 0)


def _shift(share: float) -> Operation:
    return lambda c: c.move(1, 0, c.dice.around(2 * share), 0, 1, c.dice.around(2 * share))


def _shear(canvas: Canvas) -> None:
    canvas.move(1, canvas.dice.around(5).deg2rad().tan(), 0, 0, 1, 0)


def _elastic(canvas: Canvas) -> None:
    """Shifts of the size that noise of strength 0 to 40 has after a blur of 4 to 8 pixels."""
    images, alpha, sigma = canvas.images, canvas.dice.between(0, 40), canvas.dice.between(4, 8)
    side = images.shape[-1]
    pixels = alpha / (2 * sigma * math.sqrt(3 * math.pi))
    field = torch.randn(len(images), 2, *[max(side // 15, 2)] * 2, device=images.device)
    canvas.warp(field * (2 * pixels / side)[:, None, None, None])


def _noise(images: Tensor, nodes: int | None = None) -> Tensor:
    """From 0 to 1, alike in all channels; smooth between `nodes` across."""
    side = images.shape[-1]
    field = torch.rand(len(images), 1, nodes or side, nodes or side, device=images.device)
    return functional.interpolate(field, side, mode="bicubic") if nodes else field


def _salt_and_pepper(most: float) -> Operation:
    def sprinkle(images: Tensor, share: Tensor) -> Tensor:
        return torch.where(_noise(images) < share, _noise(images).round(), images)

    return lambda canvas: canvas.paint(sprinkle, canvas.dice.between(0, most))


def _weather(canvas: Canvas) -> None:
    def cover(images: Tensor, kind: Tensor) -> Tensor:
        billows = (4 * _noise(images, 4) + 2 * _noise(images, 8) + _noise(images, 16)) / 7
        cloud, fog = (4 * (billows - 0.5)).clamp(0, 0.9), 0.3 + 0.4 * billows
        snow = functional.avg_pool2d((_noise(images) < 0.02).float(), 3, 1, 1, divisor_override=2)
        opacity = torch.where(kind < 1, cloud, torch.where(kind < 2, fog, snow.clamp(max=1)))
        return images + opacity * (0.95 - images)

    canvas.chosen = canvas.chosen & canvas.dice.chance()
    canvas.paint(cover, canvas.dice.between(0, 3))


def _vision(name: str, *arguments: Any) -> Callable[[Tensor, Tensor], Tensor]:
    """One of torchvision's, which take pictures of one or three channels."""

    def change(images: Tensor, _: Tensor) -> Tensor:
        from torchvision.transforms.v2 import functional as vision

        return getattr(vision, name)(images.clamp(0, 1)[:, :, None], *arguments)[:, :, 0]  # type: ignore[no-any-return]

    return change


def _smooth(images: Tensor, _: Tensor | None = None) -> Tensor:
    return functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)


def _grey(images: Tensor, bands: int) -> Tensor:
    dates = images.unflatten(1, (-1, bands))
    return dates.mean(dim=2, keepdim=True).expand_as(dates).flatten(1, 2)  # type: ignore[no-any-return]


def _cut_out(images: Tensor, place: Tensor) -> Tensor:
    along = torch.linspace(0, 1, images.shape[-1], device=images.device)
    top, left = place, (97 * place).frac()
    inside = ((along[:, None] - top).abs() < 0.1) & ((along - left).abs() < 0.1)
    return torch.where(inside, 0.5, images)


def _painting(change: Callable[[Tensor, Tensor], Tensor]) -> Operation:
    return lambda canvas: canvas.paint(change, canvas.dice.between(0, 1))


def _away_from(base: Callable[[Tensor, int], Tensor], reach: float = 0.9 * _STRENGTH) -> Operation:
    def enhance(canvas: Canvas) -> None:
        def blend(images: Tensor, amount: Tensor) -> Tensor:
            return images + amount * (images - base(images, canvas.bands))

        canvas.paint(blend, reach * canvas.dice.sign())

    return enhance


_COLOUR = _away_from(_grey)
_CONTRAST = _away_from(lambda images, _: images.mean(dim=(1, 2, 3), keepdim=True))
_BRIGHTNESS = _away_from(lambda images, _: torch.zeros_like(images))
_BLUR = _painting(_vision("gaussian_blur", [5, 5], [1.0, 1.0]))
_RANDOM: list[Operation] = [
    lambda canvas: None,
    _painting(_vision("autocontrast")),
    _painting(_vision("equalize")),
    _painting(lambda images, _: 1 - images),
    lambda c: _turn(c, 30 * _STRENGTH * c.dice.sign()),
    _painting(_vision("posterize", 6)),
    _painting(_vision("solarize", 1 - _STRENGTH)),
    _COLOUR,
    _CONTRAST,
    _BRIGHTNESS,
    _away_from(lambda images, _: _smooth(images)),
    lambda c: c.move(1, 0.3 * _STRENGTH * c.dice.sign(), 0, 0, 1, 0),
    lambda c: c.move(1, 0, 0, 0.3 * _STRENGTH * c.dice.sign(), 1, 0),
    lambda c: c.move(1, 0, 0.2 * c.dice.sign(), 0, 1, 0),
    lambda c: c.move(1, 0, 0, 0, 1, 0.2 * c.dice.sign()),
    _painting(_cut_out),
    _BLUR,
    _painting(_smooth),
]


def _some_of(count: int, *operations: Operation) -> Operation:
    def pick(canvas: Canvas) -> None:
        lots = torch.stack([canvas.dice.between(0, 1) for _ in operations])
        everyone, ranks = canvas.chosen, lots.argsort(dim=0).argsort(dim=0)
        for operation, rank in zip(operations, ranks, strict=True):
            canvas.chosen = everyone & (rank < count)
            operation(canvas)
        canvas.chosen = everyone

    return pick


_SCALE = _scale(0.95, 1.05)
_SHAKES = _mirror, _flip, _SCALE, _rotate
PRESETS: dict[str, Sequence[Operation]] = {
    "none": [],
    "turns": [_mirror, _quarter_turns(0)],
    "flip": [_mirror, _flip],
    "affine": [_some_of(2, _mirror, _flip, _SCALE, _shift(0.03), _quarter_turns(1))],
    "cloud": [_some_of(2, _mirror, _flip, _quarter_turns(1)), _weather],
    "sap": [_some_of(2, _salt_and_pepper(0.01), *_SHAKES, _shift(0.03))],
    "random": [_mirror, _scale(1 - 18 / 224, 1), _some_of(2, *_RANDOM)],
    "aggressive": [_some_of(2, _salt_and_pepper(0.1), *_SHAKES, _shift(0.05), _shear, _elastic)],
    "contrast": [
        _mirror,
        _quarter_turns(0),
        _scale(0.45, 1),
        _shift(0.15),
        _some_of(2, _COLOUR, _CONTRAST, _BRIGHTNESS, _BLUR, _away_from(_grey, 1)),
    ],
}
MOVES_ONLY = "none", "turns", "flip", "affine"
"""The others repaint just the chips that they chose, and wait for a GPU to tell which."""


def augmented(images: Tensor, preset: str, draws: Tensor, window: int, bands: int) -> Tensor:
    """Also cuts the window from a random place. Channels run through the bands of each date."""
    canvas = Canvas(images, Dice(draws), bands)
    for operation in PRESETS[preset]:
        operation(canvas)
    return canvas.finish(window)
