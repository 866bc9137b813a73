"""Defaults that a command's help and its Python function share. This imports nothing."""

MARGIN = 0.02
"""How far a region's score may fall in `retrain`."""
TRIALS = 50
PRECISION = 0.2
"""The margin that a sample of points aims for, as a share of each area."""
FEWEST_POINTS = 50
MIN_HA = 0.5
"""The smallest polygon of `clearings`."""
