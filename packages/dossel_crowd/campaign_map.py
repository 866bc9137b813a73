"""The chips of a campaign, laid out for the experts' map."""

import math
from dataclasses import dataclass

import pandas as pd

from dossel_crowd.campaign import Campaign
from dossel_crowd.chips import chip_table

_KM_IN_A_DEGREE = 111.32
_UNSIZED_KM = 1
_ABREAST = 60


@dataclass(frozen=True)
class Layer:
    name: str
    extent: str
    squares: list[tuple[float, float, float, str, int]]
    """Across, down, side, kind, and the chip's number."""


def map_layers(campaign: Campaign) -> list[Layer]:
    """All chips that have coordinates, then each scene by itself, then chips that have no place."""
    table = chip_table(campaign)
    table["kind"] = table["label"].map({0: "no", 1: "yes"}).fillna(table["state"])
    located = table.dropna(subset=["latitude", "longitude"])
    layers = [_on_the_ground(located)] if len(located) else []
    for name, scene in table.groupby("scene"):
        layers.append(
            _layer(str(name), "by row and column", scene, scene["column"], scene["row"], 1)
        )
    if len(rest := table[table["latitude"].isna() & table["scene"].isna()].reset_index()):
        down, across = divmod(rest.index.to_series(), _ABREAST)
        layers.append(_layer("Chips without a place", "in order", rest, across, down, 1))
    return layers


def _on_the_ground(chips: pd.DataFrame) -> Layer:
    latitude, longitude = chips["latitude"], chips["longitude"]
    extent = (
        f"latitude {latitude.min():.2f} to {latitude.max():.2f}, "
        f"longitude {longitude.min():.2f} to {longitude.max():.2f}"
    )
    across = longitude * _KM_IN_A_DEGREE * math.cos(math.radians(latitude.mean()))
    sides = chips["km"].astype(float).fillna(_UNSIZED_KM)
    return _layer("Whole campaign", extent, chips, across, -latitude * _KM_IN_A_DEGREE, sides)


def _layer(
    name: str, extent: str, chips: pd.DataFrame, x: pd.Series, y: pd.Series, side: pd.Series | int
) -> Layer:
    squares = chips.assign(x=x, y=y, side=side)[["x", "y", "side", "kind", "number"]].round(3)
    return Layer(name, extent, list(squares.itertuples(index=False, name=None)))
