"""The colours of classes, the same in maps and in pictures."""

import colorsys

type Colour = tuple[int, int, int]

# These stay apart for readers with the common kinds of colour blindness.
_FIRST_COLOURS = [(27, 94, 63), (240, 180, 60), (200, 70, 50), (90, 160, 220), (150, 100, 170)]
_GOLDEN_TURN = 0.382


def class_colours(count: int) -> list[Colour]:
    further = [colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, 0.5, 0.85) for index in range(count)]
    colours = _FIRST_COLOURS + [(int(255 * r), int(255 * g), int(255 * b)) for r, g, b in further]
    return colours[:count]
