"""Writes maps as cloud-optimised GeoTIFFs, piece by piece."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray

from dossel.cube.addresses import GDAL_CACHE_BYTES
from dossel.cube.codes import UNLABELLED
from dossel.cube.colours import class_colours
from dossel.cube.grid import Box, Grid
from dossel.cube.rasters import as_window
from dossel.inference.mapper import MapPiece
from dossel.inference.results import MAP_FOLDERS


@contextmanager
def map_writer(
    folder: Path, name: str, grid: Grid, classes: Sequence[str], scored: bool
) -> Iterator[Callable[[MapPiece, NDArray[np.uint8]], None]]:
    """Yields a function of a piece and its labels, which are kept if the map is `scored`."""
    map_path, percent_path, label_path = (folder / kind / f"{name}.tif" for kind in MAP_FOLDERS)
    with ExitStack() as stack:
        percent_file = stack.enter_context(_percent_cog(percent_path, grid, classes))
        paths = [map_path, label_path][: 1 + scored]
        class_files = [stack.enter_context(_cog(path, grid, 1, "mode")) for path in paths]
        for file in class_files:
            file.write_colormap(1, dict(enumerate(class_colours(len(classes)))))
            file.set_band_description(1, "class")
            file.update_tags(**{f"CLASS_{position}": name for position, name in enumerate(classes)})

        def write(piece: MapPiece, labels: NDArray[np.uint8]) -> None:
            percent_file.write(piece.percent, window=as_window(piece.box))
            for file, layer in zip(class_files, (piece.classes, labels), strict=False):
                file.write(layer, 1, window=as_window(piece.box))

        yield write
    _write_category_names(map_path, classes)


@contextmanager
def share_writer(
    path: Path, grid: Grid, classes: Sequence[str]
) -> Iterator[Callable[[Box, NDArray[np.float32]], None]]:
    """Yields a function of a box and each class's probability in it, or NaN."""
    with _percent_cog(path, grid, classes) as file:
        yield lambda box, shares: file.write(
            np.nan_to_num(np.rint(100 * shares), nan=UNLABELLED).astype(np.uint8),
            window=as_window(box),
        )


@contextmanager
def _percent_cog(path: Path, grid: Grid, classes: Sequence[str]) -> Iterator[Any]:
    with (
        rasterio.Env(GDAL_CACHEMAX=GDAL_CACHE_BYTES),
        _cog(path, grid, len(classes), "average") as file,
    ):
        file.descriptions, file.scales = tuple(classes), (0.01,) * len(classes)
        yield file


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
            level=1,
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
