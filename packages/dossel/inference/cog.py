"""Writes maps as cloud-optimised GeoTIFFs, piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio
import rasterio.shutil

from dossel.cube.addresses import GDAL_CACHE_BYTES
from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import class_colours
from dossel.cube.grid import Grid
from dossel.cube.rasters import as_window
from dossel.inference.mapper import MapPiece


@contextmanager
def map_writer(
    map_path: Path, probability_path: Path, grid: Grid, classes: Sequence[str]
) -> Iterator[Callable[[MapPiece], None]]:
    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        _cog(map_path, grid, 1, overviews="mode") as class_file,
        _cog(probability_path, grid, len(classes), overviews="average") as probability_file,
    ):
        class_file.write_colormap(1, dict(enumerate(class_colours(len(classes)))))
        class_file.set_band_description(1, "class")
        names = {f"CLASS_{position}": name for position, name in enumerate(classes)}
        class_file.update_tags(**names)
        probability_file.descriptions = tuple(classes)
        probability_file.scales = (0.01,) * len(classes)

        def write(piece: MapPiece) -> None:
            class_file.write(piece.classes, 1, window=as_window(piece.box))
            probability_file.write(piece.percent, window=as_window(piece.box))

        yield write
    _write_category_names(map_path, classes)


@contextmanager
def _cog(path: Path, grid: Grid, bands: int, overviews: str) -> Iterator[Any]:
    """GDAL makes a COG only by copying, so pieces go to a plain tiled file first."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.draft")
    try:
        with rasterio.open(
            draft,
            "w",
            driver="GTiff",
            height=grid.height,
            width=grid.width,
            count=bands,
            dtype="uint8",
            nodata=UNLABELLED,
            crs=grid.crs,
            transform=grid.transform,
            photometric="minisblack",
            tiled=True,
            blockxsize=512,
            blockysize=512,
            compress="zstd",
            zstd_level=1,
            bigtiff="if_safer",
        ) as file:
            yield file
        rasterio.shutil.copy(
            draft,
            path,
            driver="COG",
            compress="deflate",
            level=4,
            resampling=overviews,
            num_threads="all_cpus",
            bigtiff="if_safer",
        )
    finally:
        draft.unlink(missing_ok=True)


def _write_category_names(map_path: Path, classes: Sequence[str]) -> None:
    """GeoTIFF has no field for the names in a legend; GDAL and QGIS look in this side file."""
    dataset = ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(dataset, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for name in classes:
        ElementTree.SubElement(categories, "Category").text = name
    ElementTree.ElementTree(dataset).write(f"{map_path}.aux.xml", encoding="utf-8")
