"""What tables of points, such as active fires, say around events."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from dossel.config.events import Feature
from dossel.cube.ground import geocentric
from dossel.cube.labels.timing import column_dates
from dossel.errors import InputError
from dossel.events.rasters import Degrees
from dossel.events.squares import ACROSS, KILOMETRE, Columns, Sums
from dossel.spelling import cell
from dossel.tables import Table, read_table

_EVENTS_AT_ONCE = 512


class PointFeature:
    def __init__(self, name: str, settings: Feature, paths: Sequence[Path]) -> None:
        self.name = name
        place, dated = [settings.longitude, settings.latitude], filter(None, [settings.date])
        names = [*place, *settings.columns, *dated]
        tables = [read_table(path, names) for path in paths]
        if all(table.cells.empty for table in tables):
            raise InputError(f"events.features.{name}: {paths[0]} has no rows. Give its points.")
        lon, lat = (
            np.concatenate([t.numbers(column, -limit, limit, required=True) for t in tables])
            for column, limit in zip(place, (180, 90), strict=True)
        )
        self._values = {
            column: np.concatenate([table.numbers(column) for table in tables])
            for column in settings.columns
        }
        self._years = None
        if settings.date:
            self._years = np.concatenate([_years(table, settings.date) for table in tables])
        self._index = KDTree(geocentric(lon, lat))

    def columns(self, lon: Degrees, lat: Degrees, years: NDArray[np.int64]) -> Columns:
        counted = Sums.none(len(lon))
        sums = {column: Sums.none(len(lon)) for column in self._values}
        for start in range(0, len(lon), _EVENTS_AT_ONCE):
            some = slice(start, start + _EVENTS_AT_ONCE)
            events, squares, points = self._near(lon[some], lat[some], years[some])
            events += start
            np.add.at(counted.count, (events, squares), 1)
            for column, found in sums.items():
                known = ~np.isnan(self._values[column][points])
                place, values = (events[known], squares[known]), self._values[column][points[known]]
                np.add.at(found.count, place, 1)
                np.add.at(found.total, place, values)
                np.add.at(found.of_squares, place, values**2)
                np.maximum.at(found.highest, place, values)
        own, wide = counted.count[:, 0], counted.count[:, 1:]
        columns = {
            f"{self.name}_1km_count": own,
            f"{self.name}_10km_count": wide.sum(axis=1),
            f"{self.name}_10km_max_of_1km_count": wide.max(axis=1),
        }
        for column, found in sums.items():
            columns |= found.columns(f"{self.name}_{column}", 0)
        if self._years is None:
            return columns
        known = np.isin(years, self._years)  # a table without a year says nothing of it
        return {name: np.where(known, values, np.nan) for name, values in columns.items()}

    def _near(self, lon: Degrees, lat: Degrees, years: NDArray[np.int64]) -> NDArray[np.int64]:
        """The event, the square and the point of each point that lies in a square."""
        centres, reach = geocentric(lon, lat), 0.75 * ACROSS * KILOMETRE
        pairs = KDTree(centres).sparse_distance_matrix(self._index, reach, output_type="ndarray")
        if self._years is not None:
            pairs = pairs[self._years[pairs["j"]] == years[pairs["i"]]]
        events, points = pairs["i"], pairs["j"]
        x, y, z = (self._index.data[points] - centres[events]).T / KILOMETRE
        turn, tilt = np.radians(lon[events]), np.radians(lat[events])
        east = y * np.cos(turn) - x * np.sin(turn)
        north = z * np.cos(tilt) - (x * np.cos(turn) + y * np.sin(turn)) * np.sin(tilt)
        away = np.maximum(np.abs(east), np.abs(north))
        squares = 1 + np.floor(north + ACROSS / 2) * ACROSS + np.floor(east + ACROSS / 2)
        wide = np.array([events, squares, points], np.int64)[:, away < ACROSS / 2]
        own = np.array([events, 0 * events, points], np.int64)[:, away < 0.5]
        return np.concatenate([wide, own], axis=1)


def _years(table: Table, column: str) -> NDArray[np.int64]:
    texts = table.cells[column]
    dates = column_dates(list(texts.unique()), f"The column {column} of {table.path}")
    years = texts.map(
        {text: dates[cell(text)].year for text in texts.unique() if cell(text) in dates}
    )
    if years.isna().any():
        raise table.fault(years.isna().idxmax(), column, "Give the point's date")
    return np.asarray(years, np.int64)
