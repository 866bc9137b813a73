"""Polygons and their columns from vector files, in any CRS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import shapely
from numpy.typing import NDArray

from dossel.cube.grid import Grid
from dossel.cube.ground import LON_LAT, crs_name, outline, projected, spans_antimeridian
from dossel.cube.store.folders import DiskFolder, storage_faults
from dossel.errors import InputError, listing, suggest
from dossel.fingerprints import file_stamp
from dossel.spelling import cell

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = ".shp", ".gpkg", ".geojson", ".json", ".fgb", ".kml", ".gml", ".zip"
_SMALL_FILE_BYTES = 64 * 2**20
_POLYGON = 3

type Shapes = NDArray[np.object_]


@dataclass(frozen=True)
class Polygons:
    """Single, valid polygons, each with the columns of the feature that it is part of."""

    shapes: Shapes
    columns: dict[str, NDArray[Any]]

    def __getitem__(self, chosen: NDArray[Any]) -> "Polygons":
        return Polygons(self.shapes[chosen], {k: v[chosen] for k, v in self.columns.items()})


class VectorFile:
    def __init__(self, path: Path, layer: str | None, assumed_crs: str | None, key: str) -> None:
        """`key` is where the pipeline names the file."""
        self.path, self._key = path, key
        stems = path.parent.glob("*") if path.suffix.lower() == ".shp" else [path]
        self.files = sorted(file for file in stems if file.stem == path.stem and file.is_file())
        source = _Source(path, layer, tuple(map(file_stamp, self.files)), key)
        self._source = replace(source, layer=_layer(source))
        header = _header(self._source)
        self.columns: list[str] = list(header["fields"])
        self.crs: str = header["crs"] or assumed_crs or ""
        if not self.crs:
            raise InputError(f"{path} has no CRS. Name it in data.crs, or restore its .prj file.")

    def column(self, name: str, key: str) -> str:
        """The column of this name, in any letter case."""
        for column in sorted(self.columns, key=lambda column: column != name):
            if column.lower() == name.lower():
                return column
        raise InputError(
            f"{self._key}.{key}: {self.path} has no column '{name}'. " + suggest(name, self.columns)
        )

    def reaches(self, grid: Grid) -> bool:
        """Whether the grid lies within the file's extent, be there polygons at that spot or not."""
        extent = _header(self._source)["total_bounds"]
        if extent is None or not np.isfinite(extent).all():
            return True  # an empty file says that nothing happened
        return bool(outline(grid, self.crs).envelope.intersects(shapely.box(*extent)))

    def summary(self) -> tuple[int, shapely.Polygon | None]:
        """Its features, and their extent unless they are points or lines."""
        header = _header(self._source)
        flat = any(kind in header["geometry_type"] for kind in ("Point", "Line"))
        empty = flat or not header["features"]
        return header["features"], None if empty else shapely.box(*header["total_bounds"])

    def values(self, column: str) -> list[Any]:
        """The distinct values of a column, in the whole file."""
        return _distinct(self._source, column)

    def polygons(
        self,
        columns: Sequence[str] = (),
        where: Mapping[str, Sequence[object]] | None = None,
        over: Grid | None = None,
    ) -> Polygons:
        """All polygons, in the file's CRS; or their parts near a grid, in the grid's CRS."""
        wanted = {self.column(name, "where"): values for name, values in (where or {}).items()}
        names = tuple(sorted({*columns, *wanted}))
        found = _whole(self._source, names)[0] if over is None else self._near(over, names)
        for column, values in wanted.items():
            listed, present = set(map(cell, values)), self.values(column)
            if listed.isdisjoint(map(cell, present)):
                raise InputError(
                    f"{self._key}.where: no polygon of {self.path} has {column} "
                    f"{' or '.join(map(str, values))}. It holds: {listing(present)}."
                )
            found = found[np.array([cell(v) in listed for v in found.columns[column]], bool)]
        return found

    def _near(self, grid: Grid, columns: tuple[str, ...]) -> Polygons:
        site = outline(grid, self.crs)
        if not np.isfinite(site.bounds).all() or spans_antimeridian(grid, self.crs):
            raise InputError(
                f"{self._key}: the site crosses 180 degrees or the edge of {crs_name(self.crs)}, "
                f"the CRS of {self.path}. Divide the site, or reproject the file to its CRS."
            )
        nearby = site.envelope.buffer(site.length / 100, join_style="mitre")
        if self.path.stat().st_size > _SMALL_FILE_BYTES:
            found = _read(self._source, columns, nearby.bounds)
        else:  # read once, for all sites
            everything, index = _whole(self._source, columns)
            found = everything[np.sort(index.query(nearby))]
        # Only the nearby part is projected: a distant one may lie outside the CRS's domain.
        shapes, crossing = found.shapes.copy(), ~shapely.covers(nearby, found.shapes)
        shapes[crossing] = shapely.intersection(shapes[crossing], nearby)
        found = _single_polygons(shapes, found.columns)
        step = site.length / 256
        return Polygons(projected(found.shapes, self.crs, grid.crs, step), found.columns)


def append_polygons(path: Path, shapes: Shapes, rows: "pd.DataFrame", crs: str) -> None:
    import pyogrio.raw

    with storage_faults("write to", DiskFolder(path.parent)):
        pyogrio.raw.write(
            path,
            shapely.to_wkb(shapes),
            [rows[column].to_numpy() for column in rows],
            list(rows),
            crs="EPSG:4326" if crs == LON_LAT else crs,
            geometry_type="MultiPolygon",
            promote_to_multi=True,
            append=path.exists(),
        )


def convert(source: Path, target: Path) -> Path:
    """To the format that the target's suffix names, a batch of features at a time."""
    import pyogrio.raw

    if source != target:
        with pyogrio.raw.open_arrow(source) as (header, features):
            layout = {key: header[key] for key in ("crs", "geometry_name", "geometry_type")}
            pyogrio.raw.write_arrow(features, target, **layout)
    return target


@dataclass(frozen=True)
class _Source:
    path: Path
    layer: str | None
    stamp: object
    """Keeps what is cached of a file from outliving a change to it."""
    key: str = field(compare=False)

    def call(self, function: str, **options: Any) -> Any:
        import pyogrio  # it brings pandas, which takes a while to import
        from pyogrio.errors import DataLayerError, DataSourceError

        try:
            if function == "read":
                return pyogrio.raw.read(self.path, layer=self.layer, force_2d=True, **options)
            return getattr(pyogrio, function)(self.path, **options)
        except UnicodeError as error:
            raise InputError(
                f"{self.key}: the text in {self.path} is not in the encoding that it declares "
                f"({error}). For a Shapefile, write the right one in its .cpg file, such as 1252."
            ) from None
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"{self.key}: cannot read {self.path} ({error}). Give a GeoPackage, GeoJSON, or "
                "Shapefile with its side files, relative to the pipeline file."
            ) from None


@lru_cache(maxsize=64)
def _layer(source: _Source) -> str:
    layers = [name for name, geometry in source.call("list_layers") if geometry]
    if source.layer not in layers and (source.layer or len(layers) != 1):
        choice = "" if source.key.startswith("--") else f", or name it in {source.key}.layer"
        raise InputError(
            f"{source.key}: {source.path} has {len(layers)} layers ({', '.join(layers)}). "
            f"Save the one to read as a file of its own{choice}."
        )
    return str(source.layer or layers[0])


@lru_cache(maxsize=64)
def _header(source: _Source) -> dict[str, Any]:
    return dict(source.call("read_info", layer=source.layer, force_total_bounds=True))


@lru_cache(maxsize=16)
def _distinct(source: _Source, column: str) -> list[Any]:
    *_, (values,) = source.call("read", columns=[column], read_geometry=False)
    return sorted({str(value): value for value in values}.values(), key=str)


@lru_cache(maxsize=4)
def _whole(source: _Source, columns: tuple[str, ...]) -> tuple[Polygons, shapely.STRtree]:
    found = _read(source, columns, None)
    return found, shapely.STRtree(found.shapes)


def _read(source: _Source, columns: tuple[str, ...], bbox: tuple[float, ...] | None) -> Polygons:
    header, _, stored, values = source.call("read", columns=list(columns), bbox=bbox)
    shapes = shapely.from_wkb(stored, on_invalid="fix")
    if len(shapes) and shapely.get_dimensions(shapes).max() < 2:
        raise InputError(
            f"{source.key}: {source.path} holds points or lines, which cover no ground. "
            "Give polygons, for instance by buffering them."
        )
    broken = ~shapely.is_valid(shapes)
    shapes[broken] = shapely.make_valid(shapes[broken], method="structure")
    return _single_polygons(shapes, dict(zip(header["fields"], values, strict=True)))


def _single_polygons(shapes: Shapes, columns: dict[str, NDArray[Any]]) -> Polygons:
    for _ in range(2):  # a collection may hold multipolygons
        shapes, features = shapely.get_parts(shapes, return_index=True)
        columns = {name: values[features] for name, values in columns.items()}
    return Polygons(shapes, columns)[
        (shapely.get_type_id(shapes) == _POLYGON) & ~shapely.is_empty(shapes)
    ]
