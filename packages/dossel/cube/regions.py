"""Named polygons that divide sites for scoring."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from affine import Affine
from numpy.typing import NDArray
from pyogrio.errors import DataLayerError, DataSourceError
from shapely.geometry.base import BaseGeometry

from dossel.config.schema import Regions
from dossel.cube.grid import Grid
from dossel.cube.ground import covered, outline, reprojected
from dossel.errors import InputError, suggest


class RegionPolygons:
    """The polygons of a vector file, by region."""

    def __init__(self, regions: Regions, folder: Path, assumed_crs: str | None) -> None:
        self.path = folder / Path(regions.file).expanduser()
        try:
            attribute = self._checked_attribute(regions)
            header, _, shapes, (names,) = pyogrio.raw.read(
                self.path, layer=regions.layer, columns=[attribute], force_2d=True
            )
        except (DataSourceError, DataLayerError) as error:
            raise InputError(
                f"data.regions: cannot read {self.path} ({error}). "
                "Give a GeoPackage, Shapefile or GeoJSON, relative to the pipeline file."
            ) from None
        self._crs: str = header["crs"] or assumed_crs or ""
        if not self._crs:
            raise InputError(
                f"{self.path} has no CRS. Name it in data.crs, or restore its .prj file."
            )
        self._shapes = shapely.make_valid(shapely.from_wkb(shapes))
        self._names = ["" if name is None or name != name else str(name).strip() for name in names]
        if "" in self._names:
            raise InputError(
                f"{self.path}: feature {self._names.index('') + 1} has no '{attribute}'. "
                "Fill it in, or name another column in data.regions.attribute."
            )
        self._index = shapely.STRtree(self._shapes)

    def _checked_attribute(self, regions: Regions) -> str:
        layers = [name for name, geometry in pyogrio.list_layers(self.path) if geometry]
        if len(layers) != 1 and regions.layer is None:
            raise InputError(
                f"data.regions: {self.path} has {len(layers)} layers ({', '.join(layers)}). "
                "Name the one with the regions in data.regions.layer."
            )
        columns = pyogrio.read_info(self.path, layer=regions.layer)["fields"]
        for column in sorted(columns, key=lambda column: column != regions.attribute):
            if column.lower() == regions.attribute.lower():
                return str(column)
        raise InputError(
            f"data.regions.attribute: {self.path} has no column '{regions.attribute}'. "
            + suggest(regions.attribute, columns)
        )

    def over(self, grid: Grid) -> dict[str, BaseGeometry]:
        """Each region's part over the grid, in the grid's CRS."""
        # Only the nearby part is projected: a distant one may lie outside the CRS's domain.
        site = outline(grid, self._crs)
        nearby = site.buffer(site.length / 100)
        parts: dict[str, list[BaseGeometry]] = defaultdict(list)
        for index in sorted(self._index.query(site, "intersects")):
            pieces = shapely.get_parts(self._shapes[index].intersection(nearby))
            parts[self._names[index]] += [piece for piece in pieces if piece.area]
        return {
            name: reprojected(shapely.union_all(pieces), self._crs, grid.crs)
            for name, pieces in parts.items()
            if pieces
        }


def region_masks(
    regions: Mapping[str, BaseGeometry], grid: Grid
) -> Iterator[tuple[str, NDArray[np.bool_]]]:
    """Each region's pixels. Regions may overlap, and a pixel then counts in each."""
    west, south, east, north = outline(grid).buffer(abs(grid.transform.a)).bounds
    # A border that runs exactly through pixel centres would give them to both its sides.
    nudged = replace(grid, transform=grid.transform @ Affine.translation(1e-5, 2e-5))
    for name, shape in regions.items():
        part = shapely.clip_by_rect(shape, west, south, east, north)
        if not part.is_empty:
            yield name, covered(part, nudged)
